"""A model over clean events in time order. `evaluate` and every query get their scores here."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from metatgn import _core
from metatgn.data.events import Events
from metatgn.errors import TrainingError
from metatgn.memory import EventFeatures, Step
from metatgn.memory.counting import Counter
from metatgn.memory.state import State
from metatgn.models import Model
from metatgn.models.identity import IdAttention
from metatgn.scoring.blending import blended_logits
from metatgn.scoring.clean_replay import RECENT, CleanReplay
from metatgn.scoring.node_vectors import NodeVectors
from metatgn.scoring.sorted_events import SortedEvents
from metatgn.task import Task
from metatgn.task.negatives import NONE, pair_keys, tie_numbers

QUERIES_PER_STEP = 1536
"""Nodes embedded in one step. More would only spill out of the cache."""
_PAIRS_BOTH_WAYS = 2**14

type Snapshot = dict[str, State]


def probabilities(logits: Tensor) -> np.ndarray:
    # In single precision, confident scores would all round to 1 and tie.
    scores = logits.cpu().double().sigmoid().numpy()
    if np.isnan(scores).any():
        raise TrainingError("The model gave a score that is not a number (NaN). Lower --lr.")
    return scores


class Timeline:
    """A task's events and any that are appended, with the memory that they lead to.

    A query at time t sees exactly the events before t, in whatever order events and queries come.
    In a query, a number that no event has is a node with no history.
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
        snapshot: Snapshot | None = None,
    ) -> None:
        """Take the task's events before the position `end`, or `only` those at some positions, or
        those of a `snapshot`.

        Those `excluded_from_memory` update no state, but still count as neighbours and history. So
        do the training events of the nodes that the published protocol hides.
        """
        self.model, self.clock, self._batch_size = model.eval(), task.clock, batch_size
        self.features = EventFeatures(task.features)
        self.kinds, self.undirected = task.kinds, task.dataset.schema.undirected
        self._training_time = task.dataset.time[: task.split.train_end]
        if snapshot is None:
            self.events = SortedEvents.of(task, end, only, excluded_from_memory)
            self._start_anew()
        else:
            self.events = SortedEvents.restored(task, snapshot["events"])
            self.features.restore(snapshot["features"])
            self._finest_gap = snapshot["clock"].facts["finest_gap"]
            self._start_anew()
            self._replay.start, self._counter.start = snapshot["memory"], snapshot.get("counts")

    def __getitem__(self, column: str) -> np.ndarray:
        return self.events[column]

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

    def append(self, events: Events, features: np.ndarray) -> None:
        """Take events in any order, with their encoded features."""
        if events.time.dtype.kind == "f" and self.clock.integer:
            self.events.make_times_real()
            self._start_anew()
        self.events.nodes = len(events.nodes)
        first = self.events.insert(
            src=events.src,
            dst=events.dst,
            time=events.time,
            kind=self.kinds.of(events),
            event=len(self.features) + np.arange(len(events)),
        )
        self.features.append(features)
        # They follow the known events of their time, so those may stay in memory.
        self._forget_from(first, self.clock.ticks(events.time).min() + 1)

    def remove(self, events: np.ndarray) -> None:
        """Take out the events with these numbers."""
        positions = np.flatnonzero(np.isin(self["event"], events))
        if len(positions):
            self._forget_from(int(positions[0]), self.clock.ticks(self["time"][positions])[0])
            self.events.delete(positions)

    def snapshot(self) -> Snapshot:
        """All that a timeline needs to go on from here. Store it before the next call.

        Its memory is from some way back, so that late events do not outdate it.
        """
        time = self["time"][[max(len(self.events) - RECENT // 4, 0)]]
        snapshot = {
            "clock": State.of([], finest_gap=self._finest_gap),
            "events": self.events.state(),
            "features": self.features.state(),
            "memory": self._replay.state_before(time),
        }
        if self.model.config.blended:
            snapshot["counts"] = self._counter.state_before(self.events.counted, time)
        return snapshot

    @property
    def has_snapshot(self) -> bool:
        """Whether it started from one, and no change has reached back beyond that."""
        return self._replay.start is not None

    def bookmark(self, position: int) -> None:
        """Keep the memory from just before this event, for queries that will return there."""
        self._replay.start = self._replay.state_before(self["time"][[position]]).copy()

    def plain_counts(
        self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `Counter.describe`, with no regard to kinds or to batches."""
        events = self.events.counted._replace(kind=np.empty(0, np.int8))
        return self._plain_counter.describe(events, src, candidates, time)

    def _start_anew(self) -> None:
        self.clock = clock = replace(self.clock, integer=self["time"].dtype.kind == "i")
        self._replay = CleanReplay(self.model, clock, self.features, self.events)
        self._counter = self._plain_counter = self.model.counter(clock, RECENT)
        if self.kinds.names or self.model.config.updates == "batched":
            plain = partial(_core.Counts, clock.count_scales)
            self._plain_counter = Counter(plain, clock, undoable=RECENT)

    def _forget_from(self, position: int, tick: int) -> None:
        self._replay.forget_from(tick)
        self._counter.forget_from(position)
        self._plain_counter.forget_from(position)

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
        describe = partial(self._counter.describe, self.events.counted)
        embeddings = self.query_embeddings(src, time)
        return blended_logits(self.model, describe, src, embeddings, candidates, time)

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
        """The same as the decoder gets them. A node is embedded once for each of its times."""
        if (time[1:] != time[:-1]).all():
            return self._predict(self.model.embed, nodes[:, None], time)[:, 0]
        keys = pair_keys(tie_numbers(time), nodes)
        _, first, place = np.unique(keys, return_index=True, return_inverse=True)
        distinct = self._predict(self.model.embed, nodes[first, None], time[first])[:, 0]
        return distinct[torch.from_numpy(place)]

    def history_features(self, nodes: np.ndarray, time: np.ndarray) -> Tensor:
        """For each row of `nodes`, those of its first node with each of the others."""
        return self._replay.history_features(nodes, time)

    @cached_property
    def _embed_for_users(self) -> Callable[[Step], Tensor]:
        model, embedding = self.model, self.model.embedding
        return NodeVectors(model, embedding) if isinstance(embedding, IdAttention) else model.embed

    @torch.no_grad()
    def _predict(
        self, output: Callable[[Step], Tensor], nodes: np.ndarray, time: np.ndarray
    ) -> Tensor:
        batch_size = self._batch_size or max(QUERIES_PER_STEP // nodes.shape[1], 1)
        found = [output(step) for step in self._replay.steps(nodes, time, batch_size)]
        return torch.cat(found)
