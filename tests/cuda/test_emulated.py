"""What only the CUDA kernels must do. tests/memory compares them with the reference."""

import pytest
import torch
from emulation import SCHEDULES, emulate
from replays import attention_inputs, check_tower, kernel_calls, neighborhood, start

from metatgn import _core
from metatgn.machine.kernel_check import kernel_errors
from metatgn.memory import ops
from metatgn.memory.attention import Attention


def test_kernels_give_the_same_bits_on_any_schedule_and_any_size_of_gpu(monkeypatch):
    results = []
    for schedule in SCHEDULES:
        emulate(monkeypatch, *schedule)
        replay, data, _, nodes, _ = start(dim=20, batch=30, events=30)
        (step,) = replay.steps(nodes, data.time, 30)
        query, _, mask = attention_inputs(step, replay.tower.frequencies)
        attention = Attention(neighborhood(step, replay.tower.frequencies), mask)
        context = attention(query=query, states=step.rows)
        weights = [query, *replay.tower.parameters()]
        results.append([context, *torch.autograd.grad(context.square().sum(), weights)])
    for result in results[1:]:
        assert all(map(torch.equal, result, results[0]))


@pytest.mark.parametrize(("dim", "blocks"), [(130, 33), (520, 4)], ids=["resident", "streamed"])
def test_tower_equals_the_reference_on_rows_longer_than_one_fetch(monkeypatch, dim, blocks):
    emulate(monkeypatch, 0, blocks)
    check_tower(dim=dim, events=8, batch=8)


def test_weights_too_large_for_shared_memory_are_streamed_however_large_the_gpu(monkeypatch):
    emulate(monkeypatch, 0, 130)
    check_tower(dim=513, events=6, levels=1, batch=6)


@pytest.mark.parametrize("bad", [-2, 10**6, 2**31 - 1, -(2**31)])
def test_every_index_out_of_range_stops_the_kernel(monkeypatch, bad):
    calls, tried = kernel_calls(), 0
    emulate(monkeypatch, 1, 4)
    for operation, tensors in calls:
        for name, tensor in tensors.items():
            if tensor.dtype == torch.int32:
                broken = tensor.clone()
                broken[len(broken) // 2 :] = bad
                # Torch loads the rows. It would refuse some others too, but only after the kernel.
                loads = name == "loads"
                error, message = (
                    (IndexError, "out of range") if loads else (RuntimeError, "trapped")
                )
                with pytest.raises(error, match=message):
                    operation(**tensors | {name: broken}).sum().backward()
                tried += 1
    assert tried == 12


def test_a_tensor_on_the_host_is_refused_by_a_gpu_launch():
    doubles = torch.ones(2, dtype=torch.float64)
    tensors = {"gaps": doubles, "frequencies": doubles, "encoded": torch.empty(2, 2)}
    with pytest.raises(ValueError, match="wrong device"):
        _core.encode(device=0, stream=0, **{k: ops.to_dlpack(t) for k, t in tensors.items()})


def test_the_check_on_first_use_passes(monkeypatch):
    emulate(monkeypatch, 2, 25)
    assert max(kernel_errors(torch.device("cpu")).values()) < 1e-5
