"""Labels that arrive after their events, as inputs of the head."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import average_precision_score
from streams import SMALL

import metatgn
from metatgn import Stream
from metatgn.errors import InputError

DELAY = 50


def payments(count=4400):
    """Each payee is fraudulent for a while, which only its earlier labels show."""
    rng = np.random.default_rng(0)
    time, payee = np.sort(rng.integers(0, count, count)), rng.integers(0, 12, count)
    label = (time // 400 + payee) % 6 == 0
    return pd.DataFrame(
        {
            "id": [f"p{number}" for number in range(count)],
            "payer": rng.integers(0, 60, count),
            "payee": payee,
            "time": time,
            "amount": np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(size=count)),
            "=way": rng.choice(["card", "cash"], count),
            "label": label.astype(int),
        }
    )


EVENTS = payments()
KNOWN, NEW = EVENTS[:4000], EVENTS[4000:]
DATED = EVENTS[["id", "label"]].assign(known_at=EVENTS.time + np.where(EVENTS.label, 20, 70))
OPTIONS = {"src": "payer", "dst": "payee", "id": "id", "features": "amount,=way", "bipartite": True}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATGN_HOME", str(tmp_path_factory.mktemp("home")))
        return metatgn.train(metatgn.prepare(KNOWN, "pay", **OPTIONS), **SMALL).path


@pytest.fixture(autouse=True)
def run(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(original, "run")


def scored(**options):
    result = metatgn.classify("run", scores="scores.csv", force=True, **options)
    return result, pd.read_csv("scores.csv")


def label_scores(stream, events):
    return stream.label(events).to_pandas().label_score.to_numpy()


def test_earlier_labels_are_inputs_only_if_it_is_known_when_they_arrive():
    (delayed, rows), (dated, _), (neither, _) = (
        scored(**options) for options in ({"label_delay": DELAY}, {"labels": DATED}, {})
    )
    assert min(delayed.test["ap"], dated.test["ap"]) > 0.6 > 0.4 > neither.test["ap"]
    assert "labels" in delayed.inputs and "labels" not in neither.inputs
    assert "--label-delay" in neither.notes[0] and not dated.notes
    assert rows.label_score.mean() == pytest.approx(rows.label.mean(), abs=0.05)

    def rate(event):
        return KNOWN.label[(KNOWN.payee == event.dst) & (KNOWN.time + DELAY < event.time)].mean()

    expected = average_precision_score(rows.label, rows.apply(rate, axis=1).astype("float32"))
    assert delayed.baselines["destination_rate"]["ap"] == pytest.approx(expected)


@pytest.mark.parametrize("row", [3420, 3700])
@pytest.mark.parametrize("kind", ["delay", "dated", "both", "dated positives"])
def test_no_label_changes_a_score_before_it_is_known(kind, row):
    now = KNOWN.time[row]
    table = DATED.assign(known_at=EVENTS.time + DELAY) if kind == "delay" else DATED
    unknown = table.known_at >= now
    changed = table.assign(label=table.label ^ unknown, known_at=table.known_at + 30 * unknown)
    found = []
    for labels in table, changed:
        labels = labels.drop(columns="known_at") if kind == "delay" else labels
        if kind == "dated positives":
            labels = labels[labels.label == 1].drop(columns="label")
        found.append(scored(labels=labels, label_delay=None if kind == "dated" else DELAY)[1])
    before, after = found
    early = before.time <= now
    assert early.any()
    assert_array_equal(before.label_score[early], after.label_score[early])
    assert (before.label_score != after.label_score).any()


@pytest.mark.parametrize("dated", [False, True])
def test_a_live_stream_scores_as_classify_does(dated):
    options = {"labels": DATED[:4000]} if dated else {"label_delay": DELAY}
    metatgn.classify("run", **options)
    labels = DATED if dated else DATED.assign(known_at=EVENTS.time + DELAY)
    waiting, stream, live = labels[4000:], Stream.open("run"), []
    for number, (now, tie) in enumerate(NEW.drop(columns="label").groupby("time")):
        due, waiting = waiting[waiting.known_at < now], waiting[waiting.known_at >= now]
        if len(due):
            stream.observe_labels(due if dated else due[["id", "label"]])
        live += [*label_scores(stream, tie)]
        stream.observe(tie)
        if number == 100:
            stream.save()
            stream = Stream.open("run")
    stream.save()
    result, rows = scored(**options)
    assert result.stored
    assert_allclose(live, rows.label_score[-len(NEW) :], rtol=1e-9)


def test_late_events_and_queries_in_the_past_leave_scores_as_they_are_in_order():
    metatgn.classify("run", label_delay=DELAY)
    in_order, shuffled = Stream.open("run"), Stream.open("run")
    in_order.observe(NEW)
    is_late = (NEW.index % 5 == 0) & ~NEW.time.duplicated(keep=False)
    for part in NEW[~is_late], NEW[is_late]:
        shuffled.observe(part)
        shuffled.label(NEW[-3:])
    assert_allclose(label_scores(shuffled, NEW[::-1]), label_scores(in_order, NEW)[::-1], 1e-9)


def test_update_merges_labels_and_a_correction_changes_no_earlier_score(cli):
    cli.json("classify", "run", "--label-delay", DELAY)
    metatgn.update("run", NEW.drop(columns="label"))
    sound = KNOWN[(KNOWN.payee == 4) & (KNOWN.time > 3700)]
    assert not sound.label.any()
    recent = NEW[NEW.payee == 4]
    probes = pd.concat([recent, recent[-1:].assign(time=EVENTS.time.max() + 1, id="next")])
    before = label_scores(Stream.open("run"), probes)

    Path("wrong.txt").write_text("\n".join([*sound.id, "never-seen"]))
    taken = cli.json("update", "run", "--labels", "wrong.txt")
    assert (taken["labels"], taken["corrections"], taken["unmatched"]) == (len(sound),) * 2 + (1,)
    assert_array_equal(label_scores(Stream.open("run"), probes)[:-1], before[:-1])

    recent.id[-12:].to_csv("confirmed.csv", index=False)
    for expected in 12, 0:
        assert cli.json("update", "run", "--labels", "confirmed.csv")["labels"] == expected
    assert label_scores(Stream.open("run"), probes)[-1] > 5 * before[-1]

    Path("none.txt").touch()
    assert metatgn.update("run", labels="none.txt", unlisted_negative=True).labels == len(NEW) - 12
    labels = scored(label_delay=DELAY)[1].set_index("id").label
    assert labels.notna().all() and labels[[*sound.id, *recent.id[-12:]]].all()


def test_a_list_that_is_sent_again_undoes_no_correction():
    event = KNOWN.id[KNOWN.label == 0].iloc[-1]
    tables = [event], {"id": [event], "label": [0]}, [event], {"id": [event], "label": [1]}
    assert [metatgn.update("run", labels=table).corrections for table in tables] == [1, 1, 0, 1]


def test_the_usual_wait_of_dated_positives_dates_the_unlisted_zeros():
    positives = KNOWN[KNOWN.label == 1]
    _, dated = scored(labels={"id": positives.id, "known_at": positives.time + DELAY})
    assert_array_equal(dated.label_score, scored(label_delay=DELAY)[1].label_score)


def test_reasons_name_the_users_columns_and_stay_text(cli):
    card = KNOWN[["id"]].assign(label=1 * ((KNOWN["=way"] == "card") & (KNOWN.amount > 2)))
    _, rows = scored(labels=card, explain=True)
    assert rows.reasons[rows.label == 1].str.contains("=way is card").all()
    assert not rows.reasons.str.startswith("=").any()
    _, rows = scored(label_delay=DELAY, explain=True)
    best = rows.loc[rows.label_score.idxmax()]
    known = KNOWN.label[(KNOWN.payee == best.dst) & (KNOWN.time + DELAY < best.time)]
    assert f"{known.sum()} of {len(known)} known labels are positive for this payee" in best.reasons


def test_another_alert_budget_needs_no_training():
    first = metatgn.classify("run", label_delay=DELAY, alerts=0.1)
    validation = Stream.open("run").head.validation_scores
    assert 0.09 < np.mean(validation >= first.alerts["threshold"]) <= 0.1
    again = metatgn.classify("run", alerts=0.2)
    assert again.stored and again.test == first.test and again.alerts["budget"] == 0.2
    wider = metatgn.classify("run", predict=NEW, out="new.csv", alerts=0.3)
    assert wider.test == first.test and wider.alerts["threshold"] < first.alerts["threshold"]
    rows = pd.read_csv("new.csv")
    assert (rows.alert == (rows.label_score >= wider.alerts["threshold"])).all()


@pytest.mark.parametrize("from_table", [False, True])
def test_init_fits_the_head_again_on_all_that_came_since(from_table):
    labels = {"labels": DATED[:4000]} if from_table else {}
    metatgn.classify("run", label_delay=DELAY, alerts=0.1, **labels)
    is_late = NEW.index % 4 == 0
    metatgn.update("run", NEW[~is_late].drop(columns="label"))
    metatgn.update("run", NEW[is_late].drop(columns="label"), labels=NEW[["id", "label"]])
    unlabelled = metatgn.prepare(KNOWN.drop(columns="label"), "bare", **OPTIONS)
    data = unlabelled if from_table else metatgn.prepare(KNOWN, "pay", **OPTIONS)
    for _ in range(2):
        run = metatgn.train(data, init="run", out="run", force=True, test_from="none", epochs=1)
        head, known = run.head, EVENTS[EVENTS.time + DELAY <= EVENTS.time.max()]
        assert head["test"] is None and head["validation"]["ap"] > 0.6
        assert (head["settings"]["label_delay"], head["alerts"]["budget"]) == (str(DELAY), 0.1)
        positives = head["labels"]["train_positives"] + head["labels"]["val_positives"]
        assert positives == known.label.sum()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (DATED.assign(known_at=EVENTS.time - 1), "before the time of its event"),
        (DATED.assign(known_at="soon"), "row 1, column known_at"),
        (DATED.assign(label=2), "0, 1 or blank"),
        (DATED.rename(columns={"label": "fraud"}), "no column label"),
        (pd.concat([DATED, DATED[:1].assign(label=1 - DATED.label[0])]), "contradicts"),
        (["nobody"], "No row"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistaken_table_of_labels_changes_nothing(labels, message):
    with pytest.raises(InputError, match=message):
        metatgn.update("run", NEW, labels=labels)
    assert len(Stream.open("run").events) == len(KNOWN)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("update run", "nothing to take in"),
        ("update run --labels l.csv --scores s.csv", "--scores applies only"),
        ("update run e.csv --unlisted-negative", "only with --labels"),
        ("classify run --alerts 5", "a share"),
        ("classify run --explain", "--scores"),
        ("classify run --known-at when", "--labels too"),
        ("classify run --source-only --explain --scores s.csv", "default head"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_refused(cli, arguments, message):
    assert message in cli.error(*arguments.split())
