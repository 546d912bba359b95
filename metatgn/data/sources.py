"""Opens whatever the user has as a table."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from metatgn.data.delimited import DelimitedTable
from metatgn.data.files import File
from metatgn.data.ids import read_id_column
from metatgn.data.names import ID_NAMES, name_key
from metatgn.data.records import as_columns
from metatgn.data.schema import numbered_columns
from metatgn.data.tables import MemoryTable, ParquetTable, Table
from metatgn.errors import InputError
from metatgn.progress import Progress, silent

if TYPE_CHECKING:
    import pandas as pd

type Source = (
    str | os.PathLike[str] | pd.DataFrame | pd.Series | pa.Table | Mapping[str, Any] | Sequence[Any]
)
"""A path, a pandas DataFrame, a pyarrow Table, a dict of columns, one record or a list of records,
or a PyG `TemporalData`."""

_TITLE_LINES = 6


def open_table(
    source: Source,
    expected: Collection[str] | None,
    encoding: str | None = None,
    progress: Progress = silent,
) -> Table:
    """`expected` holds the keys of names that mark a header; with None, text has no header."""
    if isinstance(source, str | os.PathLike):
        file = File(Path(source))
        if file.path.suffix.lower() in (".parquet", ".pq"):
            return ParquetTable(file.path)
        return DelimitedTable(file, expected, encoding or "utf-8", progress)
    if is_temporal_data(source):
        return MemoryTable(_temporal_data_columns(source))
    if isinstance(source, pa.Table) or (hasattr(source, "iloc") and source.ndim == 2):  # type: ignore[union-attr]
        return MemoryTable(source)
    return MemoryTable(as_columns(source))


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
