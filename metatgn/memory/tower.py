"""The weights that all levels share, and how they turn a plan into rows."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from metatgn.memory import ops
from metatgn.memory.plan import Plan
from metatgn.memory.reference import encode
from metatgn.registry import Registry

CELLS: Registry[Callable[[int, int], nn.Module]] = Registry(
    "cell", "metatgn.cells", {"gru": nn.GRUCell, "rnn": nn.RNNCell}
)
"""Each is built as `cell(message_width, dim)` and called as `cell(message, state)`."""


class Tower(nn.Module):
    """A cell that updates a node's state from [other end's state, event features, encoded gap].

    `nn.GRUCell` and the tanh `nn.RNNCell` run in the fused kernel. Any other cell runs wave by
    wave in plain torch.
    """

    frequencies: Tensor

    def __init__(
        self,
        cell: Callable[[int, int], nn.Module],
        dim: int,
        features: int,
        frequencies: np.ndarray,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.message_width = dim + features + len(frequencies)
        self.cell = cell(self.message_width, dim)
        self.register_buffer("frequencies", torch.tensor(frequencies, dtype=torch.float64))

    @property
    def fused(self) -> bool:
        cell = self.cell
        known = type(cell) is nn.GRUCell or (
            type(cell) is nn.RNNCell and cell.nonlinearity == "tanh"
        )
        return known and cell.bias is True

    def forward(self, loaded: Tensor, features: Tensor, plan: Plan) -> Tensor:
        """All rows of a step: the `loaded` ones, then one for each update."""
        if not self.fused:
            return self._wave_by_wave(loaded, features, plan)
        rows, _, _ = ops.tower(
            loaded,
            features[: plan.update_events],
            self.frequencies,
            self.cell.weight_ih,
            self.cell.weight_hh,
            self.cell.bias_ih,
            self.cell.bias_hh,
            plan.update_inputs,
            plan.update_event,
            plan.gaps,
            plan.order,
            plan.waves,
            plan.live_waves,
            plan.update_reader_offsets,
            plan.update_reader_positions,
        )
        return rows

    def _wave_by_wave(self, loaded: Tensor, features: Tensor, plan: Plan) -> Tensor:
        rows = torch.cat([loaded, loaded.new_zeros(len(plan.gaps), self.dim)])
        details = torch.cat([features[plan.update_event], encode(plan.gaps, self.frequencies)], 1)
        for first, end in pairwise(plan.waves.tolist()):
            updates = plan.order[first:end].long()
            own, other = plan.update_inputs[updates].unbind(1)
            message = torch.cat([ops.gather(rows, other), details[updates]], 1)
            rows.index_copy_(0, len(loaded) + updates, self.cell(message, ops.gather(rows, own)))
        return rows
