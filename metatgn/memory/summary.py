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


class _FusedTower(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, step: tuple[Tensor, Tensor, Tensor, Plan, int], *weights: Tensor
    ) -> Tensor:
        loaded, features, frequencies, plan, heads = step
        weight_ih, weight_hh, bias_ih, bias_hh, query_weight, query_bias, key, value = weights
        (first, dim), (updates, neighbors) = loaded.shape, plan.update_neighbor_rows.shape
        all_rows = torch.cat([loaded, loaded.new_empty(2 * updates, dim)])
        rows, messages = all_rows.detach().split([first + updates, updates])
        encoded = ops.encode(plan.gaps, frequencies)
        # What both passes of the kernel take.
        shared: dict[str, Any] = {
            "own_weight": weight_hh,
            "other_weight": weight_ih[:, :dim],
            "inputs": plan.update_inputs,
            "rows": rows,
            "saved": ops.saved_gates(weight_hh, plan.update_reader_offsets),
            "states": rows,
            "features": features,
            "frequencies": frequencies,
            "neighbor_rows": plan.update_neighbor_rows,
            "neighbor_events": plan.update_neighbor_events,
            "neighbor_ages": plan.update_neighbor_ages,
            "heads": heads,
            "query": loaded.new_empty(heads * updates, key.shape[1]),
            "weights": loaded.new_empty(heads * updates, neighbors),
            "dropout": loaded.new_empty(0, neighbors),
            "query_weight": query_weight,
            "key_weight": key,
            "value_weight": value,
        }
        queries, context = torch.empty_like(messages), torch.empty_like(shared["query"])
        ops.launch(
            _core.summary_forward,
            **shared,
            **ops.input_gates(features[: plan.update_events], encoded, weight_ih, bias_ih),
            own_bias=bias_hh,
            event=plan.update_event,
            order=plan.order,
            waves=plan.waves,
            query_bias=query_bias,
            queries=queries,
            context=context,
            messages=messages,
        )
        ctx.kept = plan, shared, encoded, messages, queries, context
        return all_rows

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        plan, shared, encoded, messages, queries, context = ctx.kept
        rows, heads, live = shared["rows"], shared["heads"], len(shared["saved"])
        gates, dim = shared["own_weight"].shape
        d_input, d_hidden = rows.new_empty(2, live, gates)
        d_queries, d_messages = rows.new_empty(2, live, dim)
        d_pushed = torch.empty_like(context)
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
            d_states=torch.empty_like(rows),
            d_context=torch.empty_like(context),
            d_scores=torch.empty_like(shared["weights"]),
            d_query=d_pushed,
            d_input=d_input,
            d_hidden=d_hidden,
            d_queries=d_queries,
            d_messages=d_messages,
        )

        def by_head(narrow: Tensor, wide: Tensor) -> Tensor:
            pairs = zip(narrow.tensor_split(heads, 1), wide.tensor_split(heads), strict=True)
            return torch.cat([part[:live].T @ whole[:live] for part, whole in pairs])

        own, other = (rows.index_select(0, side) for side in plan.update_inputs[:live].unbind(1))
        details = shared["features"], plan.update_event, encoded
        return (
            None,
            *ops.cell_gradients(d_input, d_hidden, own, messages[:live], *details),
            *(d_queries.T @ other, d_queries.sum(0)),
            *(by_head(queries, d_pushed), by_head(d_messages, context)),
        )
