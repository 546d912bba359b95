"""The fused kernels as differentiable torch operations, `torch.ops.metatgn.*`.

On a GPU only the recurrence and the gathers are in the kernels. Whatever is one large product,
before the waves or after them, is left to torch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.utils.dlpack import to_dlpack

from metatgn import _core

_library = torch.library.Library("metatgn", "DEF")


def _operation(function: Callable[..., Any]) -> Callable[..., Any]:
    # torch.library.custom_op does the same, with more Python around each call.
    name = function.__name__
    _library.define(name + torch.library.infer_schema(function, mutates_args=()))
    _library.impl(name, function, "CompositeExplicitAutograd")
    return getattr(torch.ops.metatgn, name).default


def _differentiate(
    operation: Callable[..., Any], save: Callable[..., None], gradient: Callable[..., Any]
) -> None:
    # torch.library.register_autograd does the same, but reads the whole schema for each argument.
    def forward(ctx: Any, *inputs: Any) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            save(ctx, inputs, output := operation(*inputs))
        return output

    members = {"forward": staticmethod(forward), "backward": staticmethod(gradient)}
    function: Any = type(save.__name__, (torch.autograd.Function,), members)
    _library.impl(operation, function.apply, "Autograd")


def on_host(tensor: Tensor) -> bool:
    """Whether the CPU kernels take this tensor. They do all products themselves."""
    return tensor.is_cpu


def launch(kernel: Callable[..., None], **arguments: Tensor | float) -> None:
    """Run a kernel on the device of its last argument, which is one of its outputs."""
    passed = {
        name: to_dlpack(value) if isinstance(value, Tensor) else value
        for name, value in arguments.items()
    }
    output = next(reversed(arguments.values()))
    if not (isinstance(output, Tensor) and output.is_cuda):
        return kernel(threads=torch.get_num_threads(), **passed)
    with torch.cuda.device(device := output.device.index):
        return kernel(device=device, stream=torch.cuda.current_stream().cuda_stream, **passed)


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


def saved_gates(weight_hh: Tensor, reader_offsets: Tensor) -> Tensor:
    """Room for what the cell keeps of each live update for its backward pass."""
    gates, dim = weight_hh.shape
    return weight_hh.new_empty(reader_offsets.shape[0] - 1, dim if gates == dim else 4 * dim)


def _detail_gates(
    features: Tensor, encoded: Tensor, weight_ih: Tensor, bias_ih: Tensor
) -> dict[str, Tensor]:
    """The shares of the gates that do not depend on any state, or what they are made from."""
    if on_host(encoded):
        return {"update_features": features, "encoded": encoded, "input_bias": bias_ih}
    widths = features.shape[1], encoded.shape[1]
    feature_weight, gap_weight = weight_ih[:, -sum(widths) :].split_with_sizes(widths, 1)
    return {
        "gap_gates": torch.addmm(bias_ih, encoded, gap_weight.T),
        "event_gates": (features if features.shape[1] else features[:0]) @ feature_weight.T,
    }


def _tower_outputs(
    loads: Tensor, weight_hh: Tensor, gaps: Tensor, reader_offsets: Tensor
) -> tuple[Tensor, Tensor]:
    rows = weight_hh.new_empty(loads.shape[0] + gaps.shape[0], weight_hh.shape[1])
    return rows, saved_gates(weight_hh, reader_offsets)


@_operation
def tower(
    table: Tensor,
    loads: Tensor,
    features: Tensor,
    frequencies: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor,
    bias_hh: Tensor,
    inputs: Tensor,
    event: Tensor,
    gaps: Tensor,
    order: Tensor,
    waves: Tensor,
    live_waves: Tensor,
    reader_offsets: Tensor,
    reader_positions: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run a plan's updates through a GRU or tanh cell, with weights as torch's cells hold them.

    Returns all rows of the step, and two tensors for the backward pass. Gradient reaches the
    weights from the live rows.
    """
    rows, saved = _tower_outputs(loads, weight_hh, gaps, reader_offsets)
    take(table, loads, rows[: loads.shape[0]])
    encoded = encode(gaps, frequencies)
    launch(
        _core.tower_forward,
        own_weight=weight_hh,
        input_weight=weight_ih,
        own_bias=bias_hh,
        **_detail_gates(features, encoded, weight_ih, bias_ih),
        inputs=inputs,
        event=event,
        order=order,
        waves=waves,
        rows=rows,
        saved=saved,
    )
    return rows, saved, encoded


