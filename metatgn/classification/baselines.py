"""Simple rules that a head must beat to be worth having."""

from typing import Any

import numpy as np

from metatgn.classification.inputs import Inputs, Recipe
from metatgn.classification.split import LabelSplit
from metatgn.classification.trees import blanks_last, column_aucs
from metatgn.data.label_book import LabelBook
from metatgn.evaluation.metrics import of_labels
from metatgn.scoring.timeline import Timeline

_MOST_TO_CHOOSE_BY = 100_000
_GROUPS = {"source_rate": 0, "destination_rate": 2}
_OVERALL_RATE = 11


def baselines(
    timeline: Timeline, book: LabelBook, split: LabelSplit, delay: float | None, rows: np.ndarray
) -> dict[str, dict[str, Any]]:
    """The `auc` and `ap` of each rule on these events of the timeline.

    `best_feature` is the one `column` of numbers that did best in training. The others are the
    share of positives among an end's known labels, where it is known when labels arrive.
    """
    events, found = book.log.take(timeline["event"][rows]), {}

    def figures(scores: np.ndarray) -> dict[str, Any]:
        metrics = of_labels(split.labels[rows], blanks_last(scores))
        return {"auc": metrics["auc"], "ap": metrics["ap"]}

    train = split.train[:: 1 + len(split.train) // _MOST_TO_CHOOSE_BY]
    train = np.union1d(train, split.train[split.labels[split.train] == 1][:_MOST_TO_CHOOSE_BY])
    if aucs := column_aucs(book.log.take(timeline["event"][train]), split.labels[train]):
        best = max(aucs, key=lambda column: abs(aucs[column] - 0.5))
        scores = events.features[:, best] * (1 if aucs[best] >= 0.5 else -1)
        found["best_feature"] = figures(scores) | {"column": events.schema.features[best].title}
    if split.lag is not None:
        _, labels = Inputs(Recipe([], delay, split.lag), timeline, book).profiles(events)
        for name, group in _GROUPS.items():
            found[name] = figures(labels[:, group, _OVERALL_RATE])
    return found
