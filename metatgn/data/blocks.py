"""Events that grow at their end, in a few blocks, so that neither adding nor finding one costs
more as they grow."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metatgn.data.events import Events
from metatgn.data.ordering import time_order


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive events, from the position `start` on."""

    start: int
    events: Events
    is_sorted: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.events)

    def at_times(self, time: np.ndarray) -> np.ndarray:
        """The positions of the events at any of these times, in no order."""
        order, own = self._by_time
        first, end = np.searchsorted(own, time.min()), np.searchsorted(own, time.max(), "right")
        if first == end:
            return np.empty(0, int)
        found = first + np.flatnonzero(np.isin(own[first:end], time))
        return self.start + (found if order is None else order[found])

    def with_labels(self, positions: np.ndarray, values: np.ndarray) -> "Block":
        """With those of the labels that are for its events."""
        is_own = (self.start <= positions) & (positions < self.end)
        if not is_own.any():
            return self
        labels = self.events.labels_or_blanks().copy()
        labels[positions[is_own] - self.start] = values[is_own]
        return replace(self, events=replace(self.events, labels=labels))

    @cached_property
    def _by_time(self) -> tuple[np.ndarray | None, np.ndarray]:
        time = self.events.time
        order = None if self.is_sorted else time_order(time)
        return order, time if order is None else time[order]


def appended(blocks: tuple[Block, ...], new: Events) -> tuple[Block, ...]:
    """The first block stays as it is. Each other is at least four times the next one's size."""
    parts, size, kept = [new], len(new), len(blocks)
    while kept > 1 and len(blocks[kept - 1].events) < 4 * size:
        kept -= 1
        parts.insert(0, blocks[kept].events)
        size += len(parts[0])
    return (*blocks[:kept], Block(blocks[kept - 1].end, Events.join(parts)))
