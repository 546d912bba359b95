"""What an epoch predicts: each training event, and a negative for it."""

from dataclasses import dataclass

import numpy as np

from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.evaluation.negatives import NONE, Destinations, pair_keys, tie_numbers, uniform

RECENT = 8
"""A hard negative is the destination of one of the source's last so many events."""


@dataclass(frozen=True)
class Examples:
    nodes: np.ndarray
    """For each event, [source, destination, negative]."""
    time: np.ndarray
    excess: np.ndarray
    """For the destination and the negative, the log of how many times likelier it is to be drawn as
    a negative than under a uniform draw."""
    counts: np.ndarray
    """For the same two, the weights that turn the loss into the one against uniform negatives."""


class ExampleSource:
    """Draws the examples of some consecutive training events, afresh for each epoch.

    A uniform negative is seldom one that the source has just met, so it teaches little about the
    order of those. Hard negatives do. Taking `excess` off the logits in the loss leaves the model's
    probabilities what uniform negatives would make them.
    """

    def __init__(self, data: Dataset, events: np.ndarray, pool: np.ndarray, config: Config) -> None:
        self._events, self._config = events, config
        self._src, self._dst, self._time = data.src[events], data.dst[events], data.time[events]
        self._uniform = Destinations(data, events, pool, avoid=config.protocol == "strict")
        if config.hard_negatives:
            self._recent = self._recent_destinations()

    def draw(self, epoch: int) -> Examples:
        seeds, share = (self._config.seed, epoch), self._config.hard_negatives
        nodes = np.column_stack([self._src, self._dst, self._uniform.draw(1, *seeds)])
        if not share:
            ones = np.ones((len(nodes), 2))
            return Examples(nodes, self._time, np.log(ones), ones)
        known = (self._recent != NONE).sum(0)
        # Below the share, the same number goes on to choose among the recent events.
        choice = uniform(self._events, *seeds, 2) / share
        (hard,) = np.nonzero((choice < 1) & (known > 0))
        drawn = self._recent[(choice[hard] * known[hard]).astype(np.int64), hard]
        nodes[hard, 2] = np.where(self._uniform.avoids(hard, drawn), NONE, drawn)

        places = np.stack([(self._recent == nodes[:, end]).sum(0) for end in (1, 2)])
        likelier = 1 - share + share * len(self._uniform.pool) * places / known.clip(min=1)
        likelier = np.where(known > 0, likelier, 1).T
        counts = (nodes[:, 1:] != NONE) / likelier ** [0, 1]
        counts /= counts.mean(0).clip(min=1e-9)
        return Examples(nodes, self._time, np.log(likelier), counts)

    def _recent_destinations(self) -> np.ndarray:
        """[RECENT, events], newest first, from strictly earlier events. `NONE` fills the rest."""
        order = np.argsort(self._src, stable=True)
        src, dst = self._src[order], self._dst[order]
        moments = pair_keys(src, tie_numbers(self._time)[order])
        earlier = np.searchsorted(moments, moments) - np.arange(1, RECENT + 1)[:, None]
        recent = np.empty(earlier.shape, np.int32)
        own = earlier >= np.searchsorted(src, src)
        recent[:, order] = np.where(own, dst.take(earlier, mode="clip"), NONE)
        return recent
