import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from streams import SMALL, communities, fitted, uniform

import metatgn
from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.evaluation import EvaluationPass, Evaluator
from metatgn.task import Task
from metatgn.task.split import Split

VARIANTS = [
    {},
    {"model": "tgn"},
    {"updates": "batched"},
    {"preset": "paper"},
    {"model": "dyrep", "preset": "paper"},
    {"model": "dyrep", "updates": "batched"},
    {"model": "jodie"},
    {"model": "tgat", "neighbors": 3},
]


def evaluate_model(model, task, candidates=None, **options):
    return Evaluator(model, task, **options).evaluate(candidates)


def scores(model, task, **options):
    return evaluate_model(model, task, **options).scores["model"]


def with_events(task, **columns):
    return replace(task, dataset=replace(task.dataset, **columns))


@pytest.fixture(scope="module", params=VARIANTS, ids=str)
def fit(request):
    return fitted(communities(1500), **request.param)


def test_scores_do_not_depend_on_batch_size_or_on_what_else_is_scored(fit):
    expected = scores(fit.model, fit.task).positive
    assert expected.std() > 1e-4
    for options in {"batch_size": 1}, {"batch_size": 37}, {"negatives": "historical"}:
        assert_allclose(scores(fit.model, fit.task, **options).positive, expected, atol=1e-6)


def test_changing_every_event_from_t_on_leaves_scores_at_t_as_they_were(fit):
    data, events = fit.task.dataset, fit.task.split.events("test")
    first = np.searchsorted(data.time, data.time[1400])
    future = np.arange(len(data)) > first
    changed = with_events(
        fit.task,
        src=np.where(future, data.src[first], data.src),
        dst=np.where(future, data.dst[first], data.dst),
        time=np.where(future, data.time[first], data.time),
        features=np.where(np.arange(len(data))[:, None] >= first, 9, data.features),
    )
    known = events <= first
    after, before = (scores(fit.model, task).positive for task in (changed, fit.task))
    assert_allclose(after[known], before[known], atol=1e-6)
    assert np.abs(after - before).max() > 1e-4


def test_500_events_at_one_time_do_not_see_each_other_in_any_order(fit):
    data = fit.task.dataset
    time = np.concatenate([data.time[:1000], np.full(500, data.time[-1])])
    order = np.concatenate([np.arange(1000), 1000 + np.random.default_rng(0).permutation(500)])
    task = replace(
        with_events(fit.task, time=time), split=Split(900, 1000, 1500, fit.task.split.hidden)
    )
    shuffled = with_events(
        task, src=data.src[order], dst=data.dst[order], features=data.features[order]
    )
    expected = scores(fit.model, task, batch_size=200).positive[order[1000:] - 1000]
    assert_allclose(scores(fit.model, shuffled, batch_size=200).positive, expected, atol=1e-6)


@pytest.mark.parametrize(("users", "repeat"), [(7000, 1), (50, 2)])
def test_on_random_events_auc_is_a_half_and_augmentation_does_not_lower_the_loss(users, repeat):
    data = uniform(8000, users, 100, repeat=repeat)
    plain, meta = (
        fitted(data, augment=a, epochs=2, lr=0.01, batch_size=200) for a in (False, True)
    )
    for fit in plain, meta:
        assert evaluate_model(fit.model, fit.task).test["auc"] == pytest.approx(0.5, abs=0.04)
    assert meta.log[-1]["loss"] > plain.log[-1]["loss"] - 0.005 > 1.37


