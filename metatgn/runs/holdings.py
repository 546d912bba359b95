"""What a run holds apart from its model: events, labels and attributes.

Each change is noted for the journal, and the journal's entries make the same changes again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.data.event_log import EventLog, Intake
from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook, Labels
from metatgn.data.labels import LabelTable
from metatgn.data.node_features import Attributes, NewAttributes
from metatgn.data.nodes import Nodes
from metatgn.data.repeats import NEW
from metatgn.runs import entries
from metatgn.runs.journal import Entry, Journal, Kind

_BYTES_IN_ENTRY = 2**25
_ROWS_PER_ENTRY = 10
"""To read an entry again costs as much as so many of its rows."""
_ORDER: list[Kind] = ["events", "filled", "labels", "attributes"]


@dataclass
class Holdings:
    labels: LabelBook
    prepared: np.ndarray
    """The raw attributes of the dataset's nodes."""
    new_attributes: NewAttributes = field(default_factory=NewAttributes)
    training: str = ""
    """The id of the training that made the run."""
    position: int = 0
    """How far into the journal this reaches."""
    tail: int = 0
    """The rows that it has only from the journal, as a measure of the work of reading them."""
    unsaved: list[Entry | range] = field(default_factory=list)
    """The changes that the journal lacks. A range is the positions of new events."""

    @property
    def events(self) -> EventLog:
        return self.labels.log

    @property
    def attributes(self) -> Attributes:
        log = self.events
        return self.new_attributes.applied(Attributes(log.nodes, log.schema, self.prepared))

    def copy(self) -> "Holdings":
        labels = replace(self.labels, log=self.events.copy())
        return replace(self, labels=labels, unsaved=list(self.unsaved))

    def take_in(self, rows: Events, **rules: Any) -> Intake:
        """As `EventLog.take_in`."""
        first, filled = len(self.events), len(self.events.filled)
        _, intake = self.events.take_in(rows, **rules)
        self._note_events(first)
        self._note_filled(filled)
        return intake

    def report(self, table: LabelTable, unlisted_negative: bool) -> Intake:
        new, corrections = self.labels.report(table.labels, table.only_positives, unlisted_negative)
        self._note_labels(new)
        return Intake(labels=len(new), corrections=corrections, unmatched=table.unmatched)

    def describe(self, after: Attributes) -> Intake:
        """Take these attributes in place of the present ones."""
        log, changed = self.events, after.changed_since(self.attributes)
        new_nodes = np.arange(len(log.nodes), len(after.nodes))
        described = np.union1d(self.new_attributes.nodes, changed)
        log.extend(after.nodes, after.schema)
        self.new_attributes = NewAttributes(described, after.values[described])
        if len(noted := np.union1d(changed, new_nodes)):
            ids = {"id": log.nodes.ids(noted), "is_destination": log.nodes.is_destination[noted]}
            columns = log.schema.node_features
            self._note("attributes", entries.with_features(ids, after.values[noted], columns))
        return Intake(new_nodes=len(new_nodes), attributes=len(changed))

    def remove(self, positions: np.ndarray) -> None:
        if len(positions):
            self._note("removed", entries.naming(self.events, positions))
            self.events.remove(positions)

    def unsaved_entries(self) -> Iterator[Entry]:
        log = self.events
        size = _BYTES_IN_ENTRY // (64 + 4 * len(log.schema.features))
        for change in self.unsaved:
            if isinstance(change, Entry):
                yield change
                continue
            for first in change[::size]:
                events = log.between(first, min(first + size, change.stop))
                yield Entry("events", entries.events_table(events), self.training)

    def note_saved(self, position: int) -> None:
        for change in self.unsaved:
            self.tail += _ROWS_PER_ENTRY + len(
                change.table if isinstance(change, Entry) else change
            )
        self.position, self.unsaved = position, []

    def catch_up(self, journal: Journal) -> bool:
        """Make the changes that others have stored. Returns whether there were any."""
        new, position = journal.after(self.position)
        if new:
            self.repeat(new, known=len(self.events.first))
            self.tail += sum(_ROWS_PER_ENTRY + len(entry.table) for entry in new)
            self.position, self.unsaved = position, []
        return bool(new)

    def repeat(self, changes: Sequence[Entry], known: int) -> None:
        """Make these changes. The events of another training's run may be among the first `known`
        here, as part of a newer dataset, and are then not taken twice."""
        for kind, table, training in _merged(changes):
            if kind == "events":
                self._repeat_events(table, 0 if training == self.training else known)
            elif kind == "attributes":
                self._repeat_attributes(table)
            else:
                events = entries.named(table, self.events)
                self._repeat_for(events[events != NEW], kind, table.filter(events != NEW))

    def _repeat_events(self, table: pa.Table, known: int) -> None:
        log, first, filled = self.events, len(self.events), len(self.events.filled)
        events = entries.events_of(table, log.nodes, log.schema)
        log.add(events, log.find(events, before=known) if known else np.full(len(events), NEW))
        self._note_events(first)
        self._note_filled(filled)

    def _repeat_attributes(self, table: pa.Table) -> None:
        if self.events.schema.node_features:
            theirs = Nodes.from_table(table, self.events.nodes.bipartite)
            rows = np.arange(len(table))
            self.describe(self.attributes.with_rows(theirs, rows, *entries.features_of(table)))

    def _repeat_for(self, events: np.ndarray, kind: Kind, table: pa.Table) -> None:
        if kind == "removed":
            self.remove(events)
        elif kind == "filled":
            filled = len(self.events.filled)
            self.events.fill_labels(events, table["label"].to_numpy())
            self._note_filled(filled)
        else:
            columns = (table[name].to_numpy() for name in ("label", "known_at", "dated"))
            records = Labels(events.astype(np.int32), *columns)
            self.labels.reported = Labels.join([self.labels.reported, records])
            self._note_labels(records)

    def _note(self, kind: Kind, table: pa.Table) -> None:
        self.unsaved.append(Entry(kind, table, self.training))

    def _note_events(self, first: int) -> None:
        if self.unsaved and isinstance(last := self.unsaved[-1], range):
            self.unsaved[-1] = range(last.start, len(self.events))
        elif first < len(self.events):
            self.unsaved.append(range(first, len(self.events)))

    def _note_filled(self, noted: int) -> None:
        log = self.events
        if len(events := log.filled[noted:]):
            labels = log.take(events).labels_or_blanks()
            self._note("filled", entries.naming(log, events, label=labels))

    def _note_labels(self, new: Labels) -> None:
        if len(new):
            columns = {"label": new.value, "known_at": new.time, "dated": new.dated}
            self._note("labels", entries.naming(self.events, new.event, **columns))


def _merged(changes: Sequence[Entry]) -> Iterator[Entry]:
    """Fewer entries with the same effect. Only a removal changes what another entry names."""
    for are_removals, some in groupby(changes, lambda entry: entry.kind == "removed"):
        if are_removals:
            yield from some
            continue
        by_kind = sorted(some, key=lambda entry: _ORDER.index(entry.kind))
        for (kind, training, _), alike in groupby(by_kind, _likeness):
            tables = [entry.table for entry in alike]
            if kind != "attributes":
                tables = [pa.concat_tables(tables)]
            yield from (Entry(kind, table, training) for table in tables)


def _likeness(entry: Entry) -> tuple[Kind, str, pa.Schema]:
    return entry.kind, entry.training, entry.table.schema
