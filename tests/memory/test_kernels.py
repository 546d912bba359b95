"""The kernels against plain PyTorch, in values and gradients, on every instruction set."""

import numpy as np
import pytest
import torch
from streams import awkward, clean_feed
from torch import nn
from torch.testing import assert_close

from metatgn import _core
from metatgn.augmentation import augmented_feed
from metatgn.config import Augmentation, Config
from metatgn.memory import EventFeatures, Replay, Tower, ops, reference
from metatgn.models.attention import NeighborAttention

TOLERANCE = {"rtol": 2e-4, "atol": 2e-5}


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    _core.use_instruction_set(request.param)
    yield
    _core.use_instruction_set(_core.instruction_sets()[0])


class Unfused(nn.GRUCell):
    """Not recognised as a GRU, so it runs wave by wave."""


def start(cell=nn.GRUCell, dim=12, features=3, levels=2, batch=16, events=60, **settings):
    """A replay of an awkward stream, with what it was fed and what to ask it."""
    torch.manual_seed(0)
    data = awkward(events, features=features)
    clean, clock = clean_feed(data)
    augmentation = Augmentation((0.1, 0.5, 0.8)[:levels], **{"period": 3} | settings)
    feed = augmented_feed(clean, augmentation)
    tower = Tower(cell, dim, features, clock.frequencies(5))
    replay = Replay(
        tower, clock, 9, EventFeatures(data.features), augmentation, neighbors=4, train_batch=batch
    )
    replay.feed(feed)
    nodes = np.column_stack([data.src, data.dst, np.arange(events) % 9])
    return replay, data, feed, nodes, augmentation


def gradients(values, module):
    weights = torch.randn(values.shape, generator=torch.Generator().manual_seed(1))
    return torch.autograd.grad((values * weights).sum(), list(module.parameters()))


