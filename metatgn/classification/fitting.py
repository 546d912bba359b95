"""Fits a head to the labels known when testing starts, and tests it on the later ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metatgn.classification.baselines import baselines
from metatgn.classification.head import Head, Labeller
from metatgn.classification.network import Network, fit_network, network_inputs
from metatgn.classification.split import LabelSplit
from metatgn.classification.trees import Trees, fit_trees
from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook
from metatgn.errors import InputError
from metatgn.evaluation.metrics import Metrics, of_labels
from metatgn.progress import Progress, silent
from metatgn.scoring.timeline import Timeline
from metatgn.task import Task


@dataclass(frozen=True)
class Figures:
    """What a head measured. A figure is None where its events lack labels of two classes."""

    test: Metrics | None
    """`auc`, `ap` and `positive_share`."""
    validation: Metrics | None
    """The same on the labels that said when to stop, before the head learnt them too."""
    baselines: dict[str, dict[str, Any]]
    """`auc` and `ap` of simple rules: on the test events, or failing those on validation."""
    alerts: dict[str, float | None] | None
    """The `budget` and its `threshold`; on those same events, the `share` that reach it, and
    their `precision` and `recall`."""
    labels: dict[str, int]
    """How many labels each part had, how many were 1, and how many went unused and why."""
    inputs: list[str]
    """Which of "features", "history", "labels" and "embeddings" the head reads."""


@dataclass(frozen=True)
class Classification:
    head: Head
    figures: Figures
    tested: Events
    """The test events in time order, with the labels that hold for them."""
    columns: dict[str, np.ndarray]
    """For those events, what `Labeller.columns` gives."""


def fit_head(
    task: Task,
    timeline: Timeline,
    book: LabelBook,
    *,
    delay: float | None = None,
    unlisted_negative: bool = False,
    source_only: bool = False,
    alerts: float | None = None,
    explain: bool = False,
    progress: Progress = silent,
) -> Classification:
    """An undated label becomes known `delay` after its event. With None, it is no input."""
    split = LabelSplit.make(task, timeline, book, delay, unlisted_negative)
    if unlisted_negative and delay is None:
        delay = split.lag  # No record dates the unlisted zeros.

    def events(rows: np.ndarray) -> Events:
        taken = book.log.take(timeline["event"][rows])
        return Events(**taken.members() | {"labels": split.labels[rows]})

    held_out: Trees | Network
    final: Trees | Network
    if source_only:
        held_out = final = _network(task, timeline, events(split.known), len(split.train), progress)
    else:
        held_out, final = fit_trees(timeline, book, split, delay, progress)

    labeller = Labeller(Head(final), task, timeline, book)
    # An alert budget is a share of all events, with a label or without.
    val = np.arange(split.val[0], split.val[-1] + 1)
    val_scores = labeller.columns(Head(held_out), events(val))["label_score"]
    head, tested = Head(final, np.sort(val_scores), alerts), events(split.test)
    columns = labeller.columns(head, tested, explain)

    test = _metrics(split.labels[split.test], columns["label_score"])
    validation = _metrics(split.labels[val], val_scores)
    rows, scores = (split.test, columns["label_score"]) if test else (val, val_scores)
    figures = Figures(
        test,
        validation,
        baselines(timeline, book, split, delay, rows) if test or validation else {},
        _alerts(head, split.labels[rows], scores),
        split.counts,
        _inputs(final, tested),
    )
    return Classification(head, figures, tested, columns)


def _network(
    task: Task, timeline: Timeline, known: Events, train: int, progress: Progress
) -> Network:
    config, inputs = timeline.model.config, network_inputs(timeline, task, known, source_only=True)
    if not inputs.shape[1]:
        raise InputError(f"The model {config.model} has no embeddings for --source-only to read.")
    return fit_network(inputs, known.labels_or_blanks(), train, config.seed, progress)


def _metrics(labels: np.ndarray, scores: np.ndarray) -> Metrics | None:
    return of_labels(labels, scores) if (labels == 0).any() and (labels == 1).any() else None


def _alerts(head: Head, labels: np.ndarray, scores: np.ndarray) -> dict[str, float | None] | None:
    if head.threshold is None:
        return None

    def share(of: np.ndarray) -> float | None:
        return float(of.mean()) if len(of) else None

    alerted = scores >= head.threshold
    return {
        "budget": head.alerts,
        "threshold": head.threshold,
        "share": share(alerted),
        "precision": share(labels[alerted & ~np.isnan(labels)] == 1),
        "recall": share(alerted[labels == 1]),
    }


def _inputs(model: Trees | Network, events: Events) -> list[str]:
    if isinstance(model, Network):
        return ["embeddings"]
    reads = {
        "features": bool(events.schema.features),
        "history": True,
        "labels": model.recipe.lag is not None,
        "embeddings": model.recipe.embeddings,
    }
    return [name for name, is_read in reads.items() if is_read]
