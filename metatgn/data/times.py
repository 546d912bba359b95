"""From a column of numbers or dates to times. A date becomes nanoseconds since 1970, in UTC."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from metatgn.data.cells import BadCell, coded, is_text, read_numbers, refuse
from metatgn.errors import InputError

EXACT_IN_FLOAT = 2**53

_ISO = "ISO8601"
_DATE = re.compile(r"\d[-/.]\d+[-/.]\d|\d:\d\d|[a-z]{3}.*\d\d|^\d{4}-\d\d$", re.IGNORECASE)
_ZONE = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$")
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_FIX = "Correct it, or give the spelling with --time-format, such as '%d/%m/%Y %H:%M'."


@dataclass(frozen=True)
class TimeStyle:
    """How a table writes its times. `kind` is None until a column has been seen."""

    kind: Literal["integer", "real", "date"] | None = None
    date_format: str | None = None
    zoned: bool = False

    def told(self, time_format: str | None) -> "TimeStyle":
        """This style, under the user's `--time-format`."""
        if time_format is None:
            return self
        if time_format == "number":
            return replace(self, kind=self.kind or "integer")
        if "%" not in time_format:
            raise InputError("--time-format takes 'number' or a spelling such as '%d/%m/%Y'.")
        return replace(self, kind=self.kind or "date", date_format=time_format)

    def read(self, column: pa.ChunkedArray, decimal: str | None) -> tuple[np.ndarray, "TimeStyle"]:
        """The times of a column, and the style with what the column has settled."""
        if not len(column):
            return np.empty(0, np.float64 if self.kind == "real" else np.int64), self
        if column.null_count:
            refuse(column.is_null().to_numpy(), column, "is blank.")
        dated = looks_like_dates(column)
        if self.kind == "date" or (dated and self.kind is None):
            return self._read_dates(column)
        if dated:
            refuse(np.ones(1, bool), column, "is a date, but this dataset's times are numbers.")
        time = _read_counts(column, decimal)
        if self.kind is None and (spelling := _compact_spelling(time)):
            with suppress(BadCell):
                return TimeStyle("date", spelling)._read_dates(column)
        if self.kind == "real" or time.dtype.kind == "f":
            return as_real(time), replace(self, kind="real")
        return time, replace(self, kind="integer")

    def _read_dates(self, column: pa.ChunkedArray) -> tuple[np.ndarray, "TimeStyle"]:
        style = replace(self, kind="date")
        typed = pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)
        if typed or (is_text(column) and self.date_format is None):
            zoned = getattr(column.type, "tz", None) if typed else _ZONE.search(column[0].as_py())
            with suppress(pa.ArrowInvalid):
                stamps = column.cast(pa.timestamp("ns", "UTC" if zoned else None))
                zoned = self.zoned or bool(zoned)
                return stamps.cast(pa.int64()).to_numpy(), replace(style, zoned=zoned)

        codes, values = coded(column)
        first = values[codes[0]].as_py()
        if not self.date_format and not _DATE.search(first):
            refuse(np.ones(1, bool), column, "is not a date, and this dataset's times are dates.")
        known = [self.date_format, _ISO] if self.date_format else [_ISO]
        readings = {}
        for spelling in known:
            readings[spelling] = _parse(values, spelling)
            if not np.isnat(readings[spelling]).any():
                break
        else:
            # A remembered order of day and month is never traded for the other one.
            if not self.date_format or np.isnat(readings[self.date_format]).all():
                guesses = [g for g in _guess_spellings(first) if _same_order(g, self.date_format)]
                readings |= {spelling: _parse(values, spelling) for spelling in guesses}

        spelling = min(readings, key=lambda spelling: np.isnat(readings[spelling]).sum())
        stamps = readings[spelling]
        refuse(np.isnat(stamps)[codes], column, f"is not a date from 1678 to 2261. {_FIX}")
        for rival, other in readings.items():
            if not np.isnat(other).any():
                problem = (
                    "could have the day or the month first, and no row settles it. Pass "
                    f"--time-format '{spelling}' or --time-format '{rival}', or use ISO dates."
                )
                refuse((other != stamps)[codes], column, problem)
        remembered = self.date_format or (None if spelling == _ISO else spelling)
        zoned = self.zoned or bool(_ZONE.search(first))
        return stamps.view(np.int64)[codes], TimeStyle("date", remembered, zoned)


