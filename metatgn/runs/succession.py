"""What a new run keeps of one that it starts from or replaces: all that came by `update`."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from metatgn.data import Dataset
from metatgn.data.event_log import EventLog
from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook, Labels
from metatgn.data.node_features import NewAttributes
from metatgn.data.repeats import NEW, pair_events
from metatgn.errors import StorageError
from metatgn.runs.folder import Parent, StoredRun
from metatgn.runs.holdings import Holdings
from metatgn.runs.journal import Journal

_SAMPLED_TIMES = 2000


@dataclass(frozen=True)
class Predecessor:
    path: Path
    holdings: Holdings
    added: np.ndarray
    """The positions of the events that came by `update`, to this run or to one before it."""
    updated: np.ndarray
    """Those, and the positions of the events whose labels did, or that were removed."""
    head_report: dict[str, Any] | None

    @classmethod
    def read(cls, stored: StoredRun) -> "Predecessor":
        task = stored.task()
        holdings = stored.holdings(task)
        with closing(Journal(stored.path)) as journal:
            holdings.catch_up(journal)
        log, reported = holdings.events, holdings.labels.reported
        blank = [np.isnan(events.labels_or_blanks()) for events in (task.dataset, log.first)]
        filled = np.flatnonzero(blank[0] & ~blank[1])
        added = np.concatenate([stored.inherited(), np.arange(len(log.first), len(log))])
        updated = np.unique(np.concatenate([added, filled, reported.event, log.removed]))
        return cls(stored.path, holdings, added, updated, stored.head_report)

    @property
    def events(self) -> EventLog:
        return self.holdings.events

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
        found = EventLog(dataset).find(sample.in_terms_of(dataset.nodes, dataset.schema))
        return bool(np.mean(found != NEW) >= 0.5)


@dataclass
class Inheritance:
    """A new run's events, with those that it takes over, and what to tell the user about them."""

    dataset: Dataset
    notes: list[str] = field(default_factory=list)
    head_report: dict[str, Any] | None = None

    parent: Parent | None = None

    def __post_init__(self) -> None:
        self.holdings = Holdings(LabelBook(EventLog(self.dataset)), self.dataset.node_features)
        self.inherited = np.empty(0, int)
        """The positions of the events that `join_dataset` has made part of the dataset."""

    @property
    def events(self) -> EventLog:
        return self.holdings.events

    def take_from(self, old: Predecessor, *, replacing: bool) -> None:
        """With `replacing`, the old run is about to be deleted, so nothing may stay behind."""
        self.head_report = old.head_report or self.head_report
        updates = len(old.updated) + len(old.holdings.new_attributes.nodes)
        continues, holdings = old.continues_in(self.dataset), old.holdings
        if replacing:
            self.holdings.position = holdings.position
        elif continues:
            self.parent = Parent(str(old.path.resolve()), holdings.training, holdings.position)
        if continues:
            self._carry_over(old)
            self._carry_removals(old)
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
        """Make the events that were taken over part of the dataset, so that they are trained on.

        Removed ones leave it. They are kept after it, for the next run to know them by.
        """
        log, data, holdings = self.events, self.dataset, self.holdings
        if not (len(log) > len(data) or len(log.removed) or len(holdings.new_attributes.nodes)):
            return
        living = log.living
        order = living[np.argsort(log.times()[living], stable=True)]
        positions, labels = np.full(len(log), NEW), log.everything().labels
        positions[order] = np.arange(len(order))
        joined = Events.join([data, log.later]).take(order)
        self.dataset = Dataset.of(joined, data.name, holdings.attributes.values)
        # The labels that were filled in stay apart from the dataset's, for the next run to find.
        first = replace(self.dataset, labels=None if labels is None else labels[order])
        events = EventLog(first, log.take(log.removed))
        events.remove(np.arange(len(first), len(events)))
        reported, given = holdings.labels.reported, holdings.labels.given
        book = LabelBook(events, reported.moved(positions), given.moved(positions))
        self.holdings = replace(holdings, labels=book, prepared=self.dataset.node_features)
        self.inherited = np.sort(positions[living[living >= len(data)]])

    def all_notes(self) -> list[str]:
        count = len(self.inherited) + int((self.events.living >= len(self.dataset)).sum())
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
        wanted = np.union1d(old.updated, old.holdings.labels.given.event)
        if not len(wanted):
            return
        near = old.events.at_times(old.events.times_of(wanted))
        events = old.events.take(near).in_terms_of(self.events.nodes, self.events.schema)
        found = self.events.find(events)
        is_missing = np.isin(near, old.added) & (found == NEW)
        kept = np.flatnonzero(is_missing | (np.isin(near, old.updated) & (found != NEW)))
        positions = np.full(len(old.events), NEW)
        positions[near] = found
        positions[near[is_missing]] = len(self.events) + np.arange(is_missing.sum())
        new, intake = self.events.add(events.take(kept), found[kept])
        blank = np.isnan(new.features).all(0)
        if intake.events and (names := [c.name for c in compress(new.schema.features, blank)]):
            self.notes.append(f"Those events have no value for {', '.join(names)}.")

        book, old_book = self.holdings.labels, old.holdings.labels
        reported = old_book.reported.moved(positions).without(book.reported)
        book.reported = Labels.join([book.reported, reported])
        book.given = old_book.given.moved(positions)
        if labels := intake.labels + len(reported):
            self.notes.append(f"Kept {labels:,} label(s) that came by update.")

    def _carry_removals(self, old: Predecessor) -> None:
        """A removed event stays so, though the dataset has it, unless it has been sent again."""
        log, theirs = self.events, old.events
        if not len(theirs.removed):
            return
        living = theirs.at_times(theirs.times_of(theirs.removed))
        events = theirs.take(np.append(living, theirs.removed)).in_terms_of(log.nodes, log.schema)
        # With other features, the dataset's event is the corrected one.
        titles = [[column.title for column in some.schema.features] for some in (log, theirs)]
        near = log.at_times(events.time)
        paired = pair_events(events, log.take(near), by_features=titles[0] == titles[1])
        found = np.append(near, NEW)[paired[len(living) :]]
        first = len(log)
        log.add(events.take(np.arange(len(living), len(events))), found)
        log.remove(np.append(found[found != NEW], np.arange(first, len(log))))
        if count := int((found != NEW).sum()):
            self.notes.append(f"{count:,} event(s) of the dataset stay removed, as by update.")

    def _carry_attributes(self, old: Predecessor) -> None:
        """They hold over the dataset's, in the columns that both have."""
        log, theirs, holdings = self.events, old.holdings.new_attributes, self.holdings
        if not (len(theirs.nodes) and log.schema.node_features):
            return
        columns = old.events.schema.node_features
        after = holdings.attributes.with_rows(
            old.events.nodes, theirs.nodes, theirs.values, columns
        )
        log.extend(after.nodes, after.schema)
        numbers = after.nodes.find(old.events.nodes, theirs.nodes)
        described = np.union1d(holdings.new_attributes.nodes, numbers)
        holdings.new_attributes = NewAttributes(described, after.values[described])
        self.notes.append(
            f"Kept the attributes of {len(numbers):,} node(s) that came by update, in place of the "
            "dataset's. To change them, use update again."
        )
