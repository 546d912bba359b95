"""What a new run keeps of one that it starts from or replaces: all that came by `update`."""

from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from metatgn.data import Dataset
from metatgn.data.event_log import EventLog
from metatgn.data.events import Events, features_in_terms_of
from metatgn.data.label_book import LabelBook, Labels
from metatgn.data.node_features import Attributes, NewAttributes
from metatgn.data.repeats import NEW, pair_events
from metatgn.errors import StorageError
from metatgn.runs.folder import StoredRun

_SAMPLED_TIMES = 2000


@dataclass(frozen=True)
class Predecessor:
    path: Path
    labels: LabelBook
    added: np.ndarray
    """The positions of the events that came by `update`, to this run or to one before it."""
    updated: np.ndarray
    """Those, and the positions of the events whose labels did."""
    head_report: dict[str, Any] | None
    attributes: NewAttributes

    @classmethod
    def read(cls, stored: StoredRun) -> "Predecessor":
        task = stored.task()
        log = stored.events(task)
        blank = [np.isnan(events.labels_or_blanks()) for events in (task.dataset, log.first)]
        labels, filled = stored.labels(log), np.flatnonzero(blank[0] & ~blank[1])
        added = np.concatenate([stored.inherited(), np.arange(len(log.first), len(log))])
        updated = np.unique(np.concatenate([added, filled, labels.reported.event]))
        return cls(stored.path, labels, added, updated, stored.head_report, stored.attributes())

    @property
    def events(self) -> EventLog:
        return self.labels.log

    def continues_in(self, dataset: Dataset) -> bool:
        """Whether the dataset is the same stream: it has most of our events of its period."""
        log = self.events
        if log.schema.time_unit != dataset.schema.time_unit:
            return False
        time = log.times()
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
        self.labels = LabelBook(self.events)
        self.attributes = NewAttributes()
        self.inherited = np.empty(0, int)
        """The positions of the events that `join_dataset` has made part of the dataset."""

    def take_from(self, old: Predecessor, *, replacing: bool) -> None:
        """With `replacing`, the old run is about to be deleted, so nothing may stay behind."""
        self.head_report = old.head_report or self.head_report
        updates = len(old.updated) + len(old.attributes.nodes)
        if (updates or len(old.labels.given)) and old.continues_in(self.dataset):
            self._carry_over(old)
            self._carry_attributes(old)
            return
        if not updates:
            return
        cause = (
            f"The run {old.path} holds {updates:,} event(s), label(s) or attribute(s) that "
            f"came by update, and the dataset {self.dataset.name} is other data"
        )
        if replacing:
            raise StorageError(
                f"{cause}, so they would be lost. Choose another --out, or delete that folder."
            )
        self.notes.append(f"{cause}, so the new run does not have them.")

    def join_dataset(self) -> None:
        """Make the events that were taken over part of the dataset, so that they are trained on."""
        log, data = self.events, self.dataset
        if not (len(log.later) or len(self.attributes.nodes)):
            return
        order = np.argsort(log.times(), stable=True)
        positions, labels = np.argsort(order), log.everything().labels
        described = self.attributes.applied(Attributes(log.nodes, log.schema, data.node_features))
        self.dataset = Dataset.of(Events.join([data, log.later]), data.name, described.values)
        # The labels that were filled in stay apart from the dataset's, for the next run to find.
        self.events = EventLog(
            replace(self.dataset, labels=None if labels is None else labels[order])
        )
        reported, given = (
            some.moved(positions) for some in (self.labels.reported, self.labels.given)
        )
        self.labels = LabelBook(self.events, reported, given)
        self.inherited = np.sort(positions[len(data) :])

    def all_notes(self) -> list[str]:
        count = len(self.inherited) + len(self.events.later)
        if not count:
            return self.notes
        fate = "They are in the run's memory, but were not trained on: for that, use --init."
        if len(self.inherited):
            fate = "This run counts them among the dataset's events."
        kept = (
            f"Kept {count:,} event(s) that came by update and that the dataset "
            f"{self.dataset.name} lacks. {fate}"
        )
        return [kept, *self.notes]

    def _carry_over(self, old: Predecessor) -> None:
        # All the events of those times are paired, so that exact repeats are counted rightly.
        wanted = np.union1d(old.updated, old.labels.given.event)
        if not len(wanted):
            return
        near = old.events.at_times(old.events.times()[wanted])
        events = old.events.take(near).in_terms_of(self.events.nodes, self.events.schema)
        found = _find(events, self.events)
        is_missing = np.isin(near, old.added) & (found == NEW)
        kept = np.flatnonzero(is_missing | (np.isin(near, old.updated) & (found != NEW)))
        positions = np.full(len(old.events), NEW)
        positions[near] = found
        positions[near[is_missing]] = len(self.events) + np.arange(is_missing.sum())
        new, intake = self.events.add(events.take(kept), found[kept])
        blank = np.isnan(new.features).all(0)
        if intake.events and (names := [c.name for c in compress(new.schema.features, blank)]):
            self.notes.append(f"Those events have no value for {', '.join(names)}.")

        reported = old.labels.reported.moved(positions).without(self.labels.reported)
        self.labels.reported = Labels.join([self.labels.reported, reported])
        self.labels.given = old.labels.given.moved(positions)
        if labels := intake.labels + len(reported):
            self.notes.append(f"Kept {labels:,} label(s) that came by update.")

    def _carry_attributes(self, old: Predecessor) -> None:
        """They hold over the dataset's, in the columns that both have."""
        log, theirs = self.events, old.attributes
        if not (len(theirs.nodes) and log.schema.node_features):
            return
        numbers, nodes = log.nodes.number_like(old.events.nodes, theirs.nodes)
        own_columns = old.events.schema.node_features
        values, columns = features_in_terms_of(theirs.values, own_columns, log.schema.node_features)
        log.extend(nodes, replace(log.schema, node_features=columns))
        every = self.attributes.applied(Attributes(nodes, log.schema, self.dataset.node_features))
        shared = np.isin([c.title for c in columns], [c.title for c in own_columns])
        every.values[np.ix_(numbers, shared)] = values[:, shared]
        described = np.union1d(self.attributes.nodes, numbers)
        self.attributes = NewAttributes(described, every.values[described])
        self.notes.append(
            f"Kept the attributes of {len(numbers):,} node(s) that came by update, in place of the "
            "dataset's. To change them, use update again."
        )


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
