"""The events that a run has taken in since it was trained, and the rules for taking more."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from metatgn.data import Dataset, Rows
from metatgn.data.cells import TEXT
from metatgn.data.repeats import count_known, refuse_reused_id, require_ids, signatures
from metatgn.errors import InputError
from metatgn.evaluation.timeline import Timeline
from metatgn.storage import Contents
from metatgn.task import Task

_PREFIX = "added-"
JUMP = 10
"""A time is absurd if it lies beyond all others by more than this many times their span."""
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
        self._pieces: list[Rows] = []

    @cached_property
    def _known(self) -> dict[str, int]:
        """The signature of the event behind each id."""
        return _by_id(self._task.dataset) | _by_id(self.stored)

    def labels_and_ids(self) -> tuple[np.ndarray, pa.Array]:
        """Of the run's own events and then of the stored ones, blank where there are none."""
        return _labels_and_ids([self._task.dataset, self.stored])

    def unknown(self, rows: Rows) -> Rows:
        """The rows whose event id, if they have one, is new."""
        require_ids(self.schema.event_id, rows.event_ids is not None)
        if rows.event_ids is None:
            return rows
        new: dict[str, int] = {}
        marks = signatures(rows.src, rows.dst, rows.time).tolist()
        for row, value in enumerate(rows.event_ids.to_pylist()):
            if value not in self._known:
                new.setdefault(value, row)
            elif self._known[value] != marks[row]:
                refuse_reused_id(row, value)
        return rows if len(new) == len(rows) else rows.take(np.array([*new.values()], np.intp))

    def append(self, rows: Rows) -> None:
        if rows.event_ids is not None:
            self._known.update(_by_id(rows))
        self.nodes, self.schema = rows.nodes, rows.schema
        self._pieces.append(replace(rows, table=rows.table.select([])))

    def write(self, contents: Contents) -> None:
        if self._pieces:
            self.stored = self.stored.append(_joined(self._pieces))
            self._pieces = []
        if len(self.stored):
            self.stored.write(contents, _PREFIX)


def is_retry(rows: Rows, timeline: Timeline) -> bool:
    """Without ids, only a table whose every row is a known event can be told to be sent again."""
    if rows.event_ids is not None or rows.time.max() > timeline["time"][-1]:
        return False

    def features_at(events: np.ndarray) -> np.ndarray:
        return timeline.features.take(torch.from_numpy(timeline["event"][events])).numpy()

    stored = timeline["src"], timeline["dst"], timeline["time"], features_at
    return count_known(rows, *stored) == len(rows)


def check_jumps(rows: Rows, first: float, last: float) -> None:
    """Refuse a time far from all between `first` and `last`, such as milliseconds among seconds."""
    for sign, start, end, way in (1, first, last, "ahead of"), (-1, last, first, "behind"):
        beyond = np.flatnonzero(sign * rows.time > sign * end)
        beyond = beyond[np.argsort(sign * rows.time[beyond], kind="stable")]
        reach = sign * (np.append(end, rows.time[beyond]).astype(np.float64) - start)
        allowed = np.maximum(JUMP * reach[:-1], _YEAR * (rows.schema.time_unit == "ns"))
        for row in beyond[np.diff(reach) > allowed][:1]:
            time, edge = rows.schema.format_times(np.array([rows.time[row], end]))
            raise InputError(
                f"Row {row + 1:,} is dated {time}, absurdly far {way} the run's events, which "
                f"reach {edge}. Nothing was taken in. Correct the time or its unit, or pass "
                "--allow-jump."
            )


def _by_id(events: Rows | Dataset) -> dict[str, int]:
    if events.event_ids is None:
        return {}
    marks = signatures(events.src, events.dst, events.time)
    return dict(zip(events.event_ids.to_pylist(), marks.tolist(), strict=True))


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
