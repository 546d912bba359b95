"""From a column of cells, typed or text, to codes and numbers."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
FORMULA = r"=|[-+@](?s:.*)[(|!]"
"""The start of text that a spreadsheet would run. "-5", "+4917" and "@ann" call nothing."""

_TEXT_TYPES = pa.string(), TEXT
_FLOAT_TYPES = pa.float32(), pa.float64()
LARGEST = float(np.finfo(np.float32).max)
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_SIGNS = "$\u00a2-\u00a5\u20a0-\u20c0円元원฿"
_CURRENCIES = (
    "usd|eur|gbp|jpy|chf|cad|aud|nzd|cny|rmb|hkd|sgd|inr|krw|idr|brl|mxn|zar|rub|try|pln|czk|huf|"
    rf"sek|nok|dkk|kr|rs|rp|fr|zł|[a-z]{{1,2}}[{_SIGNS}]"
)
_DIGITS = r"[.,]?\d[\d.,'\s]*(e[-+]?\d+)?"
_BEFORE, _AFTER = rf"[-+\u2212({_SIGNS}\s]*", rf"[-)%{_SIGNS}\s]*"
# Wide on purpose: "12 kg", "(3.5)" and "USD 12" are to be reported as bad numbers, not taken as
# categories. Any three letters count as a currency beside a number with cents.
_NUMBER_LIKE = re.compile(
    rf"{_BEFORE}(({_CURRENCIES})\.?{_BEFORE})?{_DIGITS}{_AFTER}(\s[^\W\d]{{1,4}}|{_CURRENCIES})?\.?"
    rf"|[a-z]{{3}}{_BEFORE}{_DIGITS}[.,]\d\d|{_BEFORE}{_DIGITS}[.,]\d+[^\W\d]{{1,3}}"
)


class BadCell(Exception):
    """The cell at `index` cannot be used. Whoever knows the table adds its file, row and column."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = int(index)


BLANK_CELL = "the cell is blank. Fill it in, or remove the row."


class Coded(NamedTuple):
    """A column of text in which row k holds `values[codes[k]]`. A value may be listed twice."""

    codes: np.ndarray
    values: pa.Array


def is_text(column: pa.ChunkedArray) -> bool:
    return column.type in _TEXT_TYPES


def text_bytes(text: pa.Array) -> np.ndarray:
    """The bytes behind an array of text, to rule out a character without a search of each cell."""
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)


def refuse(bad: np.ndarray, column: pa.ChunkedArray, problem: str = "") -> None:
    """Raise for the first cell marked `bad`, if any. A blank one needs no `problem`."""
    if bad.any():
        index = int(bad.argmax())
        value = column[index].cast(TEXT).as_py() or ""
        raise BadCell(index, f"{value[:60]!r} {problem}" if value.strip() else BLANK_CELL)


def coded(column: pa.ChunkedArray) -> Coded:
    """The cells as text without surrounding spaces; "" where blank."""
    if not len(column):
        return Coded(np.empty(0, np.int32), pa.array([], TEXT))
    if len(column) > 10_000 and (small := _small_integers(column)) is not None:
        present = np.zeros(small.max() + 1, bool)
        present[small] = True
        codes = np.cumsum(present, dtype=np.int32) - 1
        return Coded(codes.take(small), pa.array(np.flatnonzero(present)).cast(TEXT))
    chunks = column.dictionary_encode("encode").chunks
    values = chunks[-1].dictionary
    if pa.types.is_floating(values.type) and pc.all(pc.equal(values, pc.floor(values))).as_py():
        # pandas turns whole numbers into floats as soon as one is missing.
        values = values.cast(pa.decimal128(38, 0), safe=False)
    values = pc.utf8_trim_whitespace(values.cast(TEXT))
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in chunks])
    return Coded(codes, values.fill_null("") if values.null_count else values)


def holds_numbers(column: pa.ChunkedArray) -> bool:
    """Whether the column is meant as numbers: at least half of its first filled cells look so."""
    if not is_text(column):
        return True
    cells = (cell.strip().lower() for cell in column.drop_null()[:1000].to_pylist())
    votes = [c in _TRUTH or bool(_NUMBER_LIKE.fullmatch(c)) for c in cells if c not in MISSING]
    return 2 * sum(votes) >= len(votes)


def read_numbers(column: pa.ChunkedArray, decimal: str | None, fix: str = "") -> np.ndarray:
    """The cells as floats, NaN where blank. `fix` is advice for a cell that is no number."""
    if pa.types.is_temporal(column.type):
        raise BadCell(0, "it holds dates, not numbers.")
    numbers = None if decimal == "," and is_text(column) else _as_floats(column)
    if numbers is None:
        codes, values = coded(column)
        plain = _plain_numbers(values, decimal)
        valid = pc.match_substring_regex(plain, r"^([-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)$")
        if pc.any(pc.match_substring_regex(plain, r",|\..*\.|\d[' ]\d")).as_py():
            fix = f"If its marks are the cause, pass --decimal , or --decimal . {fix}"
        bad = ~valid.to_numpy(zero_copy_only=False)[codes]
        refuse(bad, column, f"is not a number. Correct it or leave it blank. {fix}".strip())
        numbers = plain.cast(pa.float64()).to_numpy()[codes]
    refuse(
        np.abs(numbers) > LARGEST,
        column,
        "is infinite or too large. Correct it or leave it blank.",
    )
    return numbers


def _small_integers(column: pa.ChunkedArray) -> np.ndarray | None:
    """The cells, if all are plainly written integers that can index a table and spare a hash."""
    if column.null_count or not (is_text(column) or pa.types.is_integer(column.type)):
        return None
    try:
        column[:100].cast(pa.int32())
        numbers = column.cast(pa.int32()).to_numpy()
    except pa.ArrowInvalid:
        return None
    if numbers.min() < 0 or numbers.max() > 4 * len(numbers):
        return None
    # "007", "0x7" and "-0" also cast, and are ids of their own. Only "0" may sort before "1".
    if is_text(column):
        early = column.filter(pc.less(column, pa.scalar("1", column.type)))
        if pc.any(pc.not_equal(early, "0")).as_py():
            return None
    return numbers


def _as_floats(column: pa.ChunkedArray) -> np.ndarray | None:
    try:
        floating = column.type in _FLOAT_TYPES
        return (column if floating else column.cast(pa.float64(), safe=False)).to_numpy()
    except pa.ArrowInvalid:
        return None


def _plain_numbers(values: pa.Array, decimal: str | None) -> pa.Array:
    """Respell numbers with a decimal point and no grouping. What is no number stays none."""
    values = pc.replace_substring(pc.utf8_lower(values), "\u2212", "-")
    if decimal:
        group = rf"[{'.' if decimal == ',' else ','}' \x{{a0}}\x{{202f}}]"
        grouped = rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+(\{decimal}\d*)?$"
        ungrouped = pc.replace_substring_regex(values, group, "")
        values = pc.if_else(pc.match_substring_regex(values, grouped), ungrouped, values)
    if decimal == ",":
        values = pc.replace_substring(pc.replace_substring(values, ".", ",,"), ",", ".")
    words = dict.fromkeys(MISSING, "nan") | _TRUTH
    position = pc.index_in(values, pa.array(words.keys(), TEXT))
    return pc.coalesce(pa.array(words.values(), TEXT).take(position), values)
