"""Scorers that need no training. They are called as `Timeline.scores` is."""

import numpy as np

from metatgn.data import Dataset
from metatgn.task.negatives import pair_keys


class _Counts:
    """How many events had a key strictly before a time."""

    def __init__(self, keys: np.ndarray, time: np.ndarray) -> None:
        self._time = time
        self._keys, counts = np.unique(keys, return_counts=True)
        # (number of the key, position of the event), sorted: each key's events are one stretch.
        numbers = np.repeat(np.arange(len(counts)), counts)
        by_key = np.argsort(keys, stable=True)
        self._events = pair_keys(numbers, by_key)
        self._starts = np.cumsum(counts) - counts
        self.first_events = by_key[self._starts]

    def before(self, keys: np.ndarray, time: np.ndarray) -> np.ndarray:
        number = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        end = np.searchsorted(self._events, pair_keys(number, np.searchsorted(self._time, time)))
        return np.where(self._keys[number] == keys, end - self._starts[number], 0)


class EdgeBank:
    """1 if the pair has occurred, otherwise 0."""

    def __init__(self, dataset: Dataset) -> None:
        self._pairs = _Counts(pair_keys(dataset.src, dataset.dst), dataset.time)

    def __call__(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> np.ndarray:
        counts = self._pairs.before(pair_keys(src[:, None], candidates), time[:, None])
        return (counts > 0).astype(np.float64)


class Popularity:
    """Rises with the destination's events so far, and is 0.5 for one with the average number."""

    def __init__(self, dataset: Dataset) -> None:
        self._time = dataset.time
        self._destinations = _Counts(dataset.dst, dataset.time)
        self._arrivals = np.sort(self._destinations.first_events)

    def __call__(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> np.ndarray:
        counts = self._destinations.before(candidates, time[:, None])
        events = np.searchsorted(self._time, time).clip(min=1)
        average = events / np.searchsorted(self._arrivals, events)
        return counts / (counts + average[:, None])
