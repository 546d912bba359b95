"""The optimiser, the negatives that it learns from, and what a run chooses on validation."""

import gc
import weakref

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from streams import SMALL, awkward, communities, fitted
from torch.testing import assert_close

import metatgn
from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.evaluation import Evaluator
from metatgn.models import MODELS
from metatgn.task.negatives import NONE
from metatgn.training.fitting import Fit, is_augmented
from metatgn.training.optimizer import Adam
from metatgn.training.sampling import RECENT, NegativeSampler

DATA = communities(1000)


def test_adam_is_torchs_and_lends_out_its_average():
    start = torch.randn(5, 3)
    own, theirs = (start.clone().requires_grad_() for _ in range(2))
    adam, reference = Adam([own], 0.1, 1e-8), torch.optim.Adam([theirs], 0.1)
    for _ in range(4):
        gradient = torch.randn(3, 5).T
        adam.step([gradient])
        theirs.grad = gradient.contiguous()
        reference.step()
    adam.average(0.25)
    with adam.averaged():
        assert_close(own, start.lerp(theirs, 0.25))
    assert_close(own, theirs)


def source(data, **options):
    config = Config(model="tgn", hard_negatives=0.5, **options)
    return NegativeSampler(data, np.arange(len(data)), np.unique(data.dst), config)


@pytest.mark.parametrize("count", [1, 3])
def test_negatives_are_drawn_as_often_as_their_odds_say(count):
    data = awkward(40, nodes=5)
    draws = [*map(source(data, protocol="published", negatives_per_event=count).draw, range(1500))]
    drawn = np.stack([sample.candidates[:, -1] for sample in draws])
    odds = np.stack([sample.odds[:, [0, -1]] for sample in draws])
    for event in range(40):
        past = data.dst[(data.src == data.src[event]) & (data.time < data.time[event])][-RECENT:]
        chance = 0.1 + 0.5 * np.bincount(past, minlength=5) / len(past) if len(past) else [0.2] * 5
        assert_allclose(np.bincount(drawn[:, event]) / 1500, chance, atol=0.05)
        pairs = np.column_stack([np.full(1500, data.dst[event]), drawn[:, event]])
        assert_allclose(odds[:, event] / 5, np.take(chance, pairs))


def test_under_the_strict_protocol_no_hard_negative_is_a_true_event():
    data = awkward(300)
    negatives = source(data).draw(1).candidates[:, 1]
    true = set(zip(data.src, data.dst, data.time, strict=True))
    assert not true & set(zip(data.src, negatives, data.time, strict=True))
    assert 0 < np.mean(negatives == NONE) < 0.4


@pytest.mark.parametrize(("model", "count"), [("tgn", 1), ("tgn", 5), ("blend", 5), ("blend", 47)])
def test_hard_negatives_leave_the_probabilities_calibrated(model, count):
    rng, time = np.random.default_rng(0), np.arange(6000)
    src = rng.integers(0, 40, 6000)
    dst = 40 + np.where(rng.random(6000) < 0.7, src + rng.integers(0, 3, 6000), time % 43)
    fit = fitted(
        Dataset.from_arrays(src, dst, time),
        model=model,
        epochs=4,
        lr=0.01,
        hard_negatives=0.8,
        negatives_per_event=count,
    )
    scores = Evaluator(fit.model, fit.task).evaluate().scores["model"]
    both, true = np.concatenate([scores.positive, scores.negative]), 2 * len(scores.positive)
    for side in both > 0.5, both <= 0.5:
        share = side[: true // 2].sum() / side.sum()
        assert both[side].mean() == pytest.approx(share, abs=0.06)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "MMMM....MM"),
        ({"history": False}, "....MMMM.."),
        ({"levels": 2}, "MMMMMMMMMM"),
        ({"augment": True, "history": False}, "MMMMMMMMMM"),
        ({"levels": 3, "alternate": True}, "MMMM....MM"),
        ({"preset": "paper"}, "MMMMMMMMMM"),
        ({"augment": False}, ".........."),
    ],
    ids=str,
)
def test_a_run_changes_sides_when_validation_stalls_unless_its_tower_was_given(options, expected):
    config = MODELS["tgn"].resolve(Config.of(patience=4, **options))
    log = []
    for waited in 0, 0, 0, 1, 2, 3, 0, 1, 2, 3:
        log.append({"augmented": is_augmented(config, log, waited)})
    assert "".join(".M"[entry["augmented"]] for entry in log) == expected


