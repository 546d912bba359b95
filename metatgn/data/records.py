"""Rows as a Python program holds them: one record, a list of records, or a dict of columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from metatgn.errors import InputError


def as_columns(source: Any) -> Mapping[Any, Any]:
    """A dict of columns. A record is a dict, a pandas Series or a tuple, named or not."""
    if hasattr(source, "_asdict"):
        source = source._asdict()
    if hasattr(source, "items"):
        return _broadcast(dict(source.items()))
    if isinstance(source, Sequence) and not isinstance(source, bytes):
        is_one_record = len(source) > 0 and all(map(_is_cell, source))
        records = [_record(row) for row in ([source] if is_one_record else source)]
        names = dict.fromkeys(name for record in records for name in record)
        return {name: _column([record.get(name) for record in records]) for name in names}
    raise InputError(
        f"A {type(source).__name__} is not a table. Pass a path, a DataFrame, a dict of columns, "
        "a record or a list of records."
    )


def _record(row: Any) -> Mapping[Any, Any]:
    if hasattr(row, "_asdict"):
        return row._asdict()
    if hasattr(row, "items"):
        return dict(row.items())
    if _is_cell(row):
        raise InputError(f"A list of records cannot hold {row!r}. Give each row as a dict.")
    return dict(enumerate(row))


def _broadcast(columns: dict[Any, Any]) -> dict[Any, Any]:
    """A single value stands for a whole column. If all are single, they are one row."""
    for name, cells in columns.items():
        if isinstance(cells, Mapping):  # as DataFrame.to_dict gives it
            columns[name] = list(cells.values())
        elif not _is_cell(cells) and not hasattr(cells, "__len__"):
            columns[name] = list(cells)
    rows = max((len(cells) for cells in columns.values() if not _is_cell(cells)), default=1)
    return {
        name: _column([cells] * rows if _is_cell(cells) else cells)
        for name, cells in columns.items()
    }


def _column(cells: Any) -> Any:
    if isinstance(cells, list) and cells and hasattr(cells[0], "nanosecond"):
        import pandas as pd

        return pd.Series(cells)  # pyarrow would drop a Timestamp's nanoseconds.
    return cells


def _is_cell(value: Any) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)
