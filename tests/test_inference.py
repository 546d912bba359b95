import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from streams import SMALL, communities, frame

import metatgn
from metatgn import Stream
from metatgn.data.event_log import Intake
from metatgn.errors import InputError, StorageError
from metatgn.memory import Replay
from metatgn.scoring.timeline import QUERIES_PER_STEP

EVENTS = frame(communities(2000))
EVENTS.loc[1500::50, "src"] += 100  # nodes that training never met
KNOWN, A, B = EVENTS[:1500], EVENTS[1500:1750], EVENTS[1750:]
END = int(EVENTS.time.max()) + 1
PROBES = pd.concat([EVENTS[1450::9], EVENTS[::40].assign(time=END)])
FEATURES = {"features": "feature_0,feature_1"}


@pytest.fixture(
    scope="module",
    params=[{}, {"model": "dyrep", "updates": "batched", "protocol": "published"}],
    ids=str,
)
def original(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATGN_HOME", str(tmp_path_factory.mktemp("home")))
        dataset = metatgn.prepare(KNOWN, "shop", **FEATURES)
        return metatgn.train(dataset, **SMALL | request.param).path


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def scored(run, table=PROBES):
    stream = run if isinstance(run, Stream) else Stream.open(run)
    return stream.score(table).to_pandas().score.to_numpy()


def after(original, *tables):
    stream = Stream.open(original)
    stream.observe(pd.concat(tables))
    return scored(stream)


def stored(run):
    return {path.name: path.read_bytes() for path in run.iterdir()}


def test_score_equals_evaluate_in_any_row_order_and_changes_nothing(cli, run, tmp_path):
    cli.json("evaluate", run, "--scores", tmp_path / "true.csv")
    pd.read_csv(tmp_path / "true.csv").sample(frac=1, random_state=0).to_csv(
        tmp_path / "in.csv", index=False
    )
    before = stored(run)
    for name in "a.csv", "b.csv":
        result = cli.json("score", run, tmp_path / "in.csv", "--out", tmp_path / name)
    rows = pd.read_csv(tmp_path / "a.csv")
    assert (result["rows"], result["unknown_ids"]) == (len(rows), 0)
    assert_allclose(rows.score, rows.input_score, atol=1e-6)
    assert (tmp_path / "a.csv").read_bytes() == (tmp_path / "b.csv").read_bytes()
    assert stored(run) == before
    assert "--force" in cli.error("score", run, tmp_path / "in.csv", "--out", tmp_path / "a.csv")


def test_a_stream_answers_queries_in_any_order_of_time(run):
    stream, expected = Stream.open(run), after(run, A, B)
    stream.observe(pd.concat([A, B]))
    for row in np.random.default_rng(0).permutation(len(PROBES))[:25]:
        assert_allclose(scored(stream, PROBES[row : row + 1]), expected[row], atol=1e-6)


def test_top_k_is_the_sorted_score_of_all_items_even_above_the_catalogues_size(run):
    best = metatgn.recommend(run, ["3", 4], top=99, at=END).to_pandas()
    assert best.src.tolist() == ["3"] * 30 + ["4"] * 30
    assert best["rank"].tolist() == [*range(1, 31)] * 2
    assert_allclose(best.score, scored(run, best[["src", "dst"]].assign(time=END)), atol=1e-6)
    assert best.score[:30].is_monotonic_decreasing
    assert (
        metatgn.recommend(run, np.int32(3), top=5, at=END).to_pandas().dst.tolist()
        == best.dst[:5].tolist()
    )


def test_recommend_takes_lists_from_files_and_can_exclude_what_was_seen(cli, run, tmp_path):
    (tmp_path / "users.csv").write_text("src\n3\nstranger\n")
    (tmp_path / "items.txt").write_text("\n".join(map(str, range(60, 70))))
    lists = ("--sources", tmp_path / "users.csv", "--candidates", tmp_path / "items.txt")
    result = cli.json(
        "recommend", run, *lists, "--exclude-seen", "--at", 2000, "--out", tmp_path / "r.csv"
    )
    rows = pd.read_csv(tmp_path / "r.csv").groupby("src").dst.apply(set)
    seen = set(KNOWN.dst[(KNOWN.src == 3) & (KNOWN.time < 2000)])
    assert rows.to_dict() == {"3": set(range(60, 70)) - seen, "stranger": set(range(60, 70))}
    assert result["unknown_ids"] == 1


def test_two_communities_get_different_lists_that_beat_popularity():
    run = metatgn.train(communities(), **SMALL | {"dim": 32, "epochs": 6, "lr": 0.003})
    best = metatgn.recommend(run, top=5).to_pandas()
    assert np.mean(best.src.astype(int) % 2 == best.dst.astype(int) % 2) > 0.9
    assert run.test["auc"] > run.results["baselines"]["popularity"]["test"]["auc"] + 0.1


def test_unknown_ids_are_cold_nodes_and_are_counted(run):
    answer = metatgn.score(
        run, {"src": ["new", "newer", "3"], "dst": ["61"] * 3, "time": [END] * 3}
    )
    new, newer, known = answer.to_pandas().score
    assert answer.unknown_ids == 2
    assert new == pytest.approx(newer, abs=1e-7) != known


def test_two_unknown_ids_are_no_self_loop_and_score_as_they_will_once_known(run):
    stream = Stream.open(run)
    pairs = pd.DataFrame({"src": "x", "dst": ["y", "x"], "time": END})
    cold = scored(stream, pairs)
    stream.observe(A[:2].assign(**{name: pairs[name].to_numpy() for name in pairs}))
    ranked = stream.recommend("x", candidates=["y", "x"], at=END).to_pandas().set_index("dst")
    assert_allclose([ranked.score[["y", "x"]], scored(stream, pairs)], [cold, cold], atol=1e-6)
    assert abs(cold[0] - cold[1]) > 1e-5


def test_an_embedding_reflects_a_single_event_and_the_time_of_the_query():
    stream = Stream.open(metatgn.train(metatgn.prepare(KNOWN, "shop"), **SMALL))
    stream.observe(A[:1].assign(src="once"))
    moment = int(A.time.iloc[0])
    before, just_after, later = (
        stream.embed(at=time).to_pandas().set_index("id").loc["once"].to_numpy()
        for time in (moment, moment + 0.5, moment + 500)
    )
    assert len(before) == 8
    assert not np.allclose(before, just_after)
    assert not np.allclose(just_after, later)


def test_two_updates_with_a_restart_equal_one_and_a_retry_is_skipped(cli, run, original, tmp_path):
    A.to_csv(tmp_path / "a.csv", index=False)
    first = cli.json("update", run, tmp_path / "a.csv", "--scores", tmp_path / "s.csv")
    assert first == {
        "events": 250,
        "new_nodes": 5,
        "duplicates": 0,
        "late": 0,
        **dict.fromkeys(
            ["labels", "corrections", "attributes", "removed", "skipped_incomplete", "unmatched"], 0
        ),
        "notes": [],
    }
    assert metatgn.update(run, B).events == 250
    before = stored(run)
    assert (
        cli.json("update", run, tmp_path / "a.csv", "--scores", tmp_path / "s.csv")["events"] == 0
    )
    for again in A[::-1], KNOWN, EVENTS[1400:1600]:
        assert metatgn.update(run, again) == Intake(duplicates=len(again))
    assert stored(run) == before
    assert_allclose(scored(run), after(original, A, B), atol=1e-6)
    assert_allclose(pd.read_csv(tmp_path / "s.csv").score, scored(run, A), atol=1e-6)


def test_observing_event_by_event_equals_observing_in_bulk(run):
    stream, live = Stream.open(run), []
    for row in range(60):
        live.append(scored(stream, A[row : row + 1])[0])
        stream.observe(A[row : row + 1])
        stream.recommend("3")
    stream.save()
    assert_allclose(live, scored(run, A[:60]), atol=1e-6)
    assert_allclose(scored(stream), scored(run), atol=1e-6)


def test_late_rows_are_kept_counted_and_take_their_place_in_history(run, original):
    late = (A.index % 10 == 3) & ~A.time.duplicated(keep=False)
    metatgn.update(run, A[~late])
    assert metatgn.update(run, pd.concat([B, A[late]])).late == late.sum() > 10
    assert_allclose(scored(run), after(original, A, B), atol=1e-6)


def test_fractional_times_can_join_whole_ones(run, original):
    metatgn.update(run, A)
    metatgn.update(run, B.assign(time=B.time + 0.25))
    assert_allclose(scored(run), after(original, A, B.assign(time=B.time + 0.25)), atol=1e-6)


def test_known_event_ids_are_skipped_one_by_one():
    events = EVENTS.assign(key=[f"e{i}" for i in EVENTS.index])
    run = metatgn.train(metatgn.prepare(events[:1500], "keyed", id="key"), **SMALL)
    first = metatgn.update(run, pd.concat([events[1400:1600], events[1599:1600]]))
    second = metatgn.update(run, events[1550:1700])
    assert (first.events, first.duplicates, second.events, second.duplicates) == (100, 101, 100, 50)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (A.assign(time=A.time.where(A.index != 1510, A.time * 1000)), "Row 11 is dated"),
        (A.assign(time=A.time.where(A.index != 1510, -(10**6))), "absurdly far behind"),
        (A.drop(columns="feature_1"), "feature_1"),
        (A.assign(time=A.time.where(A.index != 1510)), "blank"),
    ],
    ids=["far ahead", "far behind", "no feature", "no time"],
)
def test_a_bad_update_changes_nothing(run, table, message):
    before = stored(run)
    with pytest.raises(InputError, match=message):
        metatgn.update(run, table)
    assert stored(run) == before


