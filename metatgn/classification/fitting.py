"""Trains a head on the labels known when testing starts, and tests it on the later ones."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from metatgn.classification.head import Head, head_inputs
from metatgn.errors import InputError
from metatgn.evaluation.metrics import Metrics, of_labels
from metatgn.machine.devices import torch_threads
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.scoring.timeline import Timeline
from metatgn.task import Task
from metatgn.training.optimizer import Adam
from metatgn.training.seeding import seeded

_BATCH = 256
_STEPS_PER_CHECK = 20
_CHECKS, _PATIENCE = 150, 15
_MARGIN_WEIGHT = 0.05
"""Of the gap between the classes' mean scores, beside AUC, in choosing when to stop."""


@dataclass(frozen=True)
class Classification:
    head: Head
    test: Metrics | None
    """`auc`, `ap` and `positive_share`. None if the run has no test events."""
    counts: dict[str, int]
    """Of labels: `train`, `val` and `test`, the positives of each, `blank` and `not_yet_known`."""
    events: np.ndarray
    """The test events, with a label or without, as positions in the timeline."""
    scores: np.ndarray


def fit_head(
    model: Model,
    task: Task,
    *,
    source_only: bool = False,
    timeline: Timeline | None = None,
    labels: np.ndarray | None = None,
    delay: float = 0,
    progress: Progress = silent,
) -> Classification:
    """`labels` has 0, 1 or NaN for each event of `timeline`, by default the task's own of both.

    A label becomes known `delay` after its event.
    """
    timeline = timeline or Timeline(model, task)
    labels = _checked(task.dataset.labels if labels is None else labels)
    time, labelled = timeline["time"], ~np.isnan(labels)
    # Late events may have moved the cuts' positions, but not their times.
    cuts = task.dataset.time[[task.split.train_end - 1, task.split.val_end - 1]]
    train_end, test_start = np.searchsorted(time, cuts, "right")
    now = time[min(test_start, len(time) - 1)]
    known = np.flatnonzero(labelled[:test_start] & (now - time[:test_start] >= delay))
    # Where the delay or blanks leave validation short of labels, it takes the latest known.
    train, val = np.split(known, [min(np.searchsorted(known, train_end), int(0.85 * len(known)))])
    test = np.arange(test_start, len(time))
    parts = {"train": train, "val": val, "test": test[labelled[test]]}
    counts = _count(parts, labels, tested=task.split.val_end < task.split.end)
    counts |= {
        "blank": int((~labelled).sum()),
        "not_yet_known": int(labelled[:test_start].sum()) - len(known),
    }

    events = np.concatenate([known, test])
    ends = np.column_stack([timeline["src"][events], timeline["dst"][events]])
    features = timeline.features.take(torch.from_numpy(timeline["event"][events]))
    inputs = head_inputs(timeline, ends, time[events], features, source_only)
    if not inputs.shape[1]:
        raise InputError(f"The model {model.config.model} has no embeddings for a head to read.")
    # The head's products are too small to gain from a second thread.
    with seeded(model.config.seed), torch_threads(1):
        truth = torch.from_numpy(labels[known])
        head = _trained(inputs[: len(known)], truth, len(train), source_only, progress)

    scores, metrics = head.scores(inputs[len(known) :]), None
    if 0 < counts["test_positives"] < counts["test"]:
        metrics = of_labels(labels[test], scores)
    return Classification(head, metrics, counts, test, scores)


def _checked(labels: np.ndarray | None) -> np.ndarray:
    if labels is None or np.isnan(labels).all():
        raise InputError(
            "There are no labels. Pass --labels FILE, or prepare the data with --label."
        )
    for value in np.setdiff1d(labels[~np.isnan(labels)], [0, 1])[:1]:
        raise InputError(f"A label must be 0, 1 or blank, not {value:g}. Recode the column.")
    return labels


def _count(parts: dict[str, np.ndarray], labels: np.ndarray, tested: bool) -> dict[str, int]:
    counts: dict[str, int] = {}
    for name, events in parts.items():
        positives = int(labels[events].sum())
        counts |= {name: len(events), f"{name}_positives": positives}
        if not 0 < positives < len(events) and (name == "train" or (name == "test" and tested)):
            raise InputError(
                f"The {name} split has only one class: {positives:,} of its {len(events):,} usable "
                "labels are 1. Add labels, shorten --label-delay, or train the run with other "
                "cuts. If --labels lists only positives, pass --unlisted-negative."
            )
    return counts


def _trained(
    inputs: Tensor, labels: Tensor, train: int, source_only: bool, progress: Progress
) -> Head:
    """The first `train` rows train, in balanced batches. The rest say when to stop."""
    head = Head(inputs.shape[1], source_only)
    spread, head.center = torch.std_mean(inputs[:train], 0)
    head.gain = 1 / spread.clamp(min=0.1 * spread.mean().item() + 1e-6)
    head.prior = labels[:train].mean().logit()
    classes = [(labels[:train] == value).nonzero()[:, 0] for value in (0, 1)]
    # With one class only, the held-out rows could not tell a better head from a worse one.
    held = slice(train, None) if len(labels[train:].unique()) == 2 else slice(train)
    held_inputs, held_labels = inputs[held], labels[held].numpy()

    optimizer = Adam(head.parameters(), lr=3e-4, eps=1e-8)
    best, best_check, best_state = -math.inf, 0, head.state_dict()
    for check in range(_CHECKS):
        progress("Fitting the head", check, _CHECKS)
        head.train()
        for _ in range(_STEPS_PER_CHECK):
            batch = torch.cat([rows[torch.randint(len(rows), (_BATCH // 2,))] for rows in classes])
            loss = binary_cross_entropy_with_logits(head(inputs[batch]), labels[batch])
            optimizer.step(torch.autograd.grad(loss, optimizer.weights))
        scores = head.eval().scores(held_inputs)
        # AUC stops rising once the classes are separated. The margin lets training go on.
        margin = scores[held_labels == 1].mean() - scores[held_labels == 0].mean()
        quality = of_labels(held_labels, scores)["auc"] + _MARGIN_WEIGHT * margin
        if quality > best:
            best, best_check = quality, check
            best_state = {name: value.clone() for name, value in head.state_dict().items()}
        if check - best_check >= _PATIENCE:
            break
    progress("Fitting the head", _CHECKS, _CHECKS)
    return Head.from_state(best_state)
