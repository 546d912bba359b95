"""Text tables. The first lines give the delimiter and the header; pyarrow parses the rest."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import chain, dropwhile, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from metatgn.data.cells import is_text, text_bytes
from metatgn.data.files import File
from metatgn.data.limits import check_table_size
from metatgn.data.names import name_key
from metatgn.data.schema import numbered_columns
from metatgn.data.tables import Table, distinct_names
from metatgn.errors import InputError
from metatgn.progress import Progress
from metatgn.resources import available_memory

JODIE_FEATURES = "comma_separated_list_of_features"
STREAMED_BYTES = 500_000_000

_HEAD_LINES = 250
_MEMORY_PER_BYTE = 50
"""The most that an import takes for each byte of a file, which is when cells are one digit long."""
# Fed to the parser after the last line: it becomes part of a cell only inside an open quote.
_END = "\uffff"


class _EndlessCell(Exception):
    """The row on this line has a cell that runs on."""


class _Record(NamedTuple):
    """A row that is not blank, and the number of lines before it."""

    offset: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_value(self) -> bool:
        """Whether some cell is a number or a date, which a column's name seldom is."""
        return any(map(_is_value, self.cells))


def _is_value(cell: str) -> bool:
    digits, letters = sum(map(str.isdigit, cell)), sum(map(str.isalpha, cell))
    return digits > min(letters, 3)


