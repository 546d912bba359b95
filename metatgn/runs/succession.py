"""What a new run keeps of one that it starts from or replaces: all that came by `update`."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from metatgn.data import Dataset
from metatgn.data.event_log import EventLog
from metatgn.data.events import Events
from metatgn.data.repeats import NEW, pair_events
from metatgn.errors import StorageError
from metatgn.runs.folder import StoredRun

_SAMPLED_TIMES = 2000


@dataclass(frozen=True)
class Predecessor:
    path: Path
    events: EventLog
    updated: np.ndarray
    """The positions of the events that came by `update`, or whose labels did."""
    head_report: dict[str, Any] | None

    @classmethod
    def read(cls, stored: StoredRun) -> "Predecessor":
        task = stored.task()
        log = stored.events(task)
        blank = [np.isnan(events.labels_or_blanks()) for events in (task.dataset, log.first)]
        added = np.arange(len(log.first), len(log))
        updated = np.concatenate([np.flatnonzero(blank[0] & ~blank[1]), added])
        return cls(stored.path, log, updated, stored.head_report)

    def continues_in(self, dataset: Dataset) -> bool:
        """Whether the dataset is the same stream: it has most of our events of its period."""
        log = self.events
        if log.schema.time_unit != dataset.schema.time_unit:
            return False
        time = np.concatenate([log.first.time, log.later.time])
        time = time[(dataset.time[0] <= time) & (time <= dataset.time[-1])]
        if not len(time):
            return False
        sample = log.take(log.at_times(time[:: 1 + len(time) // _SAMPLED_TIMES]))
        found = _find(sample.in_terms_of(dataset.nodes, dataset.schema), EventLog(dataset))
        return bool(np.mean(found != NEW) >= 0.5)


@dataclass
class Inheritance:
    """A new run's events, with those that it takes over, and what to tell the user about them."""

    dataset: Dataset
    notes: list[str] = field(default_factory=list)
    head_report: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.events = EventLog(self.dataset)

    def take_from(self, old: Predecessor, *, replacing: bool) -> None:
        """With `replacing`, the old run is about to be deleted, so nothing may stay behind."""
        self.head_report = old.head_report or self.head_report
        if not len(old.updated):
            return
        if old.continues_in(self.dataset):
            self._carry_over(old)
            return
        cause = (
            f"The run {old.path} holds {len(old.updated):,} event(s) or label(s) that came by "
            f"update, and the dataset {self.dataset.name} is other data"
        )
        if replacing:
            raise StorageError(
                f"{cause}, so they would be lost. Choose another --out, or delete that folder."
            )
        self.notes.append(f"{cause}, so the new run does not have them.")

    def _carry_over(self, old: Predecessor) -> None:
        # All the events of those times are paired, so that exact repeats are counted rightly.
        near = old.events.at_times(old.events.take(old.updated).time)
        events = old.events.take(near).in_terms_of(self.events.nodes, self.events.schema)
        found = _find(events, self.events)
        added = near >= len(old.events.first)
        kept = np.flatnonzero(np.isin(near, old.updated) & (added | (found != NEW)))
        new, intake = self.events.add(events.take(kept), found[kept])
        if intake.events:
            self.notes.append(
                f"Kept {intake.events:,} event(s) that came by update and that the dataset "
                f"{self.dataset.name} lacks. They are in the run's memory, but were not trained "
                "on: for that, add them with prepare --append."
            )
            blank = np.isnan(new.features).all(0)
            if names := [c.name for c in compress(new.schema.features, blank)]:
                self.notes.append(f"Those events have no value for {', '.join(names)}.")
        if intake.labels:
            self.notes.append(f"Kept {intake.labels:,} label(s) that came by update.")


def _find(events: Events, log: EventLog) -> np.ndarray:
    """Each event's position in the log, or `NEW`.

    Equal features decide between events of one pair and time, but are not required: the dataset
    may have been prepared with other ones.
    """
    found, free = np.full(len(events), NEW), log.at_times(events.time)
    for by_features in True, False:
        left = np.flatnonzero(found == NEW)
        paired = pair_events(events.take(left), log.take(free), by_features=by_features)
        found[left[paired != NEW]] = free[paired[paired != NEW]]
        free = np.delete(free, paired[paired != NEW])
    return found
