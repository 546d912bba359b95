"""Padding, upload and the captured step. None of their logic needs a GPU."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pytest
import torch
from manual import register
from replays import TOLERANCE, gradients, start
from streams import awkward
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from metatgn.config import Config
from metatgn.memory import EventFeatures, capture, ops
from metatgn.memory.padding import Capacity, pad
from metatgn.memory.upload import StagingBuffer, Uploader
from metatgn.models import MODELS, build_model
from metatgn.task import Task
from metatgn.training import Trainer
from metatgn.training.network import NetworkTrainer


class Tape(TorchDispatchMode):
    """Acts as a CUDA graph does: the same operations on the same memory, and no Python."""

    def __init__(self, work):
        super().__init__()
        self.work, self.operations, self.launch = work, [], ops.launch

    def launch_outside_torch(self, kernel, **arguments):
        self.launch(kernel, **arguments)
        self.operations.append((self.launch, [kernel], arguments, None))

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        assert not waits & set(operation.tags), f"{operation} would wait for the GPU"
        with patch.object(ops, "launch", self.launch):
            result = operation(*args, **kwargs or {})
        if not operation.is_view and operation.namespace != "profiler":
            self.operations.append((operation, args, kwargs or {}, result))
        return result

    def __call__(self):
        if not self.operations:
            with self, patch.object(ops, "launch", self.launch_outside_torch):
                return self.work()
        with torch.no_grad():
            for operation, args, kwargs, kept in self.operations:
                results = tree_leaves(operation(*args, **kwargs))
                for old, new in zip(tree_leaves(kept), results, strict=True):
                    if old is not new:
                        old.copy_(new)
        return None


@pytest.fixture
def taped(monkeypatch):
    recorder = capture._recorder
    monkeypatch.setattr(
        capture, "_recorder", lambda on: recorder(on) if on.type == "cuda" else nullcontext(Tape)
    )


def trainer(
    device="cpu", events=100, features=3, node_features=0, captured=True, tie=None, **options
):
    nodes = np.random.default_rng(0).normal(size=(7, node_features))
    data = awkward(events, features=features)
    if tie:
        data.time[tie] = data.time[tie.start]
    data = type(data).from_arrays(data.src, data.dst, data.time, data.features, None, nodes)
    supported = MODELS[options.get("model", "tgn")].supports
    attention = {"neighbors": 3, "dropout": 0} if "dropout" in supported else {}
    config = Config(**{"model": "tgn", "dim": 6, "batch_size": 16} | attention | options)
    task = Task.make(data, config)
    model = build_model(config, task).to(device)
    result = NetworkTrainer(model, task, task.training) if config.blended else Trainer(model, task)
    result.capture = captured
    return result


def check_same_training(actual, expected, epochs=(1,)):
    for epoch in epochs:
        assert actual.epoch(epoch) == pytest.approx(expected.epoch(epoch), rel=1e-5)
    assert_close(actual.model.state_dict(), expected.model.state_dict(), **TOLERANCE)


@pytest.mark.parametrize(("events", "batch"), [(9, 1), (49, 16)])
def test_a_padded_plan_gives_the_same_states_gradients_and_table(device, events, batch):
    plain, data, _, nodes, _ = start(dim=5, batch=batch, events=events, device=device)
    padded = start(dim=5, batch=batch, events=events, device=device)[0]
    for replay in (plain, padded):
        replay.table.copy_(torch.arange(replay.table.numel()).view_as(replay.table).sin())
    for plan in plain.plans(nodes, data.time, batch):
        expected = plain.execute(plan).states
        actual = padded.execute(pad(plan, Capacity.of(plan, batch))).states[: plan.predictions]
        assert_close(actual, expected, **TOLERANCE)
        assert_close(gradients(actual, padded.tower), gradients(expected, plain.tower), **TOLERANCE)
        assert_close(padded.table, plain.table, **TOLERANCE)


def test_plans_of_one_capacity_have_the_same_shapes_and_counts():
    replay, data, _, nodes, _ = start(batch=66, events=900)
    forms = {}
    for plan in replay.plans(nodes, data.time, 66):
        capacity = Capacity.of(plan, 66)
        form = [getattr(member, "shape", member) for member in pad(plan, capacity)]
        assert forms.setdefault(capacity, form) == form
    assert 2 <= len(forms) <= 4


@pytest.mark.parametrize("width", [0, 3])
def test_a_plan_arrives_as_it_was_sent(device, width):
    replay, data, _, nodes, _ = start(features=width, batch=1, events=40)
    uploader, sent, arrived = Uploader(device), [], []
    for plan in replay.plans(nodes[:, :width], data.time, 1):
        sent.append((plan, replay.features.take(plan.events)))
        arrived.append(StagingBuffer(*sent[-1], device))
        uploader.send(*sent[-1], arrived[-1])
    assert_close([(p.plan, p.features) for p in arrived], sent, rtol=0, atol=0, check_device=False)


@pytest.mark.usefixtures("taped")
def test_captured_training_equals_direct_training_on_the_cpu(device):
    check_same_training(trainer(device), trainer(captured=False))


@pytest.mark.usefixtures("taped")
@pytest.mark.parametrize(
    "options",
    [
        {"features": 0},
        {"node_features": 2},
        {"updates": "batched"},
        {"cell": "rnn", "levels": 3},
        {"history": False},
        {"negatives_per_event": 4},
        {"objective": "softmax", "negatives_per_event": 2},
        {"model": register("recent-mean")},
        {"model": "jodie"},
        {"model": "tgat", "node_features": 2},
        {"events": 900, "batch_size": 66},
        {"model": "blend"},
        {"model": "blend", "features": 0, "node_features": 2},
        {"model": "ids"},
    ],
    ids=str,
)
def test_capture_changes_nothing_that_is_learnt(torch_device, options, monkeypatch):
    monkeypatch.setattr("metatgn.models.identity._POOL_DROPOUT", 0)
    captured, direct = trainer(torch_device, **options), trainer(captured=False, **options)
    check_same_training(captured, direct, epochs=(1, 2))


@pytest.mark.usefixtures("taped")
def test_features_that_stay_on_the_host_are_fetched_for_each_step(torch_device, monkeypatch):
    monkeypatch.setattr(EventFeatures, "resident", lambda *_: None)
    check_same_training(trainer(torch_device), trainer(captured=False))


@pytest.mark.usefixtures("taped")
def test_crowded_steps_run_between_captured_ones(torch_device):
    def crowded(captured, device="cpu"):
        return trainer(device, events=3000, captured=captured, batch_size=200, tie=slice(200, 1800))

    check_same_training(crowded(True, torch_device), crowded(False))


@pytest.mark.usefixtures("taped")
@pytest.mark.parametrize("model", ["tgn", "blend"])
def test_a_resumed_captured_epoch_gives_the_same_bits(torch_device, model):
    options = {"model": model, "dropout": 0.2, "batch_size": 66}
    first, resumed = (trainer(torch_device, 900, **options) for _ in range(2))
    first.epoch(1)
    resumed.model.load_state_dict(first.model.state_dict())
    for name, tensor in resumed.optimizer.state().items():
        tensor.copy_(first.optimizer.state()[name])
    assert first.epoch(2) == resumed.epoch(2)
    assert_close(first.model.state_dict(), resumed.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("model", ["tgn", "tgat"])
def test_a_step_follows_the_device_of_the_model_and_reads_nothing_back(model, monkeypatch):
    # Tensors on "meta" hold no values, and refuse to be mixed with the CPU's.
    launch = ops.launch

    def launch_unless_on_meta(kernel, **arguments):
        (device,) = {value.device.type for value in arguments.values() if torch.is_tensor(value)}
        if device != "meta":
            launch(kernel, **arguments)

    monkeypatch.setattr(ops, "launch", launch_unless_on_meta)
    on_meta = trainer("meta", model=model, node_features=2, dropout=0.1)
    task = on_meta.task
    replay = on_meta.model.replay(task.clock, 7, EventFeatures(task.features))
    replay.feed(on_meta.clean)
    nodes, terms = on_meta.nodes_and_terms(task.training, 1)
    for plan in replay.plans(nodes, task.dataset.time[task.training], 16, terms):
        step = replay.execute(plan)
        assert all(member.is_meta for member in step.plan if torch.is_tensor(member))
        gradients = on_meta.gradients(on_meta.model(step), step.plan.terms)
        assert all(gradient.is_meta for gradient in gradients)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("model", ["tgn", "blend"])
def test_the_host_never_waits_for_a_result_inside_an_epoch(model):
    def forbid_waiting(_, done, total):
        torch.cuda.set_sync_debug_mode("error" if done < total else "default")

    try:
        assert trainer("cuda", 900, model=model, dropout=0.1).epoch(1, forbid_waiting) > 0
    finally:
        torch.cuda.set_sync_debug_mode("default")
