"""One pass over validation or test events: their negatives, scores and ranks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from metatgn.config import Negatives, Protocol, SplitName
from metatgn.errors import InputError
from metatgn.evaluation import metrics
from metatgn.evaluation.candidates import DrawnDestinations, FixedNegatives
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.scoring import Timeline
from metatgn.task import Task
from metatgn.task.negatives import (
    NONE,
    Destinations,
    earlier_pairs,
)

Named = dict[str, np.ndarray]
Scorer = Callable[[np.ndarray, np.ndarray, np.ndarray], Named]
"""Maps sources [n], candidates [n or 1, k] and sorted times [n] to scores [n, k] in [0, 1], under
the name of each model or baseline that it stands for."""

_Contest = tuple[Named, Named, np.ndarray]
"""The scores of some events, those of their false destinations, and which of those are valid."""

_PAIRS_AT_ONCE = 2**18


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
    """For each event, its rank by each scorer, among how many false destinations, and how many of
    those were drawn at random because the strategy had too few."""

    rank: Named
    candidates: np.ndarray
    filled: np.ndarray
    true_scores: Named


@dataclass(frozen=True)
class EvaluationPass:
    task: Task
    protocol: Protocol
    strategy: Negatives
    start: int
    """Where the split begins. From here on, memory takes no targets but `events`."""
    events: np.ndarray
    pool: np.ndarray
    fixed: FixedNegatives | None = None
    """Negatives from a file, in place of the strategy's."""

    @classmethod
    def of(
        cls, task: Task, protocol: Protocol, split: SplitName, strategy: Negatives = "random"
    ) -> "EvaluationPass":
        events = task.split.events(split)
        if not len(events):
            raise InputError("This run has no test events. Pass --split val.")
        targets = task.targets(events)
        if not len(targets):
            raise InputError(
                f"None of the {len(events):,} {split} events is of a kind in --target. Choose "
                "other kinds, or other cuts."
            )
        whole = cls(task, protocol, strategy, events[0], targets, task.destinations())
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
        pool = self.task.destinations(events)
        return EvaluationPass(self.task, self.protocol, self.strategy, self.start, events, pool)

    @cached_property
    def negatives(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each event's negative source and destination, and whether it was drawn at random."""
        if self.fixed:
            return self.fixed.src, self.fixed.dst, np.zeros(len(self.events), bool)
        data = self.task.dataset
        destinations = Destinations(data, self.events, self.pool, avoid=self.protocol == "strict")
        src, dst = data.src[self.events], destinations.draw(1)[:, 0]
        if self.strategy == "random":
            return src, dst, np.ones(len(src), bool)
        pairs = self.task.pairs
        earlier = earlier_pairs(
            pairs, pairs.rows_of(self.events), int(pairs.rows_of(self._first_pair_from))
        )
        filled = earlier == NONE
        return (
            np.where(filled, src, pairs.src[earlier]),
            np.where(filled, dst, pairs.dst[earlier]),
            filled,
        )

    @property
    def has_other_sources(self) -> bool:
        """Whether any negative has a source that is not its event's."""
        return bool((self.negatives[0] != self.task.dataset.src[self.events]).any())

    def false_destinations(self, candidates: int | None) -> DrawnDestinations | FixedNegatives:
        """What each event is ranked among: that many, or all that the strategy offers."""
        if self.fixed:
            return self.fixed
        first_from = None if self.strategy == "random" else self._first_pair_from
        return DrawnDestinations(self.task, self.events, self.pool, candidates, first_from)

    @property
    def _first_pair_from(self) -> int:
        """Where a pair's first event may lie at the earliest, for it to serve as a negative."""
        if self.strategy != "inductive":
            return 0
        return self.start if self.protocol == "published" else self.task.split.train_end

    def scorer(self, model: Model, batch_size: int | None = None, one_way: bool = False) -> Scorer:
        """The model, over a memory that takes no targets but this pass's from `start` on.

        `one_way` is as in `Timeline.logits`.
        """
        end = int(self.events[-1]) + 1
        others = np.setdiff1d(
            self.task.targets(np.arange(self.start, end)), self.events, assume_unique=True
        )
        timeline = Timeline(
            model, self.task, end=end, excluded_from_memory=others, batch_size=batch_size
        )
        timeline.bookmark(self.start)  # Ranking goes through the events a second time.
        return partial(timeline.scores, one_way=one_way)

    def score(self, scorer: Scorer, progress: Progress = silent) -> dict[str, Scores]:
        data, (negative_src, negative_dst, _) = self.task.dataset, self.negatives
        found, has_other_sources = [], self.has_other_sources
        for rows, events in self.blocks(32, "Scoring", progress):
            src, time = data.src[events], data.time[events]
            dst = np.column_stack([data.dst[events], negative_dst[rows]])
            if has_other_sources:
                src = np.column_stack([src, negative_src[rows]]).ravel()
                dst, time = dst.reshape(-1, 1), time.repeat(2)
            found.append({name: s.reshape(-1, 2) for name, s in scorer(src, dst, time).items()})
        return {
            name: Scores(scores[:, 0], np.where(negative_dst == NONE, np.nan, scores[:, 1]))
            for name, scores in _joined(found).items()
        }

    def rank(
        self,
        scorer: Scorer,
        candidates: int | None,
        progress: Progress = silent,
        every: int = 1,
        exclude_seen: bool = False,
    ) -> Ranks:
        """Rank each event among that many false destinations, or all that the strategy offers.

        With `every`, only one event in so many is ranked. With `exclude_seen`, no destination that
        the source has met takes part, which the scorer must tell by its "edgebank".
        """
        draw = self.false_destinations(candidates)
        ranks, used, filled, of_events = [], [], [], []
        for rows, events in self.blocks(draw.width, "Ranking", progress, every):
            if isinstance(draw, DrawnDestinations) and draw.takes_whole_pool:
                contest = self._among_all(scorer, events, *draw.at_random.baskets(rows))
                filled.append(np.zeros(len(events), int))
            else:
                false, filled_at_random = draw(rows)
                contest = self._among_drawn(scorer, events, false)
                filled.append(filled_at_random)
            true_scores, false_scores, valid = contest
            if exclude_seen:
                valid &= (false_scores["edgebank"] == 0) & (true_scores["edgebank"][:, None] == 0)
            ranks.append(
                {
                    name: metrics.ranks(true, false_scores[name], valid)
                    for name, true in true_scores.items()
                }
            )
            used.append(valid.sum(1))
            of_events.append(true_scores)
        return Ranks(
            _joined(ranks), np.concatenate(used), np.concatenate(filled), _joined(of_events)
        )

    def _among_drawn(self, scorer: Scorer, events: np.ndarray, false: np.ndarray) -> _Contest:
        data = self.task.dataset
        dst = np.column_stack([data.dst[events], false])
        scores = scorer(data.src[events], dst, data.time[events])
        true_scores = {name: found[:, 0] for name, found in scores.items()}
        return true_scores, {name: found[:, 1:] for name, found in scores.items()}, false != NONE

    def _among_all(
        self,
        scorer: Scorer,
        events: np.ndarray,
        first: np.ndarray,
        basket: np.ndarray,
        avoided: tuple[np.ndarray, np.ndarray],
    ) -> _Contest:
        """The whole pool is scored once for each basket. See `Destinations.baskets`."""
        data = self.task.dataset
        scores = scorer(data.src[events[first]], self.pool[None], data.time[events[first]])
        valid = np.ones((len(first), len(self.pool)), bool)
        valid[avoided] = False
        column, rows = np.searchsorted(self.pool, data.dst[events]), basket
        true_scores = {name: found[basket, column] for name, found in scores.items()}
        return true_scores, {name: found[rows] for name, found in scores.items()}, valid[rows]

    def blocks(
        self, width: int, task: str = "", progress: Progress = silent, every: int = 1
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Rows of the pass with their events, few enough to hold that many pairs for each."""
        size, total = max(_PAIRS_AT_ONCE // width, 1) * every, len(self.events)
        for first in range(0, total, size):
            progress(task, first, total)
            rows = slice(first, first + size, every)
            yield rows, self.events[rows]
        progress(task, total, total)


def _joined(blocks: list[Named]) -> Named:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