def test_a_real_jump_in_time_can_be_allowed(run):
    assert metatgn.update(run, A.assign(time=A.time * 1000), allow_jump=True).events == 250


def test_two_updates_at_once_both_land_and_a_stale_stream_cannot_undo_them(run):
    stale = Stream.open(run)
    with ThreadPoolExecutor(2) as pool:
        assert [intake.events for intake in pool.map(metatgn.update, [run] * 2, [A, B])] == [
            250
        ] * 2
    with pytest.raises(StorageError, match="has changed"):
        stale.save()
    assert [metatgn.update(run, table).events for table in (A, B)] == [0, 0]


def test_answers_carry_the_users_own_ids_columns_and_dates(cli, tmp_path):
    ids = np.array(["007", "7", "NA", "null", str(2**53 + 1), "0"])
    dates = pd.to_datetime(KNOWN.time, unit="h").dt.strftime("%d.%m.%Y %H:%M")
    table = pd.DataFrame({"user": ids[KNOWN.src % 6], "item": ids[KNOWN.dst % 6], "when": dates})
    table.to_csv(tmp_path / "in.csv", index=False, sep=";")
    run = metatgn.train(metatgn.prepare(tmp_path / "in.csv"), **SMALL).path

    def output(command, *arguments):
        cli.json(command, run, *arguments, "--out", tmp_path / "out.csv", "--force")
        return pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)

    assert output("score", tmp_path / "in.csv").drop(columns="score").equals(table)
    best = output("recommend", "--source", "007", "--at", "1970-06-01")
    assert (set(best.src), sorted(best.dst)) == ({"007"}, sorted(ids))
    vectors = output("embed")
    assert sorted(zip(vectors.side, vectors.id, strict=True)) == sorted(
        (s, i) for s in ("src", "dst") for i in ids
    )


