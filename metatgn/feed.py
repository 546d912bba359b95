"""What the memory is fed: copies of events, in the order in which they are released."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from metatgn.clock import Clock

BLOCK = 2**19
"""How many events are augmented, or queued in the planner, at a time. It bounds their memory."""


def as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """Rising positions as a slice, if they have no gap. Indexing by that copies nothing."""
    whole = len(positions) and positions[-1] - positions[0] + 1 == len(positions)
    return slice(positions[0], positions[-1] + 1) if whole else positions


@dataclass(frozen=True)
class Feed:
    """One row for each copy."""

    src: np.ndarray
    dst: np.ndarray
    event: np.ndarray
    """The original's position, which is also its row of features."""
    level: np.ndarray
    """From 0."""
    stamp: np.ndarray
    """The time that goes into gaps."""
    release: np.ndarray
    """A tick. The copy reaches predictions at later ticks only."""

    @classmethod
    def clean(
        cls,
        src: np.ndarray,
        dst: np.ndarray,
        time: np.ndarray,
        clock: Clock,
        event: np.ndarray | None = None,
    ) -> "Feed":
        """The events as they are, in time order, on one level."""
        event = np.arange(len(time)) if event is None else event
        src, dst, event = (np.asarray(column, np.int32) for column in (src, dst, event))
        return cls(
            src, dst, event, np.zeros(len(event), np.int32), clock.stamps(time), clock.ticks(time)
        )

    def __len__(self) -> int:
        return len(self.event)

    def __getitem__(self, rows: slice | np.ndarray) -> "Feed":
        return Feed(**{name: column[rows] for name, column in vars(self).items()})

    def blocks(self) -> Iterator[slice]:
        """Consecutive pieces of `BLOCK` rows, each with the rest of its last tie."""
        first = 0
        while first < len(self):
            last = self.release[min(first + BLOCK, len(self)) - 1]
            end = int(np.searchsorted(self.release, last, "right"))
            yield slice(first, end)
            first = end
