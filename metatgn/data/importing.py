"""From a user's table to a dataset."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from metatgn.data import cells, layouts, names
from metatgn.data.dataset import Dataset
from metatgn.data.delimited import DelimitedTable
from metatgn.data.layouts import TableOptions
from metatgn.data.limits import check_limit
from metatgn.data.names import name_key
from metatgn.data.nodes import Nodes, Side
from metatgn.data.rows import Rows, first_occurrences, parse_features, parse_rows, settle_decimal
from metatgn.data.schema import Column, numbered_columns
from metatgn.data.sources import Source, is_temporal_data, open_table
from metatgn.data.tables import Table
from metatgn.errors import InputError
from metatgn.progress import Progress, silent


def import_table(
    source: Source, name: str, options: TableOptions, progress: Progress = silent
) -> Dataset:
    """Read a table of events. Nothing is stored."""
    told = (str(options.get(role) or 0) for role in ("src", "dst", "time"))
    expected = names.EVENT_NAMES | {name_key(name) for name in told if not name.isdigit()}
    table = open_table(source, expected, options.get("encoding"), progress)
    layout = layouts.recognise(table)
    rows = _read_events(table, options, layout == "jodie" or is_temporal_data(source))

    node_array = None
    if layout == "dyglib" and isinstance(table, DelimitedTable):
        node_array = _dyglib_array(table, "_node.npy")
        if options.get("features") is None and (array := _dyglib_array(table, ".npy")) is not None:
            index = table.read([layouts.resolve(table, "idx", "idx")]).column(0)
            schema = replace(rows.schema, features=numbered_columns(array.shape[1]))
            rows = replace(rows, features=_array_rows(table, array, index), schema=schema)
    dataset = Dataset.empty(name, rows.nodes, rows.schema).append(rows)
    if table.preamble:
        note = f"Skipped {len(table.preamble)} line(s) above the table: {table.preamble[0][:60]!r}."
        dataset = replace(dataset, notes=(note,))

    if (node_source := options.get("node_features")) is not None:
        dataset = join_node_features(dataset, node_source, options)
    elif node_array is not None:
        schema = replace(dataset.schema, node_features=numbered_columns(node_array.shape[1]))
        features = _array_rows(table, node_array, dataset.nodes.to_table()["id"])
        dataset = replace(dataset, node_features=features, schema=schema)

    described = (*dataset.schema.features, *dataset.schema.node_features)
    categorical = {name_key(c.name) for c in described if c.categories is not None}
    if unused := _categorical(table, options) - categorical:
        raise InputError(f"--categorical {unused.pop()} is not a feature. Add it to --features.")
    return dataset


def join_node_features(dataset: Dataset, source: Source, options: TableOptions) -> Dataset:
    """The dataset with the features in a table of nodes: an id, then any number of columns."""
    schema, nodes = dataset.schema, dataset.nodes
    own = {"src": name_key(schema.src), "dst": name_key(schema.dst)}
    table = open_table(source, names.ID_NAMES, options.get("encoding"))
    columns = table.read(table.names)
    keys = {name_key(name): name for name in table.names if not name.isdigit()}
    key = next((k for k in (*own.values(), "id", "nodeid", "node") if k in keys), None)
    id_name = keys[key] if key else table.names[0]
    others = [name for name in table.names if name != id_name]
    if not others or not len(columns):
        raise InputError(f"{table.title} needs rows with a node's id and at least one feature.")
    check_limit("feature columns", len(others), table.title)

    described = schema.node_features or _describe(columns, others, _categorical(table, options))
    if [column.name for column in described] != others:
        known = ", ".join(column.name for column in described)
        raise InputError(f"{table.title} must have the dataset's node features: {known}.")
    numeric = [columns[column.name] for column in described if column.categories is None]
    decimal = settle_decimal(options.get("decimal"), numeric) or schema.decimal
    values, described = parse_features(table, columns, described, decimal)

    usual: dict[Side, set[str]] = {
        "src": {own["src"], *names.USERS} - {own["dst"]},
        "dst": {own["dst"], *names.ITEMS} - {own["src"]},
    }
    sides = [side for side in usual if name_key(id_name) in usual[side]] or list(usual)
    with table.blame(id_name):
        codes, distinct = cells.read_names(columns[id_name])
        ids = distinct.take(codes)
        repeated = first_occurrences(ids) != np.arange(len(ids))
        cells.refuse(repeated, columns[id_name], "is listed twice. Keep one row for each node.")
        numbers = np.array([nodes.number(ids, side)[0] for side in sides])
        problem = (
            f"is both a source and a destination. Name the id column {schema.src} or {schema.dst}."
        )
        on_both = (numbers.max(0) < len(nodes)) & (numbers[0] != numbers[-1])
        cells.refuse(on_both, columns[id_name], problem)
    number = numbers.min(0)
    found = number < len(nodes)
    if not found.any():
        raise InputError(f"{table.title}: no id in column {id_name} occurs in the events.")

    features = np.full((len(nodes), len(described)), np.nan, np.float32)
    if schema.node_features:
        features[:] = dataset.node_features
    features[number[found]] = values[found]
    note = (
        f"Node features: {len(nodes) - found.sum():,} node(s) missing from {table.title}, "
        f"{(~found).sum():,} extra id(s) in it that no event has."
    )
    schema = replace(schema, node_features=described)
    return replace(dataset, node_features=features, schema=schema, notes=(*dataset.notes, note))


def _read_events(table: Table, options: TableOptions, numbered: bool) -> Rows:
    head = table.head()
    schema = layouts.choose_roles(table, head, options)
    features = layouts.choose_features(table, schema, options, numbered)
    categorical = _categorical(table, options)
    numeric = [c.name for c in _describe(head, features, categorical) if c.categories is None]
    numeric += [schema.label] if schema.label else []
    decimal = settle_decimal(options.get("decimal"), [head[n] for n in (schema.time, *numeric)])

    roles = schema.src, schema.dst, schema.time, schema.label, schema.event_id
    columns = table.read([*filter(None, roles), *features], () if decimal == "," else numeric)
    if not len(columns):
        raise InputError(f"{table.title} has no rows of events.")
    schema = replace(schema, decimal=decimal, features=_describe(columns, features, categorical))

    def choose_nodes(src: cells.Coded, dst: cells.Coded) -> Nodes:
        told = options.get("bipartite")
        return Nodes(layouts.is_bipartite(table, schema, src, dst) if told is None else told)

    rows = parse_rows(table, columns, schema, choose_nodes)
    # The cells are let go before sorting copies the features.
    return replace(rows, table=columns.select([]))


def _categorical(table: Table, options: TableOptions) -> set[str]:
    """The keys of the columns that the user declared to be categories."""
    keys = set()
    for name in map(str, layouts.listed(options.get("categorical"))):
        with suppress(InputError):
            name = layouts.resolve(table, name, "--categorical")
        keys.add(name_key(name))
    return keys


def _describe(
    columns: pa.Table, features: Sequence[str], categorical: Collection[str]
) -> tuple[Column, ...]:
    return tuple(
        Column(name)
        if name_key(name) not in categorical and cells.holds_numbers(columns[name])
        else Column(name, ())
        for name in features
    )


def _dyglib_array(table: DelimitedTable, ending: str) -> np.ndarray | None:
    """DyGLib stands zeros in for features that a dataset does not have."""
    array = table.file.array_beside(ending)
    if array is None or not array.any():
        return None
    check_limit("feature columns", array.shape[1], f"The {ending} file of {table.title}")
    return array


def _array_rows(table: Table, array: np.ndarray, index: pa.ChunkedArray) -> np.ndarray:
    with suppress(pa.ArrowInvalid, IndexError):
        positions = index.cast(pa.float64()).cast(pa.uint32()).fill_null(len(array)).to_numpy()
        return array.astype(np.float32, copy=False)[positions]
    raise InputError(
        f"{table.title} names rows that the .npy file beside it, of {len(array):,} rows, does not "
        "have. Use files of the same dataset."
    )
