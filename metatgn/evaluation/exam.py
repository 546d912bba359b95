"""One pass over validation or test events: what is asked, and what memory is told on the way."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metatgn.config import Negatives, Protocol, SplitName
from metatgn.errors import InputError
from metatgn.evaluation import metrics
from metatgn.evaluation.negatives import (
    NONE,
    Destinations,
    EarlierDestinations,
    distinct,
    earlier_pairs,
    fill_up,
)
from metatgn.evaluation.scorers import ModelScorer, Scorer
from metatgn.memory import EventFeatures
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.task import Task

_PAIRS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Scores:
    """For each event, its score, its negative's (NaN if it has none), and perhaps its rank."""

    positive: np.ndarray
    negative: np.ndarray
    rank: np.ndarray | None = None

    def __getitem__(self, rows: slice | np.ndarray) -> "Scores":
        rank = None if self.rank is None else self.rank[rows]
        return Scores(self.positive[rows], self.negative[rows], rank)

    def metrics(self, protocol: Protocol = "strict") -> metrics.Metrics | None:
        """None if there is nothing to compare."""
        if np.isnan(self.negative).all():
            return None
        group = metrics.PUBLISHED_GROUP if protocol == "published" else None
        result = metrics.against_negatives(self.positive, self.negative, group)
        return result if self.rank is None else result | metrics.ranking(self.rank)


@dataclass(frozen=True)
class Ranks:
    """For each event, its rank, among how many false destinations, and how many of those were
    drawn at random because the strategy had too few."""

    rank: np.ndarray
    candidates: np.ndarray
    filled: np.ndarray


@dataclass(frozen=True)
class Exam:
    task: Task
    protocol: Protocol
    strategy: Negatives
    start: int
    """Where the split begins. From here on, memory takes only `events`."""
    events: np.ndarray
    pool: np.ndarray

    @classmethod
    def of(
        cls, task: Task, protocol: Protocol, split: SplitName, strategy: Negatives = "random"
    ) -> "Exam":
        events = task.split.events(split)
        if not len(events):
            raise InputError("This run has no test events. Pass --split val.")
        exam = cls(task, protocol, strategy, events[0], events, distinct(task.dataset.dst))
        if (exam.negatives[1] == NONE).all():
            raise InputError(
                f"No negative can be drawn: every source meets all {len(exam.pool)} destination(s) "
                "at once. Check that --dst names the right column."
            )
        return exam

    @cached_property
    def inductive(self) -> np.ndarray:
        """Which events have an end that training never saw."""
        data = self.task.dataset
        seen = data.involved(self.task.training)
        return ~(seen[data.src[self.events]] & seen[data.dst[self.events]])

    def inductive_pass(self) -> "Exam":
        """The published protocol's separate pass over the inductive events."""
        events = self.events[self.inductive]
        pool = distinct(self.task.dataset.dst[events])
        return Exam(self.task, self.protocol, self.strategy, self.start, events, pool)

    @cached_property
    def negatives(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each event's negative source and destination, and whether it was drawn at random."""
        data = self.task.dataset
        destinations = Destinations(data, self.events, self.pool, avoid=self.protocol == "strict")
        src, dst = data.src[self.events], destinations.draw(1)[:, 0]
        if self.strategy == "random":
            return src, dst, np.ones(len(src), bool)
        earlier = earlier_pairs(data, self.events, self._first_pair_from)
        filled = earlier == NONE
        return (
            np.where(filled, src, data.src[earlier]),
            np.where(filled, dst, data.dst[earlier]),
            filled,
        )

    @property
    def _first_pair_from(self) -> int:
        """Where a pair's first event may lie at the earliest, for it to serve as a negative."""
        return self.task.split.train_end if self.strategy == "inductive" else 0

    def scorer(self, model: Model, batch_size: int | None = None) -> ModelScorer:
        """The model over a memory that replays the clean events from zero."""
        task = self.task
        replay = model.eval().replay(
            task.clock, len(task.dataset.nodes), EventFeatures(task.features)
        )
        since_training = np.arange(task.split.train_end, self.start, dtype=np.int32)
        for remembered in task.training, since_training, self.events:
            replay.feed(task.feed(remembered), "memory")
        replay.feed(
            task.feed(np.arange(self.events[-1] + 1, dtype=np.int32)), "neighbors", "history"
        )
        return ModelScorer(model, replay, batch_size)

    def score(self, scorer: Scorer, progress: Progress = silent) -> Scores:
        data, (negative_src, negative_dst, _) = self.task.dataset, self.negatives
        scores = np.empty((len(self.events), 2))
        for rows, events in self._blocks(2, "Scoring", progress):
            src, time = data.src[events], data.time[events]
            dst = np.column_stack([data.dst[events], negative_dst[rows]])
            if self.strategy != "random":
                src = np.column_stack([src, negative_src[rows]]).ravel()
                dst, time = dst.reshape(-1, 1), time.repeat(2)
            scores[rows] = scorer(src, dst, time).reshape(-1, 2)
        return Scores(scores[:, 0], np.where(negative_dst == NONE, np.nan, scores[:, 1]))

    def rank(
        self, scorer: Scorer, candidates: int | None, progress: Progress = silent, every: int = 1
    ) -> Ranks:
        """Rank each event among that many false destinations, or all that the strategy offers.

        With `every`, only one event in so many is ranked.
        """
        data, count = self.task.dataset, min(candidates or len(self.pool), len(self.pool))
        at_random, earlier = Destinations(data, self.events, self.pool, avoid=True), None
        if self.strategy != "random":
            earlier = EarlierDestinations(data, self.events, self._first_pair_from)
            count = count if candidates else max(int(earlier.available.max()), 1)
        found = []
        for rows, events in self._blocks(count, "Ranking", progress, every):
            false = (earlier or at_random).draw(count, rows=rows)
            offered = (false != NONE).sum(1)
            if earlier and candidates:
                false = fill_up(false, at_random.draw(count, rows=rows))
            dst = np.column_stack([data.dst[events], false])
            scores = np.where(dst == NONE, np.nan, scorer(data.src[events], dst, data.time[events]))
            used = (false != NONE).sum(1)
            found.append((metrics.ranks(scores[:, 0], scores[:, 1:]), used, used - offered))
        return Ranks(*map(np.concatenate, zip(*found, strict=True)))

    def _blocks(
        self, width: int, task: str, progress: Progress, every: int = 1
    ) -> Iterator[tuple[slice, np.ndarray]]:
        size, total = max(_PAIRS_AT_ONCE // width, 1) * every, len(self.events)
        for first in range(0, total, size):
            progress(task, first, total)
            yield (rows := slice(first, first + size, every)), self.events[rows]
        progress(task, total, total)
