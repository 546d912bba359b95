"""Multi-head attention over a node's neighbours that never projects one of them.

With one query for each node, q . (K x) = (K'q) . x and sum(a V x) = V sum(a x). So the key matrix
goes into the query, the kernel attends over raw rows, and the value matrix comes last.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.memory import ops
from metatgn.memory.ops import Tensors
from metatgn.memory.plan import NeighborLists


class Neighborhood(NamedTuple):
    """All that attention reads and sends no gradient to."""

    own_rows: Tensor
    lists: NeighborLists
    features: Tensor
    frequencies: Tensor
    constant_rows: int
    """How many states, from the first, need no gradient."""

    def for_forward(self) -> Tensors:
        """As a kernel's arguments."""
        constants = {"features": self.features, "frequencies": self.frequencies}
        return constants | self.lists.for_forward()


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

    def forward(
        self, states: Tensor, neighborhood: Neighborhood, dropout_mask: Tensor | None = None
    ) -> Tensor:
        """[queries, dim]. A `dropout_mask` [heads, queries, neighbors] replaces the random one."""
        if dropout_mask is None:
            dropout_mask = self._draw_mask(states, neighborhood.lists.rows.shape)
        if not ops.on_host(states):
            return self._with_torch_products(states, neighborhood, dropout_mask)
        query, merge, output = self.query, self.merge, self.output
        return _FusedLayer(neighborhood, dropout_mask, self.heads, self.scale)(
            states=states,
            query_weight=query.weight,
            key_weight=self.key.weight,
            value_weight=self.value.weight,
            merge_weight=merge.weight,
            output_weight=output.weight,
            query_bias=query.bias,
            merge_bias=merge.bias,
            output_bias=output.bias,
        )

    def _draw_mask(self, like: Tensor, shape: torch.Size) -> Tensor:
        """A factor for each attention weight, or an empty tensor for no dropout."""
        if not (self.training and self.dropout):
            return like.new_empty(0, *shape)
        uniform = torch.rand(self.heads, *shape, device=like.device)
        return uniform.ge_(self.dropout).div_(1 - self.dropout)

    def _with_torch_products(
        self, states: Tensor, neighborhood: Neighborhood, dropout_mask: Tensor
    ) -> Tensor:
        """For a GPU, whose library does the products best."""
        own = ops.gather(states, neighborhood.own_rows)
        queries = (self.scale * self.query(own)).unflatten(1, (self.heads, -1)).transpose(0, 1)
        key = self.key.weight.unflatten(0, (self.heads, -1))
        value = self.value.weight.unflatten(0, (self.heads, -1))
        context = Attention(neighborhood, dropout_mask)(query=queries @ key, states=states)
        attended_by_head = (context @ value.mT).unbind()
        return self.output(self.merge(torch.cat([*attended_by_head, own], 1)).relu())


class Attention(ops.Operation):
    """Attends from `query` [heads, queries, width] over raw neighbours [state, features, age].

    Takes `query` and `states`, and gives the context, which is shaped like the query.
    """

    def __init__(self, neighborhood: Neighborhood, dropout_mask: Tensor) -> None:
        self._neighborhood = neighborhood
        self._shared = neighborhood.for_forward() | {"dropout": dropout_mask.flatten(0, 1)}

    def forward(self, inputs: Tensors) -> Tensor:
        query, (count, neighbors) = inputs["query"], self._neighborhood.lists.rows.shape
        context = query.new_empty(query.shape)
        self._shared["weights"] = query.new_empty(query.shape[0] * count, neighbors)
        ops.launch(
            _core.attention_forward, **self._arguments(inputs), context=context.flatten(0, 1)
        )
        return context

    def backward(self, inputs: Tensors, d_result: Tensor) -> Tensors:
        gradients = ops.empty_gradients(inputs)
        ops.launch(
            _core.attention_backward,
            **self._arguments(inputs),
            **self._neighborhood.lists.for_backward(),
            constant_rows=self._neighborhood.constant_rows,
            d_context=d_result.flatten(0, 1),
            d_query=gradients["d_query"].flatten(0, 1),
            d_states=gradients["d_states"],
            d_scores=torch.empty_like(self._shared["weights"]),
        )
        return gradients

    def _arguments(self, inputs: Tensors) -> dict[str, Tensor | int]:
        query, states = inputs["query"], inputs["states"]
        return {
            "heads": query.shape[0],
            "query": query.flatten(0, 1),
            "states": states,
            **self._shared,
        }


class _FusedLayer(ops.Operation):
    """A whole layer on the CPU, where products stay in cache only if they are inside the kernel."""

    def __init__(
        self, neighborhood: Neighborhood, dropout_mask: Tensor, heads: int, scale: float
    ) -> None:
        self._neighborhood, self._heads, self._scale = neighborhood, heads, scale
        self._shared = neighborhood.for_forward()
        self._shared |= {"own_rows": neighborhood.own_rows, "dropout": dropout_mask.flatten(0, 1)}

    def forward(self, inputs: Tensors) -> Tensor:
        count, neighbors = self._neighborhood.lists.rows.shape
        units, dim = inputs["query_weight"].shape
        empty = inputs["states"].new_empty
        self._shared |= {
            "weights": empty(self._heads * count, neighbors),
            "query": empty(self._heads * count, dim),
            "queries": empty(count, units),
            "attended": empty(count, units),
            "hidden": empty(count, dim),
        }
        embeddings = empty(count, dim)
        ops.launch(
            _core.layer_forward,
            heads=self._heads,
            scale=self._scale,
            **inputs,
            **self._shared,
            embeddings=embeddings,
        )
        return embeddings

    def backward(self, inputs: Tensors, d_result: Tensor) -> Tensors:
        gradients = ops.empty_gradients(inputs)
        ops.launch(
            _core.layer_backward,
            heads=self._heads,
            scale=self._scale,
            **inputs,
            **self._shared,
            **self._neighborhood.lists.for_backward(),
            constant_rows=self._neighborhood.constant_rows,
            d_embeddings=d_result,
            d_context=torch.empty_like(self._shared["query"]),
            d_scores=torch.empty_like(self._shared["weights"]),
            **gradients,
        )
        return gradients
