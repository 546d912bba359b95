"""`evaluate --save-negatives` and `--negatives-file`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from streams import SMALL, shop

import metatgn
from metatgn.errors import InputError

EVENTS = shop(1200)
FIGURES = "test", "repeat", "new"


def trained(folder, events=EVENTS, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATGN_HOME", str(folder))
        data = metatgn.prepare(events, "shop", features="amount")
        return metatgn.train(data, out=folder / "run", **SMALL | options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("strict"))


@pytest.fixture
def saved(run):
    (table,) = metatgn.evaluate(run).negatives_tables()
    return table.to_pandas()


@pytest.mark.parametrize("name", ["negatives.csv", "negatives.parquet"])
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--negatives", "historical"],
        ["--candidates", 5],
        ["--candidates", "all"],
        ["--negatives", "inductive", "--candidates", "all"],
        ["--negatives", "historical", "--candidates", 9],
    ],
    ids=str,
)
def test_saved_negatives_give_the_same_figures_again(cli, run, tmp_path, name, flags):
    drawn = cli.json("evaluate", run.path, *flags, "--save-negatives", tmp_path / name)
    again = cli.json("evaluate", run.path, "--negatives-file", tmp_path / name)
    for kind in FIGURES:
        assert again[kind] == pytest.approx(drawn[kind], abs=1e-6)
    assert again["baselines"]["item_knn"] == drawn["baselines"]["item_knn"]
    assert (again["candidates"], again["negatives"]["strategy"]) == (drawn["candidates"], "file")


def test_the_published_protocol_takes_its_own_negatives_though_some_are_true(tmp_path):
    run = trained(tmp_path, protocol="published")
    drawn = metatgn.evaluate(run)
    (table,) = drawn.negatives_tables()
    assert (table["dst"].to_numpy() == table["true_dst"].to_numpy()).any()
    assert metatgn.evaluate(run, negatives_file=table).test == drawn.test


def test_another_tools_lists_give_the_figures_of_score_and_scikit_learn(run):
    rng, true = np.random.default_rng(0), metatgn.evaluate(run)
    events, items = true.table().to_pandas(), set(EVENTS.item.astype(str))
    met = events.groupby(["src", "time"]).dst.transform(lambda dst: [set(dst)] * len(dst))
    lists = [rng.choice(sorted(items - own), rng.integers(1, 6), replace=False) for own in met]
    rows = events.assign(event=true.events, dst=lists).explode("dst").sample(frac=1, random_state=0)
    found = metatgn.evaluate(run, negatives_file=rows[["event", "dst"]]).test

    rows["false"] = metatgn.score(run, rows[["src", "dst", "time"]]).to_pandas().score.to_numpy()
    ranks = 1 + (rows.false > rows.score).groupby(rows.event).sum()
    assert found["mrr"] == pytest.approx((1 / ranks).mean())
    scores = [*events.score, *rows.groupby("event").false.first()]
    truth = np.arange(len(scores)) < len(events)
    assert found["ap"] == pytest.approx(average_precision_score(truth, scores), abs=1e-6)


def test_a_blank_destination_is_no_negative(run, saved):
    saved.loc[::2, "dst"] = None
    assert metatgn.evaluate(run, negatives_file=saved).negatives["missing"] == pytest.approx(
        0.5, abs=0.01
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(event=t.event - 3), "row 1, column event.*not among.*other data"),
        (lambda t: t.assign(event="first"), "'first' is not among"),
        (lambda t: t.assign(dst="teapot"), "'teapot' is not a dst of this run"),
        (lambda t: t.assign(true_dst=t.dst), "not where that event went.*other data"),
        (lambda t: t.assign(dst=t.true_dst)[["event", "dst"]], "is a true destination"),
        (lambda t: t[:-1], "gives 0 for event 1199"),
        (lambda t: t[:0], "gives 0 for event"),
        (lambda t: t.assign(dst=None), "lists no negative"),
        (lambda t: pd.concat([t, t[-1:]]), "event 1199 twice"),
        (lambda t: t.assign(use="both"), "neither pair nor rank"),
        (lambda t: t.drop(columns="event"), "has no column event"),
        (lambda t: pd.concat([t, t]).assign(src=str(EVENTS.user[0])), "cannot be ranked"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(run, saved, change, message):
    with pytest.raises(InputError, match=message):
        metatgn.evaluate(run, negatives_file=change(saved))


def test_a_file_for_other_events_between_the_same_nodes_is_refused(saved, tmp_path):
    other = trained(tmp_path, EVENTS.assign(item=np.roll(EVENTS.item, 1)))
    with pytest.raises(InputError, match="other data"):
        metatgn.evaluate(other, negatives_file=saved)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "val"}, "another --split"),
        ({"candidates": 5}, "Drop --candidates"),
        ({"negatives": "historical"}, "Drop --negatives"),
        ({"exclude_seen": True}, "none to rank"),
    ],
)
def test_options_that_the_file_overrules_are_refused(run, saved, options, message):
    with pytest.raises(InputError, match=message):
        metatgn.evaluate(run, negatives_file=saved, **options)