class DelimitedTable(Table):
    """A file of cells separated by commas, tabs, semicolons, bars or spaces.

    `expected` holds the keys of names that a header would have. With None there is no header.
    """

    delimiter: str

    def __init__(
        self, file: File, expected: Collection[str] | None, encoding: str, progress: Progress
    ) -> None:
        self.title, self.file, self._progress = str(file.path), file, progress
        try:
            self._encoding = codecs.lookup(encoding).name.removesuffix("-sig")
            "".encode(encoding)
        except LookupError:
            raise InputError(f"--encoding {encoding} is not known. Try utf-16 or cp1252.") from None
        with self._text() as text:
            lines = list(islice(text, _HEAD_LINES)) or [""]
            self.delimiter = "," if expected is None else _delimiter(lines)
            records = list(_records(lines, self.delimiter))
        if not records:
            raise InputError(f"{self.title} is empty.")

        header, body = (None, records) if expected is None else _divide(records, expected)
        self._offset = body[0].offset if body else len(lines)
        top = header.offset if header else self._offset
        self.preamble = [line.strip() for line in lines[:top] if line.strip()]
        self.names = distinct_names(_header_cells(header, body))
        self._head = [record.cells for record in body if len(record.cells) == len(self.names)]
        self._empty = not body
        self._aligned = self.delimiter == " " and any(
            "\t" in line or "  " in line for line in lines[self._offset :]
        )

    def head(self) -> pa.Table:
        columns = [[row[k] or None for row in self._head] for k in range(len(self.names))]
        return pa.table([pa.array(column, pa.string()) for column in columns], self.names)

    def read(self, names: Sequence[str], numeric: Collection[str] = ()) -> pa.Table:
        if self._empty:
            return self.head().select(names)
        if self._aligned:
            return self._parse_aligned(names)
        if numeric:
            with suppress(pa.ArrowInvalid):
                return self._parse(names, numeric)
        try:
            return self._parse(names, ())
        except pa.ArrowInvalid as error:
            if self.delimiter == " ":
                return self._parse_aligned(names)
            self._refuse_ragged_row()
            raise InputError(f"{self.title} cannot be parsed: {error}") from None

    def row(self, index: int) -> str:
        with self._body() as records:
            return f"line {next(islice(records, index, None)).offset + 1}"

    def _parse(self, names: Sequence[str], numeric: Collection[str]) -> pa.Table:
        def on_ragged(row: arrow_csv.InvalidRow) -> str:
            return "error" if row.text.strip(f' \t"{self.delimiter}') else "skip"

        types = {name: pa.float32() if name in numeric else pa.string() for name in self.names}
        task, batches, count, last = f"Reading {self.file.path.name}", [], 0, None
        # Reading at once uses all cores. Streaming bounds memory and stops at the limits.
        size = self.file.size
        streamed = size is None or size > min(STREAMED_BYTES, available_memory() / _MEMORY_PER_BYTE)
        self._progress(task, 0, None)
        with self._decoding(), self.file.open() as stream:
            parsed = (arrow_csv.open_csv if streamed else arrow_csv.read_csv)(
                stream,
                arrow_csv.ReadOptions(
                    column_names=self.names,
                    skip_rows=self._offset,
                    block_size=max(1 << 20, len(self.names) << 14),
                    encoding=self._encoding,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
                ),
                arrow_csv.ConvertOptions(
                    column_types=types, null_values=[""], strings_can_be_null=True
                ),
            )
            for batch in parsed if streamed else parsed.to_batches():
                batch = _without_blank_rows(batch)
                self._refuse_swallowed_rows(batch, count)
                batches.append(batch.select(names))
                count += len(batch)
                last = batch.columns[-1][-1].as_py() if len(batch) else last
                check_table_size(count, len(names), self.title)
                self._progress(task, count, None)
        self._progress(task, count, count)
        # pyarrow lets a quote that never closes swallow the rest of the file.
        if isinstance(last, str) and ("\n" in last or "\r" in last):
            self._refuse_ragged_row()
        return pa.Table.from_batches(batches) if batches else self.head().select(names)[:0]

    def _parse_aligned(self, names: Sequence[str]) -> pa.Table:
        """Columns separated by runs of spaces, which pyarrow does not parse."""
        import pandas as pd

        # pandas would pad a short row, and make an index of a long one.
        self._refuse_ragged_row()
        with self._text() as text:
            frame = pd.read_csv(
                text,
                sep=r"\s+",
                names=self.names,
                skiprows=self._offset,
                dtype=str,
                na_filter=False,
            )
        check_table_size(len(frame), len(names), self.title)
        table = pa.Table.from_pandas(frame, preserve_index=False)
        self._refuse_swallowed_rows(table.combine_chunks().to_batches()[0], 0)
        return table.select(names)

    def _refuse_swallowed_rows(self, batch: pa.RecordBatch, first_row: int) -> None:
        """Raise if a quoted cell holds further rows: two stray quotes look like one long cell."""
        for position, column in enumerate(batch.columns):
            if not is_text(column) or text_bytes(column).min(initial=255) > ord("\r"):
                continue
            broken = pc.match_substring_regex(column, r"[\r\n]")
            wide = pc.greater_equal(pc.count_substring(column, self.delimiter), len(self.names) - 1)
            suspects = np.flatnonzero(pc.and_(broken, wide).fill_null(False))
            for row, cells in zip(suspects, batch.take(suspects).to_pylist(), strict=True):
                if self._hides_a_row(
                    ["" if c is None else str(c) for c in cells.values()], position
                ):
                    self._refuse_ragged_row()
                    line = self.row(first_row + int(row))
                    raise InputError(
                        f"{self.title}, {line}: a quote opens here, and takes the rows after it "
                        "into one cell. Remove it, or write the cell in quotes with its own quote "
                        "doubled."
                    )

    def _hides_a_row(self, cells: list[str], position: int) -> bool:
        """Whether the line after a break in this cell is a whole row, with its time in place."""
        _, *lines = "\n".join(cells[position].splitlines()).split("\n")
        if not lines:
            return False
        rows = [line.split(self.delimiter) for line in lines]
        rows[-1] += cells[position + 1 :]
        # The columns that always hold a number or a date. The time is one of them.
        others = [*self._head[:20]] or [cells]
        valued = [
            k for k in range(len(cells)) if k != position and all(_is_value(r[k]) for r in others)
        ]
        return any(
            len(row) == len(cells) and all(_is_value(row[k]) for k in valued) for row in rows
        )

    def _refuse_ragged_row(self) -> None:
        """Raise for the first row that has the wrong width or a quote that is never closed."""
        with self._body() as records:
            for offset, cells in records:
                if cells[-1].endswith(_END):
                    problem = "a quote opens here and never closes. Close or remove it."
                elif len(cells) != len(self.names):
                    problem = (
                        f"the row has {len(cells)} cell(s), not {len(self.names)}. Complete or "
                        "remove it, and put quotes around text that holds the delimiter."
                    )
                else:
                    continue
                if cells != [_END]:
                    raise InputError(f"{self.title}, line {offset + 1}: {problem}")

    @contextmanager
    def _body(self) -> Iterator[Iterator[_Record]]:
        """The data rows with their lines, then `_END`. Slow: only a message needs them."""
        with self._text() as text:
            records = _records(chain(text, [_END]), self.delimiter)
            yield (record for record in records if record.offset >= self._offset)

    @contextmanager
    def _text(self) -> Iterator[io.TextIOWrapper]:
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding
        with self._decoding(), self.file.open() as stream:
            yield io.TextIOWrapper(stream, encoding, newline="")

    @contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise InputError(
                f"{self.title} is not {self._encoding} text. Name its encoding with --encoding, "
                "such as cp1252 or utf-16."
            ) from None
        except _EndlessCell as line:
            raise InputError(
                f"{self.title}, line {line}: a quote opens here and never closes, or a cell is "
                "longer than 128 KB. Close the quote or shorten the cell."
            ) from None


