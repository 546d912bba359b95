"""Attention inside the recurrence: DyRep's message sums up the other end's neighbours."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.memory import ops, reference
from metatgn.memory.plan import Plan


class Summary(nn.Module):
    """A state plus its attention over neighbours. Each head fills its share of the units."""

    def __init__(self, dim: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = min(heads, dim), math.sqrt(min(heads, dim) / dim)
        self.query = nn.Linear(dim, dim)
        self.key = nn.Linear(width, dim, bias=False)
        self.value = nn.Linear(width, dim, bias=False)

    def forward(self, state: Tensor, neighbors: Tensor, present: Tensor) -> Tensor:
        """In plain torch, for `state` [n, dim] and `neighbors` [n, k, width]."""
        projected = self.scale * self.query(state), self.key.weight, self.value.weight
        return state + reference.summarize(
            *projected, self.heads, neighbors, present, torch.ones(())
        )

    def fused(
        self, cell: nn.Module, loaded: Tensor, features: Tensor, frequencies: Tensor, plan: Plan
    ) -> Tensor:
        """All rows of a step, messages included, from one call of the CPU kernel."""
        return _FusedTower.apply(
            (loaded, features, frequencies, plan, self.heads),
            *(cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh),
            *(self.scale * self.query.weight, self.scale * self.query.bias),
            *(self.key.weight, self.value.weight),
        )


_WEIGHTS = (
    *("input_weight", "own_weight", "input_bias", "own_bias"),
    *("query_weight", "query_bias", "key_weight", "value_weight"),
)


class _FusedTower(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, step: tuple[Tensor, Tensor, Tensor, Plan, int], *weights: Tensor
    ) -> Tensor:
        loaded, features, frequencies, plan, heads = step
        (first, dim), (updates, neighbors) = loaded.shape, plan.update_neighbor_rows.shape
        all_rows = torch.cat([loaded, loaded.new_empty(2 * updates, dim)])
        rows, messages = all_rows.detach().split([first + updates, updates])
        query, context = loaded.new_empty(2, heads * updates, weights[-1].shape[1])
        ctx.plan = plan
        ctx.shared = dict(
            zip(_WEIGHTS, weights, strict=True),
            inputs=plan.update_inputs,
            event=plan.update_event,
            update_features=features[: plan.update_events],
            encoded=ops.encode(plan.gaps, frequencies),
            rows=rows,
            saved=ops.saved_gates(weights[1], plan.update_reader_offsets),
            states=rows,
            features=features,
            frequencies=frequencies,
            neighbor_rows=plan.update_neighbor_rows,
            neighbor_events=plan.update_neighbor_events,
            neighbor_ages=plan.update_neighbor_ages,
            heads=heads,
            weights=loaded.new_empty(heads * updates, neighbors),
            dropout=loaded.new_empty(0, neighbors),
            query=query,
            context=context,
            queries=torch.empty_like(messages),
            messages=messages,
        )
        ops.launch(_core.summary_forward, order=plan.order, waves=plan.waves, **ctx.shared)
        return all_rows

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        plan, shared, like = ctx.plan, ctx.shared, torch.empty_like
        rows, live, dim = shared["rows"], len(shared["saved"]), shared["rows"].shape[1]
        d_queries, d_messages = rows.new_empty(2, live, dim)
        results = {f"d_{name}": like(shared[name]) for name in _WEIGHTS}
        ops.launch(
            _core.summary_backward,
            **shared,
            d_rows=grads[0][: len(rows)].contiguous(),
            live_waves=plan.live_waves,
            update_reader_offsets=plan.update_reader_offsets,
            update_reader_positions=plan.update_reader_positions,
            neighbor_reader_offsets=plan.update_neighbor_reader_offsets,
            neighbor_reader_positions=plan.update_neighbor_reader_positions,
            constant_rows=0,
            d_inputs=rows.new_empty(2 * live, dim),
            d_states=like(rows),
            d_context=like(shared["context"]),
            d_scores=like(shared["weights"]),
            d_query=like(shared["query"]),
            d_queries=d_queries,
            d_messages=d_messages,
            **results,
        )
        return None, *results.values()
