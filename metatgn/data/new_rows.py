"""Reads further rows for a dataset that exists, by the columns that it was prepared with."""

from dataclasses import replace

from metatgn.data import cells, decimals
from metatgn.data.names import EVENT_NAMES, USUAL, name_key
from metatgn.data.nodes import Nodes
from metatgn.data.plain_rows import read_plain
from metatgn.data.rows import Rows, parse_rows
from metatgn.data.schema import Schema
from metatgn.data.sources import Source, open_table
from metatgn.data.tables import MemoryTable, Table
from metatgn.data.views import CompleteRows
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
    sep: str | None = None,
    skip_incomplete: bool | None = False,
    progress: Progress = silent,
) -> Rows:
    """Read events for the dataset that has this `schema` and these `nodes`.

    With `features`, the feature columns are required, and labels and event ids are read where the
    table has them. Without, only the ends and times are read, and `Rows.features` has no columns.
    """
    has_options = decimal or time_format or sep or skip_incomplete
    if not has_options and (plain := read_plain(source, schema, nodes, features)):
        return plain
    expected = EVENT_NAMES | {name_key(name) for name in schema.role_columns if not name.isdigit()}
    table = open_table(source, expected, encoding, progress, sep)
    if not table.names:  # an empty list of records
        used = [*schema.header, *(column.name for column in schema.features)]
        table = MemoryTable(dict.fromkeys(used, ()))
    local = _in_terms_of(table, schema, features)
    if skip_incomplete:
        table = CompleteRows(table, local.ends_and_time)
    columns = table.read(table.names)

    numeric = [column.name for column in local.features if column.is_one_number]
    numeric += [] if schema.time_unit else [local.time]
    local = replace(
        local,
        decimal=decimals.find_mark(table, columns, numeric, decimal, schema.decimal),
        time_style=schema.time_style.with_format(time_format),
    )
    rows = parse_rows(table, columns, local, nodes)

    if features:
        pairs = zip(schema.features, rows.schema.features, strict=True)
        described = tuple(replace(ours, categories=read.categories) for ours, read in pairs)
        schema = replace(schema, features=described, label=schema.label or local.label)
    if not table.has_header:
        roles = {getattr(local, role): role for role in _ROLES}
        columns = columns.rename_columns([roles.get(name, name) for name in table.names])
    # How this table spells its dates says nothing about the next one.
    style = replace(rows.schema.time_style, date_format=schema.time_style.date_format)
    return replace(rows, schema=replace(schema, time_style=style), make_table=lambda: columns)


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
        if name is None:
            return None
        return table.find(name, schema.header) if table.has_header else positions.get(name)

    def require(name: str, role: str | None = None) -> str:
        if found := find(name) or find(role):
            return found
        wanted = " or ".join(dict.fromkeys(filter(None, (role, name))))
        fix = "Name the columns src, dst and time, or as when the dataset was prepared."
        raise table.missing(f"column {wanted}", fix if role else "The dataset has this feature.")

    src, dst, time = (require(getattr(schema, role), role) for role in _ROLES)
    time_of_day = None
    # A table may give the whole time as `time`, but never a date with its time of day left out.
    if schema.time_of_day and table.has_header and find(schema.time):
        time_of_day = require(schema.time_of_day, schema.time_of_day)
    elif not table.has_header:
        time_of_day = find(schema.time_of_day)
    ends = Schema(src, dst, time, time_of_day=time_of_day, undirected=schema.undirected)
    if not features:
        return ends
    described = tuple(replace(column, name=require(column.name)) for column in schema.features)
    label = find(schema.label) if schema.label else _new_label(table, schema)
    return replace(ends, label=label, event_id=find(schema.event_id), features=described)


def _new_label(table: Table, schema: Schema) -> str | None:
    """A column of labels that the dataset's first table did not have yet."""
    (usual,) = USUAL["label"]
    for name in table.names:
        is_new = name_key(name) in usual and name_key(name) not in map(name_key, schema.header)
        if is_new and cells.holds_numbers(table.head()[name]):
            return name
    return None
