"""Recognises events that are sent again."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from metatgn.data.rows import Rows
from metatgn.errors import InputError


def signatures(
    src: np.ndarray, dst: np.ndarray, time: np.ndarray, features: np.ndarray | None = None
) -> np.ndarray:
    """A 64-bit hash of each event. A time hashes alike whether it is stored whole or as a float."""
    from pandas.util import hash_array

    columns = [src, dst, time.astype(np.float64), (time % 4096).astype(np.float64)]
    if features is not None:
        columns += [*np.nan_to_num(features, nan=np.inf).T + 0.0]
    result = np.zeros(len(time), np.uint64)
    for column in columns:
        result = hash_array(result ^ hash_array(column))
    return result


def count_repeats(new: np.ndarray, stored: np.ndarray) -> int:
    """How many of the `new` signatures each have one of the `stored` to themselves."""
    values, wanted = np.unique(new, return_counts=True)
    stored = np.sort(stored)
    found = np.searchsorted(stored, values, "right") - np.searchsorted(stored, values)
    return int(np.minimum(wanted, found).sum())


def count_known(
    rows: Rows,
    src: np.ndarray,
    dst: np.ndarray,
    time: np.ndarray,
    features_at: Callable[[np.ndarray], np.ndarray],
) -> int:
    """How many rows have the ends, time and features of one of these stored events."""
    near = np.flatnonzero(np.isin(time, rows.time))
    if not len(near):
        return 0
    stored = signatures(src[near], dst[near], time[near], features_at(near))
    return count_repeats(signatures(rows.src, rows.dst, rows.time, rows.features), stored)


def refuse_reused_id(row: int, event_id: object) -> NoReturn:
    raise InputError(
        f"Row {row + 1:,} has the id {event_id}, which belongs to a stored event with other ends "
        "or another time. Nothing was taken in. An event id must be unique across all files."
    )


def require_ids(column: str | None, given: bool) -> None:
    if column and not given:
        raise InputError(
            f"The table has no column {column}, the event id by which repeats are known. Add it."
        )
