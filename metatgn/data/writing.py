"""Writes results as CSV or Parquet."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from metatgn.data.cells import FORMULA, is_text
from metatgn.errors import InputError
from metatgn.storage import check_writable, replacing


def check_output(path: str | os.PathLike[str], force: bool) -> Path:
    """Refuse now what `write_table` would refuse later."""
    path = Path(path)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Cannot tell the format of {path}. End its name with .csv or .parquet.")
    check_writable(path, force)
    return path


def write_table(
    path: str | os.PathLike[str], batches: pa.Table | Iterable[pa.Table], *, force: bool = False
) -> int:
    """Write tables that share their columns as one file, atomically. Returns the number of rows.

    The path is checked before the first table is asked for.
    """
    path = check_output(path, force)
    count = 0
    with replacing(path, force=force) as scratch, scratch.open("wb") as file:
        tables: Iterator[pa.Table] = iter([batches] if isinstance(batches, pa.Table) else batches)
        if path.suffix.lower() == ".csv":
            for position, table in enumerate(tables):
                _write_csv(table, file, header=position == 0)
                count += len(table)
        else:
            from pyarrow import parquet

            first = next(tables, pa.table({}))
            with parquet.ParquetWriter(file, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table.cast(first.schema))
                    count += len(table)
    return count


def readable_times(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Timestamps in the coarsest unit that holds them, so that they print with no idle zeros."""
    if pa.types.is_timestamp(column.type):
        for unit in ("s", "ms", "us"):
            with suppress(pa.ArrowInvalid):
                return column.cast(pa.timestamp(unit, column.type.tz))
    return column


def _write_csv(table: pa.Table, file: BinaryIO, header: bool) -> None:
    if header:
        names = _inert(pa.array(table.column_names, pa.string()))
        _write_csv(pa.table([pa.array([name]) for name in names], table.column_names), file, False)
    columns = [_inert(c) if is_text(c) else readable_times(c) for c in table.columns]
    # pyarrow quotes either all text or none of it.
    special = (pc.match_substring_regex(c, '[",\r\n]') for c in columns if is_text(c))
    style = "needed" if any(pc.any(cells).as_py() for cells in special) else "none"
    options = csv.WriteOptions(include_header=False, quoting_style=style)
    try:
        csv.write_csv(pa.table(columns, table.column_names), file, options)
    except pa.ArrowInvalid as error:
        raise InputError(f"A column cannot be written as CSV ({error}). Write .parquet.") from None


def _inert(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.replace_substring_regex(text, rf"^(\s*(?:{FORMULA}))", r"'\1")
