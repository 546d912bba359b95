"""A short cut for the few records of a live request, whose cells mostly need no reading at all.

It takes only what can mean just one thing. Anything else it declines, and the table's reader then
gives the result or the error. That reader costs a millisecond however few the rows.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.data.cells import LARGEST, TEXT, BadCell, Coded
from metatgn.data.nodes import Nodes
from metatgn.data.ordering import time_order
from metatgn.data.rows import Rows
from metatgn.data.schema import Column, Schema
from metatgn.data.tables import MemoryTable, to_arrow

_MOST_ROWS = 200
_PLAIN_TEXT = re.compile(r"[\w:@/#]+(-[\w:@/#]+)*", re.ASCII)


class _NotPlain(Exception):
    pass


def read_plain(source: Any, schema: Schema, nodes: Nodes, features: bool) -> Rows | None:
    """As `read_rows`, for a dict or a short list of them."""
    records = [source] if type(source) is dict else source
    if type(records) is not list or not 0 < len(records) <= _MOST_ROWS:
        return None
    if any(type(record) is not dict or record.keys() != records[0].keys() for record in records):
        return None
    columns = {name: [record[name] for record in records] for name in records[0]}
    try:
        return _rows(columns, schema, nodes, features)
    except (_NotPlain, BadCell, KeyError):
        return None


def _rows(columns: dict[str, list[Any]], schema: Schema, nodes: Nodes, features: bool) -> Rows:
    own = schema.src, schema.dst, schema.time
    ends = own if columns.keys() <= set(schema.header) else ("src", "dst", "time")
    _require(not (schema.undirected or schema.time_of_day or schema.src.isdigit()))
    _require(
        columns.keys() <= {*ends, *schema.header} and (ends == own or not columns.keys() & own)
    )
    _require(all(type(cell) in (int, float, str) for cells in columns.values() for cell in cells))
    src_ids, dst_ids, times = _ids(columns[ends[0]]), _ids(columns[ends[1]]), columns[ends[2]]
    _require(schema.time_unit is not None or str not in map(type, times))
    time, style = schema.time_style.read(to_arrow(times), None)

    values, labels, event_ids = np.empty((len(time), 0), np.float32), None, None
    if features:
        read = [_feature(columns[column.name], column) for column in schema.features]
        values = np.array(read, np.float32).reshape(len(read), len(time)).T.copy()
        if schema.label in columns:
            labels = np.array(_numbers(columns[schema.label]), np.float32)
        if schema.event_id in columns:
            ids = _ids(columns[schema.event_id])
            _require(len(set(ids)) == len(ids))
            event_ids = pa.array(ids, TEXT)

    order = time_order(time)
    src, dst = nodes.known(src_ids, "src"), nodes.known(dst_ids, "dst")
    if src is None or dst is None:
        rows = np.arange(len(time))
        sources, destinations = (Coded(rows, pa.array(ids, TEXT)) for ids in (src_ids, dst_ids))
        src, dst, nodes = nodes.number_events(sources, destinations, order)
    if style.kind != schema.time_style.kind or style.zoned != schema.time_style.zoned:
        schema = replace(
            schema, time_style=replace(style, date_format=schema.time_style.date_format)
        )
    events = src, dst, time.copy(), values, labels, event_ids, nodes, schema
    return Rows(*events, lambda: MemoryTable(columns).read([*columns]), order, 0)


def _ids(cells: list[Any]) -> list[str]:
    ids = [str(cell) for cell in cells]
    _require(float not in map(type, cells) and all(map(_PLAIN_TEXT.fullmatch, ids)))
    return ids


def _feature(cells: list[Any], column: Column) -> list[Any]:
    _require(column.part is None)
    if column.categories is None:
        return _numbers(cells)
    names = [name.lower() for name in _ids(cells)]
    _require(all(name in column.categories for name in names))
    return [column.categories.index(name) for name in names]


def _numbers(cells: list[Any]) -> list[Any]:
    _require(all(type(cell) is not str and abs(cell) <= LARGEST for cell in cells))
    return cells


def _require(is_plain: bool) -> None:
    if not is_plain:
        raise _NotPlain
