"""The negatives that training sets against each event."""

from dataclasses import dataclass

import numpy as np

from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.task.negatives import NONE, Destinations, pair_keys, tie_numbers, uniform

RECENT = 8
"""A hard negative is the destination of one of the source's last so many events."""


@dataclass(frozen=True)
class Sample:
    candidates: np.ndarray
    """For each event, its destination and then its negatives. `NONE` where none was left."""
    odds: np.ndarray
    """For each candidate, how many times likelier it is to be drawn as a negative than under a
    uniform draw."""


class NegativeSampler:
    """Draws negatives for some consecutive training events, afresh for each epoch.

    A uniform negative is seldom one that the source has just met, so it teaches little about the
    order of those. Hard negatives do.
    """

    def __init__(self, data: Dataset, events: np.ndarray, pool: np.ndarray, config: Config) -> None:
        self.events, self._config = events, config
        self._src, self._dst, self._time = data.src[events], data.dst[events], data.time[events]
        self._uniform = Destinations(data, events, pool, avoid=config.protocol == "strict")
        if config.hard_negatives:
            self._recent = self._recent_destinations()

    def draw(self, epoch: int) -> Sample:
        config = self._config
        count, hard_share = config.negatives_per_event, config.hard_negatives
        candidates = np.column_stack([self._dst, self._uniform.draw(count, config.seed, epoch)])
        if not hard_share:
            return Sample(candidates, np.ones(candidates.shape))

        recent_count = (self._recent != NONE).sum(0)
        for column in range(1, count + 1):
            # Below the share, the same random number goes on to choose among the recent events.
            choice = uniform(self.events, config.seed, epoch, count + column) / hard_share
            (hard,) = np.nonzero((choice < 1) & (recent_count > 0))
            drawn = self._recent[(choice[hard] * recent_count[hard]).astype(np.int64), hard]
            candidates[hard, column] = np.where(self._uniform.avoids(hard, drawn), NONE, drawn)

        times_recent = np.stack([(self._recent == column).sum(0) for column in candidates.T])
        hard_odds = len(self._uniform.pool) * times_recent / recent_count.clip(min=1)
        odds = np.where(recent_count > 0, 1 - hard_share + hard_share * hard_odds, 1)
        return Sample(candidates, odds.T)

    def _recent_destinations(self) -> np.ndarray:
        """[RECENT, events], newest first, from strictly earlier events. `NONE` fills the rest."""
        by_source = np.argsort(self._src, stable=True)
        src, dst = self._src[by_source], self._dst[by_source]
        source_and_tie = pair_keys(src, tie_numbers(self._time)[by_source])
        first_of_tie = np.searchsorted(source_and_tie, source_and_tie)
        earlier = first_of_tie - np.arange(1, RECENT + 1)[:, None]
        same_source = earlier >= np.searchsorted(src, src)
        recent = np.empty(earlier.shape, np.int32)
        recent[:, by_source] = np.where(same_source, dst.take(earlier, mode="clip"), NONE)
        return recent
