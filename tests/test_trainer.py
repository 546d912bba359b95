"""What a plug-in may ask of the trainer: frozen weights, and steps that are not captured."""

import pytest
import torch
from streams import SMALL, communities
from torch import nn
from torch.testing import assert_close

import metatgn
from metatgn.config import Config
from metatgn.memory import CELLS
from metatgn.models import Model, build_model
from metatgn.studies.refeed import refeed
from metatgn.task import Task
from metatgn.training import Trainer, trainer
from metatgn.training.optimizer import Adam

DATA = communities(300)


class Reservoir(nn.Module):
    """Its recurrent weights and its shuffle of the units are fixed."""

    def __init__(self, width, dim):
        super().__init__()
        self.shuffle = nn.Parameter(torch.randperm(dim), requires_grad=False)
        self.recurrent = nn.Linear(dim, dim).requires_grad_(False)
        self.input = nn.Linear(width, dim)

    def forward(self, message, state):
        return (self.input(message) + self.recurrent(state[:, self.shuffle])).tanh()


def gru_with_a_frozen_bias(width, dim):
    cell = nn.GRUCell(width, dim)
    cell.bias_hh.requires_grad_(False)
    return cell


FROZEN_CELLS = {
    "partly": Reservoir,
    "wholly": lambda width, dim: Reservoir(width, dim).requires_grad_(False),
    "partly-fused": gru_with_a_frozen_bias,
    "wholly-fused": lambda width, dim: nn.GRUCell(width, dim).requires_grad_(False),
}


@pytest.fixture(autouse=True)
def frozen_cells(monkeypatch):
    monkeypatch.setattr(CELLS, "_parts", CELLS._parts | FROZEN_CELLS)


def new_trainer(**options):
    config = Config.of(**SMALL | {"model": "tgn"} | options)
    task = Task.make(DATA, config)
    return Trainer(build_model(config, task), task)


@pytest.mark.parametrize("model", ["tgn", "dyrep"])
@pytest.mark.parametrize("cell", FROZEN_CELLS)
def test_a_frozen_weight_stays_while_the_others_train_and_resume(cell, model, tmp_path):
    options = SMALL | {"cell": cell, "model": model, "device": "cpu"}
    whole = metatgn.train(DATA, **options | {"epochs": 2})
    metatgn.train(DATA, out=tmp_path / "run", **options)
    resumed = metatgn.train(out=tmp_path / "run", resume=True, epochs=2)
    assert resumed.epochs[1]["loss"] == whole.epochs[1]["loss"]
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)

    trained = resumed.model.state_dict()
    for name, start in build_model(whole.config, whole.task).named_parameters():
        assert torch.equal(trained[name], start) != start.requires_grad, name


def test_freezing_a_weight_does_not_renumber_the_others_in_a_checkpoint():
    layer = nn.Linear(2, 3)
    layer.weight.requires_grad_(False)
    state = Adam(layer.parameters(), lr=0.1, eps=1e-8).state()
    assert state.keys() == {"mean/1", "square/1", "average/1", "steps"}


def test_refeed_trains_around_a_frozen_weight():
    learner = new_trainer(cell="partly", batch_size=50)
    cell = learner.model.tower.cell
    frozen, free = cell.recurrent.weight.clone(), cell.input.weight.clone()
    predictions = refeed(learner)
    for _ in range(50):
        next(predictions)
    assert torch.equal(cell.recurrent.weight, frozen)
    assert not torch.equal(cell.input.weight, free)


@pytest.fixture
def captures(monkeypatch):
    """Says whether a trainer captures its steps, in a process that seems to have a GPU."""
    calls, captured = [], trainer.captured

    def record(*arguments):
        calls.append(arguments)
        return captured(*arguments)

    def run(learner):
        calls.clear()
        learner.epoch(1)
        return bool(calls)

    backend = property(lambda model: "cuda" if model.tower.fused else "reference")
    monkeypatch.setattr(Model, "backend", backend)
    monkeypatch.setattr(trainer, "captured", record)
    return run


def test_capture_is_turned_off_for_one_trainer_or_for_all(captures, monkeypatch):
    one, other = new_trainer(), new_trainer()
    one.capture = False
    assert not captures(one)
    assert captures(other)
    monkeypatch.setattr(Trainer, "capture", False, raising=False)
    assert not captures(other)
    assert not captures(new_trainer())


def test_turning_capture_back_on_leaves_out_a_tower_that_waits_for_the_gpu(captures, monkeypatch):
    monkeypatch.setattr(Trainer, "capture", True, raising=False)
    assert captures(new_trainer())
    assert not captures(new_trainer(cell="partly"))
