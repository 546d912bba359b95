"""How Python calls the native kernels, and the small ones that need no file of their own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from metatgn import _core

Tensors = dict[str, Tensor]


class Operation:
    """One call of a kernel, with its gradient. Every differentiable kernel is wrapped this way.

    Build it from the arguments that get no gradient, and call it with those that do, by name. It
    may keep what `backward` needs. Its result must be detached first, or it forms a cycle.
    """

    watched: tuple[str, ...] = ()
    """Inputs that autograd checks for changes before `backward`. Each costs a little time."""

    def __call__(self, **inputs: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self.forward(inputs)
        return _Differentiated.apply((self, inputs), *inputs.values())

    def forward(self, inputs: Tensors) -> Tensor:
        raise NotImplementedError

    def backward(self, inputs: Tensors, d_result: Tensor) -> Tensors:
        """The gradient of each input `x`, under the name `d_x`."""
        raise NotImplementedError


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Operation, Tensors], *_: Tensor) -> Tensor:
        operation, inputs = ctx.call = call
        ctx.save_for_backward(*[inputs[name] for name in operation.watched])
        return operation.forward(inputs)

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if one has changed.
        operation, inputs = ctx.call
        gradients = operation.backward(inputs, d_results[0].contiguous())
        return None, *[gradients[f"d_{name}"] for name in inputs]


def empty_gradients(inputs: Tensors) -> Tensors:
    """Room for a kernel to write the gradient of each input."""
    return {f"d_{name}": torch.empty_like(tensor) for name, tensor in inputs.items()}


def on_host(tensor: Tensor) -> bool:
    """Whether the CPU kernels take this tensor.

    They do all matrix products themselves. On a GPU, only the recurrence and the gathers are in
    kernels, and whatever is one large product is left to torch.
    """
    return tensor.is_cpu


def launch(kernel: Callable[..., None], **arguments: Tensor | float) -> None:
    """Run a kernel on the device of its last argument, which is one of its outputs."""
    passed = {
        name: value if isinstance(value, (int, float)) else to_dlpack(value)
        for name, value in arguments.items()
    }
    output = next(reversed(arguments.values()))
    if not (isinstance(output, Tensor) and output.is_cuda):
        return kernel(threads=torch.get_num_threads(), **passed)
    device = output.device.index
    with torch.cuda.device(device):
        return kernel(device=device, stream=torch.cuda.current_stream().cuda_stream, **passed)


def back_off_if_crowded() -> None:
    """Stop torch's threads from spinning while another program takes their cores.

    Each kernel does this. A loop of many small operations that launches none must call it, or it
    can be many times slower on a shared machine.
    """
    _core.back_off_if_crowded(torch.get_num_threads())


def encode(gaps: Tensor, frequencies: Tensor) -> Tensor:
    """cos(2 pi * gap * frequency) for each pair, in single precision however large the gap."""
    encoded = gaps.new_empty(gaps.shape[0], frequencies.shape[0], dtype=torch.float32)
    launch(_core.encode, gaps=gaps, frequencies=frequencies, encoded=encoded)
    return encoded


def take(source: Tensor, rows: Tensor, target: Tensor | None = None) -> Tensor:
    """`source[rows]`, with no gradient."""
    target = source.new_empty(rows.shape[0], source.shape[1]) if target is None else target
    if not on_host(source):
        return torch.index_select(source, 0, rows, out=target)
    launch(_core.move_rows, source=source, source_rows=rows, target=target)
    return target


def put(source: Tensor, rows: Tensor, target: Tensor, places: Tensor) -> None:
    """`target[places] = source[rows]`, with no gradient."""
    if on_host(source):
        launch(_core.move_rows, source=source, source_rows=rows, target_rows=places, target=target)
    else:
        target.index_copy_(0, places.long(), source.detach().index_select(0, rows))


class Readers(NamedTuple):
    """For each of a range of rows, the positions that read it, in rising order."""

    offsets: Tensor
    positions: Tensor


def sum_readers(source: Tensor, readers: Readers, rows: int) -> Tensor:
    """For each of that many rows, the sum of `source` at its readers' positions, in their order."""
    sums = source.new_empty(rows, source.shape[1])
    launch(
        _core.sum_readers,
        source=source,
        row_reader_offsets=readers.offsets,
        row_reader_positions=readers.positions,
        sums=sums,
    )
    return sums


class OrderedGather(Operation):
    """`rows.index_select(0, index)`, with a row's gradient summed in the order of its readers.

    Where a plan has listed the `readers`, they save a sort.
    """

    def __init__(self, index: Tensor, readers: Readers | None = None) -> None:
        self._index, self._readers = index, readers

    def forward(self, inputs: Tensors) -> Tensor:
        return inputs["rows"].index_select(0, self._index)

    def backward(self, inputs: Tensors, d_result: Tensor) -> Tensors:
        count, readers = inputs["rows"].shape[0], self._readers
        if readers is None:
            read, positions = self._index.sort(stable=True)
            rows = torch.arange(count + 1, dtype=read.dtype, device=read.device)
            readers = Readers(torch.searchsorted(read, rows, out_int32=True), positions.int())
        return {"d_rows": sum_readers(d_result, readers, count)}


def gather(rows: Tensor, index: Tensor) -> Tensor:
    """Rows by number. On a GPU, torch's own gradient uses atomics and is not deterministic."""
    return rows.index_select(0, index) if rows.is_cpu else OrderedGather(index)(rows=rows)
