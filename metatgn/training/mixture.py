"""Many negatives for each event, from a mixture whose probabilities are known."""

from dataclasses import dataclass, replace

import numpy as np

from metatgn.data import Dataset
from metatgn.feed import BLOCK
from metatgn.task import Task
from metatgn.task.negatives import NONE, pair_keys, uniform
from metatgn.training.sampling import Sample

_STREAM_WINDOWS = {200: 0.26, 5000: 0.39}
"""Of the negatives that are not hard, these shares are destinations of the stream's last so many
events. The rest are uniform."""
_OWN_WINDOW = 32
_NEWCOMERS_OF_LAST = 0.6


class MixedSampler:
    """Draws negatives where a softmax needs them: among the destinations that are popular now, the
    source's own latest neighbours, and all destinations.

    A uniform draw is among the destinations met so far and as many cold ones as the end of training
    brought, which is what an evaluation faces. `NONE` stands for one that comes after training.
    """

    def __init__(self, task: Task, history: np.ndarray, avoid: bool) -> None:
        """`history` holds the positions of the training events, targets or not."""
        data, training = task.dataset, task.targets(history)
        self._data, self._history, self._training, self._avoid = data, history, training, avoid
        first = np.full(len(data.nodes), len(training))
        np.minimum.at(first, data.dst[training], np.arange(len(training)))
        order = np.argsort(first, stable=True)[: (first < len(training)).sum()]
        self._by_arrival, self._arrivals = np.append(order, NONE), first[order]
        self._cold = max((self._arrivals >= (1 - _NEWCOMERS_OF_LAST) * len(training)).sum(), 1)

    def draw(
        self, events: np.ndarray, count: int, own_share: float, *salts: int
    ) -> tuple[Sample, np.ndarray]:
        """For some training events in rising order. Also says which candidates are valid."""
        past = _Past(self._data, self._training, events)
        reach = np.searchsorted(self._arrivals, past.start + past.before) + self._cold
        # Each event's draws are spread evenly over the mixture, so few are wasted on one part.
        part = (np.arange(count) + uniform(events, *salts, 0)[:, None]) / count
        within = uniform(events[:, None], *salts, np.arange(1, count + 1))

        pieces: list[_Window] = [past.of_stream(size) for size in _STREAM_WINDOWS]
        shares = [share * (1 - own_share) for share in _STREAM_WINDOWS.values()]
        if own_share:
            # What a source met in another kind of event is the hardest to tell from a target.
            is_all = len(self._history) == len(self._training)
            own_past = past if is_all else _Past(self._data, self._history, events)
            pieces.append(own_past.of_source(_OWN_WINDOW))
            shares.append(own_share)
        # The share of a window that is still empty goes to uniform draws.
        row_shares = [share * (piece.size > 0) for share, piece in zip(shares, pieces, strict=True)]

        drawn = self._by_arrival.take((within * reach).astype(np.int64), mode="clip")
        for piece, share in zip(pieces, row_shares, strict=True):
            drawn = np.where((part >= 0) & (part < share), piece.draw(within), drawn)
            part = part - share
        candidates = np.column_stack([self._data.dst[events], drawn]).astype(np.int32)

        chance = (1 - sum(row_shares)) / reach
        for piece, share in zip(pieces, row_shares, strict=True):
            chance = chance + share * piece.count(candidates) / piece.size.clip(min=1)
        valid = ~past.meets_now(candidates) if self._avoid else np.ones(candidates.shape, bool)
        valid[:, 0] = True
        return Sample(candidates, chance * (len(self._arrivals) + self._cold)), valid


@dataclass(frozen=True)
class _Window:
    """For each event, the `size` nodes of a list that lie before `end`."""

    nodes: np.ndarray
    end: np.ndarray
    size: np.ndarray

    def draw(self, random: np.ndarray) -> np.ndarray:
        return self.nodes.take(self.end - 1 - (random * self.size).astype(np.int64), mode="clip")

    def count(self, candidates: np.ndarray) -> np.ndarray:
        """How often each candidate is in its event's window."""
        keys = np.sort(pair_keys(self.nodes, np.arange(len(self.nodes))))
        ends = pair_keys(candidates, self.end)
        return np.searchsorted(keys, ends) - np.searchsorted(keys, ends - self.size)


class _Past:
    """The training events around some of them. Columns are [events, 1]."""

    def __init__(self, data: Dataset, training: np.ndarray, events: np.ndarray) -> None:
        first_tie = np.searchsorted(data.time, data.time[events[0]])
        last_tie = np.searchsorted(data.time, data.time[events[-1]], "right")
        start, end = np.searchsorted(training, [first_tie, last_tie])
        self.start = max(start - BLOCK // 4, 0)
        around = training[self.start : end]
        self._src, self._dst, time = data.src[around], data.dst[around], data.time[around]
        self._own = data.src[events, None]
        self.before = np.searchsorted(time, data.time[events, None])
        self._through = np.searchsorted(time, data.time[events, None], "right")

    def of_stream(self, size: int) -> _Window:
        return _Window(self._dst, self.before, self.before.clip(max=size))

    def of_source(self, size: int) -> _Window:
        """Its latest neighbours, in either direction."""
        ends = np.column_stack([self._src, self._dst])
        window = self._of_own(ends.ravel(), ends[:, ::-1].ravel(), 0 * self.before, 2 * self.before)
        return replace(window, size=window.size.clip(max=size))

    def meets_now(self, candidates: np.ndarray) -> np.ndarray:
        """Whether each is a true destination of its event's source at that very time."""
        return self._of_own(self._src, self._dst, self.before, self._through).count(candidates) > 0

    def _of_own(
        self, owners: np.ndarray, nodes: np.ndarray, first: np.ndarray, end: np.ndarray
    ) -> _Window:
        """The `nodes` between two positions whose owner is each event's source."""
        keys = pair_keys(owners, np.arange(len(owners)))
        order = np.argsort(keys)
        first, end = np.searchsorted(keys[order], pair_keys(self._own, np.stack([first, end])))
        return _Window(nodes[order], end, end - first)
