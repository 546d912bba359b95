import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from streams import SMALL, communities, frame

import metatgn
from metatgn.data import Schema
from metatgn.data.durations import parse_duration
from metatgn.errors import InputError

EVENTS = frame(communities(6400))
EVENTS["time"] = pd.to_datetime(EVENTS.index, unit="h")
EVENTS["key"] = [f"e{i}" for i in EVENTS.index]
EVENTS["amount"] = np.random.default_rng(1).normal(size=len(EVENTS))
# About 0.5% are positive, and a third are blank.
EVENTS["fraud"] = (EVENTS.amount > 2.55).astype(float).where(EVENTS.index % 3 > 0)
KNOWN, NEW = EVENTS[:6000], EVENTS[6000:]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATGN_HOME", str(tmp_path_factory.mktemp("home")))
        dataset = metatgn.prepare(KNOWN, "pay", features="amount", label="fraud", id="key")
        return metatgn.train(dataset, **SMALL).path


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def test_rare_and_blank_labels_give_auc_ap_and_a_score_for_every_test_event(cli, run, tmp_path):
    result = cli.json("classify", run, "--scores", tmp_path / "s.csv")
    assert result["test"]["auc"] > 0.9
    assert result["test"]["ap"] > 0.3
    assert result["labels"]["blank"] == 2000
    rows = pd.read_csv(tmp_path / "s.csv")
    assert rows.id.tolist() == KNOWN.key[5100:].tolist()
    assert_allclose(rows.label, KNOWN.fraud[5100:])
    assert rows.label_score.mean() < 0.05


def test_the_source_alone_cannot_see_the_events_features_and_replaces_no_head_unasked(run):
    assert metatgn.classify(run).stored
    assert metatgn.classify(run).stored
    alone = metatgn.classify(run, source_only=True)
    assert alone.test["auc"] < 0.9
    assert not alone.stored
    assert not metatgn.classify(run, source_only=True, force=True).stored
    assert metatgn.classify(run, source_only=True, replace_head=True).stored


@pytest.mark.parametrize("columns", [["key"], ["src", "dst", "time"]])
def test_labels_from_a_file_join_by_id_or_by_ends_and_time_in_any_order(run, tmp_path, columns):
    table = EVENTS[[*columns, "fraud"]].rename(columns={"fraud": "Label"})
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "labels.csv", index=False)
    joined = metatgn.classify(run, labels=tmp_path / "labels.csv")
    assert joined.labels["unmatched"] == len(NEW)
    assert joined.test == metatgn.classify(run).test


def test_labels_that_would_not_yet_be_known_have_no_effect(run, tmp_path):
    recent = (KNOWN.index > 5100 - 45 * 24) & (KNOWN.index < 5100)
    flipped = KNOWN.assign(fraud=KNOWN.fraud.where(~recent, 1 - KNOWN.fraud))
    first, second = (metatgn.classify(run, labels=t, label_delay="45d") for t in (KNOWN, flipped))
    assert first.test == second.test != metatgn.classify(run, labels=flipped).test
    assert first.labels["not_yet_known"] == KNOWN.fraud[recent].count()


def test_new_events_get_the_same_label_score_from_predict_and_from_update(cli, run, tmp_path):
    tested = cli.json("classify", run)["test"]
    NEW.drop(columns="fraud").to_csv(tmp_path / "new.csv", index=False)
    predicted = cli.json(
        "classify", run, "--predict", tmp_path / "new.csv", "--out", tmp_path / "p.csv"
    )
    cli.json("update", run, tmp_path / "new.csv", "--scores", tmp_path / "u.csv")
    assert (predicted["rows"], predicted["test"]) == (400, tested)
    ahead, live = (pd.read_csv(tmp_path / name) for name in ("p.csv", "u.csv"))
    # Only the first has the same history in both.
    assert ahead.label_score[0] == pytest.approx(live.label_score[0], rel=1e-4)
    assert live.amount[live.label_score.idxmax()] > 2
    assert metatgn.classify(run, labels=EVENTS).labels["test"] == EVENTS.fraud[5100:].count()


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (KNOWN.assign(fraud=KNOWN.fraud * (KNOWN.index < 5100)), "test split has only one class"),
        (KNOWN.assign(fraud=0), "train split has only one class"),
        (KNOWN.assign(fraud=KNOWN.fraud * 2), "0, 1 or blank"),
        (KNOWN.assign(fraud=np.nan), "no labels"),
        (KNOWN.drop(columns="fraud"), "label"),
        (NEW, "No row"),
        (pd.concat([KNOWN, KNOWN[1:2].assign(fraud=1.0)]), "contradicts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_labels_give_a_clear_message(run, labels, message):
    with pytest.raises(InputError, match=message):
        metatgn.classify(run, labels=labels)


def test_a_label_with_a_date_alone_is_known_at_the_end_of_that_day(run):
    stream = metatgn.Stream.open(run)
    stream.observe_labels({"key": ["e30"], "known_at": ["1970-01-02"]})
    assert stream.labels.reported.time.tolist() == [pd.Timestamp("1970-01-03").value - 1]


def test_a_delay_with_a_unit_needs_times_whose_unit_is_known():
    assert parse_duration("2d", "--horizon", Schema(), np.array([1.7e9, 1.8e9])) == 172_800
    assert parse_duration("2d", "--horizon", Schema(), np.array([1.7e12, 1.8e12])) == 172_800_000
    assert parse_duration(5, "--horizon", Schema(), np.array([0, 99])) == 5
    with pytest.raises(InputError, match="172800"):
        parse_duration("2d", "--horizon", Schema(), np.array([0, 99]))


def test_a_list_of_positives_is_enough_and_a_clear_rule_gets_confident_scores(run, tmp_path):
    positives = pd.DataFrame({"id": KNOWN.key[KNOWN.amount > 1], "label": 1})
    with pytest.raises(InputError, match="--unlisted-negative"):
        metatgn.classify(run, labels=positives)
    metatgn.classify(run, labels=positives, unlisted_negative=True, scores=tmp_path / "s.csv")
    negative, positive = pd.read_csv(tmp_path / "s.csv").groupby("label").label_score.mean()
    assert negative < 0.05
    assert positive > 0.8


def test_more_epochs_do_not_drop_the_head_unasked(cli, run):
    cli.json("classify", run)
    resume = ("train", "--out", run, "--resume")
    cli.json(*resume)
    assert "head" in cli.error(*resume, "--epochs", 2)
    assert metatgn.Stream.open(run).head
    assert len(cli.json(*resume, "--epochs", 2, "--force")["epochs"]) == 2
