"""The weights that all levels share, and how they turn a plan into rows."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from metatgn.memory import ops, reference
from metatgn.memory.dyrep import NeighborMessage
from metatgn.memory.plan import Plan
from metatgn.memory.recurrence import Recurrence, cell_weights
from metatgn.registry import Registry

Cell = Callable[[int, int], nn.Module]
"""Built as `cell(message_width, dim)`, and then called as `cell(message, state)`."""

CELLS: Registry[Cell] = Registry("cell", "metatgn.cells", {"gru": nn.GRUCell, "rnn": nn.RNNCell})


class Tower(nn.Module):
    """A cell that updates a node's state from [other end's state, event features, encoded gap].

    `nn.GRUCell` and the tanh `nn.RNNCell` run in the fused kernel. Any other cell runs wave by
    wave in plain torch. With no cell, all states stay zero. With `heads`, the other end adds to its
    state its attention over its neighbours.
    """

    frequencies: Tensor

    def __init__(
        self, cell: Cell | None, dim: int, features: int, frequencies: np.ndarray, heads: int = 0
    ) -> None:
        super().__init__()
        self.dim = dim
        self.message_width = dim + features + len(frequencies)
        self.cell = cell(self.message_width, dim) if cell else None
        self.neighbor_message = NeighborMessage(dim, self.message_width, heads) if heads else None
        self.register_buffer("frequencies", torch.tensor(frequencies, dtype=torch.float64))

    @property
    def fused(self) -> bool:
        cell = self.cell
        if cell is None:
            return True
        tanh = type(cell) is nn.RNNCell and cell.nonlinearity == "tanh"
        has_kernel = self.neighbor_message is None or self.frequencies.is_cpu
        return (tanh or type(cell) is nn.GRUCell) and cell.bias is True and has_kernel

    def forward(self, table: Tensor, features: Tensor, plan: Plan) -> Tensor:
        """All rows of a step: those loaded from `table`, one for each update, then any messages."""
        cell = self.cell
        if cell is None:
            return table.new_zeros(plan.loads.shape[0] + plan.gaps.shape[0], self.dim)
        if not self.fused:
            return self._wave_by_wave(cell, ops.take(table, plan.loads), features, plan)
        assert isinstance(cell, nn.RNNCellBase)
        if self.neighbor_message is not None:
            loaded = ops.take(table, plan.loads)
            return self.neighbor_message.fused(cell, loaded, features, self.frequencies, plan)
        return Recurrence(table, features, self.frequencies, plan)(**cell_weights(cell))

    def _wave_by_wave(
        self, cell: nn.Module, loaded: Tensor, features: Tensor, plan: Plan
    ) -> Tensor:
        rows = nn.functional.pad(loaded, (0, 0, 0, len(plan.gaps)))
        details = torch.cat(
            [features[plan.update_event], reference.encode(plan.gaps, self.frequencies)], 1
        )
        lists, messages = plan.update_neighbors, loaded.new_empty(len(plan.gaps), self.dim)
        if self.neighbor_message is not None:
            # All of each neighbour but its state is known before the first wave.
            known = reference.neighbors(rows[:, :0], features, self.frequencies, lists)
        for first, end in pairwise(plan.waves.tolist()):
            updates = plan.order[first:end].long()
            own, other = (ops.gather(rows, side) for side in plan.update_inputs[updates].unbind(1))
            if self.neighbor_message is not None:
                read = lists.rows[updates]
                states = ops.gather(rows, read.clamp(min=0).flatten()).unflatten(0, read.shape)
                other = self.neighbor_message(
                    other, torch.cat([states, known[updates]], 2), read >= 0
                )
                messages.index_copy_(0, updates, other.detach())
            message = torch.cat([other, details[updates]], 1)
            rows.index_copy_(0, len(loaded) + updates, cell(message, own))
        return rows if self.neighbor_message is None else torch.cat([rows, messages])
