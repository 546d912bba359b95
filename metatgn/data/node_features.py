"""Tables of attributes: a node's id, and then any number of features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from metatgn.data import cells, decimals, layouts, names
from metatgn.data.dataset import Dataset
from metatgn.data.events import blanks, features_in_terms_of
from metatgn.data.ids import canonical, read_id_column
from metatgn.data.layouts import ATTRIBUTE_OPTIONS, TableOptions
from metatgn.data.limits import check_limit
from metatgn.data.names import name_key
from metatgn.data.nodes import Nodes, Side
from metatgn.data.rows import first_occurrences, parse_features
from metatgn.data.schema import Column, Schema
from metatgn.data.sources import Source, open_table
from metatgn.data.tables import Table
from metatgn.errors import InputError


@dataclass(frozen=True, eq=False)
class Attributes:
    """Raw features [nodes, columns] of the first nodes of an id table. Later ones have blanks."""

    nodes: Nodes
    schema: Schema
    values: np.ndarray
    listed: int = 0
    """How many nodes the latest table described."""

    def of_all_nodes(self) -> np.ndarray:
        values = blanks(len(self.nodes), len(self.schema.node_features))
        values[: len(self.values), : self.values.shape[1]] = self.values
        return values

    def changed_since(self, earlier: "Attributes") -> np.ndarray:
        """The nodes whose features differ from those in `earlier`, which has the same columns."""
        old, new = replace(earlier, nodes=self.nodes).of_all_nodes(), self.of_all_nodes()
        return np.flatnonzero(((new != old) & ~(np.isnan(new) & np.isnan(old))).any(1))

    def with_rows(
        self, others: Nodes, numbers: np.ndarray, raw: np.ndarray, described: Sequence[Column]
    ) -> "Attributes":
        """With the rows of some nodes of another id table, in the columns that both have."""
        own, nodes = self.nodes.number_like(others, numbers)
        values, columns = features_in_terms_of(raw, described, self.schema.node_features)
        result = Attributes(nodes, replace(self.schema, node_features=columns), self.values)
        features = result.of_all_nodes()
        shared = np.isin([c.title for c in columns], [c.title for c in described])
        features[np.ix_(own, shared)] = values[:, shared]
        return replace(result, values=features)

    def with_table(self, source: Source, side: Side | None, options: TableOptions) -> "Attributes":
        """Its rows take the place of known ones. A node that has no event yet is kept."""
        schema = self.schema
        table = open_table(source, names.ID_NAMES | _end_names(schema), options.get("encoding"))
        columns = table.read(table.names)
        if len(table.names) < 2 or not len(columns):
            raise InputError(f"{table.title} needs rows with a node's id and at least one feature.")
        id_name = _id_column(table, schema, side)
        # A delimiter at the end of each row makes a column with no name and no cells.
        unused = [name for name in table.names if name.isdigit() and not columns[name].drop_null()]
        others = [name for name in table.names if name not in (id_name, *unused)]
        check_limit("feature columns", len(others), table.title)

        every = list(schema.node_features)
        if not any(column.side == side for column in every):
            described = layouts.describe(table, columns, others, options)
            every += [replace(column, side=side) for column in described]
        places = [place for place, column in enumerate(every) if column.side == side]
        values, described = _parsed(
            table, columns, others, [every[p] for p in places], schema, options
        )
        for place, column in zip(places, described, strict=True):
            every[place] = column

        is_first = len(every) > len(schema.node_features)
        numbers, nodes = _number(self.nodes, schema, side, table, columns[id_name], id_name)
        if is_first and numbers.min() >= len(self.nodes):
            raise InputError(f"{table.title}: no id in column {id_name} occurs in the events.")
        result = Attributes(nodes, replace(schema, node_features=tuple(every)), self.values)
        features = result.of_all_nodes()
        features[np.ix_(numbers, places)] = values
        return replace(result, values=features, listed=len(numbers))


@dataclass(frozen=True, eq=False)
class NewAttributes:
    """The rows of raw features that some nodes have in place of their dataset's."""

    nodes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    values: np.ndarray = field(default_factory=lambda: blanks(0, 0))

    def applied(self, attributes: Attributes) -> Attributes:
        values = attributes.of_all_nodes()
        if len(self.nodes):
            values[self.nodes] = self.values
        return replace(attributes, values=values)


