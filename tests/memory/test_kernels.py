"""The kernels against plain PyTorch, in values and gradients, on every back end."""

import gc
import weakref

import pytest
import torch
from replays import TOLERANCE, attention_inputs, check_tower, kernel_calls, neighborhood, start
from torch import nn
from torch.testing import assert_close

from metatgn import _core
from metatgn.config import Config
from metatgn.machine.devices import torch_threads
from metatgn.memory import NeighborLists, ops, reference
from metatgn.memory.attention import Attention, AttentionLayer, Neighborhood
from metatgn.models.decoders import TwoLayers


class Unfused(nn.GRUCell):
    """Not recognised as a GRU, so it runs wave by wave."""


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize(
    ("levels", "dim", "features"), [(1, 1, 0), (1, 100, 2), (2, 16, 0), (2, 55, 3), (3, 7, 19)]
)
def test_tower_equals_the_reference(device, cell, levels, dim, features):
    check_tower(cell=cell, levels=levels, dim=dim, features=features, device=device)


@pytest.mark.parametrize(
    "options",
    [{"cross_level": False}, {"period": 0}, {"period": 1}, {"batch": 1}, {"batch": 59}],
    ids=str,
)
def test_tower_equals_the_reference_under_ablations_and_with_empty_steps(device, options):
    check_tower(**options, device=device)


@pytest.mark.parametrize("levels", [1, 3])
def test_another_cell_runs_wave_by_wave_and_equals_the_reference(device, levels):
    assert not start(Unfused)[0].tower.fused
    check_tower(cell=Unfused, levels=levels, device=device)


def test_kernels_give_the_same_bits_on_any_number_of_threads():
    results = []
    for threads in (1, 3):
        with torch_threads(threads):
            replay, data, _, nodes, _ = start(dim=40, batch=60)
            tower, step = replay.tower, next(replay.steps(nodes, data.time, 60))
            layer = AttentionLayer(40, tower.message_width, 2, 0)
            embedded = layer(step.rows, neighborhood(step, tower.frequencies))
            results.append(embedded)
    assert torch.equal(*results)


@pytest.mark.parametrize(
    ("dim", "features", "heads", "dropout"), [(1, 0, 1, 0.0), (12, 3, 2, 0.3), (100, 172, 3, 0.0)]
)
def test_attention_equals_the_reference(device, dim, features, heads, dropout):
    replay, data, _, nodes, _ = start(dim=dim, features=features, batch=59, device=device)
    frequencies = replay.tower.frequencies
    for step in replay.steps(nodes, data.time, 59):
        query, rows, mask = attention_inputs(step, frequencies, heads, dropout)
        context = Attention(neighborhood(step, frequencies), mask)(query=query, states=rows)
        lists = step.plan.neighbors
        neighbors = reference.neighbors(rows, step.features, frequencies, lists)
        expected = reference.attend(query, neighbors, lists.rows >= 0, mask if dropout else 1)
        assert_close(context, expected, **TOLERANCE)
        grad = torch.randn_like(context)
        actual, wanted = (torch.autograd.grad(c, (query, rows), grad) for c in (context, expected))
        assert_close(actual, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("dim", "features", "heads"), [(1, 0, 1), (12, 3, 3), (100, 172, 2)])
def test_a_layer_of_attention_equals_the_reference(device, threads, dim, features, heads):
    replay, data, _, nodes, _ = start(dim=dim, features=features, batch=59, device=device)
    frequencies = replay.tower.frequencies
    layer = AttentionLayer(dim, replay.tower.message_width, heads, 0).to(device)
    for step in replay.steps(nodes, data.time, 59):
        lists, mask = step.plan.neighbors, attention_inputs(step, frequencies, heads, 0.3)[2]
        rows = step.rows.detach().requires_grad_()
        neighbors = reference.neighbors(rows, step.features, frequencies, lists)
        own = rows[step.plan.query_rows.flatten()]
        expected = reference.attention_layer(layer, own, neighbors, lists.rows >= 0, mask)
        inputs, grad = [rows, *layer.parameters()], torch.randn_like(expected)
        with torch_threads(threads):
            actual = layer(rows, neighborhood(step, frequencies), mask)
            gradients = [torch.autograd.grad(result, inputs, grad) for result in (actual, expected)]
            with torch.no_grad():
                assert torch.equal(layer(rows, neighborhood(step, frequencies), mask), actual)
        assert_close(actual, expected, **TOLERANCE)
        assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize(("dim", "count", "nodes"), [(1, 1, 2), (100, 130, 3), (13, 3, 200)])
