"""What a release stored opens whole, and gives that release's answers. `pin.py` made it."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from releases.pin import RUNS, answers

import metatgn
from metatgn.runs.folder import RunFolder


@pytest.fixture(autouse=True)
def unpacked(home, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.1.0.tar.xz")) as packed:
        packed.extractall(home, filter="data")
    monkeypatch.chdir(home)


def assert_released_answers(model):
    expected, found = json.loads(Path("answers.json").read_text())[model], answers(model)
    assert found.keys() == expected.keys()
    for query in expected:
        assert_allclose(found[query], expected[query], atol=1e-5, err_msg=query)


@pytest.mark.parametrize("model", RUNS)
def test_a_run_gives_its_old_answers_before_and_after_it_is_stored_again(model):
    assert_released_answers(model)
    metatgn.Stream.open(model).save()
    assert_released_answers(model)


@pytest.mark.parametrize("table", ["events.csv", "update.csv"])
def test_a_run_knows_its_events_when_they_are_sent_again(table):
    assert metatgn.update("tgn", pd.read_csv("queries.csv", dtype=str)[-20:]).events == 20
    intake = metatgn.update("tgn", table)
    assert (intake.events, intake.duplicates) == (0, len(pd.read_csv(table)))


def test_a_run_can_be_given_more_epochs_and_keeps_its_added_events():
    run = metatgn.train(out="tgn", resume=True, force=True, epochs=3)
    assert [entry["epoch"] for entry in run.epochs] == [1, 2, 3]
    assert metatgn.update(run, "update.csv").events == 0


def test_a_dataset_equals_a_fresh_import_and_can_be_appended_to():
    stored = metatgn.load("shop")
    fresh = metatgn.prepare(
        "events.csv", "fresh", features="amount,channel", node_features="items.csv"
    )
    for name in "src", "dst", "time", "features", "labels", "node_features":
        assert_array_equal(getattr(stored, name), getattr(fresh, name), strict=True)
    assert stored.nodes.to_table() == fresh.nodes.to_table()
    longer = metatgn.prepare("update.csv", "shop", append=True)
    assert len(longer) == len(stored) + 41
    assert np.all(np.diff(longer.time) >= 0)


def test_the_wrong_figures_of_a_stored_head_are_not_shown_again():
    result = metatgn.classify("tgn", predict="queries.csv", out="labelled.csv")
    assert (result.test, result.rows) == (None, 90)


@pytest.mark.parametrize("start", [{"out": "tgn", "force": True}, {"init": "tgn"}], ids=str)
def test_a_run_hands_its_added_events_on(start):
    old = metatgn.Stream.open("tgn").events.later
    path = metatgn.train("shop", dim=4, epochs=1, **start).path
    log = metatgn.Stream.open(path).events
    joined = RunFolder(path).read(lambda stored: stored.inherited())
    new = (
        log.take(joined[np.argsort(np.argsort(old.time, stable=True))])
        if len(joined)
        else log.later
    )
    sent = pd.read_csv("update.csv")
    assert_array_equal(new.time, old.time)
    assert_allclose(new.features[:, 0], sent.amount, rtol=1e-5)
