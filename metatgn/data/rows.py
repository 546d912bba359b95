"""Events as a table gave them: parsed under a schema, and still in the table's order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data import cells
from metatgn.data.categories import read_categories
from metatgn.data.events import Events
from metatgn.data.ids import canonical, read_id_column
from metatgn.data.limits import check_limit
from metatgn.data.nodes import Nodes
from metatgn.data.ordering import time_order
from metatgn.data.parallel import run_all
from metatgn.data.schema import Column, Schema
from metatgn.data.tables import Table
from metatgn.data.times import TimeStyle


@dataclass(frozen=True, eq=False, repr=False)
class Rows(Events):
    """Events in input order. `nodes` and `schema` extend the dataset's by what they brought."""

    table: pa.Table
    """The user's own columns."""
    order: np.ndarray | None
    """What sorts the rows by time. None if they are sorted."""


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
        with table.locating_errors(name):
            return read_id_column(columns[name])

    def read_times() -> tuple[np.ndarray, np.ndarray | None, TimeStyle]:
        column, style = columns[schema.time], schema.time_style
        with table.locating_errors(" and ".join(filter(None, [schema.time, schema.time_of_day]))):
            if schema.time_of_day:
                column, style = style.join(column, columns[schema.time_of_day])
            time, style = style.read(column, schema.decimal)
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
        with table.locating_errors(schema.label):
            labels = cells.read_numbers(columns[schema.label], schema.decimal).astype(np.float32)
    if schema.event_id:
        with table.locating_errors(schema.event_id):
            codes, values = read_id_column(columns[schema.event_id])
            event_ids = canonical(values).take(codes)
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
        with table.locating_errors(column.name):
            if column.categories is None:
                fix = "To treat the column as categories, prepare it with --categorical."
                features[:, position] = cells.read_numbers(columns[column.name], decimal, fix)
            else:
                codes, categories = read_categories(columns[column.name], column.categories)
                holder = f"{table.title}, column {column.name},"
                check_limit("categories", len(categories), holder, "Group them, or leave it out.")
                features[:, position], column = codes, Column(column.name, categories)
        extended.append(column)
    return features, tuple(extended)


def first_occurrences(values: pa.Array) -> np.ndarray:
    """For each value, the position at which it first occurs."""
    return pc.index_in(values, values).to_numpy()
