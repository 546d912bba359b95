"""Tables that are made of others. An error still names the file and line of its cell."""

from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data.cells import is_text
from metatgn.data.limits import check_table_size
from metatgn.data.tables import Table
from metatgn.errors import InputError

_HEAD_ROWS = 200


class SeveralTables(Table):
    """Files with the same columns, in any order, one after another."""

    def __init__(self, parts: Sequence[Table], title: str) -> None:
        first = parts[0]
        self.title, self._parts = title, parts
        self.names, self.delimiter, self.preamble = first.names, first.delimiter, first.preamble
        self._starts = np.zeros(1, int)
        for part in parts:
            if {part.find(name, self.names) for name in self.names} != set(part.names):
                like = f"Each file needs those of {first.title}: {', '.join(self.names[:12])}."
                raise part.missing("header like the others", like)

    def head(self) -> pa.Table:
        heads: list[pa.Table] = []
        for part in self._parts:
            if sum(map(len, heads)) < _HEAD_ROWS:
                heads.append(part.head().select(self._in(part, self.names)))
        return self._joined(heads, self.names)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> pa.Table:
        # Numbers stay text, as each file alone might prove another decimal mark.
        tables = [part.read(self._in(part, names)) for part in self._parts]
        self._starts = np.cumsum([0, *map(len, tables)])
        check_table_size(self._starts[-1], len(names), self.title)
        return self._joined(tables, names)

    def row(self, index: int) -> str:
        number = int(np.searchsorted(self._starts, index, "right")) - 1
        part = self._parts[number]
        return f"{part.title}, {part.row(index - self._starts[number])}"

    def _in(self, part: Table, names: Collection[str]) -> list[str]:
        return [part.find(name, self.names) or name for name in names]

    def _joined(self, tables: list[pa.Table], names: Sequence[str]) -> pa.Table:
        tables = [table.rename_columns(names) for table in tables]
        try:
            return pa.concat_tables(tables, promote_options="permissive")
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(
                f"{self.title}: the files give a column different types. {error}"
            ) from None


class CompleteRows(Table):
    """A table without the rows that have a blank in any of the `needed` columns."""

    def __init__(self, table: Table, needed: Sequence[str]) -> None:
        self._table, self._needed = table, needed
        self.title, self.names = table.title, table.names
        self.delimiter, self.preamble = table.delimiter, table.preamble
        self._kept = np.empty(0, int)
        self.skipped = 0
        """How many rows the latest `read` left out."""

    def head(self) -> pa.Table:
        return self._table.head()

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> pa.Table:
        columns = self._table.read([*dict.fromkeys([*names, *self._needed])], numeric)
        complete = reduce(np.logical_and, (_is_filled(columns[name]) for name in self._needed))
        self._kept, self.skipped = np.flatnonzero(complete), int((~complete).sum())
        return columns.select(names).filter(complete)

    def row(self, index: int) -> str:
        return self._table.row(int(self._kept[index]))


def _is_filled(column: pa.ChunkedArray) -> np.ndarray:
    if is_text(column):
        return pc.match_substring_regex(column, r"\S").fill_null(False).to_numpy()
    return ~column.is_null(nan_is_null=True).to_numpy()
