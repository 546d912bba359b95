"""Events as a table gave them: parsed under a schema, and still in the table's order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data import cells
from metatgn.data.categories import read_categories
from metatgn.data.events import Events
from metatgn.data.ids import canonical, read_id_column
from metatgn.data.limits import check_limit
from metatgn.data.lists import read_parts
from metatgn.data.nodes import Nodes
from metatgn.data.ordering import time_order
from metatgn.data.parallel import run_all
from metatgn.data.schema import Column, Schema
from metatgn.data.tables import Table
from metatgn.data.times import TimeStyle
from metatgn.data.views import CompleteRows

_IF_BLANK = " prepare and update leave out such rows with --skip-incomplete."


@dataclass(frozen=True, eq=False, repr=False)
class Rows(Events):
    """Events in input order. `nodes` and `schema` extend the dataset's by what they brought."""

    make_table: Callable[[], pa.Table]
    order: np.ndarray | None
    """What sorts the rows by time. None if they are sorted."""
    incomplete: int
    """How many rows were left out for a blank end or time."""

    @property
    def table(self) -> pa.Table:
        """The user's own columns."""
        return self.make_table()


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
        with table.locating_errors(name, _IF_BLANK):
            return read_id_column(columns[name])

    def read_times() -> tuple[np.ndarray, np.ndarray | None, TimeStyle]:
        column, style = columns[schema.time], schema.time_style
        with table.locating_errors(
            " and ".join(filter(None, [schema.time, schema.time_of_day])), _IF_BLANK
        ):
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
    if schema.undirected:
        src_ids, dst_ids = _in_either_order(src_ids, dst_ids, time)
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
    incomplete = table.skipped if isinstance(table, CompleteRows) else 0
    events = src, dst, time, features, labels, event_ids, nodes, schema
    return Rows(*events, lambda: columns, order, incomplete)


def parse_features(
    table: Table, columns: pa.Table, described: Sequence[Column], decimal: str | None
) -> tuple[np.ndarray, tuple[Column, ...]]:
    """The raw feature matrix, and the columns with any new categories."""
    features = np.empty((len(columns), len(described)), np.float32)
    extended: list[Column] = []
    for name, same_cells in groupby(described, attrgetter("name")):
        column, *other_parts = same_cells
        position = len(extended)
        with table.locating_errors(name):
            if column.part is not None:
                parts = [other.part for other in (column, *other_parts) if other.part is not None]
                features[:, position : position + len(parts)] = read_parts(columns[name], parts)
            elif column.categories is None:
                fix = "To treat the column as categories, prepare it with --categorical."
                features[:, position] = cells.read_numbers(columns[name], decimal, fix)
            else:
                codes, categories = read_categories(columns[name], column.categories)
                holder = f"{table.title}, column {name},"
                check_limit("categories", len(categories), holder, "Group them, or leave it out.")
                features[:, position], column = codes, replace(column, categories=categories)
        extended += [column, *other_parts]
    return features, tuple(extended)


def _in_either_order(
    src: cells.Coded, dst: cells.Coded, time: np.ndarray
) -> tuple[cells.Coded, cells.Coded]:
    """The ends of undirected events, in an order that is as good as random, and that does not
    depend on the order in which they were written."""
    from pandas.util import hash_array

    first, second = (
        hash_array(canonical(end.values).to_numpy(zero_copy_only=False))[end.codes]
        for end in (src, dst)
    )
    coin = hash_array((first + second) ^ hash_array(time.astype(np.float64))) % 2 == 1
    ids, codes = (
        pa.concat_arrays([src.values, dst.values]),
        (src.codes, dst.codes + len(src.values)),
    )
    swaps = coin != (first < second)
    ends = np.where(swaps, codes[1], codes[0]), np.where(swaps, codes[0], codes[1])
    src, dst = (cells.coded(pa.chunked_array([ids.take(end)])) for end in ends)
    return src, dst


def first_occurrences(values: pa.Array) -> np.ndarray:
    """For each value, the position at which it first occurs."""
    return pc.index_in(values, values).to_numpy()
