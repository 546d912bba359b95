"""Events as a table gave them: parsed under a schema, and still in the table's order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data import cells
from metatgn.data.limits import check_limit
from metatgn.data.nodes import Nodes
from metatgn.data.ordering import take_events, time_order
from metatgn.data.parallel import run_all
from metatgn.data.schema import Column, Schema
from metatgn.data.tables import Table
from metatgn.data.times import TimeStyle
from metatgn.errors import InputError


@dataclass(frozen=True, eq=False)
class Rows:
    """Events in input order, with the arrays of a `Dataset`.

    `nodes` and `schema` extend the dataset's by what these rows brought. `time` is float64 where
    the rows or the dataset have fractions. `table` holds the user's own columns. `order` sorts the
    rows by time, and is None if they are sorted.
    """

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    features: np.ndarray
    labels: np.ndarray | None
    event_ids: pa.Array | None
    nodes: Nodes
    schema: Schema
    table: pa.Table
    order: np.ndarray | None

    def __len__(self) -> int:
        return len(self.time)

    def take(self, index: np.ndarray) -> "Rows":
        """The rows at these positions, or under this mask."""
        index = np.flatnonzero(index) if index.dtype == bool else index
        taken = take_events(self, index)
        table = self.table.take(index) if self.table.num_columns else self.table
        return replace(self, **taken, order=time_order(taken["time"]), table=table)


def parse_rows(
    table: Table,
    columns: pa.Table,
    schema: Schema,
    nodes: Nodes | Callable[[cells.Coded, cells.Coded], Nodes],
) -> Rows:
    """Parse the `columns` read from `table`, whose names `schema` uses.

    `nodes` is the id table to extend, or a function that chooses it from the ids of both ends.
    """

    def read_ids(name: str) -> cells.Coded:
        with table.blame(name):
            return cells.read_names(columns[name])

    def read_times() -> tuple[np.ndarray, np.ndarray | None, TimeStyle]:
        with table.blame(schema.time):
            time, style = schema.time_style.read(columns[schema.time], schema.decimal)
        return np.require(time, requirements="W"), time_order(time), style

    tasks: list[Callable[[], Any]] = [
        partial(read_ids, schema.src),
        partial(read_ids, schema.dst),
        read_times,
        partial(parse_features, table, columns, schema.features, schema.decimal),
    ]
    src_ids, dst_ids, (time, order, style), (features, described) = run_all(tasks, len(columns))
    nodes = nodes if isinstance(nodes, Nodes) else nodes(src_ids, dst_ids)
    src, dst, nodes = nodes.number_events(src_ids, dst_ids, order)

    labels = event_ids = None
    if schema.label:
        with table.blame(schema.label):
            labels = cells.read_numbers(columns[schema.label], schema.decimal).astype(np.float32)
    if schema.event_id:
        with table.blame(schema.event_id):
            codes, values = cells.read_names(columns[schema.event_id])
            event_ids = values.take(codes)
            first = first_occurrences(event_ids)
            differs = (src != src[first]) | (dst != dst[first]) | (time != time[first])
            problem = "is also the id of an earlier, different event. An event id must be unique."
            cells.refuse(differs, columns[schema.event_id], problem)
    schema = replace(schema, time_style=style, features=described)
    return Rows(src, dst, time, features, labels, event_ids, nodes, schema, columns, order)


def parse_features(
    table: Table, columns: pa.Table, described: Sequence[Column], decimal: str | None
) -> tuple[np.ndarray, tuple[Column, ...]]:
    """The raw feature matrix, and the columns with any new categories."""
    features = np.empty((len(columns), len(described)), np.float32)
    extended = []
    for position, column in enumerate(described):
        with table.blame(column.name):
            if column.categories is None:
                fix = "To treat the column as categories, prepare it with --categorical."
                features[:, position] = cells.read_numbers(columns[column.name], decimal, fix)
            else:
                codes, categories = cells.read_categories(columns[column.name], column.categories)
                holder = f"{table.title}, column {column.name},"
                check_limit("categories", len(categories), holder, "Group them, or leave it out.")
                features[:, position], column = codes, Column(column.name, categories)
        extended.append(column)
    return features, tuple(extended)


def settle_decimal(told: str | None, columns: Sequence[pa.ChunkedArray]) -> str | None:
    """The decimal mark that the user gave, or else the one that these columns prove."""
    if told not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {told!r}.")
    return told or cells.decimal_mark(columns)


def first_occurrences(values: pa.Array) -> np.ndarray:
    """For each value, the position at which it first occurs."""
    return pc.index_in(values, values).to_numpy()
