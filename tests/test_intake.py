"""Further rows meet the same rules, whether a dataset or a run takes them in."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from streams import SMALL, shop

import metatgn
from metatgn.errors import InputError

EVENTS = shop().assign(refund=0.0, key=lambda events: events.index + 1)
KNOWN, NEW = EVENTS[:500], EVENTS[500:]
FEATURES = "amount,coupon,refund"


class Target:
    """A dataset that takes tables by `--append`, or a run that takes them by `update`."""

    def __init__(self, cli, kind):
        self.cli, self.kind = cli, kind

    def start(self, events=KNOWN, **options):
        dataset = metatgn.prepare(events, "shop", features=FEATURES, **options)
        if self.kind == "update":
            metatgn.train(dataset, out="run", model="edgebank")

    def command(self, table, *flags):
        table.to_csv("more.csv", index=False)
        if self.kind == "update":
            return "update", "run", "more.csv", *flags
        return "prepare", "more.csv", "--name", "shop", "--append", *flags

    def take(self, table, *flags):
        return self.cli.json(*self.command(table, *flags))

    def refuse(self, table, *flags):
        before = len(self.events)
        message = self.cli.error(*self.command(table, *flags))
        assert len(self.events) == before
        return message

    @property
    def events(self):
        if self.kind == "update":
            return metatgn.Stream.open("run").events.everything()
        return metatgn.load("shop")


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["append", "update"])
def target(request, cli):
    return Target(cli, request.param)


@pytest.fixture
def stream():
    return metatgn.Stream.open(metatgn.train(metatgn.prepare(KNOWN, "shop"), out="run", **SMALL))


def test_rows_that_differ_only_where_the_encoding_is_blind_are_both_taken_in(target):
    target.start()
    for coupon, refund in ("spring", 0), ("summer", 0), ("summer", 250), ("summer", 250):
        target.take(NEW[:1].assign(coupon=coupon, refund=refund))
    assert target.events.features[500:, 2].tolist() == [0, 0, 250]


def test_a_table_that_overlaps_known_events_is_ambiguous_until_a_flag_decides(target):
    target.start()
    message = target.refuse(EVENTS[:510])
    assert "--overlap skip" in message and "--overlap keep" in message
    target.take(EVENTS[:510], "--overlap", "skip")
    assert len(target.events) == 510
    target.take(EVENTS[490:520], "--overlap", "keep")
    assert len(target.events) == 540


def test_a_repeat_at_the_newest_time_is_kept_and_mentioned(target):
    target.start()
    assert "1 row(s) repeat" in str(target.take(EVENTS[499:510])["notes"])
    assert len(target.events) == 511


@pytest.mark.parametrize("event_id", ["key", None])
@pytest.mark.parametrize("first", [KNOWN.assign(label=np.nan), KNOWN.drop(columns="label")])
def test_known_events_that_now_have_labels_get_them(target, event_id, first):
    target.start(first, id=event_id)
    target.take(NEW.assign(label=np.nan))
    target.take(EVENTS)
    np.testing.assert_array_equal(target.events.labels, EVENTS.label)
    assert "another label" in str(target.take(EVENTS.assign(label=1 - EVENTS.label))["notes"])
    np.testing.assert_array_equal(target.events.labels, EVENTS.label)


def test_a_row_sent_twice_in_one_table_keeps_the_label_of_either_copy():
    twice = pd.concat([KNOWN.assign(label=np.nan), KNOWN])
    np.testing.assert_array_equal(metatgn.prepare(twice, "x", id="key").labels, KNOWN.label)


def test_ids_that_pandas_wrote_as_floats_are_the_same_nodes_events_and_categories(target):
    target.start(KNOWN.assign(coupon=7), id="key", categorical="coupon")
    nodes = len(target.events.nodes)
    target.take(EVENTS[490:].assign(coupon=7).astype(float))
    events = target.events
    assert (len(events), len(events.nodes)) == (600, nodes)
    assert events.schema.features[1].categories == ("7",)


@pytest.mark.parametrize("spelling", ["{},0", "{}.00"])
def test_a_column_of_whole_numbers_with_decimals_holds_the_same_ids(target, spelling):
    target.start(id="key")
    nodes, again = len(target.events.nodes), EVENTS[490:]
    target.take(
        again.assign(user=again.user.map(spelling.format), key=again.key.map(spelling.format))
    )
    assert (len(target.events), len(target.events.nodes)) == (600, nodes)


def test_late_rows_that_overlap_skip_could_not_match_are_mentioned(target):
    target.start()
    rounded = EVENTS[480:].assign(amount=EVENTS.amount + 0.001)
    assert "repeat no known event" in str(target.take(rounded, "--overlap", "skip")["notes"])


def test_times_in_another_unit_are_refused_unless_allowed(target):
    target.start()
    assert "--allow-jump" in target.refuse(NEW.assign(time=NEW.time * 1000))
    target.take(NEW.assign(time=NEW.time * 1000), "--allow-jump")
    assert len(target.events) == 600


def test_a_query_at_a_time_in_another_unit_is_refused_unless_allowed(cli, stream):
    cli.json("classify", "run")
    NEW.assign(time=NEW.time // 1000).to_csv("pairs.csv", index=False)
    at = "--at", NEW.time.max() * 1000
    queries = ("score", "run", "pairs.csv"), ("classify", "run", "--predict", "pairs.csv")
    for query in *queries, ("recommend", "run", *at), ("embed", "run", *at):
        assert "absurdly far" in cli.error(*query, "--out", "out.csv", "--force")
        assert cli.json(*query, "--out", "out.csv", "--force", "--allow-jump")["rows"]


def test_observe_takes_repeats_but_asks_about_an_overlapping_table(stream):
    assert stream.observe(KNOWN[:3]).events == 3
    with pytest.raises(InputError, match="--overlap"):
        stream.observe(EVENTS[400:])
    assert stream.observe(EVENTS[400:], overlap="skip").events == 100


def test_calls_from_several_threads_take_turns(stream):
    def observe(number):
        row = {"user": f"user {number}", "item": f"item {number}", "time": NEW.time.max()}
        stream.observe(row)
        stream.score(row)
        stream.recommend(row["user"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(observe, range(200)))
    stream.save()
    added = metatgn.Stream.open("run").events.later
    pairs = zip(*(added.nodes.ids(end).to_pylist() for end in (added.src, added.dst)), strict=True)
    assert sorted(pairs) == sorted((f"user {k}", f"item {k}") for k in range(200))


@pytest.mark.parametrize(
    ("shape", "rows"),
    [
        (lambda table: table.iloc[0], 1),
        (lambda table: table[["user", "item", "time", "amount"]].iloc[0], 1),
        (lambda table: table.iloc[0].to_dict(), 1),
        (lambda table: table.astype(str).iloc[0].to_dict(), 1),
        (lambda table: next(table.itertuples()), 1),
        (lambda table: table.to_dict("records"), 3),
        (lambda table: table.to_dict(), 3),
        (lambda table: list(table.itertuples()), 3),
        (lambda table: [row for _, row in table.iterrows()], 3),
        (lambda table: table[["user", "item", "time"]].values.tolist(), 3),
        (lambda table: tuple(table[["user", "item", "time"]].values[0]), 1),
        (lambda table: [], 0),
    ],
)
def test_records_are_read_as_rows(stream, shape, rows):
    expected = stream.score(NEW[:rows]).to_pandas().score.tolist()
    assert stream.score(shape(NEW[:3])).to_pandas().score.tolist() == expected
    assert stream.observe(shape(NEW[:3])).events == rows
    added = stream.events.later
    assert added.nodes.ids(added.src).to_pylist() == NEW.user[:rows].astype(str).tolist()


def test_a_single_value_stands_for_a_column(stream):
    scored = stream.score({"user": "17", "item": [101, 103], "time": NEW.time.max()})
    assert (scored.to_pandas().user.tolist(), scored.unknown_ids) == (["17", "17"], 0)


def test_a_table_with_repeated_column_names_is_taken_wherever_prepare_took_it(cli):
    for name, part in ("known.csv", KNOWN), ("new.csv", NEW):
        part[["time", "user", "item"]].to_csv(
            name, index=False, header=["time", "Account", "Account"]
        )
    cli.json("prepare", "known.csv", "--src", 1, "--dst", 2)
    metatgn.train("known", out="run", model="edgebank")
    assert cli.json("score", "run", "new.csv", "--out", "scored.csv")["unknown_ids"] == 0
    assert cli.json("update", "run", "scored.csv")["events"] == 100
    assert cli.json("update", "run", "new.csv")["duplicates"] == 100
    assert cli.json("prepare", "new.csv", "--name", "known", "--append")["events"] == 600


def test_nobody_is_offered_to_themselves_unless_the_data_has_self_loops():
    friends = pd.DataFrame({"src": KNOWN.user, "dst": KNOWN.user % 30 + 1, "time": KNOWN.time})
    stream = metatgn.Stream.open(metatgn.train(metatgn.prepare(friends, "friends"), **SMALL))
    for options in {}, {"exclude_seen": True}, {"candidates": range(1, 31)}:
        best = stream.recommend(top=30, **options).to_pandas()
        assert len(best) > 800 and not (best.src == best.dst).any()
    stream.observe({"src": 1, "dst": 1, "time": NEW.time.max()})
    assert len(stream.recommend(top=30).to_arrow()) == 900


def test_an_unknown_candidate_is_left_out_and_counted_unless_the_catalogue_describes_it(cli):
    catalogue = {"item": [101, "described"], "price": [1, 2]}
    run = metatgn.train(metatgn.prepare(KNOWN, "shop", node_features=catalogue), out="run", **SMALL)
    pd.Series(["101", "described", "typo"], name="item").to_csv("items.csv", index=False)
    result = cli.json("recommend", "run", "--candidates", "items.csv", "--out", "best.csv")
    assert (result["unknown_ids"], result["left_out"]) == (1, 1)
    assert set(pd.read_csv("best.csv").dst) == {"101", "described"}
    assert "described" in metatgn.recommend(run, top=99).to_pandas().dst.values
    assert len(metatgn.recommend(run, candidates="typo").to_arrow()) == 0


def test_an_id_that_csv_output_disarms_is_the_same_node_when_read_back(cli):
    phones = KNOWN.assign(user="+1 (555) 010-00" + KNOWN.user.astype(str))
    metatgn.train(metatgn.prepare(phones, "calls"), out="run", **SMALL)
    tested = cli.json("evaluate", "run", "--scores", "true.csv")["events"]
    assert pd.read_csv("true.csv").src.str.startswith("'+1").all()
    result = cli.json("score", "run", "true.csv", "--out", "again.csv")
    assert (result["rows"], result["unknown_ids"]) == (tested, 0)


@pytest.mark.parametrize(
    "flags",
    [
        ("--node-features", "users.csv", "--node-features", "items.csv"),
        ("--features=amount", "--features", "coupon"),
        ("--bipartite", "--no-bipartite"),
    ],
)
def test_a_repeated_flag_drops_no_value(cli, flags):
    KNOWN.to_csv("shop.csv", index=False)
    assert "were both given" in cli.error("prepare", "shop.csv", *flags)
    assert cli.json("prepare", "shop.csv", "--name", "x", "--name=x")["name"] == "x"
