"""Reads further rows for a dataset that exists, by the columns that it was prepared with."""

from dataclasses import replace

from metatgn.data.names import EVENT_NAMES, name_key
from metatgn.data.nodes import Nodes
from metatgn.data.rows import Rows, parse_rows, settle_decimal
from metatgn.data.schema import Schema
from metatgn.data.sources import Source, open_table
from metatgn.data.tables import Table
from metatgn.progress import Progress, silent

_ROLES = ("src", "dst", "time")


def read_rows(
    source: Source,
    schema: Schema,
    nodes: Nodes,
    *,
    features: bool,
    encoding: str | None = None,
    decimal: str | None = None,
    time_format: str | None = None,
    progress: Progress = silent,
) -> Rows:
    """Read events for the dataset that has this `schema` and these `nodes`.

    With `features`, the feature columns are required, and labels and event ids are read where the
    table has them. Without, only the ends and times are read, and `Rows.features` has no columns.
    """
    used = [schema.src, schema.dst, schema.time, *(column.name for column in schema.features)]
    expected = EVENT_NAMES | {name_key(name) for name in used[:3] if not name.isdigit()}
    table = open_table(source, expected, encoding, progress)
    local = _in_terms_of(table, schema, features)
    columns = table.read(table.names)

    numeric = [local.time, *(column.name for column in local.features if column.categories is None)]
    decimal = settle_decimal(decimal, [columns[name] for name in numeric])
    # A decimal comma is not assumed of comma-separated files, such as metatgn's own output.
    if schema.decimal == "." or table.delimiter not in (None, ","):
        decimal = decimal or schema.decimal
    local = replace(local, decimal=decimal, time_style=schema.time_style.told(time_format))
    rows = parse_rows(table, columns, local, nodes)

    if features:
        pairs = zip(schema.features, rows.schema.features, strict=True)
        described = tuple(
            ours if ours == read else replace(read, name=ours.name) for ours, read in pairs
        )
        schema = replace(schema, features=described)
    if not table.has_header:
        roles = {getattr(local, role): role for role in _ROLES}
        columns = columns.rename_columns([roles.get(name, name) for name in table.names])
    # How this table spells its dates says nothing about the next one.
    style = replace(rows.schema.time_style, date_format=schema.time_style.date_format)
    return replace(rows, schema=replace(schema, time_style=style), table=columns)


def _in_terms_of(table: Table, schema: Schema, features: bool) -> Schema:
    """The schema under the names that its columns have in `table`."""
    if table.has_header:
        positions = {}
    elif len(table.names) == len(schema.header):
        positions = dict(zip(schema.header, table.names, strict=True))
    else:
        prepared = (schema.src, schema.dst, schema.time)
        positions = dict(zip(prepared, table.names, strict=True)) if len(table.names) == 3 else {}

    def find(name: str | None) -> str | None:
        return name and (table.find(name) if table.has_header else positions.get(name))

    def require(name: str, role: str | None = None) -> str:
        if found := find(name) or find(role):
            return found
        wanted = " or ".join(dict.fromkeys(filter(None, (role, name))))
        fix = "Name the columns src, dst and time, or as when the dataset was prepared."
        raise table.missing(f"column {wanted}", fix if role else "The dataset has this feature.")

    src, dst, time = (require(getattr(schema, role), role) for role in _ROLES)
    if not features:
        return Schema(src, dst, time)
    described = tuple(
        column if (name := require(column.name)) == column.name else replace(column, name=name)
        for column in schema.features
    )
    return Schema(src, dst, time, find(schema.label), find(schema.event_id), described)
