import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from streams import awkward, uniform

from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.evaluation import metrics
from metatgn.evaluation.baselines import Baselines
from metatgn.task import Task
from metatgn.task.negatives import NONE, Destinations, earlier_pairs


def destinations(data, events=None, avoid=True):
    events = np.arange(len(data)) if events is None else events
    return Destinations(data, events, np.unique(data.dst), avoid)


def test_no_negative_is_a_true_event_and_none_is_drawn_when_none_is_left():
    # User 0 takes two of three items at once, and later all three.
    data = Dataset.from_arrays([0] * 5, [1, 2, 1, 2, 3], [1, 1, 2, 2, 2])
    for seed in range(10):
        assert destinations(data).draw(1, seed)[:, 0].tolist() == [3, 3, NONE, NONE, NONE]


def test_the_published_protocol_makes_no_collision_check():
    data = uniform(3000, 5, 4)
    assert np.mean(destinations(data, avoid=False).draw(1)[:, 0] == data.dst) == pytest.approx(
        0.25, abs=0.03
    )


@pytest.mark.parametrize("count", [1, 5])
def test_negatives_are_distinct_items_drawn_uniformly(count):
    data = uniform(8000, 700, 8)
    drawn = destinations(data).draw(count)
    assert all(len(set(row)) == count for row in drawn.tolist())
    items, counts = np.unique(drawn, return_counts=True)
    assert items.tolist() == [*range(700, 708)]
    assert counts == pytest.approx(1000 * count, rel=0.1)


def test_all_candidates_are_all_false_destinations():
    data = awkward(200)
    for event, row in enumerate(destinations(data).draw(7)):
        true = data.dst[(data.src == data.src[event]) & (data.time == data.time[event])]
        assert sorted(row[row != NONE]) == sorted(set(range(7)) - set(true))


def test_a_negative_depends_on_the_events_position_alone():
    data = uniform(500, 20, 30)
    assert np.array_equal(
        destinations(data).draw(1)[300:], destinations(data, np.arange(300, 500)).draw(1)
    )


@pytest.mark.parametrize("first_from", [0, 100])
def test_historical_negatives_are_earlier_pairs_that_do_not_occur_now(first_from):
    data, events = awkward(200, nodes=12), np.arange(100, 200)
    pairs = [*zip(data.src.tolist(), data.dst.tolist(), strict=True)]
    drawn = earlier_pairs(data, events, first_from)
    for event, earlier in zip(events, drawn, strict=True):
        start, end = (
            np.searchsorted(data.time, data.time[event], side) for side in ("left", "right")
        )
        pool = set(pairs[:start]) - set(pairs[start:end]) - set(pairs[:first_from])
        assert pairs[earlier] in pool if earlier != NONE else len(pool) <= event - max(start, 100)
    assert (NONE in drawn) == (first_from > 0)


def test_constant_scores_against_99_negatives_have_an_mrr_of_1_in_50_5():
    rank = metrics.ranks(np.ones(3), np.ones((3, 99)), np.ones((3, 99), bool))
    assert metrics.ranking(rank) == {
        "mrr": pytest.approx(1 / 50.5),
        "hits_at_10": 0,
        "ndcg_at_10": 0,
    }


def test_the_published_protocol_averages_over_groups():
    positive, negative = np.array([0.2, 0.2, 0.8, 0.8]), np.array([0.1, 0.1, 0.7, np.nan])
    assert metrics.against_negatives(positive, negative, 2) == {
        "ap": 1,
        "auc": 1,
        "accuracy": 4 / 7,
    }
    assert metrics.against_negatives(positive, negative)["auc"] == pytest.approx(10 / 12)


def test_baselines_count_strictly_earlier_events():
    data = awkward(200, nodes=12)
    query = data.src, np.tile(np.arange(13), (200, 1)), data.time
    scores = Baselines(Task.make(data, Config()))(*query)
    edgebank, popularity = scores["edgebank"], scores["popularity"]
    for event in range(200):
        earlier = data.time < data.time[event]
        met = data.dst[earlier & (data.src == data.src[event])]
        assert np.array_equal(edgebank[event], np.isin(np.arange(13), met))
        counts = np.bincount(data.dst[earlier], minlength=13)
        assert np.array_equal(
            np.argsort(popularity[event], stable=True), np.argsort(counts, stable=True)
        )


@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_ap_and_auc_are_scikit_learns_with_ties_or_without(levels):
    rng = np.random.default_rng(levels)
    truth = rng.random(300) < 0.3
    scores = (levels * (rng.random(300) + 0.2 * truth) / 1.2).astype(int) / levels
    expected = average_precision_score(truth, scores), roc_auc_score(truth, scores)
    assert metrics.areas(truth, scores) == pytest.approx(expected)
