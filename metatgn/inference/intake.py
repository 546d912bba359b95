"""The events that a run has taken in since it was trained, and the rules for taking more."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.data import Dataset, Rows
from metatgn.data.cells import TEXT
from metatgn.errors import InputError
from metatgn.storage import Contents
from metatgn.task import Task

_PREFIX = "added-"
JUMP = 10
"""A time is absurd if it skips ahead by more than this many times the whole history before it."""
_YEAR = 366 * 86_400 * 10**9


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


class Added:
    """Events as `Rows` with encoded features. They stay in pieces until they are stored."""

    def __init__(self, task: Task, contents: Contents) -> None:
        self._task = task
        data = task.dataset
        self.stored = Dataset.empty(data.name, data.nodes, data.schema)
        self.stored = replace(self.stored, features=task.features[:0])
        if f"{_PREFIX}dataset" in contents.meta:
            self.stored = Dataset.read(contents, _PREFIX)
        self.nodes, self.schema = self.stored.nodes, self.stored.schema
        self._fingerprints = list(contents.meta.get("fingerprints", []))
        self._pieces: list[Rows] = []

    @cached_property
    def _event_ids(self) -> set[str]:
        parts = (part.event_ids for part in (self._task.dataset, self.stored))
        return {value for ids in parts if ids is not None for value in ids.to_pylist()}

    def labels_and_ids(self) -> tuple[np.ndarray, pa.Array]:
        """Of the run's own events and then of the stored ones, blank where there are none."""
        return _labels_and_ids([self._task.dataset, self.stored])

    def unknown(self, rows: Rows) -> Rows:
        """The rows whose event id, if they have one, is new."""
        if rows.event_ids is None:
            return rows
        first = {value: row for row, value in reversed([*enumerate(rows.event_ids.to_pylist())])}
        new = sorted(row for value, row in first.items() if value not in self._event_ids)
        return rows if len(new) == len(rows) else rows.take(np.array(new, np.intp))

    def is_retry(self, rows: Rows) -> bool:
        """Whether this very table, in any row order, was taken in or trained on."""
        if rows.event_ids is not None:
            return False
        known, data = self._fingerprints, self._task.dataset
        if len(rows) == len(data):
            known = [*known, _fingerprint(replace(data, features=self._task.features))]
        return _fingerprint(rows) in known

    def note_table(self, rows: Rows) -> None:
        if rows.event_ids is None:
            self._fingerprints.append(_fingerprint(rows))

    def append(self, rows: Rows) -> None:
        if rows.event_ids is not None:
            self._event_ids.update(rows.event_ids.to_pylist())
        self.nodes, self.schema = rows.nodes, rows.schema
        self._pieces.append(replace(rows, table=rows.table.select([])))

    def write(self, contents: Contents) -> None:
        if self._pieces:
            self.stored = self.stored.append(_joined(self._pieces))
            self._pieces = []
        if len(self.stored):
            self.stored.write(contents, _PREFIX)
            contents.meta["fingerprints"] = self._fingerprints


def check_jumps(rows: Rows, history: np.ndarray) -> None:
    """Refuse a time far ahead of all others, such as milliseconds among seconds."""
    ahead = np.flatnonzero(rows.time > history[-1])
    ahead = ahead[np.argsort(rows.time[ahead], kind="stable")]
    times = np.concatenate([history[-1:], rows.time[ahead]]).astype(np.float64)
    allowed = np.maximum(JUMP * (times[:-1] - history[0]), _YEAR * (rows.schema.time_unit == "ns"))
    for jump in np.flatnonzero(np.diff(times) > allowed)[:1]:
        time, last = rows.schema.format_times(np.array([rows.time[ahead[jump]], history[-1]]))
        raise InputError(
            f"Row {ahead[jump] + 1:,} is dated {time}, absurdly far ahead of the run's last event "
            f"at {last}. Nothing was taken in. Correct the time or its unit, or pass --allow-jump."
        )


def _fingerprint(events: Rows | Dataset) -> str:
    time = events.time
    whole = time.astype(np.int64) if time.dtype.kind == "f" and not (time % 1).any() else time
    # A sum of each row's bits is enough to tell features apart, and gives ties an order.
    features = (events.features + 0.0).view(np.int32).sum(1, dtype=np.int64)
    columns = [features, events.dst, events.src, whole]
    order = np.lexsort(columns)
    return hashlib.blake2b(
        b"".join(c[order].tobytes() for c in columns), digest_size=12
    ).hexdigest()


def _joined(pieces: list[Rows]) -> Rows:
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(piece, name) for piece in pieces])
        for name in ("src", "dst", "time", "features")
    }
    labels, ids = _labels_and_ids(pieces)
    if not np.isnan(labels).all():
        arrays["labels"] = labels
    if ids.null_count < len(ids):
        arrays["event_ids"] = ids
    return replace(pieces[-1], **arrays, order=None)


def _labels_and_ids(parts: Sequence[Rows | Dataset]) -> tuple[np.ndarray, pa.Array]:
    labels = [np.full(len(p), np.nan) if p.labels is None else p.labels for p in parts]
    ids = [pa.nulls(len(p), TEXT) if p.event_ids is None else p.event_ids for p in parts]
    return np.concatenate(labels, dtype=np.float32), pa.concat_arrays(ids)
