"""Lengths of time, such as 45d, in a dataset's own unit."""

import re

import numpy as np

from metatgn.data.schema import Schema
from metatgn.errors import InputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_EPOCH_SECONDS = 10**8, 10**10  # 1973 to 2286
_LONGEST = 2**61
"""Added to any date in nanoseconds, it still fits 64 bits."""


def after(time: np.ndarray, delay: float) -> np.ndarray:
    """Whole times stay whole, and so exact."""
    return time + (delay if time.dtype.kind == "f" else int(np.ceil(delay)))


def parse_duration(given: str | float, flag: str, schema: Schema, time: np.ndarray) -> float:
    """A duration in the dataset's unit of time: a bare number as it is, or one such as 45d."""
    return min(_in_units(given, flag, schema, time), _LONGEST)


def _in_units(given: str | float, flag: str, schema: Schema, time: np.ndarray) -> float:
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *([smhdw]?)", str(given).strip())
    if not found:
        raise InputError(f"{flag} takes a number, perhaps with s, m, h, d or w, not {given!r}.")
    amount, unit = float(found[1]), found[2]
    if schema.time_unit:
        if amount and not unit:
            raise InputError(f"This dataset's times are dates. Give {flag} a unit: {given}d.")
        return amount * _SECONDS.get(unit, 0) * 10**9
    if not unit:
        return amount
    for per_second in 1, 10**3, 10**6, 10**9:
        if _EPOCH_SECONDS[0] <= time[0] / per_second <= time[-1] / per_second < _EPOCH_SECONDS[1]:
            return amount * _SECONDS[unit] * per_second
    raise InputError(
        f"This dataset's times are numbers of an unknown unit. Give {flag} as a bare number "
        f"in that unit: if they are seconds, {amount * _SECONDS[unit]:.0f}."
    )