def test_the_fused_decoder_equals_its_two_halves_joined(device, history, dim, count, nodes):
    decoder = TwoLayers(Config(dim=dim, history=history)).to(device)
    embeddings = torch.randn(count, nodes, dim, device=device, requires_grad=True)
    features = torch.randn(count, nodes - 1, _core.HISTORY_FEATURES * history, device=device)
    halves = decoder.source(embeddings[:, :1]), decoder.candidate(embeddings[:, 1:])
    with torch_threads(3):
        results = decoder(embeddings, features), decoder.join(*halves, features)
        inputs, grad = [embeddings, *decoder.parameters()], torch.randn_like(results[0])
        assert_close(*results, **TOLERANCE)
        assert_close(*(torch.autograd.grad(x, inputs, grad) for x in results), **TOLERANCE)


def test_attention_takes_more_neighbours_than_a_block_has_threads(device):
    torch.manual_seed(0)
    states, features, query = torch.randn(9, 4), torch.randn(5, 2), torch.randn(1, 2, 7)
    rows, events = (torch.randint(size, (2, 256), dtype=torch.int32) for size in (9, 5))
    rows[1, 131:] = -1
    frequencies, no_readers = torch.ones(1).double(), (torch.zeros(1).int(), torch.zeros(0).int())
    lists = NeighborLists(rows, events, torch.rand(2, 256).double(), *no_readers)
    moved = NeighborLists._make(tensor.to(device) for tensor in lists)
    around = Neighborhood(None, moved, features.to(device), frequencies.to(device), 0)
    attention = Attention(around, torch.empty(0, 2, 256, device=device))
    context = attention(query=query.to(device), states=states.to(device))
    neighbors = reference.neighbors(states, features, frequencies, lists)
    expected = reference.attend(query, neighbors, rows >= 0, 1)
    assert_close(context, expected, **TOLERANCE)


def test_an_ordered_gather_has_the_gradient_of_index_select(device):
    rows = torch.randn(7, 100, device=device, requires_grad=True)
    index = torch.tensor([6, *[5, 1, 5, 2, 5, 1] * 8, 0], dtype=torch.int32, device=device)
    actual, expected = ops.OrderedGather(index)(rows=rows), rows[index]
    assert torch.equal(actual, expected)
    d_result = torch.randn_like(actual)
    gradients = (torch.autograd.grad(result, rows, d_result) for result in (actual, expected))
    assert_close(*gradients)


def test_attention_without_projected_neighbours_is_ordinary_multi_head_attention():
    replay, data, _, nodes, _ = start(batch=30)
    tower = replay.tower
    layer = AttentionLayer(12, tower.message_width, 2, 0)
    *_, step = replay.steps(nodes, data.time, 30)
    own, lists = step.states.flatten(0, 1), step.plan.neighbors
    neighbors = reference.neighbors(step.rows, step.features, tower.frequencies, lists)
    projected = layer.query(own[:, None]), layer.key(neighbors), layer.value(neighbors)
    summary = nn.functional.scaled_dot_product_attention(
        *(x.unflatten(2, (2, 6)).transpose(1, 2) for x in projected),
        attn_mask=(step.plan.neighbor_rows >= 0)[:, None, None],
    )
    expected, actual = (
        layer.output(layer.merge(torch.cat([summary.flatten(1), own], 1)).relu()),
        layer(step.rows, neighborhood(step, tower.frequencies, step.constant_rows)),
    )
    assert_close(actual, expected, **TOLERANCE)
    weights = [*layer.parameters(), *tower.parameters()]
    grads = [torch.autograd.grad(x.sum(), weights, retain_graph=True) for x in (actual, expected)]
    assert_close(*grads, **TOLERANCE)


