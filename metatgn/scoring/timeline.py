"""A model over clean events in time order. `evaluate` and every query get their scores here."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from metatgn.data.events import Events
from metatgn.errors import TrainingError
from metatgn.feed import Feed, as_slice
from metatgn.memory import EventFeatures, Replay, Step
from metatgn.memory.counting import CountedEvents
from metatgn.models import Model
from metatgn.models.identity import IdAttention
from metatgn.scoring.blending import Blender
from metatgn.scoring.node_vectors import NodeVectors
from metatgn.task import Task
from metatgn.task.negatives import NONE

QUERIES_PER_STEP = 1536
"""Nodes embedded in one step. More would only spill out of the cache."""
_PAIRS_BOTH_WAYS = 2**14
_NEVER = np.iinfo(np.int64).max


def probabilities(logits: Tensor) -> np.ndarray:
    # In single precision, confident scores would all round to 1 and tie.
    scores = logits.cpu().double().sigmoid().numpy()
    if np.isnan(scores).any():
        raise TrainingError("The model gave a score that is not a number (NaN). Lower --lr.")
    return scores


@dataclass(frozen=True)
class Snapshot:
    """Memory just before some time. The events at that time stay pending, or a query at
    that very time would see them."""

    states: Tensor
    stamps: Tensor
    horizon: Tensor
    """The tick of the last event that it has seen."""
    fed: Tensor
    """How many events have updated it."""


class Timeline:
    """A task's events and any that are appended, with the memory that they lead to.

    A query at time t sees exactly the events before t. Queries in time order share one replay, and
    an earlier one starts it again from the snapshot or from zero. In a query, a number of at least
    `self.nodes` is a node with no history.
    """

    def __init__(
        self,
        model: Model,
        task: Task,
        *,
        end: int | None = None,
        only: np.ndarray | None = None,
        excluded_from_memory: np.ndarray | None = None,
        batch_size: int | None = None,
    ) -> None:
        """Take the task's events before the position `end`, or `only` those at some positions.

        Those `excluded_from_memory` update no state, but still count as neighbours and history. So
        do the training events of the nodes that the published protocol hides.
        """
        data, self._batch_size = task.dataset, batch_size
        self.model, self.clock, self.nodes = model.eval(), task.clock, len(data.nodes)
        self.features = EventFeatures(task.features)
        self.kinds, self.undirected = task.kinds, data.schema.undirected
        self.snapshot: Snapshot | None = None
        self.size = len(data) if end is None else end
        self._training_time = data.time[: task.split.train_end]
        remembered = np.arange(self.size) >= task.split.train_end
        remembered[task.training] = True
        if excluded_from_memory is not None:
            remembered[excluded_from_memory] = False
        self._columns = {
            "src": data.src[: self.size],
            "dst": data.dst[: self.size],
            "time": data.time[: self.size],
            "event": np.arange(self.size, dtype=np.int32),
            "remembered": remembered,
            "kind": task.event_kinds[: self.size],
        }
        if only is not None:
            self._columns = {name: self[name][as_slice(only)] for name in self._columns}
            self.size = len(only)
        self.has_self_loops = bool((self["src"] == self["dst"]).any())
        self._first: dict[str, np.ndarray] = {}
        self._replay: Replay | None = None
        self._blender: Blender | None = None
        self._events_fed = 0

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column][: self.size]

    @property
    def present(self) -> int | float:
        """Just after all events, by a step that is the same in any unit of time."""
        last = self["time"][-1].item()
        later = last + self._finest_gap
        # Added to a large float, the gap could be lost in rounding.
        return later if self.clock.integer else max(later, math.nextafter(last, math.inf))

    @cached_property
    def _finest_gap(self) -> int | float:
        gaps = np.diff(self._training_time)
        return gaps[gaps > 0].min().item()

    def count_before(self, time: float) -> int:
        return int(np.searchsorted(self["time"], time))

    def seen(self, side: Literal["src", "dst"], time: float) -> np.ndarray:
        """The sources of any events before `time`, or the destinations of targets."""
        if side not in self._first:
            self._first[side] = np.empty(0, np.int64)
            self._note_first(side, 0)
        return np.flatnonzero(self._first[side] < self.count_before(time)).astype(np.int32)

    def pairs_before(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the targets before `time`, both ways round if undirected."""
        rows = np.flatnonzero(self.kinds.is_target(self["kind"][: self.count_before(time)]))
        src, dst = self["src"][rows], self["dst"][rows]
        if self.undirected:
            return np.concatenate([src, dst]), np.concatenate([dst, src])
        return src, dst

    def grow(self, nodes: int) -> None:
        self.nodes = nodes
        if self._replay:
            self._replay.grow(nodes)

    def append(self, events: Events, features: np.ndarray) -> None:
        """Take events in any order, with their encoded features. Each follows the known events of
        its time."""
        src, dst, time = events.src, events.dst, events.time
        if time.dtype.kind == "f" and self.clock.integer:
            self.clock = replace(self.clock, integer=False)
            self._columns["time"] = self._columns["time"].astype(np.float64)
            self._replay = self._blender = self.snapshot = None
        order = np.argsort(time, kind="stable")
        first, late = self.size, time[order[0]] < self["time"][-1]
        self.features.append(features)
        self._extend(
            src=src[order],
            dst=dst[order],
            time=time[order],
            event=first + order,
            remembered=np.ones(len(order), bool),
            kind=self.kinds.of(events)[order],
        )
        self.grow(len(events.nodes))
        self.has_self_loops |= bool((src == dst).any())
        if late:
            self._sort(self.clock.ticks(time).min())
            return
        for side in self._first:
            self._note_first(side, first)
        if self._replay:
            self._events_fed += len(order)
            self._replay.feed(self._feed(slice(first, None)))

    def scores(
        self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray, one_way: bool = False
    ) -> dict[str, np.ndarray]:
        """`logits` as probabilities."""
        logits = self.logits(src, candidates, time, one_way)
        return {name: probabilities(found) for name, found in logits.items()}

    def logits(
        self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray, one_way: bool = False
    ) -> dict[str, Tensor]:
        """[n, k] for links from `src` [n] to `candidates` [n or 1, k] at sorted times.

        They are the "model"'s, and for a blend with a network also those of its "counts" alone.
        An undirected link gets the mean of both directions, unless `one_way` will do, which is far
        quicker for many candidates.
        """
        if self.undirected and not one_way:
            return self._both_ways(src, candidates, time)
        if not self.model.config.blended:
            return {"model": self._replayed_logits(src, candidates, time)}
        events = CountedEvents(self["src"], self["dst"], self["time"], self["kind"])
        self._blender = self._blender or Blender(self.model, self.clock)
        return self._blender.logits(events, src, self.query_embeddings(src, time), candidates, time)

    def _both_ways(
        self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray
    ) -> dict[str, Tensor]:
        first, second, times = np.broadcast_arrays(src[:, None], candidates, time[:, None])
        pairs = np.column_stack([first.ravel(), np.where(second == NONE, first, second).ravel()])
        found, flat_times = [], times.ravel()
        for start in range(0, len(pairs), _PAIRS_BOTH_WAYS):
            rows = slice(start, start + _PAIRS_BOTH_WAYS)
            ends, others = pairs[rows].ravel(), pairs[rows, ::-1].reshape(-1, 1)
            found.append(self.logits(ends, others, flat_times[rows].repeat(2), one_way=True))
        return {
            name: torch.cat([block[name] for block in found]).view(*first.shape, 2).mean(2)
            for name in found[0]
        }

    def _replayed_logits(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> Tensor:
        """Each candidate is embedded at its query's time."""
        count, width = len(src), candidates.shape[1]
        # A long list of candidates becomes several predictions at the same time.
        pieces = math.ceil(width / QUERIES_PER_STEP)
        padded = np.full((count, math.ceil(width / pieces) * pieces), NONE, np.int32)
        padded[:, :width] = candidates
        nodes = np.column_stack([src.repeat(pieces), padded.reshape(count * pieces, -1)])
        logits = self._predict(self.model, nodes, time.repeat(pieces))
        return logits.reshape(count, -1)[:, :width]

    def embeddings(self, nodes: np.ndarray, time: np.ndarray) -> Tensor:
        """[n, dim] for `nodes` [n] at sorted times, as users get them."""
        return self._predict(self._embed_for_users, nodes[:, None], time)[:, 0]

    def embeddings_of_ends(self, src: np.ndarray, dst: np.ndarray, time: np.ndarray) -> Tensor:
        """[n, 2 * dim] on the host: the source's, and then the destination's."""
        both = self.embeddings(np.column_stack([src, dst]).ravel(), time.repeat(2)).cpu()
        return both.view(len(time), 2 * both.shape[1])

    def query_embeddings(self, nodes: np.ndarray, time: np.ndarray) -> Tensor:
        """The same as the decoder gets them."""
        return self._predict(self.model.embed, nodes[:, None], time)[:, 0]

    def history_features(self, nodes: np.ndarray, time: np.ndarray) -> Tensor:
        """For each row of `nodes`, those of its first node with each of the others."""
        return self._replay_for(nodes, time).history_features(nodes, time)

    @cached_property
    def _embed_for_users(self) -> Callable[[Step], Tensor]:
        model, embedding = self.model, self.model.embedding
        return NodeVectors(model, embedding) if isinstance(embedding, IdAttention) else model.embed

    @torch.no_grad()
    def _predict(
        self, output: Callable[[Step], Tensor], nodes: np.ndarray, time: np.ndarray
    ) -> Tensor:
        batch_size = self._batch_size or max(QUERIES_PER_STEP // nodes.shape[1], 1)
        steps = self._replay_for(nodes, time).steps(nodes, time, batch_size)
        return torch.cat([output(step) for step in steps])

    def _replay_for(self, nodes: np.ndarray, time: np.ndarray) -> Replay:
        """The latest memory that has seen no event at these sorted times, with room for `nodes`."""
        tick = self.clock.ticks(time[:1])[0]
        went_past = self._replay is not None and self._replay.planner.horizon >= tick
        if went_past and time[0] >= self["time"][-1]:
            self.take_snapshot()  # so that the next such query has less to repeat
        replay = self._replay_before(tick)
        replay.grow(int(nodes.max()) + 1)
        return replay

    def take_snapshot(self, position: int = -1) -> Snapshot:
        """Keep the memory from just before the event at this position, by default the newest."""
        last = self["time"][[position]]
        replay = self._replay_before(self.clock.ticks(last)[0])
        for _ in replay.steps(np.empty((1, 0)), last, 1):
            pass
        planner = replay.planner
        self.snapshot = Snapshot(
            replay.table[: self.nodes].to("cpu", copy=True),
            torch.from_numpy(planner.stamps()[: self.nodes]),
            torch.tensor(planner.horizon),
            torch.tensor(self._events_fed - replay.pending),
        )
        return self.snapshot

    def _replay_before(self, tick: int) -> Replay:
        start = self.snapshot if self.snapshot and int(self.snapshot.horizon) < tick else None
        fed, replay = int(start.fed) if start else 0, self._replay
        if replay and replay.planner.horizon < tick and self._events_fed - replay.pending >= fed:
            return replay
        replay = self.model.replay(self.clock, self.nodes, self.features)
        if start:
            replay.table[: len(start.states)] = start.states
            replay.planner.restore(start.stamps.numpy(), int(start.horizon))
        remembered, everything = np.flatnonzero(self["remembered"]), self._feed(slice(None))
        replay.feed(everything[as_slice(remembered[fed:])], "memory")
        replay.feed(everything, "neighbors", "history")
        self._replay, self._events_fed = replay, len(remembered)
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
        self._first, self._replay, self._blender = {}, None, None
        if self.snapshot and earliest < int(self.snapshot.horizon):
            self.snapshot = None

    def _note_first(self, side: str, start: int) -> None:
        missing = self.nodes - len(self._first[side])
        if missing > 0:
            self._first[side] = np.pad(self._first[side], (0, missing), constant_values=_NEVER)
        rows = np.arange(start, self.size)
        if side == "dst":
            rows = rows[self.kinds.is_target(self["kind"][start:])]
        for end in ("src", "dst") if self.undirected else (side,):
            np.minimum.at(self._first[side], self[end][rows], rows)
