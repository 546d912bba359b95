"""One step of the tower in integers. csrc/plan/plan.h describes each member."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class NeighborLists(NamedTuple):
    rows: Tensor
    events: Tensor
    ages: Tensor
    reader_offsets: Tensor
    reader_positions: Tensor

    def for_forward(self) -> dict[str, Tensor]:
        """As a kernel's arguments."""
        return {
            "neighbor_rows": self.rows,
            "neighbor_events": self.events,
            "neighbor_ages": self.ages,
        }

    def for_backward(self) -> dict[str, Tensor]:
        """The further arguments of a backward kernel."""
        return {
            "neighbor_reader_offsets": self.reader_offsets,
            "neighbor_reader_positions": self.reader_positions,
        }


class Plan(NamedTuple):
    loads: Tensor
    row_nodes: Tensor
    commit_slots: Tensor
    commit_rows: Tensor

    events: Tensor
    update_events: int

    update_inputs: Tensor
    update_event: Tensor
    gaps: Tensor
    order: Tensor
    waves: Tensor
    live_waves: Tensor
    update_reader_offsets: Tensor
    update_reader_positions: Tensor
    update_neighbor_rows: Tensor
    update_neighbor_events: Tensor
    update_neighbor_ages: Tensor
    update_neighbor_reader_offsets: Tensor
    update_neighbor_reader_positions: Tensor

    query_nodes: Tensor
    query_rows: Tensor
    query_ages: Tensor
    neighbor_rows: Tensor
    neighbor_events: Tensor
    neighbor_ages: Tensor
    neighbor_reader_offsets: Tensor
    neighbor_reader_positions: Tensor
    history: Tensor

    terms: Tensor
    """For each prediction, whatever the loss needs beside its logits. The planner never sees it."""

    @classmethod
    def from_arrays(cls, members: dict[str, Any]) -> "Plan":
        for name, member in members.items():
            if isinstance(member, np.ndarray):
                members[name] = torch.from_numpy(member)
        return cls(**members)

    @property
    def predictions(self) -> int:
        return self.query_rows.shape[0]

    @property
    def neighbors(self) -> NeighborLists:
        return self._lists("neighbor_")

    @property
    def update_neighbors(self) -> NeighborLists:
        return self._lists("update_neighbor_")

    def _lists(self, prefix: str) -> NeighborLists:
        return NeighborLists._make(getattr(self, prefix + name) for name in NeighborLists._fields)
