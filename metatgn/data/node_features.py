"""Joins a table of nodes, an id and then any number of features, to a dataset."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from metatgn.data import cells, decimals, layouts, names
from metatgn.data.dataset import Dataset
from metatgn.data.events import blanks
from metatgn.data.ids import canonical, read_id_column
from metatgn.data.layouts import TableOptions
from metatgn.data.limits import check_limit
from metatgn.data.names import name_key
from metatgn.data.nodes import Nodes, Side
from metatgn.data.rows import first_occurrences, parse_features
from metatgn.data.sources import Source, open_table
from metatgn.data.tables import Table
from metatgn.errors import InputError


def join_node_features(dataset: Dataset, source: Source, options: TableOptions) -> Dataset:
    """The dataset with these features. A node that has no event yet is kept, for when it comes."""
    schema = dataset.schema
    table = open_table(source, names.ID_NAMES, options.get("encoding"))
    columns = table.read(table.names)
    if len(table.names) < 2 or not len(columns):
        raise InputError(f"{table.title} needs rows with a node's id and at least one feature.")
    keys = {name_key(name): name for name in table.names if not name.isdigit()}
    usual = name_key(schema.src), name_key(schema.dst), "id", "nodeid", "node"
    id_name = next((keys[key] for key in usual if key in keys), table.names[0])
    # A delimiter at the end of each row makes a column with no name and no cells.
    unused = [name for name in table.names if name.isdigit() and not columns[name].drop_null()]
    others = [name for name in table.names if name not in (id_name, *unused)]
    check_limit("feature columns", len(others), table.title)

    described = schema.node_features or layouts.describe(table, columns, others, options)
    found = [table.find(column.name, others) for column in described]
    if set(found) != set(others):
        known = ", ".join(column.name for column in described)
        raise InputError(f"{table.title} must have the dataset's node features: {known}.")
    ids = columns[id_name]
    columns = columns.select(found).rename_columns([column.name for column in described])
    numeric = [column.name for column in described if column.categories is None]
    decimal = decimals.find_mark(table, columns, numeric, options.get("decimal"), schema.decimal)
    values, described = parse_features(table, columns, described, decimal)
    numbers, nodes = _number(dataset, table, ids, id_name)

    features = blanks(len(nodes), len(described))
    if schema.node_features:
        features[: len(dataset.nodes)] = dataset.node_features
    features[numbers] = values
    extra = len(nodes) - len(dataset.nodes)
    note = (
        f"Node features: {len(nodes) - len(numbers):,} node(s) missing from {table.title}, "
        f"{extra:,} extra id(s) in it that no event has yet."
    )
    schema = replace(schema, node_features=described)
    notes = (*dataset.notes, note)
    return replace(dataset, nodes=nodes, node_features=features, schema=schema, notes=notes)


def _number(
    dataset: Dataset, table: Table, column: pa.ChunkedArray, name: str
) -> tuple[np.ndarray, Nodes]:
    """The number of each row's node, and the id table with the new ones."""
    schema, nodes = dataset.schema, dataset.nodes
    usual: dict[Side, set[str]] = {
        "src": {name_key(schema.src), *names.USERS} - {name_key(schema.dst)},
        "dst": {name_key(schema.dst), *names.ITEMS} - {name_key(schema.src)},
    }
    sides = [side for side in usual if name_key(name) in usual[side]] or list(usual)
    with table.locating_errors(name):
        codes, distinct = read_id_column(column)
        ids = distinct.take(codes)
        repeated = first_occurrences(canonical(ids)) != np.arange(len(ids))
        cells.refuse(repeated, column, "is listed twice. Keep one row for each node.")
        by_side = np.array([nodes.number(ids, side)[0] for side in sides])
        known = by_side < len(nodes)
        on_both = known.all(0) & (by_side[0] != by_side[-1])
        problem = (
            f"is both a source and a destination. Name the id column {schema.src} or {schema.dst}."
        )
        cells.refuse(on_both, column, problem)
    if not known.any():
        raise InputError(f"{table.title}: no id in column {name} occurs in the events.")
    # Where the column's name does not tell, new ids join the side that most known ones are on.
    numbers, new = by_side.min(0), np.flatnonzero(~known.any(0))
    numbers[new], nodes = nodes.number(ids.take(new), sides[known.sum(1).argmax()])
    return numbers, nodes
