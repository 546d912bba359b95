"""What the first lines of a text table show: its delimiter, its header, and its first row."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from metatgn.data.names import name_key
from metatgn.data.schema import numbered_columns

_JODIE_FEATURES = "comma_separated_list_of_features"


class EndlessCell(Exception):
    """The row on this line has a cell that runs on."""


class Record(NamedTuple):
    """A row that is not blank, and the number of lines before it."""

    offset: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_value(self) -> bool:
        """Whether some cell is a number or a date, which a column's name seldom is."""
        return any(map(is_value, self.cells))


def is_value(cell: str) -> bool:
    digits, letters = sum(map(str.isdigit, cell)), sum(map(str.isalpha, cell))
    return digits > min(letters, 3)


def read_records(lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    spaced = delimiter == " "
    if spaced:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=spaced)
    offset = 0
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Record(offset, cells)
            offset = reader.line_num
    except csv.Error:
        # The one error of this lenient reader is a cell beyond its limit of 128 KB.
        raise EndlessCell(offset + 1) from None


def _usual_width(records: Sequence[Record]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Titles lose a tie."""
    widths = Counter(len(record.cells) for record in reversed(records))
    return widths.most_common(1)[0] if records else (0, 0)


def find_delimiter(lines: list[str]) -> str:
    """The mark that divides the most lines evenly. Spaces, common in cells, come last."""
    if re.fullmatch(r"([^,;\t|:]+::){2}.*\s*", lines[0]):  # MovieLens and its like
        return "::"
    shapes = {mark: _usual_width(list(read_records(lines, mark))) for mark in "\t;,|"}
    filled = sum(bool(line.strip()) for line in lines)
    scores = {
        mark: (width > 1 and rows == filled, min(width, 3), rows)
        for mark, (width, rows) in shapes.items()
    }
    best = max(scores, key=scores.__getitem__)
    spaced = _usual_width(list(read_records(lines, " ")))[0]
    # KONECT and others separate some columns by tabs and some by spaces.
    mixed = best == "\t" and lines[0].startswith("%") and spaced > shapes[best][0]
    return " " if spaced > 1 and (mixed or shapes[best][0] < 2) else best


def divide(records: list[Record], expected: Collection[str]) -> tuple[Record | None, list[Record]]:
    """The header, if there is one, and the data rows. Titles and comments are neither."""
    width = _usual_width(records)[0]
    enough = min(width, 3)

    def fit(record: Record) -> tuple[int, bool, int]:
        known = sum(name_key(cell) in expected for cell in record.cells)
        return known, len(record.cells) == width, record.filled

    def is_comment(record: Record) -> bool:
        # "#" also heads a column of row numbers.
        return record.cells[0] in ("%", "#") and (len(record.cells) != width or not fit(record)[0])

    def may_be_header(record: Record) -> bool:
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


def header_cells(header: Record | None, body: list[Record]) -> list[str]:
    width = _usual_width(body)[0]
    if header is None:
        return [""] * width
    cells = header.cells
    if _JODIE_FEATURES in cells:
        start = cells.index(_JODIE_FEATURES)
        return cells[:start] + [column.name for column in numbered_columns(width - start)]
    # The header and the rows may differ in their trailing delimiters.
    shorter = min(width, len(cells))
    if body and not any(any(record.cells[shorter:]) for record in (header, *body)):
        return (cells + [""] * width)[:width]
    return cells
