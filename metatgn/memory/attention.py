"""Multi-head attention over a node's neighbours that never projects one of them.

With one query for each node, q . (K x) = (K'q) . x and sum(a V x) = V sum(a x). So the key matrix
goes into the query, the kernel attends over raw rows, and the value matrix comes last.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from metatgn import _core
from metatgn.memory import ops
from metatgn.memory.plan import NeighborLists


class Neighborhood(NamedTuple):
    """All that attention reads and sends no gradient to."""

    features: Tensor
    frequencies: Tensor
    lists: NeighborLists
    heads: int
    dropout: Tensor
    """[heads, queries, neighbors] factors on the attention weights, or empty."""
    constant_rows: int
    """How many states, from the first, need no gradient."""


def attend(
    queries: Tensor, key: Tensor, value: Tensor, states: Tensor, around: Neighborhood
) -> Tensor:
    """[queries, units] for scaled `queries` of that shape, and `key` and `value` [units, width]."""
    return (attend_fused if queries.is_cpu else attend_in_parts)(
        queries, key, value, states, around
    )


def attend_in_parts(
    queries: Tensor, key: Tensor, value: Tensor, states: Tensor, around: Neighborhood
) -> Tensor:
    """For a GPU, whose library does the products best."""
    features, frequencies, lists, heads, dropout, constant_rows = around
    key, value = (weight.unflatten(0, (heads, -1)) for weight in (key, value))
    pushed = torch.bmm(queries.unflatten(1, (heads, -1)).transpose(0, 1), key)
    context, _ = ops.attention(
        pushed, states, features, frequencies, *lists[:3], dropout, *lists[3:], constant_rows
    )
    return torch.cat([*torch.bmm(context, value.mT)], 1)


class _Fused(torch.autograd.Function):
    """For the CPU, where the products stay in cache only if they are inside the kernel."""

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, key: Tensor, value: Tensor, states: Tensor, around: Neighborhood
    ) -> Tensor:
        lists, count = around.lists, around.heads * queries.shape[0]
        ctx.around = around
        ctx.shared = {
            "queries": queries,
            "key_weight": key,
            "value_weight": value,
            "states": states,
            "features": around.features,
            "frequencies": around.frequencies,
            "neighbor_rows": lists.rows,
            "neighbor_events": lists.events,
            "neighbor_ages": lists.ages,
            "heads": around.heads,
            "dropout": around.dropout.flatten(0, 1),
            "weights": queries.new_empty(count, lists.rows.shape[1]),
            "query": queries.new_empty(count, states.shape[1]),
        }
        summaries = torch.empty_like(queries)
        ops.launch(_core.projection_forward, **ctx.shared, summaries=summaries)
        return summaries

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        shared, lists = ctx.shared, ctx.around.lists
        names = "queries", "key_weight", "value_weight", "states"
        results = {f"d_{name}": shared[name].new_empty(shared[name].shape) for name in names}
        ops.launch(
            _core.projection_backward,
            **shared,
            d_summaries=grads[0].contiguous(),
            neighbor_reader_offsets=lists.reader_offsets,
            neighbor_reader_positions=lists.reader_positions,
            constant_rows=ctx.around.constant_rows,
            d_context=torch.empty_like(shared["query"]),
            d_scores=torch.empty_like(shared["weights"]),
            **results,
        )
        return *results.values(), None


attend_fused = _Fused.apply
