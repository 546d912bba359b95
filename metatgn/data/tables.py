"""What the importer needs of a table, whatever its format; and tables that are already typed."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from metatgn.data.cells import BLANK_CELL, BadCell
from metatgn.data.limits import check_table_size
from metatgn.data.names import name_key
from metatgn.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_MANY_COLUMNS = 16
_UNTYPED_TEXT = pa.null(), pa.string_view()


class Table(ABC):
    """Named columns of cells. With no header, the names are the positions "0", "1", ..."""

    title: str
    names: list[str]
    preamble: Sequence[str] = ()
    delimiter: str | None = None

    @abstractmethod
    def head(self) -> pa.Table:
        """The first rows."""

    @abstractmethod
    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> pa.Table:
        """These columns. Those in `numeric` may come as float32, to save memory."""

    def row(self, index: int) -> str:
        """How the user finds the row at `index`."""
        return f"row {index + 1}"

    @property
    def has_header(self) -> bool:
        return any(name != str(position) for position, name in enumerate(self.names))

    def find(self, name: str, known: Collection[str] = ()) -> str | None:
        """The column of this name, in whatever letter case and punctuation.

        A repeated name is an error, unless the `known` header repeats it too.
        """
        matches = [name] if name in self.names else self._by_key.get(name_key(name), [])
        second = f"{name} (2)"
        if len(matches) > 1 or (second in self.names and second not in known):
            raise InputError(f"{self.title} has several columns named {name!r}. Rename one.")
        return matches[0] if matches else None

    def missing(self, what: str, fix: str) -> InputError:
        """The error for a column that is not there."""
        listed = ", ".join(name[:40] for name in self.names[:12])
        if len(self.names) > 12:
            listed += ", ..."
        found = f"Its columns are {listed}" if self.has_header else "It has no header"
        count = "1 column" if len(self.names) == 1 else f"{len(self.names)} columns"
        return InputError(f"{self.title} ({count}) has no {what}. {found}. {fix}")

    @contextmanager
    def locating_errors(self, name: str, if_blank: str = "") -> Iterator[None]:
        """Turn a bad cell of the column `name` into a message that says where it is."""
        try:
            yield
        except BadCell as error:
            place = f"{self.title}, {self.row(error.index)}, column {name}"
            advice = if_blank if str(error) == BLANK_CELL else ""
            raise InputError(f"{place}: {error}{advice}") from None
        except (pa.ArrowNotImplementedError, pa.ArrowTypeError):
            raise InputError(
                f"{self.title}, column {name}: its type cannot be used here. "
                "Each cell must be one number, date or text."
            ) from None

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        by_key: dict[str, list[str]] = {}
        for name in self.names:
            by_key.setdefault(name_key(name) or name, []).append(name)
        return by_key


def distinct_names(header: Sequence[object]) -> list[str]:
    """Names for a header's columns: a blank one is its position, a repeated one is counted."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header):
        name = written = str(cell).strip() or str(position)
        copies = 1
        while name in names:
            copies += 1
            name = f"{written} ({copies})"
        names[name] = None
    return list(names)


class MemoryTable(Table):
    """A pandas DataFrame, a pyarrow Table, or a dict of columns."""

    def __init__(self, source: Any, title: str = "The table") -> None:
        self.title = title
        if isinstance(source, pa.Table):
            header, columns = source.column_names, source.columns
        elif hasattr(source, "iloc") and source.shape[1] > _MANY_COLUMNS:
            header, columns = source.columns.to_list(), _frame_columns(source)
        else:
            pairs = list(source.items())
            header, columns = [name for name, _ in pairs], [column for _, column in pairs]
        self.names = distinct_names(header)
        try:
            self._table = pa.table([to_arrow(column) for column in columns], self.names)
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"{title} has columns that cannot be read: {error}.") from None
        check_table_size(len(self._table), 0, self.title)

    def head(self) -> pa.Table:
        return self._table[:200]

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> pa.Table:
        return self._table.select(names)


class ParquetTable(Table):
    """A Parquet file, of which only the columns in use are read."""

    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self.title = str(path)
        with self._reading():
            self._file = parquet.ParquetFile(path)
        self._stored = self._file.schema_arrow.names
        self.names = distinct_names(self._stored)
        check_table_size(self._file.metadata.num_rows, 0, self.title)

    def head(self) -> pa.Table:
        with self._reading():
            first = next(self._file.iter_batches(200), None)
        table = self._file.schema_arrow.empty_table() if first is None else first
        return pa.table([to_arrow(column) for column in table.columns], self.names)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> pa.Table:
        # The cells themselves have yet to be read, which takes about as much again.
        check_table_size(self._file.metadata.num_rows, 2 * len(names), self.title)
        stored = [self._stored[self.names.index(name)] for name in names]
        with self._reading():
            table = self._file.read(stored)
            return pa.table([to_arrow(table[name]) for name in stored], list(names))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
            raise InputError(f"{self.title} cannot be read as Parquet: {error}") from None


def to_arrow(cells: Any) -> pa.ChunkedArray:
    """A list, an array or a Series as a column of a plain type."""
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        try:
            cells = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            # Mixed types, or integers beyond 64 bits.
            import pandas as pd

            cells = pa.array([None if pd.isna(cell) is True else str(cell) for cell in cells])
    if pa.types.is_dictionary(kind := cells.type):
        plain = pa.string() if kind.value_type in _UNTYPED_TEXT else kind.value_type
        cells = cells.cast(pa.dictionary(kind.index_type, plain)).cast(plain)
    if cells.type in _UNTYPED_TEXT:
        cells = cells.cast(pa.string())
    if getattr(cells.type, "value_type", None) == pa.string_view():
        cells = cells.cast(pa.large_list(pa.string()))
    return pa.chunked_array([cells]) if isinstance(cells, pa.Array) else cells


def _frame_columns(frame: "pd.DataFrame") -> list[Any]:
    """The columns of a wide frame. Floats of one type come at once: a Series is slow to make."""
    columns: dict[int, Any] = {}
    dtypes = frame.dtypes.to_numpy()
    for dtype in map(np.dtype, ("float32", "float64")):
        if positions := [k for k, other in enumerate(dtypes) if other is dtype]:
            columns |= zip(positions, frame.iloc[:, positions].to_numpy().T, strict=True)
    return [columns[k] if k in columns else frame.iloc[:, k] for k in range(len(dtypes))]
