"""A plan's updates through a GRU or tanh cell, in one kernel."""

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.memory import ops
from metatgn.memory.ops import Tensors
from metatgn.memory.plan import Plan


def cell_weights(cell: nn.RNNCellBase) -> Tensors:
    """Those of torch's cell, under the names that the kernels give them."""
    return {
        "input_weight": cell.weight_ih,
        "own_weight": cell.weight_hh,
        "input_bias": cell.bias_ih,
        "own_bias": cell.bias_hh,
    }


def saved_gates(own_weight: Tensor, plan: Plan) -> Tensor:
    """Room for what the cell keeps of each live update for its backward pass."""
    gates, dim = own_weight.shape
    live = plan.update_reader_offsets.shape[0] - 1
    return own_weight.new_empty(live, dim if gates == dim else 4 * dim)


class Recurrence(ops.Operation):
    """Takes `cell_weights`, and gives all rows of the step. Gradient comes from the live rows."""

    watched = ("own_weight",)

    def __init__(self, table: Tensor, features: Tensor, frequencies: Tensor, plan: Plan) -> None:
        self._table, self._plan = table, plan
        self._features = features[: plan.update_events]
        self._encoded = ops.encode(plan.gaps, frequencies)

    def forward(self, inputs: Tensors) -> Tensor:
        plan, own_weight = self._plan, inputs["own_weight"]
        loaded = plan.loads.shape[0]
        rows = own_weight.new_empty(loaded + plan.gaps.shape[0], own_weight.shape[1])
        ops.take(self._table, plan.loads, rows[:loaded])
        self._shared = {
            "inputs": plan.update_inputs,
            "event": plan.update_event,
            "rows": rows.detach(),
            "saved": saved_gates(own_weight, plan),
        }
        ops.launch(
            _core.tower_forward,
            own_weight=own_weight,
            input_weight=inputs["input_weight"],
            own_bias=inputs["own_bias"],
            **self._stateless_gates(inputs["input_weight"], inputs["input_bias"]),
            order=plan.order,
            waves=plan.waves,
            **self._shared,
        )
        return rows

    def backward(self, inputs: Tensors, d_result: Tensor) -> Tensors:
        plan, rows = self._plan, self._shared["rows"]
        live = self._shared["saved"].shape[0]
        gates, dim = inputs["own_weight"].shape
        arguments = self._shared | {
            "own_weight": inputs["own_weight"],
            "input_weight": inputs["input_weight"],
            "d_rows": d_result,
            "live_waves": plan.live_waves,
            "update_reader_offsets": plan.update_reader_offsets,
            "update_reader_positions": plan.update_reader_positions,
            "d_inputs": rows.new_empty(2 * live, dim),
        }
        if ops.on_host(rows):
            gradients = ops.empty_gradients(inputs)
            arguments |= {"update_features": self._features, "encoded": self._encoded}
            ops.launch(_core.tower_backward, **arguments, **gradients)
            return gradients

        d_input, d_hidden = rows.new_empty(live, gates), rows.new_empty(live, gates)
        ops.launch(_core.tower_backward, d_input=d_input, d_hidden=d_hidden, **arguments)
        ends = rows.index_select(0, plan.update_inputs[:live].flatten())
        own, other = ends.view(live, 2, dim).unbind(1)
        features = self._features.index_select(0, plan.update_event[:live])
        message = torch.cat([other, features, self._encoded[:live]], 1)
        return {
            "d_input_weight": d_input.T @ message,
            "d_own_weight": d_hidden.T @ own,
            "d_input_bias": d_input.sum(0),
            "d_own_bias": d_hidden.sum(0),
        }

    def _stateless_gates(self, weight: Tensor, bias: Tensor) -> Tensors:
        """The shares of the gates that depend on no state, or on the CPU what they come from."""
        features, encoded = self._features, self._encoded
        if ops.on_host(encoded):
            return {"update_features": features, "encoded": encoded, "input_bias": bias}
        widths = features.shape[1], encoded.shape[1]
        feature_weight, gap_weight = weight[:, -sum(widths) :].split_with_sizes(widths, 1)
        return {
            "gap_gates": torch.addmm(bias, encoded, gap_weight.T),
            "event_gates": (features if features.shape[1] else features[:0]) @ feature_weight.T,
        }
