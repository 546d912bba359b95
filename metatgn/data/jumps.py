"""Refuses times that lie absurdly far from all others, such as milliseconds among seconds."""

from typing import NoReturn

import numpy as np

from metatgn.data.schema import Schema
from metatgn.errors import InputError

JUMP = 10
"""A time is absurd if it lies beyond all others by more than this many times their span."""
_YEAR = 366 * 86_400 * 10**9
_UNIT_FACTOR, _SMALLEST_JUMP, _FEWEST_DATES = 100, 10**5, 20


def check_against(
    time: np.ndarray, span: tuple[float, float], schema: Schema, flag: str | None = None
) -> None:
    """Check the times of rows, or of one `flag`, against known events that cover `span`.

    Each time that passes widens the span for those beyond it.
    """
    first, last = span
    near = JUMP * (last - first)
    if not len(time) or first - near <= time.min().item() <= time.max().item() <= last + near:
        return
    for sign, start, end in (1, first, last), (-1, last, first):
        beyond = np.flatnonzero(sign * time > sign * end)
        beyond = beyond[np.argsort(sign * time[beyond], kind="stable")]
        reach = sign * (np.append(end, time[beyond]).astype(np.float64) - start)
        allowed = np.maximum(JUMP * reach[:-1], _YEAR if schema.time_unit else 0)
        if first == last and len(allowed):  # Events at one time give no scale to judge by.
            allowed[0] = np.inf
        for row in beyond[np.diff(reach) > allowed][:1]:
            _refuse(flag or f"Row {row + 1:,}", time[row], end, "known", schema)


def check_within(time: np.ndarray, ordered: np.ndarray, schema: Schema) -> None:
    """Check the times of a first table against each other. `ordered` is `time`, sorted.

    A stream may really come in bursts, so this asks for more evidence: numbers must differ as two
    units do, and dates must be more than a few.
    """
    if len(ordered) < (_FEWEST_DATES if schema.time_unit else 3):
        return
    gaps = np.diff(ordered.astype(np.float64))
    # The two widest, as there may be a stray time on either side.
    widest = [cut for cut in np.argpartition(gaps, -2)[:-3:-1] if _is_suspect(ordered, cut, schema)]
    if widest and gaps[widest[0]] > JUMP * (gaps.sum() - gaps[widest].sum()) > 0:
        before, after = ordered[widest[0]], ordered[widest[0] + 1]
        stray, edge = (before, after) if 2 * (widest[0] + 1) < len(ordered) else (after, before)
        _refuse(f"Row {(time == stray).argmax() + 1:,}", stray, edge, "other", schema)


def _is_suspect(ordered: np.ndarray, cut: int, schema: Schema) -> bool:
    before, after = float(ordered[cut]), float(ordered[cut + 1])
    if schema.time_unit:
        return after - before > _YEAR
    return after - before > max(_SMALLEST_JUMP, _UNIT_FACTOR * min(abs(before), abs(after)))


def _refuse(subject: str, time: float, edge: float, which: str, schema: Schema) -> NoReturn:
    shown, reached = schema.format_times(np.array([time, edge]))
    raise InputError(
        f"{subject} is dated {shown}, absurdly far {'ahead of' if time > edge else 'behind'} the "
        f"{which} events, which reach {reached}. Correct the time or its unit, or pass "
        "--allow-jump."
    )
