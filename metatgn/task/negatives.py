"""Negative examples. A draw is a hash of the event's position, so every model faces the same."""

from dataclasses import dataclass

import numpy as np

from metatgn.data import Dataset

NONE = -1
"""In place of a node, where no negative is left to draw."""


@dataclass(frozen=True)
class Pairs:
    """Events in time order, each with its position in the dataset."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    event: np.ndarray

    def rows_of(self, events: np.ndarray | int) -> np.ndarray:
        """For positions in the dataset, the first row from there on."""
        return np.searchsorted(self.event, events)


def uniform(position: np.ndarray, *salts: int | np.ndarray) -> np.ndarray:
    """Numbers in [0, 1) that depend on the arguments alone: rounds of SplitMix64."""
    state = position.astype(np.uint64)
    for salt in salts:
        state = (state ^ (np.asarray(salt, np.uint64) << np.uint64(32))) + 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        state ^= state >> 31
    return (state >> 11) * 2.0**-53


def pair_keys(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    return src.astype(np.int64) << 32 | dst.astype(np.int64)


def distinct(nodes: np.ndarray) -> np.ndarray:
    """Those that occur, in order."""
    return np.flatnonzero(np.bincount(nodes)).astype(np.int32)


def tie_numbers(time: np.ndarray) -> np.ndarray:
    """For sorted times, the number of distinct earlier ones."""
    return np.cumsum(np.diff(time, prepend=time[:1]) > 0)


class _Exclusions:
    """Finds the n-th item of a pool that a group has not excluded, with no trial and error."""

    def __init__(self, groups: np.ndarray, items: np.ndarray) -> None:
        # Asked for counts too, NumPy sorts. Otherwise it hashes first, which is slower here.
        keys, _ = np.unique(pair_keys(groups, items), return_counts=True)
        self._keys = keys
        self._groups = keys >> 32
        # Less its rank in its group, an excluded item is the number of free items before it.
        self._shifted = keys - (np.arange(len(keys)) - np.searchsorted(self._groups, self._groups))

    def count(self, group: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._groups, group, "right") - np.searchsorted(self._groups, group)

    def excludes(self, group: np.ndarray, item: np.ndarray) -> np.ndarray:
        keys = pair_keys(group, item)
        return np.searchsorted(self._keys, keys) < np.searchsorted(self._keys, keys, "right")

    def items(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each excluded item of these distinct groups, after the position of its group."""
        counts = self.count(groups)
        position = np.repeat(np.arange(len(groups)), counts)
        within = np.arange(len(position)) - (np.cumsum(counts) - counts)[position]
        return position, self._keys[
            np.searchsorted(self._groups, groups)[position] + within
        ] & 0xFFFFFFFF

    def nth_free(self, group: np.ndarray, n: np.ndarray) -> np.ndarray:
        passed = np.searchsorted(self._shifted, pair_keys(group, n), "right")
        return n + passed - np.searchsorted(self._groups, group)


class Destinations:
    """Draws destinations from `pool`, a sorted array, for the events at `events`.

    With `avoid`, a draw is never a true destination of the event's source at the event's time.
    """

    def __init__(self, dataset: Dataset, events: np.ndarray, pool: np.ndarray, avoid: bool) -> None:
        self.pool, self._events = pool, events
        source_at_time = pair_keys(tie_numbers(dataset.time[events]), dataset.src[events])
        self._group = np.unique(source_at_time, return_inverse=True)[1]
        true = slice(None) if avoid else slice(0)
        items = np.searchsorted(pool, dataset.dst[events][true])
        self._excluded = _Exclusions(self._group[true], items)

    def avoids(self, rows: np.ndarray, dst: np.ndarray) -> np.ndarray:
        """Whether `draw` would never give each of these rows that destination of the pool."""
        return self._excluded.excludes(self._group[rows], np.searchsorted(self.pool, dst))

    def baskets(self, rows: slice) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
        """A basket is the events of one source at one time. For the baskets of these rows: the
        first row of each, each row's basket, and an index of the avoided [basket, pool]."""
        groups, first, basket = np.unique(self._group[rows], return_index=True, return_inverse=True)
        return first, basket, self._excluded.items(groups)

    def draw(self, count: int, *salts: int, rows: slice = slice(None)) -> np.ndarray:
        """[events, count] distinct destinations, padded with `NONE` where the pool runs out."""
        group, position = self._group[rows, None], self._events[rows, None]
        nth = _distinct_draws(len(self.pool) - self._excluded.count(group), count, position, *salts)
        drawn = self.pool.take(self._excluded.nth_free(group, nth.clip(min=0)), mode="clip")
        return np.where(nth == NONE, NONE, drawn).astype(np.int32)