def test_a_run_that_changes_sides_logs_them_and_resumes_to_the_same_weights(tmp_path):
    options = SMALL | {"patience": 4, "lr": 0.05, "history": False}
    whole = metatgn.train(DATA, **options | {"epochs": 12})
    change = [entry["augmented"] for entry in whole.epochs].index(True)
    plain = metatgn.train(DATA, **options | {"epochs": change + 1}, augment=False)
    same = [a["loss"] == b["loss"] for a, b in zip(whole.epochs, plain.epochs, strict=False)]
    assert same == [True] * change + [False]

    metatgn.train(DATA, out=tmp_path / "run", **options | {"epochs": change})
    with pytest.raises(metatgn.MetaTGNError, match="--alternate"):
        metatgn.train(out=tmp_path / "run", resume=True, period=10)
    resumed = metatgn.train(out=tmp_path / "run", resume=True, epochs=12)
    assert [entry["loss"] for entry in resumed.epochs] == [entry["loss"] for entry in whole.epochs]


def test_select_mrr_keeps_the_epoch_that_ranks_best_where_ap_would_keep_another(monkeypatch):
    """The figures are planted, so that the two metrics disagree whatever the model learns."""
    planted = {"val_ap": [0.9, 0.6, 0.7, 0.5], "val_mrr": [0.1, 0.2, 0.4, 0.3]}

    def validate(fit, progress, team):
        return {name: values[len(fit.log)] for name, values in planted.items()}

    monkeypatch.setattr(Fit, "_validate", validate)
    for select, best in ("ap", 1), ("mrr", 3):
        run = metatgn.train(DATA, **SMALL | {"epochs": 4}, select=select)
        stopped_there = metatgn.train(DATA, **SMALL | {"epochs": best}, select=select)
        assert run.best_epoch == best
        assert_close(run.model.state_dict(), stopped_there.model.state_dict(), rtol=0, atol=0)


def test_small_gains_do_not_prolong_a_run_and_each_stall_lowers_the_rate(monkeypatch):
    planted, rates = [0.5, 0.501, 0.6, 0.6005, 0.601, 0.6015, 0.9], []

    def validate(fit, progress, team):
        rates.append(fit._trainer.network.optimizer.lr / fit.config.lr)
        return {"val_mrr": planted[len(fit.log)]}

    monkeypatch.setattr(Fit, "_validate", validate)
    assert fitted(DATA, epochs=7).best_epoch == 6
    assert rates == [1, 1, 0.5, 0.5, 0.25, 0.125]
    assert fitted(DATA, epochs=7, min_gain=0).best_epoch == 7


def test_the_mrr_that_selects_is_the_one_that_evaluate_gives():
    run = metatgn.train(DATA, **SMALL | {"epochs": 3, "lr": 0.03}, select="mrr")
    best = max(entry["val_mrr"] for entry in run.epochs)
    assert metatgn.evaluate(run.path, split="val", candidates=200).test["mrr"] == best


def test_the_paper_preset_has_no_hard_negatives_even_with_history():
    assert MODELS["tgn"].resolve(Config.of("paper", history=True)).hard_negatives == 0


def test_a_finished_fit_frees_its_task_without_the_garbage_collector():
    gc.disable()
    try:
        task = weakref.ref(fitted(DATA).task)
        assert task() is None
    finally:
        gc.enable()
