"""Labels as records, each with the time from which it is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from metatgn.data import arrays
from metatgn.data.durations import after
from metatgn.data.event_log import EventLog
from metatgn.data.events import Events, blanks
from metatgn.errors import InputError
from metatgn.storage import Contents


@dataclass(frozen=True, eq=False)
class Labels:
    """Records. Of one event's, the latest by `time` holds, and of equal times the last."""

    event: np.ndarray
    """A position in the run's log of events."""
    value: np.ndarray
    time: np.ndarray
    """When it became known, if it is `dated`. Otherwise the earliest that this can have been: its
    event's time, or for a correction its arrival."""
    dated: np.ndarray

    def __len__(self) -> int:
        return len(self.event)

    def __getitem__(self, rows: np.ndarray | slice) -> "Labels":
        return Labels(*(column[rows] for column in vars(self).values()))

    @classmethod
    def undated(cls, event: np.ndarray, value: np.ndarray, event_time: np.ndarray) -> "Labels":
        dated = np.zeros(len(event), bool)
        return cls(event.astype(np.int32), value.astype(np.float32), event_time, dated)

    @classmethod
    def of(cls, events: Events, first: int) -> "Labels":
        """The events' own labels, blanks included. The events lie from the position `first` on."""
        return cls.undated(first + np.arange(len(events)), events.labels_or_blanks(), events.time)

    @classmethod
    def none(cls) -> "Labels":
        return cls.undated(*np.empty((3, 0), np.int64))

    @classmethod
    def join(cls, parts: Sequence["Labels"]) -> "Labels":
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def filled(self) -> "Labels":
        return self[~np.isnan(self.value)]

    def without(self, others: "Labels") -> "Labels":
        """Those that are not among the others."""
        known = set(others._rows())
        return self[np.array([row not in known for row in self._rows()], bool)]

    def _rows(self) -> Iterator[tuple[Any, ...]]:
        return zip(*(column.tolist() for column in vars(self).values()), strict=True)

    def known_at(self, event_time: np.ndarray, delay: float) -> np.ndarray:
        """When each became known. `event_time` is that of each record's event."""
        return np.where(self.dated, self.time, np.maximum(self.time, after(event_time, delay)))

    def holding(self) -> "Labels":
        """The one record that holds for each event, in the order of the events."""
        ordered = self[np.lexsort((self.time, self.event))]
        return ordered[np.diff(ordered.event, append=-1) != 0]

    def by_event(self, events: int) -> np.ndarray:
        """The value that holds for each of so many events, or a blank."""
        values, holding = blanks(events), self.holding()
        values[holding.event] = holding.value
        return values

    def moved(self, positions: np.ndarray) -> "Labels":
        """With each event at its new position. The records of one that has none are left out."""
        event = positions[self.event].astype(np.int32)
        return replace(self, event=event)[event >= 0]

    def write(self, contents: Contents, prefix: str) -> None:
        for name, column in vars(self).items():
            contents.remove(f"{prefix}{name}.npy")
            if len(self):
                arrays.write_array(contents, f"{prefix}{name}.npy", column)

    @classmethod
    def read(cls, contents: Contents, prefix: str) -> "Labels":
        if f"{prefix}event.npy" not in contents:
            return cls.none()
        return cls(*(arrays.read_array(contents, f"{prefix}{f.name}.npy") for f in fields(cls)))


@dataclass
class LabelBook:
    """All labels of a run: its events' own, those of a head's table, and those that came later."""

    log: EventLog
    reported: Labels = field(default_factory=Labels.none)
    """Those that came by `update --labels`. They hold over the others."""
    given: Labels = field(default_factory=Labels.none)
    """The table that the head was fitted to. It takes the place of the own labels that events had
    then, with a blank where it has none."""

    def records(self, events: np.ndarray | None = None) -> Labels:
        """Of these events, by default of all that have not been removed."""
        if events is None:
            own, given, reported = self._own(), self.given, self.reported
        else:
            some = self.log.take(events := np.unique(events))
            own = Labels.undated(events, some.labels_or_blanks(), some.time)
            given, reported = (r[np.isin(r.event, events)] for r in (self.given, self.reported))
        records = Labels.join([own[~np.isin(own.event, given.event)], given, reported]).filled()
        return records[~np.isin(records.event, self.log.removed)]

    def with_table(self, table: Labels) -> "LabelBook":
        """With this table in place of the events' own labels."""
        own = self._own().filled()
        unlisted = own[~np.isin(own.event, table.event)]
        masks = replace(unlisted, value=blanks(len(unlisted)))
        return replace(self, given=Labels.join([table, masks]))

    def report(
        self, table: Labels, only_positives: bool, unlisted_negative: bool
    ) -> tuple[Labels, int]:
        """Take in what is new in a table. Returns those records, and how many correct others.

        A list of `only_positives` undoes no correction, so it may be sent again. With
        `unlisted_negative`, every event that still has no label gets a 0.
        """
        table = table.filled()
        earlier = self.records(table.event)
        dated, undated = table[table.dated].without(earlier), table[~table.dated]
        if only_positives:
            undated = undated[~np.isin(undated.event, earlier.event[earlier.value == 1])]
        parts = [dated, self._changes(undated, earlier.holding())]
        if unlisted_negative:
            time, labelled = self.log.times(), np.concatenate([self.records().event, table.event])
            unlisted = np.setdiff1d(self.log.living, labelled)
            parts.append(Labels.undated(unlisted, np.zeros(len(unlisted)), time[unlisted]))
        new = Labels.join(parts)
        self.reported = Labels.join([self.reported, new])
        before, now = earlier.holding(), Labels.join([earlier, new]).holding()
        return new, int((before.value != now.value[np.isin(now.event, before.event)]).sum())

    def _own(self) -> Labels:
        first, later = self.log.first, self.log.later
        return Labels.join([Labels.of(first, 0), Labels.of(later, len(first))])

    def _changes(self, undated: Labels, holding: Labels) -> Labels:
        """Those that say something new. A correction is known from the newest event on: were it
        as old as the label that it corrects, past scores would see it."""
        has_label = np.isin(undated.event, holding.event)
        again = undated[has_label]
        old = holding[np.searchsorted(holding.event, again.event)]
        assert self.log.span is not None
        corrections = replace(again, time=np.maximum(old.time, self.log.span[1]), dated=old.dated)
        return Labels.join([undated[~has_label], corrections[again.value != old.value]])


def check_values(labels: np.ndarray) -> None:
    for value in np.setdiff1d(labels[~np.isnan(labels)], [0, 1])[:1]:
        raise InputError(f"A label must be 0, 1 or blank, not {value:g}. Recode the column.")
