"""Counts that move forward through clean events, and describe a source with its candidates."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from metatgn import _core
from metatgn.clock import Clock


class CountedEvents(NamedTuple):
    """In time order."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    kind: np.ndarray = np.empty(0, np.int8)
    """As `Kinds.of` gives them, if kinds are counted apart."""


class Counter:
    """A query at time t counts exactly the events before t, or with `batched` their whole batches.

    Queries in time order share the counts, and an earlier one starts them again from nothing.
    """

    def __init__(
        self, new: Callable[[], _core.Counts | _core.Baselines], clock: Clock, batched: int = 0
    ) -> None:
        self._new, self._clock, self._batch = new, clock, max(batched, 1)
        self._counts, self._counted = new(), 0

    def describe(
        self, events: CountedEvents, src: np.ndarray, candidates: np.ndarray, time: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The features of sources [n, ...] and of candidates [n, k, ...], at sorted times.

        `candidates` is [n, k], or [1, k] for all sources. -1 is a node with no events. Between
        calls, `events` may only grow at its end.
        """
        clock = self._clock
        before = np.searchsorted(events.time, clock.ticks(time) if clock.integer else time)
        before -= before % self._batch
        if before[0] < self._counted:
            self._counts, self._counted = self._new(), 0
        due = slice(self._counted, before[-1])
        self._counted = sys.maxsize  # If this call is interrupted, the next starts again.
        features = self._counts.describe(
            src=events.src[due],
            dst=events.dst[due],
            stamps=clock.stamps(events.time[due]),
            kinds=events.kind[due],
            before=before - due.start,
            sources=np.asarray(src, np.int32),
            candidates=np.asarray(candidates, np.int32),
            query_stamps=clock.stamps(time),
            threads=torch.get_num_threads(),
        )
        self._counted = before[-1]
        return features
