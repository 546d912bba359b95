"""A run held in memory: how it takes in changes, and how they are stored."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import wraps
from typing import Any, Concatenate, NamedTuple, Self, Unpack

import torch

from metatgn.classification import Head, Labeller
from metatgn.config import Device
from metatgn.data import Rows, Source, TableOptions, read_rows
from metatgn.data.event_log import EventLog, Intake, Overlap
from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook, check_values
from metatgn.data.labels import read_labels
from metatgn.data.listings import read_removals
from metatgn.data.node_features import NewAttributes
from metatgn.data.nodes import Side
from metatgn.errors import InputError, StorageError, WriteError
from metatgn.runs.folder import StoredRun
from metatgn.runs.journal import Journal
from metatgn.runs.run import Run, RunLike, outdated_head, run_folder
from metatgn.scoring.timeline import Timeline

LONGEST_TAIL = 20_000
"""Once opening would read more rows than this from the journal, a new snapshot is due."""

type Method[R: "OpenRun", **P, T] = Callable[Concatenate[R, P], T]


def query[R: "OpenRun", **P, T](method: Method[R, P, T]) -> Method[R, P, T]:
    """Makes calls from several threads take turns. Even a query moves the memory forward."""

    @wraps(method)
    def in_turn(run: R, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with run.turn:
            run.catch_up()
            return method(run, *arguments, **keywords)

    return in_turn


def _change[R: "OpenRun", **P, T](method: Method[R, P, T]) -> Method[R, P, T]:
    @wraps(method)
    def in_transaction(run: R, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with run.transaction():
            result = method(run, *arguments, **keywords)
            run._follow()
            return result

    return in_transaction


class _Followed(NamedTuple):
    """How much of the holdings the timeline and the head have been told of."""

    removed: int
    filled: int = 0
    reported: int = 0
    attributes: NewAttributes | None = None


class OpenRun:
    _labeller: Labeller | None
    _last_read: tuple[Rows, int] | None
    """What `read_events` gave last, and the revision that it was read under."""

    def __init__(self, run: Run, stored: StoredRun, live: bool = False) -> None:
        """Use `open`."""
        self.run, self.live, self.turn = run, live, threading.RLock()
        self.journal, self.parent = Journal(stored.path.resolve()), stored.parent
        self.head, self.head_report = stored.head(), stored.head_report
        self.outdated_head = outdated_head(stored)
        self.weights_version, self.head_version = stored.weights_version, stored.head_version
        self.revision = 0
        """It rises with each change to the events or the attributes."""
        self._stored, self._snapshot = stored.holdings(run.task), stored.snapshot()
        self._prepared_features, self._in_transaction = run.model.node_features, False
        self._start_from_stored()

    @classmethod
    def open(cls, run: RunLike, device: Device = "auto", *, live: bool = False) -> Self:
        """With `live`, each change is on the disk before its call returns, and each call first
        takes in what other processes have stored. Otherwise only `save` stores anything."""
        return run_folder(run).read(lambda stored: cls(Run.read(stored, device), stored, live))

    @property
    def events(self) -> EventLog:
        return self.holdings.events

    @property
    def labels(self) -> LabelBook:
        return self.holdings.labels

    def read_events(self, events: Source, **reading: Any) -> Rows:
        """For `observe`, which then need not read them while other writers wait."""
        with self.turn:
            log = self.events
            rows = read_rows(events, log.schema, log.nodes, features=True, **reading)
            self._last_read = rows, self.revision
            return rows

    @_change
    def observe(
        self,
        events: Source | Rows,
        *,
        allow_jump: bool = False,
        skip_retry: bool = False,
        overlap: Overlap | None = None,
        **reading: Any,
    ) -> Intake:
        """Take in new events and nodes. Rows with a known event id are skipped.

        With `skip_retry`, so is a table without event ids whose every row is a known event.
        `overlap` says whether to "skip" or "keep" each row that repeats a known event.
        """
        rows = events if isinstance(events, Rows) else self.read_events(events, **reading)
        if self.head:
            check_values(rows.labels_or_blanks())
        schema, rules = self.events.schema, {"overlap": overlap, "skip_retry": skip_retry}
        intake = self.holdings.take_in(self._in_present_terms(rows), allow_jump=allow_jump, **rules)
        notes = (*intake.notes, *self.run.task.kinds.notes_on_new(schema, self.events.schema))
        return replace(intake, skipped_incomplete=rows.incomplete, notes=notes)

    @_change
    def observe_attributes(
        self, table: Source, side: Side | None = None, **reading: Unpack[TableOptions]
    ) -> Intake:
        """Take in new and changed attributes: a table as `prepare` took for `src_features` or
        `dst_features`, or with no `side` for `node_features`. They hold at every time."""
        if not any(column.side == side for column in self.events.schema.node_features):
            raise InputError(
                f"The run's dataset was prepared without --{side or 'node'}-features, so its model "
                "cannot read them."
            )
        return self.holdings.describe(self.holdings.attributes.with_table(table, side, reading))

    @_change
    def observe_labels(
        self,
        labels: Source,
        *,
        known_at: str | None = None,
        unlisted_negative: bool = False,
        **reading: Any,
    ) -> Intake:
        """Take in labels of known events, corrections included, or a list of positive ids.

        `known_at` names the column that says when each became known. With `unlisted_negative`,
        every event that still has no label gets a 0.
        """
        table = read_labels(labels, self.events, known_at, **reading)
        return self.holdings.report(table, unlisted_negative)

    @_change
    def remove(self, events: Source, **reading: Any) -> Intake:
        """Take back events with their labels, by id or by `src`, `dst` and `time`."""
        positions, unmatched = read_removals(events, self.events, **reading)
        if len(positions) == len(self.timeline.events):
            raise InputError("That would remove every event of the run. Nothing was removed.")
        self.holdings.remove(positions)
        return Intake(removed=len(positions), unmatched=unmatched)

    @_change
    def take_over(self, journal: Journal, known: int) -> None:
        """Make the changes that the `parent`, whose journal this is, has had since this run was
        started from it. `known` is as in `Holdings.repeat`."""
        assert self.live and self.parent
        training = self.holdings.training
        taken = max(self.parent.position, self.journal.taken_over(training))
        changes, position = journal.after(taken)
        self.holdings.repeat(changes, known)
        self.journal.note_taken_over(training, position)

    def use_head(self, head: Head, labels: LabelBook) -> None:
        """Score labels with this head from now on, and with the book that it was fitted to."""
        with self.turn:
            self.head, self.holdings.labels, self._labeller = head, labels, None

    def catch_up(self) -> None:
        """If `live`, take in what others have stored."""
        if self.live and not self._in_transaction and self.holdings.catch_up(self.journal):
            self._follow()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """If `live`, the changes within are stored all or none, while other writers wait."""
        with self.turn:
            if self._in_transaction or not self.live:
                yield
                return
            try:
                with self.journal.writing():
                    self.catch_up()
                    self._in_transaction, holdings = True, self.holdings
                    yield
                    position = self.journal.append(holdings.unsaved_entries(), holdings.position)
                holdings.note_saved(position)
            finally:
                self._in_transaction = False
                if self.holdings.unsaved:
                    self._start_from_stored()

    def save(self) -> None:
        """Store what was observed, as one change, and a new snapshot if one is due."""
        with self.turn:
            if not self.live:
                self._store_unless_changed()
            if self.holdings.tail > LONGEST_TAIL or not self.timeline.has_snapshot:
                self.store_snapshot()

    def store_snapshot(self) -> None:
        """It only makes opening quicker. So it is left out while the run is being retrained, or if
        another process is at it, and a failure is a warning."""
        folder, holdings = run_folder(self.run), self.holdings
        assert not holdings.unsaved
        with self.turn, suppress(StorageError), folder.lock(wait=0, create=False):
            if folder.read(self._is_behind):
                try:
                    with folder.commit() as stored:
                        self.put_snapshot(stored)
                    holdings.tail = 0
                except WriteError as error:
                    warnings.warn(
                        f"Every change is stored, but not a new snapshot. {error}", stacklevel=1
                    )

    def put_snapshot(self, stored: StoredRun) -> None:
        stored.put_holdings(self.holdings, self.run.task)
        stored.put_snapshot(self.timeline.snapshot())

    def check_unchanged(self, is_unchanged: bool) -> None:
        if not is_unchanged:
            raise StorageError(
                f"The run {self.run.path} has changed since it was opened, so nothing was stored. "
                "Open it again, and repeat this."
            )

    def _is_behind(self, stored: StoredRun) -> bool:
        is_same = stored.weights_version == self.weights_version
        return is_same and stored.position <= self.holdings.position

    def _store_unless_changed(self) -> None:
        holdings, journal = self.holdings, self.journal
        weights = run_folder(self.run).read(lambda stored: stored.weights_version)
        with closing(journal), journal.writing():
            is_last = journal.last_position() <= holdings.position
            self.check_unchanged(is_last and weights == self.weights_version)
            position = journal.append(holdings.unsaved_entries(), holdings.position)
        holdings.note_saved(position)

    def _start_from_stored(self) -> None:
        self.holdings = self._stored.copy()
        self.timeline = Timeline(self.run.model, self.run.task, snapshot=self._snapshot)
        self.run.model.node_features = self._prepared_features
        self._labeller = self._last_read = None
        self._followed = _Followed(removed=len(self.events.removed) if self._snapshot else 0)
        self.holdings.catch_up(self.journal)
        self._follow()
        if not self.live:
            self.journal.close()

    def _in_present_terms(self, rows: Rows) -> Events:
        """Others may have brought new nodes and categories since the rows were read."""
        last, self._last_read, log = self._last_read, None, self.events
        if last and last[0] is rows and last[1] == self.revision:
            return rows
        events = rows.in_terms_of(log.nodes, log.schema)
        label = log.schema.label or rows.schema.label
        return replace(events, schema=replace(events.schema, label=label))

    def _follow(self) -> None:
        """Bring the timeline and the head up to date with the holdings."""
        log, timeline, task, before = self.events, self.timeline, self.run.task, self._followed
        first, clock = len(timeline.features), timeline.clock
        attributes = self.holdings.new_attributes
        now = _Followed(len(log.removed), len(log.filled), len(self.labels.reported), attributes)
        new = log.between(first, len(log)) if first < len(log) else None
        if new:
            timeline.append(new, task.edge_encoder.encode(new.features))
        if now.removed > before.removed:
            timeline.remove(log.removed[before.removed :])
        if attributes is not before.attributes and len(attributes.nodes):
            encoded = torch.from_numpy(task.encode_nodes(self.holdings.attributes.values))
            self.run.model.node_features = encoded.to(self._prepared_features.device)

        if (now.removed, now.filled) != (before.removed, before.filled) or timeline.clock != clock:
            self._labeller = None
        if inputs := self._labeller and self._labeller.inputs:
            if new:
                inputs.add_events(new, first)
            if now.reported > before.reported:
                inputs.add_labels(self.labels.reported[before.reported :])
        if new or now.removed > before.removed or attributes is not before.attributes:
            self.revision += 1
        self._followed = now
