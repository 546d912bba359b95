"""Counts that move forward through clean events, and describe a source with its candidates."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from metatgn.clock import Clock
from metatgn.memory.state import State


class CountedEvents(NamedTuple):
    """In time order."""

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    kind: np.ndarray = np.empty(0, np.int8)
    """As `Kinds.of` gives them, if kinds are counted apart."""


class Counter:
    """A query at time t counts exactly the events before t, or with `batched` their whole batches.

    Queries in time order share the counts. An earlier one takes back what it must, if that is
    among the `undoable` newest events. Otherwise it starts again, from `start` or from nothing.
    """

    def __init__(
        self, new: Callable[[], Any], clock: Clock, batched: int = 0, undoable: int = 0
    ) -> None:
        """`new` makes `_core.Counts`, or `_core.Baselines`, which have no state and no undo."""
        self._new, self._clock, self._batch, self._undoable = new, clock, max(batched, 1), undoable
        self._counts, self._counted = new(), 0
        self.start: State | None = None

    def forget_from(self, position: int) -> None:
        """The events have changed, from this position on."""
        if self.start and self.start.facts["counted"] > position:
            self.start = None
        self._go_back_to(position)

    def state_before(self, events: CountedEvents, time: np.ndarray) -> State:
        """`time` holds one time."""
        self.describe(events, np.zeros(1), np.empty((1, 0)), time)
        return State.of(self._counts.save(), counted=self._counted)

    def _go_back_to(self, position: int) -> None:
        surplus = self._counted - position
        if surplus > 0 and self._undoable and surplus <= self._counts.undoable:
            self._counts.rewind(surplus)
            self._counted = position
        elif surplus > 0:
            self._counts, self._counted = self._new(), 0

    def _come_near(self, position: int) -> None:
        self._go_back_to(position)
        if self.start and self._counted < self.start.facts["counted"] <= position:
            self._counts = self._new()
            self._counts.load(tuple(self.start.rooms()), self.start.sizes)
            self._counted = self.start.facts["counted"]

    def describe(
        self, events: CountedEvents, src: np.ndarray, candidates: np.ndarray, time: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The features of sources [n, ...] and of candidates [n, k, ...], at sorted times.

        `candidates` is [n, k], or [1, k] for all sources. -1 is a node with no events. Between
        calls, `events` may grow at its end. Any other change calls for `forget_from`.
        """
        clock = self._clock
        before = np.searchsorted(events.time, clock.ticks(time) if clock.integer else time)
        before -= before % self._batch
        self._come_near(int(before[0]))
        is_recent = before[-1] > len(events.time) - self._undoable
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
            undoable=self._undoable if is_recent else 0,
        )
        self._counted = int(before[-1])
        return features
