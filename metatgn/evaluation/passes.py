"""One pass over validation or test events: their negatives, scores and ranks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metatgn.config import Negatives, Protocol, SplitName
from metatgn.errors import InputError
from metatgn.evaluation import metrics
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.scoring import Timeline
from metatgn.task import Task
from metatgn.task.negatives import (
    NONE,
    Destinations,
    EarlierDestinations,
    distinct,
    earlier_pairs,
    fill_up,
)

Scorer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Maps sources [n], candidates [n, k] and sorted times [n] to scores [n, k] in [0, 1]."""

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
class EvaluationPass:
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
    ) -> "EvaluationPass":
        events = task.split.events(split)
        if not len(events):
            raise InputError("This run has no test events. Pass --split val.")
        whole = cls(task, protocol, strategy, events[0], events, distinct(task.dataset.dst))
        if (whole.negatives[1] == NONE).all():
            raise InputError(
                f"No negative can be drawn: every source meets all {len(whole.pool)} "
                "destination(s) at once. Check that --dst names the right column."
            )
        return whole

    @cached_property
    def inductive(self) -> np.ndarray:
        """Which events have an end that training never saw."""
        data = self.task.dataset
        seen = data.involved(self.task.training)
        return ~(seen[data.src[self.events]] & seen[data.dst[self.events]])

    def inductive_pass(self) -> "EvaluationPass":
        """The published protocol's separate pass over the inductive events."""
        events = self.events[self.inductive]
        pool = distinct(self.task.dataset.dst[events])
        return EvaluationPass(self.task, self.protocol, self.strategy, self.start, events, pool)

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

    def scorer(self, model: Model, batch_size: int | None = None) -> Scorer:
        """The model, over a memory that takes only this pass's events from `start` on."""
        end = int(self.events[-1]) + 1
        others = np.setdiff1d(np.arange(self.start, end), self.events, assume_unique=True)
        timeline = Timeline(
            model, self.task, end=end, excluded_from_memory=others, batch_size=batch_size
        )
        return timeline.scores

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
            rows = slice(first, first + size, every)
            yield rows, self.events[rows]
        progress(task, total, total)
