"""The default model: each part has a job that the others cannot do."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from streams import SMALL, awkward, communities, fitted, flags, frame, shop
from torch.testing import assert_close

import metatgn
from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.evaluation import Evaluator, metrics
from metatgn.scoring import Timeline
from metatgn.task import Task
from metatgn.training.mixture import MixedSampler

USERS, KINDS = 1000, 4


def early_cue():
    """A user's first event says, in its features alone, which of four items the last will be. The
    24 events in between, which are more than attention reads, are random."""
    rng, length = np.random.default_rng(0), 26
    kind = rng.integers(0, KINDS, USERS)
    time = 10 * np.arange(USERS)[:, None] + 100 * np.sort(rng.random((USERS, length)))
    dst = rng.integers(KINDS, KINDS + 10, (USERS, length))
    dst[:, -1] = kind
    features = np.zeros((USERS, length, KINDS))
    features[np.arange(USERS), 0, kind] = 1
    src = np.arange(USERS).repeat(length)
    return Dataset.from_arrays(src, USERS + dst.ravel(), time.ravel(), features.reshape(-1, KINDS))


@pytest.mark.parametrize(("model", "low", "high"), [(None, 0.8, 1), ("ids", 0, 0.4)])
def test_only_memory_carries_a_cue_from_beyond_the_last_neighbours(model, low, high):
    data = early_cue()
    run = metatgn.train(data, model=model)
    assert run.config.neighbors == 20
    events = run.task.split.events("test")
    last = events[data.dst[events] < USERS + KINDS]
    query = data.src[last], USERS + np.arange(KINDS)[None], data.time[last]
    chosen = USERS + Timeline(run.model, run.task).scores(*query)["model"].argmax(1)
    assert low <= np.mean(chosen == data.dst[last]) <= high


def test_the_counts_baseline_is_the_model_without_its_network():
    data = communities(1000)
    whole, alone = (
        metatgn.evaluate(metatgn.train(data, model=model, **SMALL | {"epochs": 2}), candidates=9)
        for model in ("blend", "counts")
    )
    assert whole.baselines["counts"]["test"] == alone.test != whole.test
    assert "counts" not in alone.baselines


def test_the_network_never_trains_on_the_events_that_the_gate_is_fitted_on():
    data = communities(1000)
    first = fitted(data)
    held_back = first.task.training[-40:]
    dst = data.dst.copy()
    dst[held_back] = dst[held_back[::-1]]
    second = fitted(Dataset.from_arrays(data.src, dst, data.time, data.features))
    assert_close(second.model.embedding.state_dict(), first.model.embedding.state_dict())
    assert not torch.allclose(second.model.decoder.gate.weight, first.model.decoder.gate.weight)


def test_no_event_after_training_reaches_a_weight():
    data = communities(1000)
    first = fitted(data)
    dst = data.dst.copy()
    dst[first.task.split.train_end :] = np.roll(dst[first.task.split.train_end :], 1)
    second = fitted(Dataset.from_arrays(data.src, dst, data.time, data.features))
    assert_close(second.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("own_share", [0, 0.3])
def test_the_mixture_draws_each_negative_as_often_as_its_odds_say(own_share):
    data, events = awkward(400, nodes=30), np.arange(1, 400, 23)
    task = Task.make(data, Config())
    sample, valid = MixedSampler(task, np.arange(400), avoid=True).draw(events, 4000, own_share, 0)
    now = data.time[events, None] == data.time
    for row, event in enumerate(events):
        drawn, odds = sample.candidates[row, 1:], sample.odds[row, 1:]
        nodes, first, counts = np.unique(drawn, return_index=True, return_counts=True)
        real = nodes >= 0
        scale = counts[real].sum() / odds[first[real]].sum()
        assert_allclose(counts[real], scale * odds[first[real]], rtol=0.25, atol=20)
        true = data.dst[now[row] & (data.src == data.src[event])]
        assert_array_equal(valid[row, 1:], ~np.isin(drawn, true))


def test_retraining_gives_each_id_vector_to_the_node_with_that_id():
    events = shop()
    old = metatgn.train(metatgn.prepare(events, "old", bipartite=True), **SMALL)
    stranger = events[:1].assign(user=100, item=999)
    later = pd.concat([stranger, shop(seed=1)]).assign(time=lambda rows: rows.time + 10**7)
    new = metatgn.train(metatgn.prepare(later, "new", bipartite=True), init=old, epochs=1, lr=1e-9)

    def vectors(run):
        numbers, _ = run.task.dataset.nodes.number([*range(100, 120)], "dst")
        return numbers.tolist(), run.model.embedding.ids.vectors[numbers]

    (old_numbers, before), (new_numbers, after) = vectors(old), vectors(new)
    assert old_numbers != new_numbers
    assert_close(after, before)
    assert_close(new.model.decoder.counts.state_dict(), old.model.decoder.counts.state_dict())


def test_embeddings_put_destinations_of_one_community_together_and_tell_new_ones_apart():
    events = frame(communities(3000, features=0))
    stream = metatgn.Stream.open(metatgn.train(metatgn.prepare(events, "two"), dim=16, epochs=3))
    stream.observe({"src": [0, 1], "dst": ["a", "b"], "time": events.time.max() + 1})
    table = stream.embed().to_pandas().set_index("id").filter(regex=r"e\d")
    items = table.loc[[str(item) for item in range(60, 90)]].to_numpy()
    similarity = items @ items.T - 9 * np.eye(30)
    assert np.mean(similarity.argmax(1) % 2 == np.arange(30) % 2) > 0.9
    assert not np.allclose(table.loc["a"], table.loc["b"], atol=0.01)


def test_exclude_seen_ranks_new_pairs_against_new_pairs_only(cli):
    events = frame(communities(1000))
    run = metatgn.train(metatgn.prepare(events, "two"), **SMALL)
    result = metatgn.evaluate(run, candidates="all", exclude_seen=True)
    stream, ranks = metatgn.Stream.open(run), result.scores["model"].rank
    for event, rank in [*zip(events.iloc[result.events].itertuples(), ranks, strict=True)][::5]:
        best = stream.recommend(event.src, top=99, at=event.time, exclude_seen=True).to_pandas()
        listed = best.dst.astype(int)
        tied = events.dst[(events.src == event.src) & (events.time == event.time)]
        place = np.flatnonzero(listed[(listed == event.dst) | ~listed.isin(tied)] == event.dst) + 1
        assert place.tolist() == ([] if np.isnan(rank) else [rank])
    assert 0 < result.ranking["unranked"] < 1
    assert "--candidates" in cli.error("evaluate", run.path, "--exclude-seen")


def test_train_ends_with_the_ranks_that_evaluate_gives(cli):
    metatgn.prepare(frame(communities(1000)), "two")
    status, out, _ = cli.run("train", *flags(**SMALL))
    assert status == 0 and "NDCG@10" in out and "the best baseline that needs no training" in out
    trained = cli.json("train", *flags(**SMALL))
    evaluated = cli.json("evaluate", trained["run"], "--candidates", "all", "--threads", 1)
    for name, found in trained["ranked"]["metrics"].items():
        expected = evaluated["baselines"].get(name, evaluated)
        for kind, values in found.items():
            assert values == pytest.approx({key: expected[kind][key] for key in values})


def test_a_lead_has_the_error_of_its_groups_means():
    rank, rival = np.array([1, 1, 2, 2, 4, 4, np.nan]), np.array([2, 2, 2, 2, 2, 2, np.nan])
    lead = metrics.mrr_lead(rank, rival, np.array([0, 0, 1, 1, 2, 2, 3]))
    means = [0.5, 0, -0.25]
    assert lead == pytest.approx({"difference": np.mean(means), "error": np.std(means) / 3**0.5})


def test_a_large_stream_is_ranked_on_a_sample(monkeypatch):
    monkeypatch.setattr("metatgn.evaluation.results._SAMPLE_OF_BLEND", (500, 10))
    fit = fitted(communities(1000))
    ranked = Evaluator(fit.model, fit.task).rank_sample()
    assert ranked["events"] <= 50 and ranked["candidates"] == 10


def test_the_flags_of_the_paper_keep_their_meaning():
    assert Config.of(levels=2, period=10).model == "blend"
    for config in Config.of("paper"), Config.of(history=False):
        settings = config.model, config.objective, config.select, config.patience, config.lr_decay
        assert settings == ("tgn", "bce", "ap", 8, 1)
    with pytest.raises(metatgn.MetaTGNError, match="--no-history"):
        Config.of(model="blend", history=False)