def _records(lines: Iterable[str], delimiter: str) -> Iterator[_Record]:
    spaced = delimiter == " "
    if spaced:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced)
    offset = 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield _Record(offset, cells)
            offset = reader.line_num
    except csv.Error:
        # The one error of this lenient reader is a cell beyond its limit of 128 KB.
        raise _EndlessCell(offset + 1) from None


def _usual_width(records: Sequence[_Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Titles lose a tie."""
    widths = Counter(len(record.cells) for record in reversed(records))
    return widths.most_common(1)[0] if records else (0, 0)


def _delimiter(lines: list[str]) -> str:
    """The mark that divides the most lines evenly. Spaces, common in cells, come last."""
    shapes = {mark: _usual_width(list(_records(lines, mark))) for mark in "\t;,|"}
    scores = {mark: (min(width, 3), rows) for mark, (width, rows) in shapes.items()}
    best = max(scores, key=scores.__getitem__)
    spaced = _usual_width(list(_records(lines, " ")))[0]
    # KONECT and others separate some columns by tabs and some by spaces.
    mixed = best == "\t" and lines[0].startswith("%") and spaced > shapes[best][0]
    return " " if spaced > 1 and (mixed or shapes[best][0] < 2) else best


def _divide(
    records: list[_Record], expected: Collection[str]
) -> tuple[_Record | None, list[_Record]]:
    """The header, if there is one, and the data rows. Titles and comments are neither."""
    width = _usual_width(records)[0]
    enough = min(width, 3)

    def fit(record: _Record) -> tuple[int, bool, int]:
        known = sum(name_key(cell) in expected for cell in record.cells)
        return known, len(record.cells) == width, record.filled

    def is_comment(record: _Record) -> bool:
        # "#" also heads a column of row numbers.
        return record.cells[0] in ("%", "#") and (len(record.cells) != width or not fit(record)[0])

    def may_be_header(record: _Record) -> bool:
        if not record.has_value:
            return record.filled >= min(width, 2)
        # A header with numbers among its names gives itself away by its other names.
        first = name_key(record.cells[0])
        return fit(record)[0] >= enough or (first in expected and first.endswith("id"))

    records = list(dropwhile(is_comment, records))
    valued = [k for k, record in enumerate(records) if record.has_value and record.filled > 1]
    first_row = next((k for k in valued if records[k].filled >= enough), len(records))
    headers = list(filter(may_be_header, records[: first_row + 1]))
    if not headers:
        return None, records[min(valued, default=0) :]
    header = max(headers, key=fit)
    return header, records[records.index(header) + 1 :]


def _header_cells(header: _Record | None, body: list[_Record]) -> list[str]:
    width = _usual_width(body)[0]
    if header is None:
        return [""] * width
    cells = header.cells
    if JODIE_FEATURES in cells:
        start = cells.index(JODIE_FEATURES)
        return cells[:start] + [column.name for column in numbered_columns(width - start)]
    # The header and the rows may differ in their trailing delimiters.
    shorter = min(width, len(cells))
    if body and not any(any(record.cells[shorter:]) for record in (header, *body)):
        return (cells + [""] * width)[:width]
    return cells


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    if not batch.column(0).null_count:
        return batch
    filled = [
        pc.match_substring_regex(c, r"\S").fill_null(False) if is_text(c) else c.is_valid()
        for c in batch.columns
    ]
    return batch.filter(reduce(pc.or_, filled))
