"""Reads labels that arrive in a table of their own."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data import cells, decimals
from metatgn.data.event_log import EventLog
from metatgn.data.label_book import Labels
from metatgn.data.listings import id_column, named_events, open_listing
from metatgn.data.names import USUAL
from metatgn.data.schema import Schema
from metatgn.data.sources import Source
from metatgn.data.tables import Table
from metatgn.errors import InputError

KNOWN_AT = "known_at"
_DAY = 86_400 * 10**9


@dataclass(frozen=True)
class LabelTable:
    labels: Labels
    unmatched: int
    """How many rows name no event."""
    only_positives: bool
    """Whether it is a bare list, with no column of labels."""


def read_labels(
    source: Source, log: EventLog, known_at: str | None = None, **reading: Any
) -> LabelTable:
    """Rows name their events by id if the table has that column, and otherwise by ends and time.

    `known_at` names the column that says when each label became known, if not `KNOWN_AT`.
    """
    schema = log.schema
    table = open_listing(source, schema, known_at or KNOWN_AT, reading.get("encoding"))
    known = table.find(known_at or KNOWN_AT)
    if known_at and not known:
        raise table.missing(f"column {known_at}", "Check --known-at.")
    key = id_column(table, schema)
    label = _label_column(table, schema, key, known)
    columns = table.read(
        [name for name in dict.fromkeys([label, key, known]) if name] or table.names
    )
    numeric = [name for name in (label, None if schema.time_unit else known) if name]
    decimal = decimals.find_mark(table, columns, numeric, reading.get("decimal"))

    values = np.ones(len(columns))
    if label:
        with table.locating_errors(label):
            values = cells.read_numbers(columns[label], decimal)
            unusable = ~(np.isnan(values) | np.isin(values, [0, 1]))
            cells.refuse(unusable, columns[label], "is no label, which must be 0, 1 or blank.")
    rows, events = named_events(table, columns, source, log, reading)
    unmatched = len(columns) - len(np.unique(rows))
    if unmatched and not len(rows):
        raise InputError(
            f"No row of {table.title} matches an event of the run. Check ids and times, and take "
            "the events in first."
        )

    labels = Labels.undated(events, values[rows], log.times_of(events))
    if known:
        with table.locating_errors(known):
            labels = _dated(labels, rows, columns[known], schema, decimal, reading)
    rows, labels = rows[~np.isnan(labels.value)], labels.filled()
    order = np.lexsort((labels.time, labels.event))
    rows, labels = rows[order], labels[order]
    repeats = np.zeros(len(labels), bool)
    repeats[1:] = (np.diff(labels.event) == 0) & (np.diff(labels.time) == 0)
    if label:
        contradicting = rows[repeats & (labels.value != np.roll(labels.value, 1))]
        problem = (
            f"contradicts another row for the same event. Date corrections in a column {KNOWN_AT}, "
            "or if they are two events, give events an id with prepare --id."
        )
        with table.locating_errors(label):
            cells.refuse(_marked(contradicting, len(columns)), columns[label], problem)
    return LabelTable(labels[~repeats], unmatched, label is None)


def _label_column(table: Table, schema: Schema, key: str | None, known: str | None) -> str | None:
    """None for a list of positives, which has no columns but those that name and date them."""
    usual = [name for name in (schema.label, *USUAL["label"][0]) if name and not name.isdigit()]
    if label := next(filter(None, map(table.find, usual)), None):
        return label
    ends_and_time = "src", "dst", "time", *schema.ends_and_time
    naming = {known, key} if key else {known, *map(table.find, ends_and_time)}
    if table.has_header and naming.issuperset(table.names):
        return None
    raise table.missing(
        "column label",
        "Give the table a header, with a column named label. A list of positives needs none, if "
        f"it has only their {'ids' if key else 'ends and times'}, and perhaps the time "
        "at which each became known, named by --known-at.",
    )


def _dated(
    labels: Labels,
    rows: np.ndarray,
    column: pa.ChunkedArray,
    schema: Schema,
    decimal: str | None,
    reading: dict[str, Any],
) -> Labels:
    """With the times in `column`, where it has one."""
    codes, spellings = cells.coded(column)
    filled = np.flatnonzero(pc.not_equal(spellings, "").to_numpy(zero_copy_only=False)[codes])
    style = schema.time_style.with_format(reading.get("time_format"))
    try:
        read, _ = style.read(column.take(filled), decimal)
    except cells.BadCell as error:
        raise cells.BadCell(int(filled[error.index]), str(error)) from None
    if schema.time_unit and not (read % _DAY).any() and (labels.time % _DAY).any():
        read = read + _DAY - 1  # Of a date alone, only the end is safe to assume.
    known = np.zeros(len(column), read.dtype)
    known[filled] = read
    dated = _marked(filled, len(column))[rows]
    time = np.where(dated, known[rows], labels.time)
    problem = "is before the time of its event. Check the column and its time zone."
    cells.refuse(_marked(rows[time < labels.time], len(column)), column, problem)
    return replace(labels, time=time, dated=dated)


def _marked(rows: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(rows, minlength=count) > 0
