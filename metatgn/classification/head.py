"""A fitted head, and how it scores the events of a stream that goes on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from metatgn.classification.inputs import Inputs
from metatgn.classification.network import Network, network_inputs
from metatgn.classification.reasons import reasons
from metatgn.classification.trees import Trees
from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook
from metatgn.errors import InputError
from metatgn.scoring.timeline import Timeline
from metatgn.task import Task

_EVENTS_AT_ONCE = 2**15


@dataclass(frozen=True, eq=False)
class Head:
    model: Trees | Network
    validation_scores: np.ndarray | None = None
    """In rising order, from before the model learnt those events' labels. Format 1 has none."""
    alerts: float | None = None
    """The share of events that should raise an alert."""

    @cached_property
    def threshold(self) -> float | None:
        """The lowest score that at most that share of the validation events reach."""
        scores = self.validation_scores
        if self.alerts is None or scores is None:
            return None
        distinct, below = np.unique(scores, return_index=True)
        within_budget = len(scores) - below <= self.alerts * len(scores)
        return float(distinct[within_budget][0] if within_budget.any() else distinct[-1])

    def has_model_of(self, other: "Head") -> bool:
        own, others = self.model, other.model
        if isinstance(own, Trees) or isinstance(others, Trees):
            return isinstance(own, Trees) and isinstance(others, Trees) and own.is_same(others)
        return all(map(torch.equal, own.state_dict().values(), others.state_dict().values()))


class Labeller:
    """Scores events with one model. It must be told of events and labels that come after it."""

    def __init__(self, head: Head, task: Task, timeline: Timeline, book: LabelBook) -> None:
        self._task, self._timeline = task, timeline
        trees = head.model if isinstance(head.model, Trees) else None
        self.inputs = trees and Inputs(trees.recipe, timeline, book)

    def columns(self, head: Head, events: Events, explain: bool = False) -> dict[str, np.ndarray]:
        """`label_score`, and perhaps `alert` and `reasons`, for events in any order.

        `head` must read the same inputs as the one that this was made with.
        """
        if explain and not self.inputs:
            raise InputError(
                "--explain needs the default head, not one that reads embeddings alone."
            )
        scores, said = np.empty(len(events)), np.empty(len(events), object)
        order = np.argsort(events.time, stable=True)
        for first in range(0, len(events), _EVENTS_AT_ONCE):
            rows, model = order[first : first + _EVENTS_AT_ONCE], head.model
            block = events.take(rows)
            if isinstance(model, Network):
                source_only = bool(model.source_only)
                scores[rows] = model.scores(
                    network_inputs(self._timeline, self._task, block, source_only)
                )
                continue
            assert self.inputs
            parts = self.inputs.of(block)
            scores[rows] = model.scores(parts)
            if explain:
                said[rows] = reasons(parts, model.contributions(parts), model.recipe, block.schema)
        columns = {"label_score": scores}
        if head.threshold is not None:
            columns["alert"] = (scores >= head.threshold).astype(np.int8)
        return columns | ({"reasons": said} if explain else {})