def with_attributes(dataset: Dataset, options: TableOptions) -> Dataset:
    """The dataset with each table of attributes that the options name."""
    for option, side in ATTRIBUTE_OPTIONS.items():
        if (source := options.get(option)) is None:
            continue
        before = Attributes(dataset.nodes, dataset.schema, dataset.node_features)
        after = before.with_table(source, side, options)
        nodes, flag = after.nodes, "--" + option.replace("_", "-")
        at_side = nodes.is_destination == (side == "dst")
        count = int(at_side.sum()) if side and nodes.bipartite else len(nodes)
        note = (
            f"Node features: {count - after.listed:,} node(s) missing from {flag}, "
            f"{len(nodes) - len(before.nodes):,} extra id(s) in it that no event has yet."
        )
        dataset = replace(
            dataset,
            nodes=nodes,
            node_features=after.values,
            schema=after.schema,
            notes=(*dataset.notes, note),
        )
    return dataset


def _end_names(schema: Schema) -> set[str]:
    return {name_key(name) for name in (schema.src, schema.dst) if not name.isdigit()}


def _id_column(table: Table, schema: Schema, side: Side | None) -> str:
    keys = {name_key(name): name for name in table.names if not name.isdigit()}
    ends = [getattr(schema, end) for end in ([side] if side else ["src", "dst"])]
    usual = *map(name_key, ends), "id", "nodeid", "node"
    found = next((keys[key] for key in usual if key in keys), table.names[0])
    other = {"src": schema.dst, "dst": schema.src}.get(side or "", "")
    if name_key(found) == name_key(other) and not found.isdigit():
        raise InputError(
            f"{table.title} lists ids of {other}, which is not the end that --{side}-features "
            "describes. Use the other flag."
        )
    return found


def _parsed(
    table: Table,
    columns: pa.Table,
    others: Sequence[str],
    described: Sequence[Column],
    schema: Schema,
    options: TableOptions,
) -> tuple[np.ndarray, tuple[Column, ...]]:
    wanted = list(dict.fromkeys(column.name for column in described))
    found = [table.find(name, others) for name in wanted]
    if set(found) != set(others):
        raise InputError(
            f"{table.title} must have the dataset's node features: {', '.join(wanted)}."
        )
    columns = columns.select(found).rename_columns(wanted)
    numeric = [column.name for column in described if column.is_one_number]
    decimal = decimals.find_mark(table, columns, numeric, options.get("decimal"), schema.decimal)
    return parse_features(table, columns, described, decimal)


def _number(
    nodes: Nodes,
    schema: Schema,
    side: Side | None,
    table: Table,
    column: pa.ChunkedArray,
    name: str,
) -> tuple[np.ndarray, Nodes]:
    """The number of each row's node, and the id table with the new ones."""
    usual: dict[Side, set[str]] = {
        "src": {name_key(schema.src), *names.USERS} - {name_key(schema.dst)},
        "dst": {name_key(schema.dst), *names.ITEMS} - {name_key(schema.src)},
    }
    sides = [side] if side else [end for end in usual if name_key(name) in usual[end]] or [*usual]
    with table.locating_errors(name):
        codes, distinct = read_id_column(column)
        ids = distinct.take(codes)
        repeated = first_occurrences(canonical(ids)) != np.arange(len(ids))
        cells.refuse(repeated, column, "is listed twice. Keep one row for each node.")
        by_side = np.array([nodes.number(ids, end)[0] for end in sides])
        known = by_side < len(nodes)
        on_both = known.all(0) & (by_side[0] != by_side[-1])
        problem = (
            f"is both a source and a destination. Name the id column {schema.src} or {schema.dst}."
        )
        cells.refuse(on_both, column, problem)
    if not known.any() and len(sides) > 1 and nodes.bipartite:
        raise InputError(
            f"{table.title}: no id in column {name} occurs in the events, so its end is not known. "
            f"Name the id column {schema.src} or {schema.dst}."
        )
    # Where the column's name does not tell, new ids join the side that most known ones are on.
    numbers, new = by_side.min(0), np.flatnonzero(~known.any(0))
    numbers[new], nodes = nodes.number(ids.take(new), sides[known.sum(1).argmax()])
    return numbers, nodes
