"""Labels that arrive in a table of their own, and the delay with which they become known."""

import re
from typing import Any

import numpy as np
import pyarrow.compute as pc

from metatgn.data import cells, decimals
from metatgn.data.events import Events
from metatgn.data.ids import canonical, read_id_column
from metatgn.data.names import EVENT_NAMES, USUAL, name_key
from metatgn.data.new_rows import read_rows
from metatgn.data.rows import first_occurrences
from metatgn.data.schema import Schema
from metatgn.data.sources import Source, open_table
from metatgn.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_EPOCH_SECONDS = 10**8, 10**10  # 1973 to 2286


def join_labels(
    source: Source,
    events: Events,
    unlisted: float,
    **reading: Any,
) -> tuple[np.ndarray, int]:
    """A label for each of `events`, `unlisted` where no row names it, and how many rows name none.

    Rows match by event id if the table has that column, and otherwise by their ends and time.
    """
    import pandas as pd

    schema = events.schema
    own = {name_key(name) for name in schema.header if not name.isdigit()}
    table = open_table(source, EVENT_NAMES | own, reading.get("encoding"))
    usual = [name for name in (schema.label, *USUAL["label"][0]) if name and not name.isdigit()]
    label = next(filter(None, map(table.find, usual)), None)
    if label is None:
        raise table.missing("column label", "Give the table a header, with a column named label.")
    key = schema.event_id and (table.find(schema.event_id) or table.find("id"))
    columns = table.read([label, key] if key else [label])
    decimal = decimals.find_mark(table, columns, [label], reading.get("decimal"))
    with table.locating_errors(label):
        values = cells.read_numbers(columns[label], decimal)

    if key:
        with table.locating_errors(key):
            codes, ids = read_id_column(columns[key])
        ids = canonical(ids)
        codes = first_occurrences(ids)[codes]
        wanted = pc.index_in(canonical(events.event_ids), ids).fill_null(-1).to_numpy()
    else:
        rows = read_rows(source, schema, events.nodes, features=False, **reading)
        listed = pd.MultiIndex.from_arrays([rows.src, rows.dst, rows.time])
        keys = listed.unique()
        codes = keys.get_indexer(listed)
        wanted = keys.get_indexer(pd.MultiIndex.from_arrays([events.src, events.dst, events.time]))

    given = pd.Series(values).groupby(codes).agg(["min", "max"])
    conflicts = (given["min"] < given["max"]).reindex(codes).to_numpy()
    with table.locating_errors(label):
        problem = "contradicts another row for the same event. Give events an id with prepare --id."
        cells.refuse(conflicts, columns[label], problem)
    unmatched = int((~np.isin(codes, wanted)).sum())
    if unmatched == len(codes):
        raise InputError(
            f"No row of {table.title} matches an event of the run. Check ids and times."
        )
    return given["min"].reindex(wanted, fill_value=unlisted).to_numpy(np.float32), unmatched


def parse_delay(delay: str | float, schema: Schema, time: np.ndarray) -> float:
    """A duration in the dataset's unit of time: a bare number as it is, or one such as 45d."""
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *([smhdw]?)", str(delay).strip())
    if not found:
        raise InputError(
            f"--label-delay takes a number, perhaps with s, m, h, d or w, not {delay!r}."
        )
    amount, unit = float(found[1]), found[2]
    if schema.time_unit:
        if amount and not unit:
            raise InputError(
                f"This dataset's times are dates. Give --label-delay a unit: {delay}d."
            )
        return amount * _SECONDS.get(unit, 0) * 10**9
    if not unit:
        return amount
    for per_second in 1, 10**3, 10**6, 10**9:
        if _EPOCH_SECONDS[0] <= time[0] / per_second <= time[-1] / per_second < _EPOCH_SECONDS[1]:
            return amount * _SECONDS[unit] * per_second
    raise InputError(
        "This dataset's times are numbers of an unknown unit. Give --label-delay as a bare number "
        f"in that unit: if they are seconds, {amount * _SECONDS[unit]:.0f}."
    )
