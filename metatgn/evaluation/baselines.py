"""Scorers that need no training. Validation events choose among a few forms of two of them."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from metatgn import _core
from metatgn.evaluation import metrics
from metatgn.evaluation.passes import EvaluationPass, Named
from metatgn.memory.counting import CountedEvents, Counter
from metatgn.task import Task
from metatgn.task.negatives import pair_keys

_SHORT_PATHS, _LONG_PATHS, _DECAYED_REPEATS, _REPEATS = range(4)
_EVENTS_OF_LAST = {500: 4, 2000: 5, 10000: 6}
_ALL_EVENTS = 7
"""Columns of what `_core.Baselines` counts."""

_SELDOM = 0.05
"""If a smaller share of the validation events repeats a pair, what a source has met is left out."""
_CHOOSING_EVENTS, _CHOOSING_AMONG = 1500, 300

Form = Callable[[np.ndarray], np.ndarray]
"""From the counts [column, n, k] to numbers above zero."""


def _recent_popularity(counted: np.ndarray, window: int) -> np.ndarray:
    """The longest window breaks ties."""
    return counted[_EVENTS_OF_LAST[window]] + 1e-4 * (1 + counted[_EVENTS_OF_LAST[10000]])


def _item_knn(counted: np.ndarray, paths: int, popular: bool, repeats: int | None) -> np.ndarray:
    """Popularity at least breaks ties, and so ranks for a source with no past. With `repeats`,
    the source's own destinations lead, by that count."""
    popularity = counted[_EVENTS_OF_LAST[2000]] + 0.1
    if popular:
        value = (counted[paths] + 1e-9) * np.sqrt(popularity)
    else:
        value = counted[paths] + 1e-9 * popularity
    if repeats is None:
        return value
    return value + 1000 * counted[repeats] * (popularity**0.25 if popular else 1)


class Baselines:
    """A `Scorer` for "edgebank", "popularity", "recent_popularity" and "item_knn"."""

    def __init__(self, task: Task) -> None:
        pairs = task.pairs
        self._events = CountedEvents(pairs.src, pairs.dst, pairs.time)
        self._counter = Counter(_core.Baselines, task.clock)
        self._arrivals = np.sort(np.unique(pairs.dst, return_index=True)[1])
        events, pool = task.targets(task.split.events("val")), task.destinations()
        validation = EvaluationPass(task, "strict", "random", events[0], events, pool)
        self._leaves_out_seen = _repeat_share(task) < _SELDOM
        self._forms = self._choose(validation)

    def __call__(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> Named:
        counted = self._count(src, candidates, time)
        # Popularity is 0.5 for a destination with the average number of events so far.
        events = np.searchsorted(self._events.time, time).clip(min=1)
        average = events / np.searchsorted(self._arrivals, events)
        return {
            "edgebank": counted[_REPEATS].clip(max=1),
            "popularity": counted[_ALL_EVENTS] / (counted[_ALL_EVENTS] + average[:, None]),
            **self._apply(self._forms, counted),
        }

    def _count(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> np.ndarray:
        _, counted = self._counter.describe(self._events, src, candidates, time)
        return np.moveaxis(counted, 2, 0)

    def _apply(self, forms: dict[str, Form], counted: np.ndarray) -> Named:
        scores = {}
        for name, form in forms.items():
            value = form(counted).astype(np.float64)
            if self._leaves_out_seen:
                value *= counted[_REPEATS] == 0
            scores[name] = value / (1 + value)
        return scores

    def _choose(self, validation: EvaluationPass) -> dict[str, Form]:
        """The form of each baseline with the best MRR on a sample of the validation events."""
        kinds_of_repeats = [None] if self._leaves_out_seen else [None, _DECAYED_REPEATS, _REPEATS]
        options: dict[str, list[Form]] = {
            "recent_popularity": [partial(_recent_popularity, window=w) for w in _EVENTS_OF_LAST],
            "item_knn": [
                partial(_item_knn, paths=paths, popular=popular, repeats=repeats)
                for paths in (_SHORT_PATHS, _LONG_PATHS)
                for popular in (False, True)
                for repeats in kinds_of_repeats
            ],
        }
        forms = {f"{name} {i}": form for name in options for i, form in enumerate(options[name])}
        ranks = validation.rank(
            lambda *query: self._apply(forms, self._count(*query)),
            _CHOOSING_AMONG,
            every=math.ceil(len(validation.events) / _CHOOSING_EVENTS),
        )
        mrr = {forms[key]: metrics.ranking(rank).get("mrr", 0) for key, rank in ranks.rank.items()}
        return {name: max(options[name], key=mrr.__getitem__) for name in options}


def _repeat_share(task: Task) -> float:
    """Of the validation events, those whose pair has occurred before."""
    pairs = task.pairs
    first, end = pairs.rows_of(np.array([task.split.train_end, task.split.val_end]))
    _, first_of_pair = np.unique(pair_keys(pairs.src[:end], pairs.dst[:end]), return_index=True)
    return 1 - (first_of_pair >= first).sum() / (end - first)
