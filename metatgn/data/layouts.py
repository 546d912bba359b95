"""Which column of a new table is what: by the user's word, by usual names, or by a known layout."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, TypedDict

import numpy as np
import pyarrow as pa

from metatgn.data import cells, lists, names
from metatgn.data.formats import UNIT_SEPARATOR
from metatgn.data.limits import check_limit
from metatgn.data.names import name_key
from metatgn.data.nodes import Side
from metatgn.data.schema import Column, Schema, numbered_columns
from metatgn.data.sources import Source
from metatgn.data.tables import Table
from metatgn.data.times import TimeStyle, looks_like_clock, looks_like_dates
from metatgn.errors import InputError

Layout = Literal["plain", "jodie", "dyglib", "konect", "movielens"]

_LAST_TIME_OF_DAY = 240_000
"""As HHMMSS. Hours, HHMM and the seconds of a day are all smaller."""


class TableOptions(TypedDict, total=False):
    """How to read a table. Columns are given by name, or by position from 0."""

    src: str | int | None
    dst: str | int | None
    time: str | int | Sequence[str | int] | None
    label: str | int | None
    id: str | int | None
    features: str | Sequence[str | int] | None
    categorical: str | Sequence[str | int] | None
    kind: str | int | None
    node_features: Source | None
    src_features: Source | None
    dst_features: Source | None
    undirected: bool | None
    bipartite: bool | None
    time_format: str | None
    decimal: str | None
    encoding: str | None
    sep: str | None
    skip_incomplete: bool | None
    allow_jump: bool | None
    overlap: Literal["skip", "keep"] | None


READING_OPTIONS = ("encoding", "decimal", "time_format", "sep", "skip_incomplete")
ATTRIBUTE_OPTIONS: dict[str, Side | None] = {
    "node_features": None,
    "src_features": "src",
    "dst_features": "dst",
}
"""Each names a table of attributes, of nodes at either end or at the one given here."""


def recognise(table: Table) -> Layout:
    keys = [name_key(name) for name in table.names]
    if keys[:4] == ["userid", "itemid", "timestamp", "statelabel"]:
        return "jodie"
    if {"u", "i", "ts", "idx"} <= set(keys):
        return "dyglib"
    if not table.has_header and table.delimiter == UNIT_SEPARATOR and len(keys) == 4:
        return "movielens"
    konect = not table.has_header and table.preamble and table.preamble[0].startswith("%")
    return "konect" if konect else "plain"


def resolve(table: Table, column: str | int, flag: str) -> str:
    """The name of the column that the user gave for `flag`."""
    text = str(column).strip()
    if found := table.find(text):
        return found
    if text.isdecimal() and int(text) < len(table.names):
        return table.names[int(text)]
    raise table.missing(f"column {text!r}", f"Give {flag} a name, or a position from 0.")


def listed(columns: str | Sequence[str | int] | None) -> list[str | int]:
    """A list of columns, given as such or as text with commas."""
    if isinstance(columns, str):
        return [name for name in columns.split(",") if name.strip()]
    return list(columns or ())


def choose_roles(table: Table, head: pa.Table, options: TableOptions) -> Schema:
    """A schema that names the ends, the time, the label and the event id."""
    given = {role: options.get(role) for role in ("src", "dst", "time", "label", "id", "kind")}
    given["time"], given["time_of_day"] = _time_columns(table, options.get("time"))
    roles = {
        role: resolve(table, column, _flag(role))
        for role, column in given.items()
        if isinstance(column, str | int)
    }
    if len(set(roles.values())) < len(roles):
        flags = ", ".join(f"{_flag(role)} {name}" for role, name in roles.items())
        raise InputError(f"One column cannot have two roles: {flags}.")
    if table.has_header:
        _add_usual_names(table, head, roles)
    else:
        _add_usual_positions(table, head, roles)
    if missing := [role for role in ("src", "dst", "time") if role not in roles]:
        flags = " and ".join(f"--{role}" for role in missing)
        fix = f"Pass {flags}, each with a column's name or its position from 0."
        raise table.missing(f"column that is clearly the {' or '.join(missing)}", fix)
    if given["time"] is None:
        _refuse_time_of_day(table, head, roles["time"])
    return Schema(
        *(roles["src"], roles["dst"], roles["time"], roles.get("label"), roles.get("id")),
        header=tuple(table.names),
        time_style=TimeStyle().with_format(options.get("time_format")),
        time_of_day=roles.get("time_of_day"),
        kind=roles.get("kind"),
        undirected=bool(options.get("undirected")),
    )


def choose_features(
    table: Table, schema: Schema, options: TableOptions, numbered: bool
) -> list[str]:
    """The named feature columns, or else those of a known layout. `numbered` takes feature_k."""
    taken = set(schema.role_columns)
    if options.get("features") is not None:
        chosen = [resolve(table, name, "--features") for name in listed(options.get("features"))]
    elif numbered:
        present = set(table.names)
        chosen = [c.name for c in numbered_columns(len(present)) if c.name in present - taken]
    else:
        weighted = recognise(table) == "konect" and len(table.names) == 4
        chosen = ["2"] if weighted and "2" not in taken else []
    check_limit("feature columns", len(chosen), table.title, "Name fewer with --features.")
    if clash := taken.intersection(chosen):
        raise InputError(
            f"Column {clash.pop()} is an end, the time, the label or the id of each event, so it "
            "cannot also be a feature. Remove it from --features."
        )
    return list(dict.fromkeys([*chosen, *filter(None, [schema.kind])]))


def declared_categorical(table: Table, options: TableOptions) -> set[str]:
    """The keys of the columns that the user declared to be categories."""
    keys = set()
    kind = options.get("kind")
    for name in map(str, [*listed(options.get("categorical")), *([] if kind is None else [kind])]):
        with suppress(InputError):
            name = resolve(table, name, "--categorical")
        keys.add(name_key(name))
    return keys


def describe(
    table: Table, columns: pa.Table, features: Sequence[str], options: TableOptions
) -> tuple[Column, ...]:
    """Whether each column holds numbers, categories, tags or vectors."""
    categorical = declared_categorical(table, options)
    described: list[Column] = []
    for name in features:
        with table.locating_errors(name):
            if name_key(name) in categorical:
                described.append(Column(name, ()))
            elif parts := lists.parts_of(name, columns[name]):
                described += parts
            else:
                described.append(Column(name, None if cells.holds_numbers(columns[name]) else ()))
    check_limit("feature columns", len(described), table.title)
    return tuple(described)


def _flag(role: str) -> str:
    return "--" + role.removesuffix("_of_day")


def _time_columns(
    table: Table, given: str | int | Sequence[str | int] | None
) -> tuple[str | int | None, str | int | None]:
    """What --time names: one column, or a date and a time of day."""
    if given is None or isinstance(given, int) or given in table.names:
        return given, None
    columns = listed(given)
    if not 1 <= len(columns) <= 2:
        raise InputError("--time takes one column, or a date and a time of day: --time date,time.")
    return columns[0], columns[1] if len(columns) == 2 else None


def _refuse_time_of_day(table: Table, head: pa.Table, time: str) -> None:
    """Raise if the column that was found for the time may be only half of it."""
    dates = [
        name
        for name in table.names
        if name != time and (name_key(name) in names.DATE_NAMES or looks_like_dates(head[name]))
    ]
    if not dates or looks_like_dates(head[time]):
        return
    if looks_like_clock(head[time]) or (
        _fits_in_a_day(head[time]) and _fits_in_a_day(table.read([time])[time])
    ):
        raise InputError(
            f"{table.title}: column {time} seems to hold only the time of day. Pass --time "
            f"{dates[0]},{time} to join it to the date, or --time {time} if it is the whole time."
        )


def _fits_in_a_day(column: pa.ChunkedArray) -> bool:
    try:
        time, _ = TimeStyle("integer").read(column, None)
    except (cells.BadCell, pa.ArrowException):
        return False
    return bool(len(time) and time.min() >= 0 and time.max() <= _LAST_TIME_OF_DAY)


def _add_usual_names(table: Table, head: pa.Table, roles: dict[str, str]) -> None:
    free = [name for name in table.names if name not in roles.values()]
    found = {
        role: [[name for name in free if name_key(name) in group] for group in groups]
        for role, groups in names.USUAL.items()
    }
    # A lone "source" beside "user" and "item" is a channel, not an end.
    pairs = [pair for pair in zip(found["src"], found["dst"], strict=True) if all(pair)]
    if pairs:
        found["src"], found["dst"] = map(list, zip(*pairs, strict=True))
    found["time"] = [found["time"][0] or found["time"][1]]
    for role, groups in found.items():
        matches = [name for group in groups for name in group]
        matches = [name for name in matches if name_key(name) == role] or matches
        usable = len(matches) == 1 and (role != "label" or cells.holds_numbers(head[matches[0]]))
        if usable and role not in roles:
            roles[role] = resolve(table, matches[0], f"--{role}")


def _add_usual_positions(table: Table, head: pa.Table, roles: dict[str, str]) -> None:
    """With no header, the ends are the first two columns besides the time."""
    free = [name for name in table.names if name not in roles.values()]
    if "time" not in roles and free and (time := _likely_time(table, head, free)):
        roles["time"] = time
    ends = (name for name in free if name != roles.get("time"))
    for role in ("src", "dst"):
        if role not in roles and (name := next(ends, None)):
            roles[role] = name


def _likely_time(table: Table, head: pa.Table, free: list[str]) -> str | None:
    if dated := [name for name in free if looks_like_dates(head[name])]:
        return dated[0] if len(dated) == 1 else None
    if recognise(table) in ("konect", "movielens"):
        return "3" if "3" in free else None
    snap = free[-1] if len(table.names) == 3 else None
    if len(free) < 3 or (snap and _steps(head[snap]).min(initial=0) == 0):
        return snap
    # The first or last column, if it alone rises beside two columns of much the same ids.
    # One that only counts the rows is no time.
    columns = table.read(list(dict.fromkeys([*free[:3], free[-1]])))
    found = []
    for name, ends in ((free[0], free[1:3]), (free[-1], free[:2])):
        steps = _steps(columns[name])
        if steps.min(initial=0) == 0 and steps.any() and (steps != 1).any():
            src, dst = (set(cells.coded(columns[end]).values.to_pylist()) for end in ends)
            if 2 * len(src & dst) >= len(src | dst):
                found.append(name)
    return found[0] if len(found) == 1 else snap


def _steps(column: pa.ChunkedArray) -> np.ndarray:
    """The differences between consecutive numbers. A column of anything else falls."""
    try:
        return np.diff(TimeStyle("integer").read(column, None)[0])
    except cells.BadCell:
        return np.array([-1])
