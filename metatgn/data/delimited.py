"""Text tables. The first lines give the delimiter and the header; pyarrow parses the rest.

pyarrow is never given a Python object, such as a callback or a Python buffer. Its threads may let
go of one while the interpreter exits, which aborts the process.
"""

import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from metatgn.data import sniffing
from metatgn.data.cells import is_text, text_bytes
from metatgn.data.files import File, codec, decoding, native_copy
from metatgn.data.formats import UNIT_SEPARATOR, with_short_separator
from metatgn.data.limits import check_table_size
from metatgn.data.sniffing import Record, is_value
from metatgn.data.tables import Table, distinct_names
from metatgn.errors import InputError
from metatgn.progress import Progress
from metatgn.resources import available_memory

STREAMED_BYTES = 500_000_000

_HEAD_LINES = 250
_CELLS_AT_ONCE = 2**18
_MEMORY_PER_BYTE = 50
"""The most that an import takes for each byte of a file, which is when cells are one digit long."""
# Fed to the parser after the last line: it becomes part of a cell only inside an open quote.
_END = "\uffff"


class DelimitedTable(Table):
    """A file of cells separated by commas, tabs, semicolons, bars or spaces.

    `expected` holds the keys of names that a header would have. With None there is no header.
    """

    delimiter: str

    def __init__(
        self,
        file: File,
        expected: Collection[str] | None,
        encoding: str,
        progress: Progress,
        delimiter: str | None = None,
    ) -> None:
        self.title, self.file, self._progress = str(file.path), file, progress
        self._encoding = codec(encoding)
        with self._text() as text:
            lines = list(islice(text, _HEAD_LINES)) or [""]
            delimiter = delimiter or ("," if expected is None else sniffing.find_delimiter(lines))
        if len(delimiter.encode()) > 1:
            self.file = with_short_separator(file, delimiter, encoding)
            self._encoding, lines = "utf-8", [s.replace(delimiter, UNIT_SEPARATOR) for s in lines]
            delimiter = UNIT_SEPARATOR
        self.delimiter = delimiter
        with self._decoding():
            records = list(sniffing.read_records(lines, delimiter))
        if not records:
            raise InputError(f"{self.title} is empty.")

        header, body = (None, records) if expected is None else sniffing.divide(records, expected)
        self._offset = body[0].offset if body else len(lines)
        top = header.offset if header else self._offset
        self.preamble = [line.strip() for line in lines[:top] if line.strip()]
        self.names = distinct_names(sniffing.header_cells(header, body))
        self._head = [record.cells for record in body if len(record.cells) == len(self.names)]
        self._empty = not body
        self._aligned = self.delimiter == " " and any(
            "\t" in line or "  " in line for line in lines[self._offset :]
        )

    def head(self) -> pa.Table:
        return pa.Table.from_batches([self._batch(self._head)])

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> pa.Table:
        if self._empty:
            return self.head().select(names)
        if not self._aligned:
            for as_floats in dict.fromkeys([frozenset(numeric), frozenset()]):
                with suppress(pa.ArrowInvalid):
                    return self._collect(self._parse(as_floats), names)
        return self._collect(self._parse_slowly(), names)

    def row(self, index: int) -> str:
        with self._body() as records:
            return f"line {next(islice(records, index, None)).offset + 1}"

    def _collect(self, parsed: Iterable[pa.RecordBatch], names: Sequence[str]) -> pa.Table:
        task, batches, count, last_cell = f"Reading {self.file.path.name}", [], 0, None
        self._progress(task, 0, None)
        for batch in map(_without_blank_rows, parsed):
            self._refuse_swallowed_rows(batch, count)
            batches.append(batch.select(names))
            count += len(batch)
            last_cell = batch.columns[-1][-1].as_py() if len(batch) else last_cell
            check_table_size(count, len(names), self.title)
            self._progress(task, count, None)
        self._progress(task, count, count)
        # pyarrow lets a quote that never closes swallow the rest of the file.
        if isinstance(last_cell, str) and ("\n" in last_cell or "\r" in last_cell):
            self._check_rows()
        return pa.Table.from_batches(batches) if batches else self.head().select(names)[:0]

    def _parse(self, numeric: Collection[str]) -> Iterator[pa.RecordBatch]:
        types = {name: pa.float32() if name in numeric else pa.string() for name in self.names}
        # Reading at once uses all cores. Streaming bounds memory and stops at the limits.
        size = self.file.size
        streamed = size is None or size > min(STREAMED_BYTES, available_memory() / _MEMORY_PER_BYTE)
        with self._decoding(), self.file.open() as stream:
            if self._encoding != "utf-8":
                transcoded = pa.transcoding_input_stream(stream, self._encoding, "utf-8")
                stream = pa.BufferReader(native_copy(transcoded))
            parsed = (arrow_csv.open_csv if streamed else arrow_csv.read_csv)(
                stream,
                arrow_csv.ReadOptions(
                    column_names=self.names,
                    skip_rows=self._offset,
                    block_size=max(1 << 20, len(self.names) << 14),
                ),
                arrow_csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                arrow_csv.ConvertOptions(
                    column_types=types, null_values=[""], strings_can_be_null=True
                ),
            )
            yield from parsed if streamed else parsed.to_batches()

    def _parse_slowly(self) -> Iterator[pa.RecordBatch]:
        """For what pyarrow does not take: runs of spaces, and rows of nothing but spaces."""
        rows = self._rows()
        while block := list(islice(rows, 1 + _CELLS_AT_ONCE // len(self.names))):
            yield self._batch(block)

    def _batch(self, rows: list[list[str]]) -> pa.RecordBatch:
        columns = [[row[k] or None for row in rows] for k in range(len(self.names))]
        return pa.record_batch([pa.array(column, pa.string()) for column in columns], self.names)

    def _rows(self) -> Iterator[list[str]]:
        """Raises at the first row that has the wrong width, or a quote that is never closed."""
        with self._body() as records:
            for offset, cells in records:
                if cells == [_END]:
                    return
                if cells[-1].endswith(_END):
                    problem = "a quote opens here and never closes. Close or remove it."
                elif len(cells) != len(self.names):
                    problem = (
                        f"the row has {len(cells)} cell(s), not {len(self.names)}. Complete or "
                        "remove it, and put quotes around text that holds the delimiter."
                    )
                else:
                    yield cells
                    continue
                raise InputError(f"{self.title}, line {offset + 1}: {problem}")

    def _check_rows(self) -> None:
        for _ in self._rows():
            pass

    def _refuse_swallowed_rows(self, batch: pa.RecordBatch, first_row: int) -> None:
        """Raise if a quoted cell holds further rows: two stray quotes look like one long cell."""
        for position, column in enumerate(batch.columns):
            if not is_text(column) or text_bytes(column).min(initial=255) > ord("\r"):
                continue
            broken = pc.match_substring_regex(column, r"[\r\n]")
            wide = pc.greater_equal(pc.count_substring(column, self.delimiter), len(self.names) - 1)
            suspects = np.flatnonzero(pc.and_(broken, wide).fill_null(False))
            for row, values in zip(suspects, batch.take(suspects).to_pylist(), strict=True):
                cells = ["" if value is None else str(value) for value in values.values()]
                if self._hides_a_row(cells, position):
                    self._check_rows()
                    line = self.row(first_row + int(row))
                    raise InputError(
                        f"{self.title}, {line}: a quote opens here, and takes the rows after it "
                        "into one cell. Remove it, or write the cell in quotes with its own quote "
                        "doubled."
                    )

    def _hides_a_row(self, cells: list[str], position: int) -> bool:
        """Whether a line after a break in this cell is a whole row, with its time in place."""
        rows = [line.split(self.delimiter) for line in cells[position].splitlines()[1:]]
        if rows:
            rows[-1] += cells[position + 1 :]
        # The columns that always hold a number or a date. The time is one of them.
        others, width = self._head[:20] or [cells], len(cells)
        valued = [k for k in range(width) if k != position and all(is_value(r[k]) for r in others)]
        return any(len(row) == width and all(is_value(row[k]) for k in valued) for row in rows)

    @contextmanager
    def _body(self) -> Iterator[Iterator[Record]]:
        """The data rows with their lines, then `_END`."""
        with self._text() as text:
            records = sniffing.read_records(chain(text, [_END]), self.delimiter)
            yield (record for record in records if record.offset >= self._offset)

    @contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        with self._decoding(), self.file.open() as stream:
            yield io.TextIOWrapper(stream, encoding, newline="")

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            with decoding(self.file.path, self._encoding):
                yield
        except sniffing.EndlessCell as line:
            raise InputError(
                f"{self.title}, line {line}: a quote opens here and never closes, or a cell is "
                "longer than 128 KB. Close the quote or shorten the cell."
            ) from None


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if batch.num_columns > 1 and not batch.column(0).null_count:
        return batch
    filled = [
        pc.match_substring_regex(c, r"\S").fill_null(False) if is_text(c) else c.is_valid()
        for c in batch.columns
    ]
    return batch.filter(reduce(pc.or_, filled))