def looks_like_dates(column: pa.ChunkedArray) -> bool:
    if is_text(column):
        votes = [bool(_DATE.search(cell)) for cell in column[:9].to_pylist() if cell]
        return 2 * sum(votes) > len(votes)
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def as_real(time: np.ndarray) -> np.ndarray:
    """Times as float64, which must hold them exactly."""
    if time.dtype.kind == "i" and np.abs(time).max(initial=0) > EXACT_IN_FLOAT:
        raise InputError(
            "Whole times above 2^53 cannot be mixed with fractional ones without losing digits. "
            "Write all times as whole numbers of one unit."
        )
    return time.astype(np.float64, copy=False)


def _read_counts(column: pa.ChunkedArray, decimal: str | None) -> np.ndarray:
    """int64 if every time is whole, else float64."""
    # A failed cast is slow to fail, so a few cells go first.
    with suppress(pa.ArrowInvalid):
        if not pa.types.is_floating(column.type):
            column[:100].cast(pa.int64())
            return column.cast(pa.int64()).to_numpy()
    time = read_numbers(column, decimal, "For dates, pass --time-format.").astype(np.float64)
    refuse(np.isnan(time), column, "is not a time.")
    if (time != np.floor(time)).any():
        return time
    if is_text(column) and np.abs(time).max() > EXACT_IN_FLOAT:
        with suppress(pa.ArrowInvalid):
            codes, values = coded(column)
            return values.cast(pa.decimal128(38, 0)).cast(pa.int64()).to_numpy()[codes]
    return time.astype(np.int64) if np.abs(time).max() < 2**63 else time


def _compact_spelling(time: np.ndarray) -> str | None:
    """The spelling under which numbers such as 20210304 would be dates."""
    ends = [str(time.min()), str(time.max())]
    plausible = all(end.isdigit() and "1950" <= end < "2100" for end in ends)
    return _COMPACT.get(len(ends[0])) if plausible and len(ends[0]) == len(ends[1]) else None


def _parse(values: pa.Array, spelling: str) -> np.ndarray:
    """datetime64[ns], NaT where a value does not fit the spelling or the range."""
    import pandas as pd

    try:
        dates = pd.to_datetime(values.to_pylist(), format=spelling, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f"--time-format {spelling!r} cannot be used: {error}.") from None
    dates = dates.tz_localize(None)
    # pandas reads the words "now" and "today" under any spelling.
    dated = np.array([value not in ("now", "today") for value in values.to_pylist()])
    return dates.where(dated & (dates.year >= 1678) & (dates.year <= 2261)).as_unit("ns").to_numpy()


def _guess_spellings(date: str) -> list[str]:
    from pandas.tseries.api import guess_datetime_format

    # pandas guesses neither from an afternoon hour nor from a year of two digits.
    morning = re.sub(r"\d+(:[\d:.]+ ?)[AP]M", r"10\1AM", date, flags=re.IGNORECASE)
    full = re.sub(r"^(\d\d?[-/. ]\w+[-/. ])(\d\d)\b", r"\g<1>20\2", morning)
    with warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(full, dayfirst=first) for first in (True, False)]
    found = [guess for guess in guesses if guess and not re.match("%Y.?%d", guess)]
    # "May" is both a whole month name and a short one.
    found += [guess.replace("%B", "%b") for guess in found if "%B" in guess]
    return [guess if full == morning else guess.replace("%Y", "%y") for guess in found]


def _same_order(spelling: str, remembered: str | None) -> bool:
    starts = {spelling[:2], (remembered or "")[:2]}
    return starts != {"%d", "%m"} or "%m" not in spelling