@_operation
def tower_backward(
    d_rows: Tensor,
    rows: Tensor,
    saved: Tensor,
    encoded: Tensor,
    features: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    inputs: Tensor,
    event: Tensor,
    live_waves: Tensor,
    reader_offsets: Tensor,
    reader_positions: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    live, (gates, dim) = saved.shape[0], weight_hh.shape
    arguments = {
        "own_weight": weight_hh,
        "input_weight": weight_ih,
        "inputs": inputs,
        "event": event,
        "rows": rows,
        "saved": saved,
        "d_rows": d_rows.contiguous(),
        "live_waves": live_waves,
        "update_reader_offsets": reader_offsets,
        "update_reader_positions": reader_positions,
        "d_inputs": rows.new_empty(2 * live, dim),
    }
    if on_host(rows):
        names = "d_input_weight", "d_own_weight", "d_input_bias", "d_own_bias"
        new = rows.new_empty
        results = new(weight_ih.shape), new(gates, dim), new(gates), new(gates)
        arguments |= zip(names, results, strict=True)
        launch(_core.tower_backward, update_features=features, encoded=encoded, **arguments)
        return results
    d_input, d_hidden = rows.new_empty(live, gates), rows.new_empty(live, gates)
    launch(_core.tower_backward, d_input=d_input, d_hidden=d_hidden, **arguments)
    own, other = rows.index_select(0, inputs[:live].flatten()).view(live, 2, dim).unbind(1)
    message = torch.cat([other, features.index_select(0, event[:live]), encoded[:live]], 1)
    return d_input.T @ message, d_hidden.T @ own, d_input.sum(0), d_hidden.sum(0)


def _save_tower(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    _, _, features, _, weight_ih, weight_hh, _, _, sources, event, _, _, _, *backward_plan = inputs
    ctx.save_for_backward(*output, features, weight_ih, weight_hh, sources, event, *backward_plan)
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _tower_gradient(ctx: Any, d_rows: Tensor, *_: None) -> tuple[Tensor | None, ...]:
    return (None,) * 4 + tower_backward(d_rows, *ctx.saved_tensors) + (None,) * 8


@_operation
def attention(
    query: Tensor,
    states: Tensor,
    features: Tensor,
    frequencies: Tensor,
    neighbor_rows: Tensor,
    neighbor_events: Tensor,
    neighbor_ages: Tensor,
    dropout: Tensor,
    reader_offsets: Tensor,
    reader_positions: Tensor,
    constant_rows: int,
) -> tuple[Tensor, Tensor]:
    """Attend from `query` [heads, queries, width] over raw neighbours [state, features, age].

    Returns the context, shaped like the query, and the attention weights. `dropout` holds a factor
    for each weight, or is empty. The first `constant_rows` states get no gradient.
    """
    context, weights = _attention_outputs(query, neighbor_rows)
    neighborhood = (states, features, frequencies, neighbor_rows, neighbor_events, neighbor_ages)
    arguments = _attention_arguments(query, *neighborhood, dropout, weights)
    launch(_core.attention_forward, **arguments, context=context.flatten(0, 1))
    return context, weights


def _attention_outputs(query: Tensor, neighbor_rows: Tensor) -> tuple[Tensor, Tensor]:
    return query.new_empty(query.shape), query.new_empty(query.shape[0], *neighbor_rows.shape)


def _attention_arguments(query: Tensor, *tensors: Tensor) -> dict[str, Tensor | int]:
    names = (
        "states features frequencies neighbor_rows neighbor_events neighbor_ages dropout weights"
    )
    named = {"query": query, **dict(zip(names.split(), tensors, strict=True))}
    flat = {name: t.flatten(0, 1) if t.dim() == 3 else t for name, t in named.items()}
    return {"heads": query.shape[0], **flat}


@_operation
def attention_backward(
    d_context: Tensor,
    weights: Tensor,
    query: Tensor,
    states: Tensor,
    features: Tensor,
    frequencies: Tensor,
    neighbor_rows: Tensor,
    neighbor_events: Tensor,
    neighbor_ages: Tensor,
    dropout: Tensor,
    reader_offsets: Tensor,
    reader_positions: Tensor,
    constant_rows: int,
) -> tuple[Tensor, Tensor]:
    d_query, d_scores = _attention_outputs(query, neighbor_rows)
    d_states = states.new_empty(states.shape)
    neighborhood = (states, features, frequencies, neighbor_rows, neighbor_events, neighbor_ages)
    launch(
        _core.attention_backward,
        **_attention_arguments(query, *neighborhood, dropout, weights),
        d_context=d_context.contiguous().flatten(0, 1),
        neighbor_reader_offsets=reader_offsets,
        neighbor_reader_positions=reader_positions,
        constant_rows=constant_rows,
        d_query=d_query.flatten(0, 1),
        d_states=d_states,
        d_scores=d_scores.flatten(0, 1),
    )
    return d_query, d_states


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *tensors, ctx.constant_rows = inputs
    ctx.save_for_backward(output[1], *tensors)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _attention_gradient(ctx: Any, d_context: Tensor, _: None) -> tuple[Tensor | None, ...]:
    return attention_backward(d_context, *ctx.saved_tensors, ctx.constant_rows) + (None,) * 9


class OrderedGather(torch.autograd.Function):
    """`rows.index_select(0, index)`, with a row's gradient summed in the order of its readers."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor) -> Tensor:
        ctx.rows = rows.shape[0]
        ctx.save_for_backward(index)
        return rows.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        read, readers = ctx.saved_tensors[0].sort(stable=True)
        rows = torch.arange(ctx.rows, dtype=read.dtype, device=read.device)
        offsets = torch.searchsorted(read, rows)
        return embedding_bag(readers, grads[0].contiguous(), offsets, mode="sum"), None


def gather(rows: Tensor, index: Tensor) -> Tensor:
    """Rows by number. On a GPU, torch's own gradient adds with atomics and so does not repeat."""
    return rows.index_select(0, index) if rows.is_cpu else OrderedGather.apply(rows, index)


_differentiate(tower, _save_tower, _tower_gradient)
_differentiate(attention, _save_attention, _attention_gradient)

# The shapes of the results, for tracing and for torch.library.opcheck.
_SHAPES: dict[str, Callable[..., tuple[Tensor, ...]]] = {
    "tower": lambda *a: (
        *_tower_outputs(a[1], a[5], a[10], a[14]),
        a[0].new_empty(len(a[10]), len(a[3])),
    ),
    "tower_backward": lambda *a: tuple(map(torch.empty_like, (*a[5:7], a[6][:, 0], a[6][:, 0]))),
    "attention": lambda *a: _attention_outputs(a[0], a[4]),
    "attention_backward": lambda *a: (a[2].new_empty(a[2].shape), a[3].new_empty(a[3].shape)),
}
for _name, _shapes in _SHAPES.items():
    _library.impl(_name, _shapes, "Meta")
