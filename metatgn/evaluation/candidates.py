"""The false destinations that events are ranked among.

Called with some rows of a pass, each kind gives [rows, width] nodes, padded with `NONE`, and for
each row how many of them were filled in at random.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metatgn.task import Task
from metatgn.task.negatives import NONE, Destinations, EarlierDestinations, fill_up


class DrawnDestinations:
    """`count` for each event, or with None all that there are.

    With `first_from`, they are destinations that the source first met from that position on. Where
    those are fewer than `count`, random ones fill the rest.
    """

    def __init__(
        self,
        task: Task,
        events: np.ndarray,
        pool: np.ndarray,
        count: int | None,
        first_from: int | None,
    ) -> None:
        self.width, self._fills_up = min(count or len(pool), len(pool)), count is not None
        self.at_random = Destinations(task.dataset, events, pool, avoid=True)
        self.takes_whole_pool = first_from is None and self.width == len(pool)
        self._earlier = None
        if first_from is not None:
            pairs = task.pairs
            self._earlier = EarlierDestinations(
                pairs, pairs.rows_of(events), int(pairs.rows_of(first_from))
            )
        if self._earlier and count is None:
            self.width = max(int(self._earlier.available.max()), 1)

    def __call__(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        false = (self._earlier or self.at_random).draw(self.width, rows=rows)
        offered = (false != NONE).sum(1)
        if self._earlier and self._fills_up:
            false = fill_up(false, self.at_random.draw(self.width, rows=rows))
        return false, (false != NONE).sum(1) - offered


@dataclass(frozen=True)
class FixedNegatives:
    src: np.ndarray
    dst: np.ndarray
    """With `src`, each event's one negative for AP."""
    ranked: np.ndarray
    """The sorted `pair_keys` of a row of the pass and a destination that it is ranked among."""

    @cached_property
    def width(self) -> int:
        return int(np.diff(self._offsets).max())

    def __call__(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        places = self._offsets[:-1][rows, None] + np.arange(self.width)
        listed = self.ranked.take(places, mode="clip").astype(np.int32)
        false = np.where(places < self._offsets[1:][rows, None], listed, NONE)
        return false, np.zeros(len(false), int)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.searchsorted(self.ranked, np.arange(len(self.src) + 1) << 32)
