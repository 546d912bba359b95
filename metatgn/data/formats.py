"""Formats that one call of a library turns into a table, or into text that reads as one."""

import io
from pathlib import Path

import pyarrow as pa

from metatgn.data.files import File, codec, decoding, native_copy
from metatgn.data.tables import MemoryTable
from metatgn.errors import InputError

JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
UNIT_SEPARATOR = "\x1f"


def json_lines(file: File, encoding: str) -> MemoryTable:
    from pyarrow import json

    try:
        table = json.read_json(pa.BufferReader(_utf8(_text(file, encoding))))
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{file.path} cannot be read as JSON Lines: {error}. It needs one object on each line, "
            "and each key either always as a number or always as text."
        ) from None
    return MemoryTable(table.flatten(), str(file.path))


def parquet_folder(folder: Path) -> MemoryTable:
    """With a column for each key of subfolders such as day=1."""
    from pyarrow import parquet

    try:
        return MemoryTable(parquet.read_table(folder), str(folder))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{folder} cannot be read as one Parquet table: {error}") from None


def workbook_as_csv(file: File) -> File:
    """As text, a sheet may have titles and blank rows like any other table."""
    import pandas as pd
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            file.path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    except (CalamineError, ValueError) as error:
        raise InputError(f"{file.path} cannot be read as a workbook: {error}") from None
    filled = {name: sheet for name, sheet in sheets.items() if sheet.size}
    if len(filled) > 1:
        raise InputError(
            f"{file.path} has {len(filled)} sheets with cells: {', '.join(filled)}. Save the one "
            "that is meant as a file of its own."
        )
    text = "".join(sheet.to_csv(header=False, index=False) for sheet in filled.values())
    return File(file.path, _utf8(text))


def with_short_separator(file: File, separator: str, encoding: str) -> File:
    """The file in UTF-8, with `UNIT_SEPARATOR` for one such as ::, which no parser takes."""
    return File(file.path, _utf8(_text(file, encoding).replace(separator, UNIT_SEPARATOR)))


def _text(file: File, encoding: str) -> str:
    with decoding(file.path, encoding), file.open() as stream:
        return stream.read().decode(codec(encoding)).removeprefix("\ufeff")


def _utf8(text: str) -> pa.Buffer:
    return native_copy(io.BytesIO(text.encode()))
