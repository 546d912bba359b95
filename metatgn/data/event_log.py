"""Known events that grow. Datasets and runs take in further rows by the same rules, here."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data import jumps
from metatgn.data.blocks import Block, appended
from metatgn.data.events import Events
from metatgn.data.ids import canonical
from metatgn.data.limits import check_limit
from metatgn.data.nodes import Nodes
from metatgn.data.repeats import NEW, pair_events, signatures
from metatgn.data.rows import first_occurrences
from metatgn.data.schema import Schema
from metatgn.data.times import as_real
from metatgn.errors import InputError

Overlap = Literal["skip", "keep"]
"""What becomes of rows without an id that repeat the ends, time and features of known events."""


@dataclass(frozen=True)
class Intake:
    """What became of a table of new events."""

    events: int = 0
    """Taken in, the late ones included."""
    new_nodes: int = 0
    duplicates: int = 0
    """Skipped as already known."""
    late: int = 0
    """Older than the newest known event. They take their places in history."""
    labels: int = 0
    """Labels that known events got: blanks that were filled in, and from a table of labels its
    new records."""
    corrections: int = 0
    """Events whose label a table of labels changed."""
    attributes: int = 0
    """Nodes whose attributes are new or changed."""
    removed: int = 0
    """Events that were taken back."""
    skipped_incomplete: int = 0
    """Rows that were left out for a blank end or time."""
    unmatched: int = 0
    """Rows of a table of labels or removals that name no event. They are not kept."""
    notes: tuple[str, ...] = field(default=(), compare=False)

    def __add__(self, other: "Intake") -> "Intake":
        return Intake(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True)
class Rounded:
    """The first `events` events have only approximate features, which `rounding` gives."""

    events: int = 0
    rounding: Callable[[np.ndarray], np.ndarray] = np.asarray


class EventLog:
    """A block of events in time order, and those that came after it, in order of arrival.

    An event's position counts through both, and never changes. A removed event keeps its own, but
    no search finds it.
    """

    def __init__(
        self, first: Events, later: Events | None = None, rounded: Rounded | None = None
    ) -> None:
        self._blocks: tuple[Block, ...] = (Block(0, Events(**first.members()), is_sorted=True),)
        self.rounded, self.nodes, self.schema = rounded or Rounded(), first.nodes, first.schema
        self.removed = np.empty(0, int)
        self.filled = np.empty(0, int)
        """The events whose blank labels have been filled in since this log was made."""
        self.span: tuple[float, float] | None = None
        """The earliest and the newest time."""
        self._widen(first.time[[0, -1]] if len(first) else first.time)
        self._by_id: dict[str, int] = {}
        self._searched = False
        if later is not None:
            self._append(later)

    def __len__(self) -> int:
        """Removed events included."""
        return self._blocks[-1].end

    def copy(self) -> "EventLog":
        other = copy.copy(self)
        other._by_id = {}
        return other

    @property
    def first(self) -> Events:
        return self._blocks[0].events

    @property
    def later(self) -> Events:
        return self._joined([block.events for block in self._blocks[1:]])

    @property
    def living(self) -> np.ndarray:
        """The positions of the events that have not been removed."""
        return np.delete(np.arange(len(self)), self.removed)

    def everything(self) -> Events:
        return self._joined([block.events for block in self._blocks])

    def with_features(self, columns: Sequence[int]) -> Events:
        """`everything` with only these columns of features, at a fraction of the memory."""
        parts = [block.events for block in self._blocks]
        return Events.join([replace(p, features=p.features[:, list(columns)]) for p in parts])

    def between(self, first: int, end: int) -> Events:
        last = self._blocks[-1]
        if (last.start, last.end) == (first, end):
            return self._joined([last.events])
        return self.take(np.arange(first, end))

    def extend(self, nodes: Nodes, schema: Schema) -> None:
        """Take an id table and a schema that have grown."""
        self.nodes, self.schema = nodes, schema

    def times(self) -> np.ndarray:
        return np.concatenate([block.events.time for block in self._blocks])

    def times_of(self, positions: np.ndarray) -> np.ndarray:
        is_many = len(positions) > len(self) // 64
        return self.times()[positions] if is_many else self.take(positions).time

    def take(self, positions: np.ndarray) -> Events:
        if (positions[1:] < positions[:-1]).any():
            rising, place = np.unique(positions, return_inverse=True)
            return self.take(rising).take(place)
        cuts = [0, *np.searchsorted(positions, [block.end for block in self._blocks])]
        return self._joined(
            [
                block.events.take(positions[first:end] - block.start)
                for block, (first, end) in zip(self._blocks, pairwise(cuts), strict=True)
                if end > first
            ]
        )

    def at_times(self, time: np.ndarray) -> np.ndarray:
        """The rising positions of the events at any of these times."""
        if not len(time):
            return np.empty(0, int)
        found = np.sort(np.concatenate([block.at_times(time) for block in self._blocks]))
        return found[~np.isin(found, self.removed)] if len(self.removed) else found

    def remove(self, positions: np.ndarray) -> None:
        if len(positions):
            self.removed, self.span = np.concatenate([self.removed, positions]), None
            self._widen(np.delete(self.times(), self.removed))
            if self._by_id and (ids := self.take(positions).event_ids) is not None:
                for value in canonical(ids).to_pylist():
                    self._by_id.pop(value, None)

    def check_times(self, time: np.ndarray, flag: str | None = None) -> None:
        if self.span:
            jumps.check_against(time, self.span, self.schema, flag)

    def take_in(
        self,
        rows: Events,
        *,
        overlap: Overlap | None = None,
        skip_retry: bool = True,
        allow_jump: bool = False,
    ) -> tuple[Events, Intake]:
        """Add the rows that are new, all or none. Returns them, and what became of the table.

        With `skip_retry`, a table that wholly repeats known events is taken as sent twice.
        """
        if overlap not in (None, *get_args(Overlap)):
            raise InputError(f"--overlap is skip or keep, not {overlap!r}.")
        if not allow_jump:
            self.check_times(rows.time)
        if self.schema.event_id:
            if overlap == "keep":
                raise InputError(
                    "--overlap keep does not apply: events have ids, which are unique."
                )
            return self.add(rows, self._repeats_by_id(rows))

        matched = np.full(len(rows), NEW)
        late = rows.time < (self.span[1] if self.span else -np.inf)
        if self.span and overlap != "keep" and (overlap or skip_retry or late.any()):
            matched = self._repeats_by_content(rows, self.span[1])
        return self._add_without_ids(rows, matched, late, overlap, skip_retry)

    def _add_without_ids(
        self,
        rows: Events,
        matched: np.ndarray,
        late: np.ndarray,
        overlap: Overlap | None,
        skip_retry: bool,
    ) -> tuple[Events, Intake]:
        is_repeat, note = matched != NEW, None
        if overlap == "skip" and (late & ~is_repeat).any():
            note = (
                f"{(late & ~is_repeat).sum():,} late row(s) repeat no known event exactly, and "
                "were kept. If they should have been skipped, check that their times and features "
                "were not rounded."
            )
        elif overlap is None and is_repeat.any() and not (skip_retry and is_repeat.all()):
            if (is_repeat & late).any() and not is_repeat.all():
                raise InputError(
                    f"{is_repeat.sum():,} of the {len(rows):,} rows repeat known events exactly, "
                    f"such as row {(is_repeat & late).argmax() + 1:,}. Nothing was taken in. "
                    "Pass --overlap skip if the table overlaps an earlier one, or --overlap keep "
                    "if these events happened again."
                )
            matched = np.full(len(rows), NEW)
            note = (
                f"{is_repeat.sum():,} row(s) repeat a known event exactly, and were kept. If your "
                "exports overlap, pass --overlap skip."
            )
        new, intake = self.add(rows, matched)
        return new, replace(intake, notes=(*intake.notes, note)) if note else intake

    def add(self, rows: Events, matched: np.ndarray) -> tuple[Events, Intake]:
        """Add the rows for which `matched` is `NEW`. The others give their labels to the events
        at those positions, where these have none."""
        is_new = matched == NEW
        new = Events(**rows.members()) if is_new.all() else rows.take(np.flatnonzero(is_new))
        check_limit("events", len(self) + len(new), "The dataset")
        if self.span and rows.time.dtype.kind == "f":
            as_real(np.array(self.span))  # Refuses now if known times cannot become floats.
        late = int((new.time < self.span[1]).sum()) if self.span else 0
        intake = Intake(len(new), len(new.nodes) - len(self.nodes), len(rows) - len(new), late)

        self._append(new)
        if rows.labels is not None and len(new) < len(rows):
            given = ~is_new & ~np.isnan(rows.labels)
            intake = self._with_labels(matched[given], rows.labels[given], intake)
        return new, intake

    def find(self, events: Events, before: int | None = None) -> np.ndarray:
        """Each event's position, or `NEW`. With `before`, only earlier positions count.

        Equal features decide between events of one pair and time, but are not required: the dataset
        may have been prepared with other ones.
        """
        found, free = np.full(len(events), NEW), self.at_times(events.time)
        if before is not None:
            free = free[free < before]
        for by_features in True, False:
            left = np.flatnonzero(found == NEW)
            paired = pair_events(events.take(left), self.take(free), by_features=by_features)
            found[left[paired != NEW]] = free[paired[paired != NEW]]
            free = np.delete(free, paired[paired != NEW])
        return found

    def may_repeat(self, rows: Events) -> bool:
        """Whether a row has the id, or else the ends and time, of an event or another row."""
        if self.schema.event_id:
            return bool((self._repeats_by_id(rows) != NEW).any())
        near = self.take(self.at_times(rows.time))
        own, known = (signatures(some.src, some.dst, some.time) for some in (rows, near))
        return len(np.unique(own)) < len(own) or bool(np.isin(own, known).any())

    def fill_labels(self, positions: np.ndarray, values: np.ndarray) -> int:
        """Give these events these labels, where they have none. Returns how many had none."""
        blank = np.isnan(self.take(positions).labels_or_blanks())
        filled = np.unique(positions[blank])
        self._blocks = tuple(b.with_labels(positions[blank], values[blank]) for b in self._blocks)
        self.filled = np.concatenate([self.filled, filled])
        return len(filled)

    def _append(self, new: Events) -> None:
        if self._by_id and new.event_ids is not None:
            self._index(new.event_ids, np.arange(len(self), len(self) + len(new)))
        if len(new):
            self._blocks = appended(self._blocks, new)
        self.extend(new.nodes, new.schema)
        self._widen(new.time)

    def _joined(self, parts: list[Events]) -> Events:
        if len(parts) == 1 and parts[0].nodes is self.nodes and parts[0].schema is self.schema:
            return parts[0]
        return Events.join([*parts, Events.none(self.nodes, self.schema)])

    def _widen(self, time: np.ndarray) -> None:
        if len(time):
            ends = time.min().item(), time.max().item(), *(self.span or ())
            self.span = min(ends), max(ends)

    def _repeats_by_content(self, rows: Events, newest: float) -> np.ndarray:
        matched = np.full(len(rows), NEW)
        old = np.flatnonzero(rows.time <= newest)
        if not len(old):
            return matched
        near = self.at_times(rows.time[old])
        rounded, exact = np.split(near, [np.searchsorted(near, self.rounded.events)])
        for known, as_stored in (exact, np.asarray), (rounded, self.rounded.rounding):
            if len(known):
                old = old[matched[old] == NEW]
                asked = rows.take(old)
                asked = replace(asked, features=as_stored(asked.features))
                found = pair_events(asked, self.take(known))
                matched[old] = np.where(found == NEW, NEW, known[found])
        return matched

    def _repeats_by_id(self, rows: Events) -> np.ndarray:
        if rows.event_ids is None:
            raise InputError(
                f"The table has no column {self.schema.event_id}, the event id by which repeats "
                "are known. Add it."
            )
        first_copy = first_occurrences(rows.event_ids)
        matched = self.find_ids(rows.event_ids)[first_copy]
        resent = np.flatnonzero(matched != NEW)
        if len(resent):
            resent = resent[np.argsort(matched[resent], stable=True)]
            known, sent = self.take(matched[resent]), rows.take(resent)
            differs = (known.src != sent.src) | (known.dst != sent.dst) | (known.time != sent.time)
            if differs.any():
                row = resent[differs].min()
                raise InputError(
                    f"Row {row + 1:,} has the id {rows.event_ids[row]}, which belongs to a stored "
                    "event with other ends or another time. Nothing was taken in. An event id "
                    "must be unique across all files."
                )
        # A later copy of a new row repeats the event that its first copy is about to become.
        unknown = matched == NEW
        is_new = unknown & (first_copy == np.arange(len(rows)))
        positions = len(self) + np.cumsum(is_new) - 1
        return np.where(unknown & ~is_new, positions[first_copy], matched)

    def find_ids(self, ids: pa.Array) -> np.ndarray:
        """The position of the event with each id, or `NEW`. Of equal ids, only the first counts."""
        # One search is quickest as a scan. A stream makes many, and they repay an index.
        if self._searched:
            self.index_ids()
        if self._by_id:
            return np.array([self._by_id.get(value, NEW) for value in ids.to_pylist()], np.int64)
        self._searched = True
        found = np.full(len(ids), NEW)
        for positions, known in self._known_ids():
            row = pc.index_in(known, ids, skip_nulls=True)
            found[row.drop_null().to_numpy()] = positions[np.flatnonzero(row.is_valid())]
        return found

    def index_ids(self) -> None:
        if not self._by_id:
            for positions, known in self._known_ids():
                self._index(known, positions)

    def _known_ids(self) -> Iterator[tuple[np.ndarray, pa.Array]]:
        for block in self._blocks:
            positions, ids = np.arange(block.start, block.end), block.events.event_ids
            if ids is not None and len(self.removed):
                is_living = ~np.isin(positions, self.removed)
                positions, ids = positions[is_living], ids.filter(is_living)
            if ids is not None:
                yield positions, canonical(ids)

    def _index(self, ids: pa.Array, positions: np.ndarray) -> None:
        self._by_id.update(zip(ids.to_pylist(), positions.tolist(), strict=True))

    def _with_labels(self, positions: np.ndarray, values: np.ndarray, intake: Intake) -> Intake:
        intake = replace(intake, labels=self.fill_labels(positions, values))
        if differing := int((self.take(positions).labels_or_blanks() != values).sum()):
            note = (
                f"{differing:,} known event(s) came with another label, and keep their own. To "
                "correct a run's labels, use update --labels."
            )
            intake = replace(intake, notes=(note,))
        return intake
