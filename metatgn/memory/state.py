"""What a replay or a counter knows at one moment, as flat bytes that a file can hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


@dataclass(frozen=True)
class State:
    facts: dict[str, Any]
    """What JSON can hold."""
    arrays: Sequence[np.ndarray]
    """Of bytes. They are never written to."""

    @staticmethod
    def of(arrays: Iterable[np.ndarray], **facts: Any) -> "State":
        """A view of these arrays. Store or `copy` it before their owner moves on."""
        return State(
            facts, [np.ascontiguousarray(array).ravel().view(np.uint8) for array in arrays]
        )

    @property
    def sizes(self) -> list[int]:
        return [len(array) for array in self.arrays]

    def rooms(self) -> list[np.ndarray]:
        """A private copy of each array to work in, perhaps with zeros after it to grow into."""
        return [array.copy() for array in self.arrays]

    def copy(self) -> "State":
        return State(self.facts, self.rooms())


def as_rows(room: np.ndarray, dtype: DTypeLike, width: int) -> np.ndarray:
    """As many whole rows as these bytes hold."""
    row = np.dtype(dtype).itemsize * width
    count = len(room) // row if row else 0
    return room[: count * row].view(dtype).reshape(count, width)
