from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from streams import SMALL, communities, fitted, flags, frame

import metatgn
from metatgn.config import Config, flag
from metatgn.data import Dataset
from metatgn.evaluation import Evaluator
from metatgn.machine.devices import choose_device
from metatgn.memory import EventFeatures
from metatgn.models import build_model
from metatgn.task import Task
from metatgn.training import Trainer

DATA = communities(1000)


def scores(fit):
    return Evaluator(fit.model, fit.task).evaluate().scores["model"].positive


@pytest.mark.parametrize("augment", [False, True])
def test_training_finds_planted_communities(augment):
    fit = fitted(communities(), augment=augment, dim=32, epochs=6, lr=0.003)
    # Half of all negatives are from the user's own community, so 0.76 is the best possible.
    assert Evaluator(fit.model, fit.task).evaluate().test["auc"] > 0.7


def test_one_seed_gives_one_result_and_leaves_the_callers_random_state_alone():
    before = torch.get_rng_state()
    first, again, other = (scores(fitted(DATA, seed=seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("model", ["tgn", "dyrep", "jodie"])
@pytest.mark.parametrize("updates", ["exact", "batched"])
def test_magnitudes_of_zero_give_the_plain_backbone(updates, model):
    shared = SMALL | {"model": model, "updates": updates}

    def logits(**options):
        config = Config.of(**shared, **options)
        task = Task.make(DATA, config)
        model = build_model(config, task)
        trainer, features = Trainer(model, task), EventFeatures(task.features)
        replay = model.replay(task.clock, len(DATA.nodes), features, config.augmentation)
        replay.feed(metatgn.augmentation.augmented_feed(trainer.clean, config.augmentation))
        nodes, _ = trainer.nodes_and_terms(task.training, 1)
        steps = replay.steps(nodes, DATA.time[task.training], 100)
        return torch.cat([model.eval()(step).detach() for step in steps])

    assert_allclose(logits(magnitudes=(0, 0, 0), period=3), logits(augment=False), atol=1e-6)


def test_each_flag_changes_the_result():
    variants = [
        {},
        {"augment": False},
        {"levels": 1},
        {"levels": 3},
        {"period": 0},
        {"cross_level": False},
        {"magnitudes": "0.2,0.8"},
        {"strategies": "remove"},
        {"strategies": "remove,perturb"},
        {"updates": "batched"},
        {"cell": "rnn"},
        {"history": False},
        {"model": "ids"},
        {"model": "counts"},
        {"model": "tgn"},
        {"objective": "bce"},
        {"model": "dyrep"},
        {"model": "dyrep", "cross_level": False},
        {"model": "jodie"},
        {"neighbors": 3},
        {"heads": 3},
        {"dropout": 0},
        {"hard_negatives": 0},
        {"negatives_per_event": 3},
        {"protocol": "published"},
    ]
    results = {scores(fitted(DATA, **options)).tobytes() for options in variants}
    assert len(results) == len(variants)


@pytest.mark.parametrize("updates", ["exact", "batched"])
def test_every_weight_gets_gradient_even_where_no_node_repeats_within_a_step(updates):
    nodes = np.arange(2000) % 400
    rng = np.random.default_rng(0)
    data = Dataset.from_arrays(
        nodes, 400 + nodes, np.arange(2000), rng.random((2000, 2)), None, rng.random((800, 3))
    )
    fit = fitted(data, updates=updates, batch_size=20, augment=False)
    start = build_model(fit.config, fit.task).state_dict()
    assert [name for name, w in fit.model.named_parameters() if (w == start[name]).all()] == []


def test_the_unit_and_origin_of_time_do_not_change_the_scores():
    def trained(time):
        return scores(fitted(metatgn.prepare(frame(DATA).assign(time=time), "units", force=True)))

    expected, epoch = trained(DATA.time), DATA.time + 1_700_000_000
    dates = pd.to_datetime(epoch, unit="s").astype(str)
    for time in epoch, epoch * 1000, epoch * 10**9, dates:
        assert np.array_equal(trained(time), expected)
    assert_allclose(trained(DATA.time / 86_400 - 0.01), expected, atol=1e-5)


def test_times_one_nanosecond_apart_are_not_tied_however_long_the_span():
    time = np.arange(1000) // 2 * 10**15 + np.arange(1000) % 2
    apart, tied = (
        scores(fitted(replace(DATA, time=t), augment=False)) for t in (time, time // 2 * 2)
    )
    assert np.abs(apart - tied).max() > 1e-5


def test_a_table_with_huge_amounts_blanks_and_categories_trains_from_flags_alone(cli, tmp_path):
    table = frame(DATA).set_axis(["card", "merchant", "when", "amount", "kind"], axis=1)
    table["amount"] = np.where(table.index % 50 == 0, 1e9, table.amount.where(table.index % 7 > 0))
    table["kind"] = np.where(table.kind > 1, "web", "shop")
    table.to_csv(tmp_path / "pay.csv", index=False)
    for features in [], ["--features", "amount,kind"]:
        roles = flags(src="card", dst="merchant", time="when")
        cli.json("prepare", tmp_path / "pay.csv", *roles, *features, "--force")
        result = cli.json("train", *flags(**SMALL))
        assert (result["dataset"], result["train_events"]) == ("pay", 701)
        assert result["backend"] == choose_device("auto").type
        assert result["epochs"][0]["loss"] < np.log(400)  # a guess among the shared negatives


def test_early_stopping_tests_the_best_epoch():
    run = metatgn.train(DATA, **SMALL | {"epochs": 30, "patience": 2, "lr": 0.03}, model="tgn")
    val_ap = [epoch["val_ap"] for epoch in run.epochs]
    assert len(val_ap) == run.best_epoch + 2 < 30
    assert metatgn.evaluate(run.path, split="val").test["ap"] == max(val_ap)
    assert metatgn.evaluate(run.path).test == run.test


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing"], "no dataset missing"),
        ([""], "empty"),
        (["coarse"], "too few distinct times"),
        (["lonely"], "No negative can be drawn"),
        (["--magnitudes", "0.1,1.5"], "between 0 and 1"),
        (["--magnitudes", "0.1,nan"], "between 0 and 1"),
        (["--magnitudes", "a,b"], "--magnitudes"),
        (["--levels", "3", "--magnitudes", "0.1,0.8"], "one magnitude for each level"),
        (["--levels", "0"], "--levels"),
        (["--no-augment", "--period", "5"], "--period"),
        (["--strategies", "shuffle"], "no strategy named 'shuffle'"),
        (["--model", "gpt"], "no model named 'gpt'"),
        (["--updates", "lazy"], "--updates"),
        (["--lr", "0"], "--lr"),
        (["--hard-negatives", "1"], "--hard-negatives"),
        (["--lr", "1e30"], "NaN"),
        (["--val-from", "1e12"], "--val-from"),
        (
            ["--dim", "8000", "--batch-size", "1000000", "--neighbors", "256", "--levels", "16"],
            "GB of memory",
        ),
        (["--resume"], "no run"),
    ],
    ids=str,
)
def test_a_mistake_gives_one_message_and_leaves_nothing(cli, tmp_path, arguments, message):
    metatgn.prepare(frame(DATA).assign(time=np.arange(1000) // 500), "coarse")
    metatgn.prepare(frame(DATA).assign(dst=999), "lonely")
    metatgn.prepare(frame(DATA), "fine")
    small = flags(**{name: value for name, value in SMALL.items() if flag(name) not in arguments})
    assert message in cli.error("train", *small, *arguments, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_bench_counts_updates_as_the_paper_does_and_marks_refeed_as_extrapolated(cli):
    metatgn.prepare(frame(DATA), "small")
    result = cli.json("bench", "--dim", 8, "--refeed-events", 160)
    updates = {row["method"]: row["updates_per_epoch"] for row in result["rows"]}
    assert updates == pytest.approx(
        {"plain": 700, "meta-1": 700, "meta-2": 1400, "refeed": 244_650}, rel=0.04
    )
    assert [row["extrapolated"] for row in result["rows"]] == [False, False, False, True]
    assert all(row["seconds_per_epoch"] > 0 for row in result["rows"])
    fed = {prefix["events"]: prefix["updates"] for prefix in result["refeed_prefixes"]}
    assert fed == pytest.approx({n: n * (n - 1) / 2 for n in (20, 40, 80, 160)}, rel=0.1)