class EarlierDestinations:
    """Draws destinations that an event's source has met before, and does not meet at its time.

    Only pairs first seen from position `first_from` on are drawn.
    """

    def __init__(self, dataset: Pairs, events: np.ndarray, first_from: int) -> None:
        keys = pair_keys(dataset.src, dataset.dst)
        _, first_of_pair, pair = np.unique(keys, return_index=True, return_inverse=True)
        # Pairs are listed by source and then by first event, so a source's past is one stretch.
        firsts = first_of_pair[first_of_pair >= first_from]
        listed = np.sort(pair_keys(dataset.src[firsts], firsts))
        self._dst = np.concatenate([dataset.dst[listed & 0xFFFFFFFF], [NONE]])
        src, tie = dataset.src[events], np.searchsorted(dataset.time, dataset.time[events])
        self._events = events
        self._start = np.searchsorted(listed, pair_keys(src, np.zeros_like(tie)))
        met = np.searchsorted(listed, pair_keys(src, tie)) - self._start

        self._group = np.unique(pair_keys(src, tie), return_inverse=True)[1]
        first = first_of_pair[pair[events]]
        repeats = (first >= first_from) & (first < tie)
        place = np.searchsorted(listed, pair_keys(src, first)) - self._start
        self._excluded = _Exclusions(self._group[repeats], place[repeats])
        self.available = met - self._excluded.count(self._group)
        """For each event, how many can be drawn."""

    def draw(self, count: int, rows: slice = slice(None)) -> np.ndarray:
        """[events, count] distinct destinations, padded with `NONE` where they run out."""
        nth = _distinct_draws(self.available[rows, None], count, self._events[rows, None])
        place = self._excluded.nth_free(self._group[rows, None], nth.clip(min=0))
        drawn = self._dst.take(self._start[rows, None] + place, mode="clip")
        return np.where(nth == NONE, NONE, drawn).astype(np.int32)


def fill_up(drawn: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """`drawn`, with each `NONE` replaced by one of the same row of `spare` that it lacks."""
    row = np.arange(len(drawn))[:, None]
    has = np.isin(pair_keys(row, spare + 1), pair_keys(row, drawn + 1))
    both = np.hstack([drawn, np.where(has, NONE, spare)])
    present_first = np.argsort(both == NONE, axis=1, stable=True)
    return np.take_along_axis(both, present_first[:, : drawn.shape[1]], 1)


def _distinct_draws(free: np.ndarray, count: int, position: np.ndarray, *salts: int) -> np.ndarray:
    """For each row, `count` distinct numbers below its `free`, and `NONE` where those run out."""
    # One from each of `count` equal strata, all turned by one random offset.
    column = np.arange(count)
    low, high = column * free // count, (column + 1) * free // count
    within = (uniform(position, *salts, column + 1) * (high - low)).astype(np.int64)
    offset = (uniform(position, *salts, 0) * free).astype(np.int64)
    return np.where(high > low, (low + within + offset) % np.maximum(free, 1), NONE)


def earlier_pairs(dataset: Pairs, events: np.ndarray, first_from: int) -> np.ndarray:
    """For each event, the position of an earlier one whose pair does not occur at its time.

    Only pairs first seen from position `first_from` on are drawn. Where the events of one time
    outnumber those pairs, the rest get `NONE`.
    """
    keys = pair_keys(dataset.src, dataset.dst)
    _, first_of_pair, pair = np.unique(keys, return_index=True, return_inverse=True)
    pool = np.sort(first_of_pair[first_of_pair >= first_from])

    # A tie is named by the position of its first event.
    ties = np.searchsorted(dataset.time, dataset.time)
    first = first_of_pair[pair]
    repeats = (first >= first_from) & (first < ties)
    excluded = _Exclusions(ties[repeats], np.searchsorted(pool, first[repeats]))

    tie = ties[events]
    free = np.searchsorted(pool, tie) - excluded.count(tie)
    found = np.arange(len(events)) - np.searchsorted(tie, tie) < free
    n = (uniform(events, first_from, 0) * free).astype(np.int64)
    drawn = np.full(len(events), NONE)
    drawn[found] = pool[excluded.nth_free(tie[found], n[found])]
    return drawn
