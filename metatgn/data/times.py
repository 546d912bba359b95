"""From a column of numbers or dates to times. A date becomes nanoseconds since 1970, in UTC."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data.cells import TEXT, BadCell, coded, is_text, read_numbers, refuse
from metatgn.errors import InputError

_EXACT_IN_FLOAT = 2**53
_ISO = "ISO8601"
_DATE = re.compile(
    r"^\s*(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?![\d.-])|\d{4}-\d\d$|\d{8}[T ]\d)"
    r"|(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]+\d",
    re.IGNORECASE,
)
_ZONE = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$")
_CLOCK = re.compile(r"\s*(0 days )?\d\d?:\d\d")
_COMPACT_DAY = re.compile(r"\d{8}")
_ROUNDED = r"^\s*\d([.,]\d{1,5})?E\+[1-9]\d\s*$"
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_FIX = "Correct it, or give the spelling with --time-format, such as '%d/%m/%Y %H:%M'."


@dataclass(frozen=True)
class TimeStyle:
    """How a table writes its times. `kind` is None until a column has been seen.

    `clock_digits` is for a separate time of day with no colons: 2 for HH, 4 for HHMM, 6 for HHMMSS.
    """

    kind: Literal["integer", "real", "date"] | None = None
    date_format: str | None = None
    zoned: bool = False
    clock_digits: int | None = None

    def with_format(self, time_format: str | None) -> "TimeStyle":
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
            refuse(column.is_null().to_numpy(), column)
        if looks_like_clock(column) and not self.date_format:
            problem = "is a time of day. Join it to its date, as prepare --time date,time does."
            refuse(np.ones(1, bool), column, problem)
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

    def join(
        self, dates: pa.ChunkedArray, clock: pa.ChunkedArray
    ) -> tuple[pa.ChunkedArray, "TimeStyle"]:
        """A column of dates and one of times of day as one column of text, and its style."""
        if not len(dates):
            return dates, self
        day_codes, days = coded(dates)
        if pa.types.is_duration(clock.type):
            clock = clock.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.time64("ns"))
        clock_codes, hours = coded(clock)
        # pandas writes 930 as 930.0 once the column has a blank, and a timedelta with its days.
        hours = pc.replace_substring_regex(hours, r"^0 days |^(\d+)[.,]0$", r"\1")
        refuse(pc.equal(days, "").to_numpy(zero_copy_only=False)[day_codes], dates)
        refuse(pc.equal(hours, "").to_numpy(zero_copy_only=False)[clock_codes], clock)
        days = pc.replace_substring_regex(days, r"[ T]0?0:00(:00(\.0+)?)?Z?$", "")
        dated = looks_like_dates(pa.chunked_array([days])) or _COMPACT_DAY.fullmatch(str(days[0]))
        if not (dated or self.date_format):
            refuse(np.ones(1, bool), dates, "is not a date, so no time of day can join it.")
        digits = self.clock_digits
        if pc.all(pc.ascii_is_decimal(hours)).as_py():
            # Saved as a number, 0900 has lost its leading zero.
            longest = pc.max(pc.binary_length(hours)).as_py()
            digits = digits or longest + longest % 2
            hours = pc.utf8_rpad(pc.utf8_lpad(hours, digits, "0"), 6, "0")
            valid = pc.match_substring_regex(hours, r"^([01]\d|2[0-3])([0-5]\d){2}$")
            problem = "is not a time of day as HH, HHMM or HHMMSS. Write it as 15:30:00."
            refuse(~valid.to_numpy(zero_copy_only=False)[clock_codes], clock, problem)
            hours = pc.replace_substring_regex(hours, r"^(..)(..)(..)$", r"\1:\2:\3")
        hours = pc.replace_substring_regex(hours, r"^(\d:)", r"0\1")
        parts = days.take(day_codes), hours.take(clock_codes), pa.scalar(" ", TEXT)
        joined = pa.chunked_array([pc.binary_join_element_wise(*parts)])
        return joined, replace(self, kind=self.kind or "date", clock_digits=digits)

    def _read_dates(self, column: pa.ChunkedArray) -> tuple[np.ndarray, "TimeStyle"]:
        first = column[0].as_py() if is_text(column) else ""
        zoned = bool(getattr(column.type, "tz", None) or _ZONE.search(first.strip()))
        style = replace(self, kind="date", zoned=self.zoned or zoned)
        if pa.types.is_temporal(column.type) or (is_text(column) and not self.date_format):
            with suppress(pa.ArrowInvalid):
                stamps = column.cast(pa.timestamp("ns", "UTC" if zoned else None))
                return stamps.cast(pa.int64()).to_numpy(), style
        if not self.date_format and not looks_like_dates(column):
            refuse(np.ones(1, bool), column, "is not a date, but this dataset's times are dates.")

        codes, values = coded(column)
        readings = self._readings(values.to_pylist())
        spelling = min(readings, key=lambda spelling: np.isnat(readings[spelling]).sum())
        stamps = readings[spelling]
        refuse(np.isnat(stamps)[codes], column, f"is not a date from 1678 to 2261. {_FIX}")
        if year_first := self._year_first(spelling):
            readings[year_first] = _parse(values.to_pylist(), year_first)
        for rival, other in readings.items():
            if not np.isnat(other).any():
                first = (
                    "the year first or last"
                    if rival == year_first
                    else "the day or the month first"
                )
                problem = (
                    f"could have {first}, and no row settles it. Pass "
                    f"--time-format '{spelling}' or --time-format '{rival}', or use ISO dates."
                )
                refuse((other != stamps)[codes], column, problem)
        if not self.date_format and spelling != _ISO:
            style = replace(style, date_format=spelling)
        return stamps.view(np.int64)[codes], style

    def _year_first(self, spelling: str) -> str | None:
        """The other way to read a date such as 24-01-15, unless its order is known already."""
        short = re.match(r"%[dm](.)%[dm].%y", spelling)
        if not short or spelling[:5] == (self.date_format or "")[:5]:
            return None
        return short[1].join(["%y", "%m", "%d"]) + spelling[short.end() :]

    def _readings(self, dates: list[str]) -> dict[str, np.ndarray]:
        """The dates under a known spelling that fits them all, or else under each likely one."""
        readings = {}
        for spelling in filter(None, (self.date_format, _ISO)):
            readings[spelling] = _parse(dates, spelling)
            if not np.isnat(readings[spelling]).any():
                return {spelling: readings[spelling]}
        # A known order of day and month is never traded for the other one.
        swapped = {"%d": "%m", "%m": "%d"}.get((self.date_format or "")[:2])
        guesses = (guess for guess in _guess_spellings(dates[0]) if guess[:2] != swapped)
        return readings | {guess: _parse(dates, guess) for guess in guesses}


def looks_like_dates(column: pa.ChunkedArray) -> bool:
    if is_text(column):
        votes = [bool(_DATE.search(cell)) for cell in column[:9].to_pylist() if cell]
        return 2 * sum(votes) > len(votes)
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def looks_like_clock(column: pa.ChunkedArray) -> bool:
    """Whether the cells are times of day, such as 15:30."""
    if is_text(column) and len(column):
        first = column[0].as_py() or ""
        return bool(_CLOCK.match(first)) and not re.search(r"[-/ ]\d{4}\b|\d[-/]\d+[-/]", first)
    return pa.types.is_time(column.type)


def as_real(time: np.ndarray) -> np.ndarray:
    """Times as float64, which must hold them exactly."""
    if time.dtype.kind == "i" and np.abs(time).max(initial=0) > _EXACT_IN_FLOAT:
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
    if is_text(column) and pc.any(pc.match_substring(column, "E+")).as_py():
        problem = "was rounded by a spreadsheet. Export the times again with all their digits."
        refuse(pc.match_substring_regex(column, _ROUNDED).to_numpy(), column, problem)
    time = read_numbers(column, decimal, "For dates, pass --time-format.").astype(np.float64)
    refuse(np.isnan(time), column, "is not a time.")
    if (time != np.floor(time)).any():
        return time
    if is_text(column) and np.abs(time).max() > _EXACT_IN_FLOAT:
        with suppress(pa.ArrowInvalid):
            codes, values = coded(column)
            return values.cast(pa.decimal128(38, 0)).cast(pa.int64()).to_numpy()[codes]
    return time.astype(np.int64) if np.abs(time).max() < 2**63 else time


def _compact_spelling(time: np.ndarray) -> str | None:
    """The spelling under which numbers such as 20210304 would be dates."""
    ends = [str(time.min()), str(time.max())]
    plausible = all(end.isdigit() and "1950" <= end < "2100" for end in ends)
    return _COMPACT.get(len(ends[0])) if plausible and len(ends[0]) == len(ends[1]) else None


def _parse(dates: list[str], spelling: str) -> np.ndarray:
    """datetime64[ns], NaT where a date does not fit the spelling or the range."""
    import pandas as pd

    # pandas would read these words under any spelling.
    dates = ["" if date in ("now", "today") else date for date in dates]
    try:
        stamps = pd.to_datetime(dates, format=spelling, utc=True, errors="coerce").tz_localize(None)
    except (ValueError, re.error) as error:
        raise InputError(f"--time-format {spelling!r} cannot be used: {error}.") from None
    in_range = (stamps.year >= 1678) & (stamps.year <= 2261)
    return stamps.where(in_range).to_numpy().astype("datetime64[ns]")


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
    return [
        guess if full == morning else guess.replace("%Y", "%y") for guess in dict.fromkeys(found)
    ]