def test_time_encoding_stays_accurate_for_large_gaps_and_bounded_for_absurd_ones(device):
    gaps = torch.cat(
        [torch.logspace(-3, 9, 500, dtype=torch.float64), torch.tensor([1e17, 1e300 / 1e270])]
    )
    frequencies, encoded = torch.logspace(0, -9, 21, dtype=torch.float64), torch.empty(502, 21)
    gaps, frequencies, encoded = (tensor.to(device) for tensor in (gaps, frequencies, encoded))
    ops.launch(_core.encode, gaps=gaps, frequencies=frequencies, encoded=encoded)
    assert_close(encoded[:500], reference.encode(gaps[:500], frequencies), rtol=0, atol=3e-6)
    assert encoded.abs().max() <= 1 + 1e-6


def test_a_step_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        for operation, tensors in kernel_calls():
            result = weakref.ref(operation(**tensors))
            assert result() is None
    finally:
        gc.enable()


def test_a_weight_that_changes_before_the_backward_pass_is_noticed():
    (tower, tensors), _ = kernel_calls()
    rows = tower(**tensors)
    tensors["own_weight"].detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        rows.sum().backward()


@pytest.mark.parametrize("bad", [-2, 10**6, 2**31 - 1, -(2**31)])
def test_every_index_out_of_range_is_refused(bad):
    tried = 0
    for operation, tensors in kernel_calls():
        for name, tensor in tensors.items():
            if tensor.dtype == torch.int32:
                broken = tensor.clone()
                broken.view(-1)[-1] = bad
                with pytest.raises(ValueError, match="out of range"):
                    operation(**tensors | {name: broken}).sum().backward()
                tried += 1
    assert tried == 12


@pytest.mark.parametrize(
    "damage",
    [lambda t: t[:1], lambda t: t[None, None], lambda t: t.half()],
    ids=["short", "rank", "dtype"],
)
def test_every_tensor_of_the_wrong_form_is_refused(damage):
    checked = (
        "table features input_weight own_weight own_bias update_inputs update_event gaps order",
        "states features frequencies rows events ages mask",
    )
    for (operation, tensors), names in zip(kernel_calls(), checked, strict=True):
        for name in names.split():
            with pytest.raises((ValueError, RuntimeError, IndexError)):
                operation(**tensors | {name: damage(tensors[name])})


def test_rows_are_moved_by_number_and_a_number_out_of_range_is_refused():
    source, rows = torch.randn(900, 37), torch.randint(900, (2000,), dtype=torch.int32)
    target, places = torch.zeros(2500, 37), torch.randperm(2500, dtype=torch.int32)[:2000]
    with torch_threads(3):
        ops.put(source, rows, target, places)
        assert torch.equal(ops.take(target, places), source[rows])
    assert target.any(1).sum() == 2000
    for arguments in (rows + 900, target, places), (rows, target, places - 2500):
        with pytest.raises(ValueError, match="out of range"):
            ops.put(source, *arguments)


@pytest.mark.parametrize("bad", [-1, 10**6])
def test_a_layer_refuses_an_own_row_out_of_range(bad):
    replay, data, _, nodes, _ = start(batch=30)
    tower, step = replay.tower, next(replay.steps(nodes, data.time, 30))
    step.plan.query_rows[-1] = bad
    with pytest.raises(ValueError, match="own_rows is out of range"):
        AttentionLayer(12, tower.message_width, 2, 0)(
            step.rows, neighborhood(step, tower.frequencies)
        )