def test_event_ids_must_be_given_and_must_not_be_reused():
    events = EVENTS.assign(key=[f"e{i}" for i in EVENTS.index])
    run = metatgn.train(metatgn.prepare(events[:1500], "keyed", id="key"), **SMALL)
    for take in partial(metatgn.update, run), partial(metatgn.prepare, name="keyed", append=True):
        with pytest.raises(InputError, match="Row 2 has the id e5"):
            take(A[:2].assign(key=["new", "e5"]))
        with pytest.raises(InputError, match="no column key"):
            take(A)


def test_an_event_that_differs_only_in_a_feature_is_no_retry(run):
    assert metatgn.update(run, A[:1]).events == 1
    assert metatgn.update(run, A[:1].assign(feature_0=9.0)).events == 1
    assert metatgn.update(run, pd.concat([A[:1]] * 2)).events == 2


def test_one_files_time_format_does_not_change_how_the_next_is_read():
    dates = pd.to_datetime(KNOWN.index // 10, unit="D").strftime("%d/%m/%Y")
    run = metatgn.train(metatgn.prepare(KNOWN.assign(time=dates), "dated"), **SMALL)
    assert metatgn.update(run, A[:1].assign(time="06/15/1970"), time_format="%m/%d/%Y").late == 0
    assert metatgn.update(run, A[:1].assign(time="02/07/1970")).late == 0


def test_a_table_with_no_rows_gives_one_with_no_rows(cli, run, tmp_path):
    A[:0].to_csv(tmp_path / "none.csv", index=False)
    assert cli.json("score", run, tmp_path / "none.csv", "--out", tmp_path / "s.csv")["rows"] == 0
    assert (
        cli.json("update", run, tmp_path / "none.csv", "--scores", tmp_path / "u.csv")["events"]
        == 0
    )
    assert pd.read_csv(tmp_path / "u.csv").columns[-1] == "score"


def test_updating_a_run_that_is_not_there_makes_no_folder(cli, tmp_path):
    assert "no run" in cli.error("update", tmp_path / "no/such", tmp_path / "a.csv")
    assert not (tmp_path / "no").exists()


def test_the_default_time_of_a_query_does_not_depend_on_the_unit_of_time():
    def best(time):
        dataset = metatgn.prepare(KNOWN.assign(time=time), "units", force=True)
        return metatgn.recommend(metatgn.train(dataset, **SMALL)).to_arrow()

    assert best(KNOWN.index // 10) == best(pd.to_datetime(KNOWN.index // 10, unit="D"))


def test_a_long_list_of_candidates_is_scored_in_bounded_steps(original, monkeypatch):
    sizes, execute = [], Replay.execute
    monkeypatch.setattr(
        Replay, "execute", lambda r, p: sizes.append(p.query_rows.numel()) or execute(r, p)
    )
    scorer = Stream.open(original).timeline.scores
    candidates = np.tile(np.arange(90), (2, 60))
    scores = scorer(np.array([3, 4]), candidates, np.array([END, END]))["model"]
    assert_allclose(scores, np.tile(scores[:, :90], 60), atol=1e-6)
    assert max(sizes) <= QUERIES_PER_STEP + 1
