"""Opens whatever the user has as a table."""

import glob
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import pyarrow as pa

from metatgn.data import formats
from metatgn.data.delimited import DelimitedTable
from metatgn.data.files import File, native_copy
from metatgn.data.ids import read_id_column
from metatgn.data.names import ID_NAMES, name_key
from metatgn.data.records import as_columns
from metatgn.data.schema import numbered_columns
from metatgn.data.tables import MemoryTable, ParquetTable, Table
from metatgn.data.views import SeveralTables
from metatgn.errors import InputError
from metatgn.progress import Progress, silent

if TYPE_CHECKING:
    import pandas as pd

type Source = (
    str | os.PathLike[str] | pd.DataFrame | pd.Series | pa.Table | Mapping[str, Any] | Sequence[Any]
)
"""The path of a file or a folder, a pattern of paths, a list of paths, or "-" for standard input;
a pandas or polars DataFrame, a pyarrow Table or any Arrow stream; a dict of columns, one record or
a list of records; or a PyG `TemporalData`."""

STANDARD_INPUT = "-"
_TITLE_LINES = 6


def open_table(
    source: Source,
    expected: Collection[str] | None,
    encoding: str | None = None,
    progress: Progress = silent,
    sep: str | None = None,
) -> Table:
    """`expected` holds the keys of names that mark a header; with None, text has no header."""
    if sep is not None and (not sep or re.search(r'["\r\n]', sep)):
        raise InputError(f"--sep takes the text between cells, such as ';' or '::', not {sep!r}.")
    if names_files(source):
        given: Any = [source] if isinstance(source, str | os.PathLike) else source
        paths = [path for name in given for path in _expanded(Path(name))]
        sep = "\t" if sep == r"\t" else sep
        tables = [_open_path(path, expected, encoding or "utf-8", progress, sep) for path in paths]
        if len(tables) == 1:
            return tables[0]
        return SeveralTables(tables, f"The table of {len(tables):,} files")
    if is_temporal_data(source):
        return MemoryTable(_temporal_data_columns(source))
    if hasattr(source, "iloc"):
        return MemoryTable(source if getattr(source, "ndim", 2) == 2 else as_columns(source))
    if hasattr(source, "__arrow_c_stream__"):
        return MemoryTable(pa.table(source))
    return MemoryTable(as_columns(source))


def names_files(source: object) -> bool:
    """A list of texts is one record, unless each is the path of a file or a folder."""
    if isinstance(source, list | tuple) and source:
        return all(
            isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.exists(item))  # noqa: PTH110
            for item in source
        )
    return isinstance(source, str | os.PathLike)


def is_empty_file(source: object) -> bool:
    """That is how a script writes a list with nothing on it."""
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    return bool(path and path.is_file() and not path.stat().st_size)


def _expanded(path: Path) -> list[Path]:
    """The files that a folder or a pattern stands for. A folder of Parquet parts stays whole."""
    if path.is_dir():
        files = sorted(file for file in path.rglob("*") if _is_table(file, path))
        if files and all(file.suffix.lower() in formats.PARQUET for file in files):
            return [path]
    elif re.search(r"[*?[]", str(path)) and not path.exists():
        files = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    else:
        return [path]
    if not files:
        raise InputError(f"{path} has no files. Check the path.")
    return files


def _is_table(file: Path, folder: Path) -> bool:
    """Not so are hidden files, markers such as _SUCCESS, a spreadsheet's locks, and a README."""
    names = file.relative_to(folder).parts
    is_aside = any(name.lower().startswith((".", "_", "~$", "readme")) for name in names)
    return file.is_file() and not is_aside


def _open_path(
    path: Path, expected: Collection[str] | None, encoding: str, progress: Progress, sep: str | None
) -> Table:
    if str(path) == STANDARD_INPUT:
        file = File(Path("standard input"), _bytes_of(sys.stdin))
    elif path.is_dir():
        return formats.parquet_folder(path)
    else:
        file = File(path)
    if path.suffix.lower() in formats.PARQUET:
        return ParquetTable(path)
    if file.suffix in formats.JSON_LINES:
        return formats.json_lines(file, encoding)
    if file.suffix in formats.WORKBOOKS:
        file, encoding, sep = formats.workbook_as_csv(file), "utf-8", ","
    return DelimitedTable(file, expected, encoding, progress, sep)


@lru_cache(maxsize=1)
def _bytes_of(stream: TextIO) -> pa.Buffer:
    """Standard input can be read only once, and a command may open its table twice."""
    return native_copy(stream.buffer)


def is_temporal_data(source: object) -> bool:
    # By name, because importing PyG would import torch.
    return any(kind.__name__ == "TemporalData" for kind in type(source).__mro__)


def read_ids(source: Source, *, names: Iterable[str] = (), encoding: str | None = None) -> pa.Array:
    """The ids of a one-column table, in order.

    A usual name, such as `id` or `user`, or one of `names`, is a header if it comes first or after
    nothing but titles.
    """
    table = open_table(source, None, encoding)
    columns = table.read(table.names)
    filled = [name for name in table.names if columns[name].null_count < len(columns)]
    if len(filled) > 1:
        raise InputError(f"{table.title} has {len(filled)} columns. List one id on each line.")
    ids = pa.array([], pa.string())
    for name in filled:
        with table.locating_errors(name):
            codes, values = read_id_column(columns[name])
        ids = values.take(codes).cast(pa.string())
    if not table.has_header:
        ids = ids[_header_lines(ids[:_TITLE_LINES].to_pylist(), names) :]
    if not len(ids):
        raise InputError(f"{table.title} lists no ids.")
    return ids


def _header_lines(first: list[str], names: Iterable[str]) -> int:
    headers = ID_NAMES | {name_key(name) for name in names if not name.isdigit()}
    for count, line in enumerate(first, 1):
        if name_key(line) in headers:
            return count
        if " " not in line:
            break
    return 0


def _temporal_data_columns(data: Any) -> dict[str, Any]:
    fields = {"src": "src", "dst": "dst", "t": "time", "y": "label", "msg": "msg"}
    columns = {
        name: data[key].detach().cpu().numpy() for key, name in fields.items() if key in data
    }
    if (messages := columns.pop("msg", None)) is not None:
        messages = messages.reshape(len(messages), -1)
        names = (column.name for column in numbered_columns(messages.shape[1]))
        columns |= zip(names, messages.T, strict=True)
    return columns