def test_splits_cut_at_quantiles_of_time_with_ties_in_the_earlier_part():
    data = Dataset.from_arrays(np.arange(100), np.arange(100), np.arange(100) // 8)
    split = Split.make(data, Config())
    assert (split.train_end, split.val_end) == (72, 88)
    split = Split.make(data, Config(val_from=5, test_from="none"))
    assert (split.train_end, split.val_end) == (40, 100)


def test_the_published_protocol_hides_a_tenth_of_the_nodes_and_makes_its_own_inductive_pass():
    data = communities(1500)
    task = Task.make(data, Config(protocol="published", seed=1))
    hidden = task.split.hidden
    assert len(hidden) == 9
    assert np.array_equal(hidden, Split.make(data, Config(protocol="published", seed=2)).hidden)
    involved = np.isin(data.src, hidden) | np.isin(data.dst, hidden)
    assert np.array_equal(task.training, np.flatnonzero(~involved[: task.split.train_end]))

    own = EvaluationPass.of(task, "published", "test").inductive_pass()
    assert np.array_equal(
        own.events, task.split.val_end + np.flatnonzero(involved[task.split.val_end :])
    )
    assert set(own.negatives[1]) <= set(data.dst[own.events])


def test_hidden_nodes_follow_the_ids_and_not_their_order_of_arrival():
    """DyGLib, which numbers nodes from 1, hides these of 30 nodes that are all active late."""
    src = np.tile(np.random.default_rng(0).permutation(30), 10)
    events = {"src": src, "dst": np.roll(src, 1), "time": np.arange(300)}
    data = metatgn.prepare(events, "ring", bipartite=False)
    hidden = Split.make(data, Config(protocol="published")).hidden
    expected = random.Random(2020).sample(range(1, 31), 3)
    assert [int(name) + 1 for name in data.nodes.ids(hidden).to_pylist()] == expected


@pytest.mark.parametrize("protocol", ["strict", "published"])
def test_inductive_negatives_of_the_published_protocol_are_new_since_validation(protocol):
    task = Task.make(communities(1500), Config(protocol=protocol))
    src, dst, filled = EvaluationPass.of(task, protocol, "test", "inductive").negatives
    drawn, pairs = (
        set(zip(src[~filled], dst[~filled], strict=True)),
        [*zip(task.dataset.src, task.dataset.dst, strict=True)],
    )
    assert drawn and not drawn & set(pairs[: task.split.train_end])
    assert bool(drawn & set(pairs[: task.split.val_end])) == (protocol == "strict")


def test_inductive_is_null_without_unseen_nodes_and_a_subset_with_them():
    fit = fitted(communities(1500))
    assert evaluate_model(fit.model, fit.task).inductive is None
    data = communities(1500, users=900)
    fit = fitted(data)
    result = evaluate_model(fit.model, fit.task)
    unseen = ~np.isin(data.src[result.events], data.src[fit.task.training])
    assert result.inductive == result.scores["model"][unseen].metrics()


def test_nothing_fitted_looks_past_the_training_events():
    data = communities(1500)
    later = np.arange(1500) >= 1100
    changed = replace(
        data, time=data.time + 10**6 * later, features=data.features * (1 + 99 * later[:, None])
    )
    assert fitted(changed).log[0]["loss"] == fitted(data).log[0]["loss"]


def test_evaluate_reports_ranks_baselines_and_each_kind_of_negative(cli, tmp_path):
    data = communities(1500)
    run = metatgn.train(data, **SMALL)
    results = {
        n: cli.json("evaluate", run.path, "--negatives", n)
        for n in ("random", "historical", "inductive")
    }
    assert results["random"]["test"] == run.test
    assert len({result["test"]["ap"] for result in results.values()}) == 3
    assert results["historical"]["baselines"]["edgebank"]["test"]["auc"] < 0.5
    assert results["historical"]["negatives"]["filled_at_random"] == 0
    early = cli.json("evaluate", run.path, "--negatives", "inductive", "--split", "val")
    assert 0 < early["negatives"]["filled_at_random"] < 0.1
    assert cli.json("evaluate", run.path, "--split", "val")["test"]["ap"] == run.epochs[0]["val_ap"]

    few, every = (cli.json("evaluate", run.path, "--candidates", k)["test"] for k in (5, "all"))
    assert few["mrr"] > every["mrr"]
    assert few["hits_at_10"] == 1 > every["hits_at_10"]
    assert "--candidates" in cli.error("evaluate", run.path, "--candidates", "0")

    status, shown, _ = cli.run("evaluate", run.path, "--scores", tmp_path / "s.csv")
    assert status == 0 and "edgebank" in shown and "popularity" in shown
    written = pd.read_csv(tmp_path / "s.csv")
    assert written.columns.tolist() == ["src", "dst", "time", "score"]
    assert np.array_equal(written.dst, data.dst[run.task.split.val_end :])
