"""Tables that name known events: by id if they have that column, and otherwise by ends and time."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data.event_log import EventLog
from metatgn.data.ids import canonical, read_id_column
from metatgn.data.names import EVENT_NAMES, name_key
from metatgn.data.new_rows import read_rows
from metatgn.data.repeats import NEW, pair_events
from metatgn.data.schema import Schema
from metatgn.data.sources import Source, is_empty_file, open_table, read_ids
from metatgn.data.tables import MemoryTable, Table


def open_listing(source: Source, schema: Schema, other: str, encoding: str | None) -> Table:
    """A bare list of ids becomes a table. `other` is one more column that a header may have."""
    if isinstance(source, list | tuple | np.ndarray) and all(map(np.isscalar, source)):
        return MemoryTable({"id": list(source)})
    if is_empty_file(source):
        return MemoryTable({"id": [], "src": [], "dst": [], "time": [], "label": []})
    own = {name_key(name) for name in schema.header if not name.isdigit()}
    table = open_table(source, EVENT_NAMES | own | {"id", name_key(other)}, encoding)
    is_bare = len(table.names) == 1 or not table.has_header
    if schema.event_id and not id_column(table, schema) and is_bare:
        ids = read_ids(source, names=[schema.event_id], encoding=encoding)
        return MemoryTable({"id": ids}, table.title)
    return table


def id_column(table: Table, schema: Schema) -> str | None:
    return schema.event_id and (table.find(schema.event_id) or table.find("id"))


def named_events(
    table: Table, columns: pa.Table, source: Source, log: EventLog, reading: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that name an event, and those events. A row is listed for each that it names."""
    if key := id_column(table, log.schema):
        with table.locating_errors(key):
            return _matched_by_id(columns[key], log)
    import pandas as pd

    rows = read_rows(source, log.schema, log.nodes, features=False, **reading)
    near = log.at_times(rows.time)
    known = log.take(near)
    kind = np.result_type(rows.time, known.time)
    listed, held = (
        pd.DataFrame({"src": events.src, "dst": events.dst, "time": events.time.astype(kind)})
        for events in (rows, known)
    )
    pairs = listed.assign(row=listed.index).merge(held.assign(event=near))
    return pairs["row"].to_numpy(), pairs["event"].to_numpy()


def read_removals(source: Source, log: EventLog, **reading: Any) -> tuple[np.ndarray, int]:
    """The events to take back, and how many rows name none. A row takes back one event.

    Of events with the same ends and time, that is the one with the row's features if the table has
    them, and otherwise the one that came last.
    """
    schema = log.schema
    table = open_listing(source, schema, "id", reading.get("encoding"))
    if key := id_column(table, schema):
        ids = table.read([key])[key]
        with table.locating_errors(key):
            rows, events = _matched_by_id(ids, log)
        return np.unique(events), len(ids) - len(rows)
    has_features = all(table.find(column.name, schema.header) for column in schema.features)
    listed = read_rows(source, schema, log.nodes, features=has_features, **reading)
    newest_first = log.at_times(listed.time)[::-1]
    by_features = has_features and not (newest_first < log.rounded.events).any()
    found = pair_events(listed, log.take(newest_first), by_features=by_features)
    return np.sort(newest_first[found[found != NEW]]), int((found == NEW).sum())


def _matched_by_id(column: pa.ChunkedArray, log: EventLog) -> tuple[np.ndarray, np.ndarray]:
    codes, ids = read_id_column(column)
    ids = canonical(ids)
    distinct = pc.unique(ids)
    events = log.find_ids(distinct)[pc.index_in(ids, distinct).to_numpy()][codes]
    rows = np.flatnonzero(events != NEW)
    return rows, events[rows]
