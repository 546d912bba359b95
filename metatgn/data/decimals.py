"""Whether a table's decimal mark is a point or a comma. "1,234" and "1.234" prove nothing."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data.cells import is_text, refuse
from metatgn.data.tables import Table
from metatgn.errors import InputError

_EITHER_MARK = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_LAST_MARK = re.compile(r"[-+]?[\d.,'\s]*([.,])\d+(e[-+]?\d+)?", re.IGNORECASE)


def find_mark(
    table: Table,
    columns: pa.Table,
    numeric: Sequence[str],
    given: str | None,
    earlier: str | None = None,
) -> str | None:
    """The mark of these numeric columns, if it is known. `earlier` is that of the dataset."""
    if mark := given_or_proved(given, [columns[name] for name in numeric]):
        return mark
    # A decimal comma is not assumed of comma-separated files, such as metatgn's own output.
    if earlier == "." or (earlier and table.delimiter not in (None, ",")):
        return earlier
    return _proved_by_later_cells(table, columns, numeric)


def given_or_proved(given: str | None, columns: Sequence[pa.ChunkedArray]) -> str | None:
    """The mark that the user gave, or else the one on which the first cells agree."""
    if given not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {given!r}.")
    cells = {cell.strip() for c in filter(is_text, columns) for cell in c[:200].to_pylist() if cell}
    found = (_LAST_MARK.fullmatch(cell) for cell in cells if not re.match(_EITHER_MARK, cell))
    marks = {match[1] for match in found if match and match[0].count(match[1]) == 1}
    return given or (marks.pop() if len(marks) == 1 else None)


def may_group_by_points(table: Table, column: pa.ChunkedArray) -> bool:
    """Whether there is a reason to doubt that the 1.250 in this column means 1.25.

    Where decimals take a comma, cells are separated by something else. And a program that writes
    1.25 as 1.250 does not also write 750 with no decimals.
    """
    if not is_text(column):
        return False
    if table.delimiter in (";", "\t", "|"):
        return True
    padded = _any_match(column, r"^\s*[-+]?[1-9]\d{0,2}\.\d\d0\s*$")
    return padded and _any_match(column, r"^\s*[-+]?\d{1,3}\s*$")


def _proved_by_later_cells(table: Table, columns: pa.Table, names: Sequence[str]) -> str | None:
    """A point if any cell proves it, and otherwise None. Raises if points could be either mark."""
    doubtful = {}
    for name in names:
        column = columns[name]
        if not is_text(column):
            continue
        pointed = column.filter(pc.match_substring(column, "."))
        either = pc.match_substring_regex(pointed, r"^\s*[-+]?[1-9]\d{0,2}(\.\d{3})+\s*$")
        if not pc.all(either, min_count=0).as_py():
            return "."
        if len(pointed) and may_group_by_points(table, column):
            doubtful[name] = column
    for name, column in doubtful.items():
        with table.locating_errors(name):
            refuse(
                pc.match_substring(column, ".").fill_null(False).to_numpy(),
                column,
                "could have a decimal point or a point between thousands, and no cell settles it. "
                "Pass --decimal . if it is a decimal point, or else --decimal ,",
            )
    return None


def _any_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())
