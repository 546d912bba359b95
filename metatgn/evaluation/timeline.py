"""Every event that a run knows, in time order, and the memory that they lead to."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from metatgn.evaluation.scorers import ModelScorer
from metatgn.feed import Feed, as_slice
from metatgn.memory import EventFeatures, Replay
from metatgn.models import Model
from metatgn.task import Task

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Snapshot:
    """Memory just before the newest time. The events at that time stay pending, or a query at
    that very time would see them."""

    states: Tensor
    stamps: Tensor
    horizon: Tensor
    """The tick of the last event that it has seen."""
    fed: Tensor
    """How many events it has taken."""


class Timeline:
    """Node numbers from `nodes` on have no events. A query may use them for unknown nodes."""

    def __init__(self, model: Model, task: Task) -> None:
        data = task.dataset
        self.model, self.clock, self.nodes = model.eval(), task.clock, len(data.nodes)
        self.features = EventFeatures(task.features)
        self.snapshot: Snapshot | None = None
        self.size, self._training_time = len(data), data.time[: task.split.train_end]
        # The published protocol keeps hidden nodes' training events out of memory.
        remembered = np.arange(self.size) >= task.split.train_end
        remembered[task.training] = True
        self._columns = {
            "src": data.src,
            "dst": data.dst,
            "time": data.time,
            "event": np.arange(self.size, dtype=np.int32),
            "remembered": remembered,
        }
        self.has_self_loops = bool((data.src == data.dst).any())
        self._first: dict[str, np.ndarray] = {}
        self._replay: Replay | None = None
        self._queued = 0

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column][: self.size]

    @property
    def present(self) -> int | float:
        """Just after all events, by a step that is the same in any unit of time."""
        last = self["time"][-1].item()
        return max(
            last + self._finest_gap, last if self.clock.integer else math.nextafter(last, math.inf)
        )

    @cached_property
    def _finest_gap(self) -> int | float:
        gaps = np.diff(self._training_time)
        return gaps[gaps > 0].min().item()

    def count_before(self, time: float) -> int:
        return int(np.searchsorted(self["time"], time))

    def seen(self, side: Literal["src", "dst"], time: float) -> np.ndarray:
        """The nodes that were at this end of an event before `time`."""
        if side not in self._first:
            self._first[side] = np.empty(0, np.int64)
            self._note_first(side, 0)
        return np.flatnonzero(self._first[side] < self.count_before(time)).astype(np.int32)

    def append(
        self, src: np.ndarray, dst: np.ndarray, time: np.ndarray, features: np.ndarray, nodes: int
    ) -> None:
        """Take events in any order. Each follows the known events of its time."""
        if time.dtype.kind == "f" and self.clock.integer:
            self.clock = replace(self.clock, integer=False)
            self._columns["time"] = self._columns["time"].astype(np.float64)
            self._replay = self.snapshot = None
        order = np.argsort(time, kind="stable")
        first, late = self.size, time[order[0]] < self["time"][-1]
        self.features.append(features)
        self._extend(
            src=src[order],
            dst=dst[order],
            time=time[order],
            event=first + order,
            remembered=np.ones(len(order), bool),
        )
        self.nodes = nodes
        self.has_self_loops |= bool((src == dst).any())
        if late:
            self._sort(self.clock.ticks(time).min())
            return
        for side in self._first:
            self._note_first(side, first)
        if self._replay:
            self._replay.grow(nodes)
            self._queued += len(order)
            self._replay.feed(self._feed(slice(first, None)))

    def scorer(self, time: np.ndarray, nodes: int = 0) -> ModelScorer:
        """A scorer for these sorted times, over the latest memory that has seen none of them.

        It can be asked about that many `nodes`, if they are more than the known ones.
        """
        tick = self.clock.ticks(time[:1])[0]
        live = self._replay is not None and self._replay.planner.horizon < tick
        if not live and self._replay is not None and time[0] >= self["time"][-1]:
            self.take_snapshot()  # so that the next such query has less to repeat
        (replay := self._replay_before(tick)).grow(nodes)
        return ModelScorer(self.model, replay)

    def take_snapshot(self) -> Snapshot:
        last = self["time"][-1:]
        replay = self._replay_before(self.clock.ticks(last)[0])
        for _ in replay.steps(np.empty((1, 0)), last, 1):
            pass
        planner = replay.planner
        self.snapshot = Snapshot(
            replay.table[: self.nodes].to("cpu", copy=True),
            torch.from_numpy(planner.stamps()[: self.nodes]),
            torch.tensor(planner.horizon),
            torch.tensor(self._queued - replay.pending),
        )
        return self.snapshot

    def _replay_before(self, tick: int) -> Replay:
        start = self.snapshot if self.snapshot and int(self.snapshot.horizon) < tick else None
        fed, replay = int(start.fed) if start else 0, self._replay
        if replay and replay.planner.horizon < tick and self._queued - replay.pending >= fed:
            return replay
        replay = self.model.replay(self.clock, self.nodes, self.features)
        if start:
            replay.table[: len(start.states)] = start.states
            replay.planner.restore(start.stamps.numpy(), int(start.horizon))
        remembered, everything = np.flatnonzero(self["remembered"]), self._feed(slice(None))
        replay.feed(everything[as_slice(remembered[fed:])], "memory")
        replay.feed(everything, "neighbors", "history")
        self._replay, self._queued = replay, len(remembered)
        return replay

    def _feed(self, rows: slice | np.ndarray) -> Feed:
        src, dst, time, event = (self[name][rows] for name in ("src", "dst", "time", "event"))
        return Feed.clean(src, dst, time, self.clock, event)

    def _extend(self, **new: np.ndarray) -> None:
        end = self.size + len(new["time"])
        for name, values in new.items():
            if end > len(self._columns[name]):
                self._columns[name] = np.pad(self[name], (0, len(values) + self.size // 4))
            self._columns[name][self.size : end] = values
        self.size = end

    def _sort(self, earliest: int) -> None:
        """Put late events in their places, and forget the memory that went past them."""
        order = np.argsort(self["time"], kind="stable")
        self._columns = {name: self[name][order] for name in self._columns}
        self._first, self._replay = {}, None
        if self.snapshot and earliest < int(self.snapshot.horizon):
            self.snapshot = None

    def _note_first(self, side: str, start: int) -> None:
        if (missing := self.nodes - len(self._first[side])) > 0:
            self._first[side] = np.pad(self._first[side], (0, missing), constant_values=_NEVER)
        np.minimum.at(self._first[side], self[side][start:], np.arange(start, self.size))
