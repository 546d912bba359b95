"""Encoded event features, from which each step gathers the few rows that it reads."""

import numpy as np
import torch
from torch import Tensor

from metatgn.memory import ops
from metatgn.memory.state import State, as_rows


class EventFeatures:
    """Rows by event position: a block that may be memory-mapped, then those appended since."""

    def __init__(self, stored: np.ndarray) -> None:
        self._stored = torch.from_numpy(np.require(stored, np.float32, "W"))
        self._appended = torch.empty(0, self.width)
        self._count = 0
        self._copies: dict[torch.device, Tensor] = {}

    @property
    def width(self) -> int:
        return self._stored.shape[1]

    def __len__(self) -> int:
        return len(self._stored) + self._count

    def state(self) -> State:
        """The appended rows."""
        return State.of([self._appended[: self._count].numpy()], count=self._count)

    def restore(self, state: State) -> None:
        self._appended = torch.from_numpy(as_rows(state.rooms()[0], np.float32, self.width))
        self._count = state.facts["count"]

    def append(self, rows: np.ndarray) -> None:
        end = self._count + len(rows)
        if end > len(self._appended):
            self._appended = torch.cat([self._appended, torch.empty(end, self.width)])
        self._appended.numpy()[self._count : end] = rows
        self._count = end

    def resident(self, device: torch.device) -> Tensor | None:
        """All rows on `device`, if they fit there. Otherwise each step must `take` its own."""
        if self._count or not self._stored.numel():
            return None
        if device not in self._copies:
            if (
                device.type == "cuda"
                and 2 * self._stored.nbytes > torch.cuda.mem_get_info(device)[0]
            ):
                return None
            self._copies[device] = self._stored.to(device)
        return self._copies[device]

    def take(self, events: Tensor) -> Tensor:
        """The rows of these events, on the host."""
        if self.width == 0:
            return torch.empty(len(events), 0)
        if self._count == 0:
            return ops.take(self._stored, events)
        # In NumPy, whose calls cost a fraction of torch's when the rows are few.
        numbers, stored = events.numpy(), self._stored.numpy()
        rows, is_newer = stored.take(numbers, axis=0, mode="clip"), numbers >= len(stored)
        rows[is_newer] = self._appended.numpy()[numbers[is_newer] - len(stored)]
        return torch.from_numpy(rows)
