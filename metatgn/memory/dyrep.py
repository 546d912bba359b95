"""Attention inside the recurrence: DyRep's message sums up the other end's neighbours."""

import math

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.memory import ops, reference
from metatgn.memory.ops import Tensors
from metatgn.memory.plan import Plan
from metatgn.memory.recurrence import cell_weights, saved_gates


class NeighborMessage(nn.Module):
    """A state plus its attention over neighbours. Each head fills its share of the units."""

    def __init__(self, dim: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = min(heads, dim), math.sqrt(min(heads, dim) / dim)
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(width, dim, bias=False)
        self.value = nn.Linear(width, dim, bias=False)

    def forward(self, state: Tensor, neighbors: Tensor, present: Tensor) -> Tensor:
        """In plain torch, for `state` [n, dim] and `neighbors` [n, k, width]."""
        queries, no_dropout = self.scale * self.query(state), torch.ones(())
        return state + reference.multi_head(
            queries, self.key.weight, self.value.weight, self.heads, neighbors, present, no_dropout
        )

    def fused(
        self,
        cell: nn.RNNCellBase,
        loaded: Tensor,
        features: Tensor,
        frequencies: Tensor,
        plan: Plan,
    ) -> Tensor:
        """All rows of a step, messages included, from one call of the CPU kernel."""
        return _FusedTower(loaded, features, frequencies, plan, self.heads)(
            **cell_weights(cell),
            query_weight=self.scale * self.query.weight,
            query_bias=self.scale * self.query.bias,
            key_weight=self.key.weight,
            value_weight=self.value.weight,
        )


class _FusedTower(ops.Operation):
    def __init__(
        self, loaded: Tensor, features: Tensor, frequencies: Tensor, plan: Plan, heads: int
    ) -> None:
        self._loaded, self._plan, self._heads = loaded, plan, heads
        self._shared = {
            "inputs": plan.update_inputs,
            "event": plan.update_event,
            "update_features": features[: plan.update_events],
            "encoded": ops.encode(plan.gaps, frequencies),
            "features": features,
            "frequencies": frequencies,
            **plan.update_neighbors.for_forward(),
        }

    def forward(self, inputs: Tensors) -> Tensor:
        plan, heads, empty = self._plan, self._heads, self._loaded.new_empty
        loaded, dim = self._loaded.shape
        updates, neighbors = plan.update_neighbor_rows.shape
        width = inputs["value_weight"].shape[1]
        all_rows = torch.cat([self._loaded, empty(2 * updates, dim)])
        rows, messages = all_rows.detach().split([loaded + updates, updates])
        self._shared |= {
            "rows": rows,
            "states": rows,
            "messages": messages,
            "saved": saved_gates(inputs["own_weight"], plan),
            "weights": empty(heads * updates, neighbors),
            "dropout": empty(0, neighbors),
            "query": empty(heads * updates, width),
            "context": empty(heads * updates, width),
            "queries": empty(updates, dim),
        }
        ops.launch(
            _core.dyrep_forward,
            heads=heads,
            order=plan.order,
            waves=plan.waves,
            **inputs,
            **self._shared,
        )
        return all_rows

    def backward(self, inputs: Tensors, d_result: Tensor) -> Tensors:
        plan, shared = self._plan, self._shared
        rows, live = shared["rows"], len(shared["saved"])
        dim, gradients = rows.shape[1], ops.empty_gradients(inputs)
        ops.launch(
            _core.dyrep_backward,
            heads=self._heads,
            **inputs,
            **shared,
            **plan.update_neighbors.for_backward(),
            live_waves=plan.live_waves,
            update_reader_offsets=plan.update_reader_offsets,
            update_reader_positions=plan.update_reader_positions,
            constant_rows=0,
            d_rows=d_result[: len(rows)],
            d_inputs=rows.new_empty(2 * live, dim),
            d_states=torch.empty_like(rows),
            d_context=torch.empty_like(shared["context"]),
            d_scores=torch.empty_like(shared["weights"]),
            d_query=torch.empty_like(shared["query"]),
            d_queries=rows.new_empty(live, dim),
            d_messages=rows.new_empty(live, dim),
            **gradients,
        )
        return gradients
