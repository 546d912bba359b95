"""The replay of a timeline's events. It goes to whatever time is asked about, forward or back."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from metatgn.clock import Clock
from metatgn.feed import Feed
from metatgn.memory import EventFeatures, Replay, Step
from metatgn.memory.state import State
from metatgn.models import Model
from metatgn.scoring.sorted_events import SortedEvents

RECENT = 4096
"""Over so many of the newest events, going back costs only the events that are gone back over."""
BETWEEN_MARKS = 128


class CleanReplay:
    """Among the recent events it leaves marks to go back to. To go further back it starts again,
    from `start` if that is early enough, and otherwise from zero."""

    def __init__(
        self, model: Model, clock: Clock, features: EventFeatures, events: SortedEvents
    ) -> None:
        self._model, self._clock, self._features, self._events = model, clock, features, events
        self.start: State | None = None
        self._replay: Replay | None = None
        self._next_mark = 0

    def steps(self, nodes: np.ndarray, time: np.ndarray, batch_size: int) -> Iterator[Step]:
        """As `Replay.steps`."""
        for replay, rows in self._stages(nodes, time):
            yield from replay.steps(nodes[rows], time[rows], batch_size)

    def history_features(self, nodes: np.ndarray, time: np.ndarray) -> Tensor:
        stages = self._stages(nodes, time)
        found = [replay.history_features(nodes[rows], time[rows]) for replay, rows in stages]
        return found[0] if len(found) == 1 else torch.cat(found)

    def state_before(self, time: np.ndarray) -> State:
        """`time` holds one time. The events at it stay out, or a query then would see them."""
        for _ in self.steps(np.empty((1, 0), np.int32), time, 1):
            pass
        assert self._replay
        self._next_mark = self._events.count_before(time.item())
        return self._replay.state()

    def forget_from(self, tick: int) -> None:
        """What was taken in from this tick on no longer holds."""
        if self.start and self.start.facts["horizon"] >= tick:
            self.start = None
        self._go_back_before(tick)

    def _go_back_before(self, tick: int) -> None:
        replay, self._replay = self._replay, None
        while replay and replay.planner.horizon >= tick and replay.marks:
            replay.rewind()
            self._next_mark -= BETWEEN_MARKS
        if replay and replay.planner.horizon < tick:
            self._replay = replay

    def _stages(self, nodes: np.ndarray, time: np.ndarray) -> Iterator[tuple[Replay, slice]]:
        """Cuts sorted queries where marks are due. The caller runs each piece in turn."""
        events, done = self._events, 0
        end = events.count_before(time[-1].item())
        replay = self._take_replay(self._clock.ticks(time[:1])[0])
        replay.grow(max(events.nodes, nodes.max(initial=0) + 1))
        for target, taken in replay.drop_queued().items():
            rows = events.remembered(taken, end) if target == "memory" else slice(taken, end)
            replay.feed(self._feed(rows), target)

        if self._next_mark < len(events) - RECENT:
            replay.keep_marks(0)
            self._next_mark = len(events) - RECENT
        while self._next_mark < end:
            stop = events["time"][[self._next_mark]]
            before_mark = int(np.searchsorted(time, stop[0], "right"))
            if before_mark > done:
                yield replay, slice(done, before_mark)
                done = before_mark
            if replay.planner.horizon < self._clock.ticks(stop)[0]:
                for plan in replay.plans(np.empty((1, 0)), stop, 1):
                    replay.execute(plan)
            replay.mark()
            replay.keep_marks(RECENT // BETWEEN_MARKS + 1)
            self._next_mark += BETWEEN_MARKS
        yield replay, slice(done, None)
        self._replay = replay

    def _take_replay(self, tick: int) -> Replay:
        """The latest one that has seen nothing from this tick on. Until it is put back, an
        interruption makes the next query start again."""
        self._go_back_before(tick)
        replay, self._replay = self._replay, None
        start = self.start if self.start and self.start.facts["horizon"] < tick else None
        if replay and not (start and start.facts["horizon"] > replay.planner.horizon):
            return replay
        replay, self._next_mark = self._model.replay(self._clock, 0, self._features), 0
        if start:
            replay.restore(start)
        return replay

    def _feed(self, rows: slice | np.ndarray) -> Feed:
        src, dst, time, event = (self._events[c][rows] for c in ("src", "dst", "time", "event"))
        return Feed.clean(src, dst, time, self._clock, event)
