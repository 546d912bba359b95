"""Multi-head attention over a node's neighbours that never projects one of them.

With one query for each node, q . (K x) = (K'q) . x and sum(a V x) = V sum(a x). So the key matrix
goes into the query, the kernel attends over raw rows, and the value matrix comes last.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.memory import ops
from metatgn.memory.plan import NeighborLists


class Neighborhood(NamedTuple):
    """All that attention reads and sends no gradient to."""

    own_rows: Tensor
    lists: NeighborLists
    features: Tensor
    frequencies: Tensor
    constant_rows: int
    """How many states, from the first, need no gradient."""


class AttentionLayer(nn.Module):
    """Attends from a node's state, and merges the result with that state by two layers."""

    def __init__(self, dim: int, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        units = heads * math.ceil(dim / heads)
        self.heads, self.scale, self.dropout = heads, math.sqrt(heads / units), dropout
        self.query = nn.Linear(dim, units)
        self.key = nn.Linear(width, units, bias=False)
        self.value = nn.Linear(width, units, bias=False)
        self.merge = nn.Linear(units + dim, dim)
        self.output = nn.Linear(dim, dim)

    def forward(self, states: Tensor, around: Neighborhood, kept: Tensor | None = None) -> Tensor:
        """[queries, dim]. `kept` [heads, queries, neighbors] takes the place of random dropout."""
        kept = self._draw(states, around.lists.rows.shape) if kept is None else kept
        if not ops.on_host(states):
            return self._in_parts(states, around, kept)
        query, merge, output = self.query, self.merge, self.output
        return _Fused.apply(
            (around, kept, self.heads, self.scale),
            states,
            *(query.weight, self.key.weight, self.value.weight, merge.weight, output.weight),
            *(query.bias, merge.bias, output.bias),
        )

    def _draw(self, like: Tensor, shape: torch.Size) -> Tensor:
        if not (self.training and self.dropout):
            return like.new_empty(0, *shape)
        uniform = torch.rand(self.heads, *shape, device=like.device)
        return uniform.ge_(self.dropout).div_(1 - self.dropout)

    def _in_parts(self, states: Tensor, around: Neighborhood, kept: Tensor) -> Tensor:
        """For a GPU, whose library does the products best."""
        own_rows, lists, features, frequencies, constant_rows = around
        own = ops.gather(states, own_rows)
        queries = (self.scale * self.query(own)).unflatten(1, (self.heads, -1)).transpose(0, 1)
        key, value = (x.weight.unflatten(0, (self.heads, -1)) for x in (self.key, self.value))
        neighbors = states, features, frequencies, *lists[:3]
        context, _ = ops.attention(queries @ key, *neighbors, kept, *lists[3:], constant_rows)
        return self.output(self.merge(torch.cat([*context @ value.mT, own], 1)).relu())


_INPUTS = (
    "states",
    *(f"{name}_weight" for name in ("query", "key", "value", "merge", "output")),
    *(f"{name}_bias" for name in ("query", "merge", "output")),
)


class _Fused(torch.autograd.Function):
    """For the CPU, where the products stay in cache only if they are inside the kernel."""

    @staticmethod
    def forward(ctx: Any, settings: tuple[Any, ...], *inputs: Tensor) -> Tensor:
        around, kept, heads, scale = settings
        (count, neighbors), new = around.lists.rows.shape, inputs[0].new_empty
        units, dim = inputs[1].shape
        ctx.around = around
        ctx.shared = dict(
            zip(_INPUTS, inputs, strict=True),
            features=around.features,
            frequencies=around.frequencies,
            own_rows=around.own_rows,
            neighbor_rows=around.lists.rows,
            neighbor_events=around.lists.events,
            neighbor_ages=around.lists.ages,
            heads=heads,
            scale=scale,
            dropout=kept.flatten(0, 1),
            weights=new(heads * count, neighbors),
            query=new(heads * count, dim),
            queries=new(count, units),
            summaries=new(count, units),
            hidden=new(count, dim),
        )
        embeddings = new(count, dim)
        ops.launch(_core.layer_forward, **ctx.shared, embeddings=embeddings)
        return embeddings

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        shared, lists, like = ctx.shared, ctx.around.lists, torch.empty_like
        results = {f"d_{name}": like(shared[name]) for name in _INPUTS}
        ops.launch(
            _core.layer_backward,
            **shared,
            d_embeddings=grads[0].contiguous(),
            neighbor_reader_offsets=lists.reader_offsets,
            neighbor_reader_positions=lists.reader_positions,
            constant_rows=ctx.around.constant_rows,
            d_context=like(shared["query"]),
            d_scores=like(shared["weights"]),
            **results,
        )
        return None, *results.values()