def check_tower(batch=16, **options):
    replay, data, feed, nodes, augmentation = start(batch=batch, **options)
    tower, features = replay.tower, torch.from_numpy(data.features)
    states = torch.cat([step.states for step in replay.steps(nodes, data.time, batch)])
    inputs = (tower.frequencies, features, feed, nodes, data.time, augmentation, batch)
    expected = torch.stack([*reference.predict(tower.cell, tower.dim, *inputs)])
    assert_close(states, expected, **TOLERANCE)
    assert_close(gradients(states, tower), gradients(expected, tower), **TOLERANCE)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("cell", [nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize(
    ("levels", "dim", "features"), [(1, 1, 0), (1, 100, 2), (2, 16, 0), (2, 55, 3), (3, 7, 19)]
)
def test_tower_equals_the_reference(cell, levels, dim, features):
    check_tower(cell=cell, levels=levels, dim=dim, features=features)


@pytest.mark.parametrize(
    "options",
    [{"cross_level": False}, {"period": 0}, {"period": 1}, {"batch": 1}, {"batch": 59}],
    ids=str,
)
def test_tower_equals_the_reference_under_ablations_and_with_empty_steps(options):
    check_tower(**options)


@pytest.mark.parametrize("levels", [1, 3])
def test_another_cell_runs_wave_by_wave_and_equals_the_reference(levels):
    assert not start(Unfused)[0].tower.fused
    check_tower(cell=Unfused, levels=levels)


def test_kernels_give_the_same_bits_on_any_number_of_threads():
    results, before = [], torch.get_num_threads()
    for threads in (1, 3):
        torch.set_num_threads(threads)
        replay, data, _, nodes, _ = start(dim=40, features=0, batch=60)
        results.append(next(replay.steps(nodes, data.time, 60)).rows)
    torch.set_num_threads(before)
    assert torch.equal(*results)


def raw_neighbors(step, rows, frequencies):
    plan = step.plan
    events = torch.cat([step.features, step.features.new_zeros(1, step.features.shape[1])])
    parts = rows[plan.neighbor_rows], events[plan.neighbor_events]
    return torch.cat([*parts, reference.encode(plan.neighbor_ages, frequencies)], 2)


def attention_inputs(step, frequencies, heads=2, dropout=0.0):
    plan, rows = step.plan, step.rows.detach().requires_grad_()
    width = rows.shape[1] + step.features.shape[1] + len(frequencies)
    query = torch.randn(heads, len(plan.neighbor_rows), width, requires_grad=True)
    factors = nn.functional.dropout(torch.ones(heads, *plan.neighbor_rows.shape), dropout)
    neighbors = plan.neighbor_rows, plan.neighbor_events, plan.neighbor_ages
    readers = plan.neighbor_reader_offsets, plan.neighbor_reader_positions
    return (
        query,
        rows,
        step.features,
        frequencies,
        *neighbors,
        factors[: heads * bool(dropout)],
        *readers,
        0,
    )


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(
    ("dim", "features", "heads", "dropout"), [(1, 0, 1, 0.0), (12, 3, 2, 0.3), (100, 172, 3, 0.0)]
)
def test_attention_equals_the_reference(dim, features, heads, dropout):
    replay, data, _, nodes, _ = start(dim=dim, features=features, batch=59)
    frequencies = replay.tower.frequencies
    for step in replay.steps(nodes, data.time, 59):
        inputs = attention_inputs(step, frequencies, heads, dropout)
        query, rows = inputs[:2]
        context, _ = ops.attention(*inputs)
        neighbors, present = raw_neighbors(step, rows, frequencies), step.plan.neighbor_rows >= 0
        expected = reference.attend(query, neighbors, present, inputs[7] if dropout else 1)
        assert_close(context, expected, **TOLERANCE)
        grad = torch.randn_like(context)
        actual, wanted = (torch.autograd.grad(c, (query, rows), grad) for c in (context, expected))
        assert_close(actual, wanted, rtol=1e-3, atol=1e-3)


def test_attention_without_projected_neighbours_is_ordinary_multi_head_attention():
    replay, data, _, nodes, _ = start(batch=30)
    tower = replay.tower
    layer = NeighborAttention(Config(dim=12), tower).eval()
    *_, step = replay.steps(nodes, data.time, 30)
    own, neighbors = step.states.flatten(0, 1), raw_neighbors(step, step.rows, tower.frequencies)
    projected = layer.query(own[:, None]), layer.key(neighbors), layer.value(neighbors)
    summary = nn.functional.scaled_dot_product_attention(
        *(x.unflatten(2, (2, 6)).transpose(1, 2) for x in projected),
        attn_mask=(step.plan.neighbor_rows >= 0)[:, None, None],
    )
    expected, actual = layer.merge(torch.cat([summary.flatten(1), own], 1)), layer(step)
    assert_close(actual, expected, **TOLERANCE)
    weights = [*layer.parameters(), *tower.parameters()]
    grads = [torch.autograd.grad(x.sum(), weights, retain_graph=True) for x in (actual, expected)]
    assert_close(*grads, **TOLERANCE)


@pytest.mark.usefixtures("instruction_set")
def test_time_encoding_stays_accurate_for_large_gaps_and_bounded_for_absurd_ones():
    gaps = torch.cat(
        [torch.logspace(-3, 9, 500, dtype=torch.float64), torch.tensor([1e17, 1e300 / 1e270])]
    )
    frequencies, encoded = torch.logspace(0, -9, 21, dtype=torch.float64), torch.empty(502, 21)
    ops._launch(_core.encode, gaps=gaps, frequencies=frequencies, encoded=encoded)
    assert_close(encoded[:500], reference.encode(gaps[:500], frequencies), rtol=0, atol=3e-6)
    assert encoded.abs().max() <= 1 + 1e-6


def tower_inputs(monkeypatch):
    replay, data, _, nodes, _ = start(batch=30)
    calls, tower = [], ops.tower
    with monkeypatch.context() as patch:
        patch.setattr(ops, "tower", lambda *inputs: calls.append(inputs) or tower(*inputs))
        *_, step = replay.steps(nodes, data.time, 30)
    return calls[-1], attention_inputs(step, replay.tower.frequencies, dropout=0.2)


def test_operations_pass_opcheck(monkeypatch):
    for operation, inputs in zip(
        (ops.tower, ops.attention), tower_inputs(monkeypatch), strict=True
    ):
        checks = ("test_schema", "test_autograd_registration", "test_faketensor")
        assert set(torch.library.opcheck(operation, inputs, test_utils=checks).values()) == {
            "SUCCESS"
        }


@pytest.mark.parametrize("bad", [-2, 10**6, 2**31 - 1, -(2**31)])
def test_every_index_out_of_range_is_refused(monkeypatch, bad):
    tried = 0
    for operation, inputs in zip(
        (ops.tower, ops.attention), tower_inputs(monkeypatch), strict=True
    ):
        for position, tensor in enumerate(inputs):
            if isinstance(tensor, torch.Tensor) and tensor.dtype == torch.int32:
                broken = tensor.clone()
                broken.view(-1)[-1] = bad
                with pytest.raises(ValueError, match="out of range"):
                    operation(*inputs[:position], broken, *inputs[position + 1 :])[
                        0
                    ].sum().backward()
                tried += 1
    assert tried == 11


@pytest.mark.parametrize(
    "damage",
    [lambda t: t[:1], lambda t: t[None, None], lambda t: t.half()],
    ids=["short", "rank", "dtype"],
)
def test_every_tensor_of_the_wrong_form_is_refused(monkeypatch, damage):
    towers, attentions = tower_inputs(monkeypatch)
    for operation, inputs, positions in (
        (ops.tower, towers, (0, 1, 3, 4, 6, 7, 8, 9, 10)),
        (ops.attention, attentions, (1, 2, 3, 4, 5, 6, 7)),
    ):
        for position in positions:
            with pytest.raises((ValueError, RuntimeError, IndexError)):
                operation(*inputs[:position], damage(inputs[position]), *inputs[position + 1 :])
