"""Pairs new events with the known ones that they repeat."""

import numpy as np

from metatgn.data.events import Events

NEW = -1
"""In place of a known event's position, for an event that repeats none."""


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


def pair_up(new: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each new signature, the position of an equal known one, or `NEW`.

    A known event pairs only once, so a second copy of it is new.
    """
    found = np.full(len(new), NEW)
    if len(new) and len(known):
        new_order, known_order = np.argsort(new, stable=True), np.argsort(known, stable=True)
        new, known = new[new_order], known[known_order]
        earlier_copies = np.arange(len(new)) - np.searchsorted(new, new)
        place = np.searchsorted(known, new) + earlier_copies
        paired = place < np.searchsorted(known, new, "right")
        found[new_order[paired]] = known_order[place[paired]]
    return found


def pair_events(new: Events, known: Events, *, by_features: bool = True) -> np.ndarray:
    """`pair_up` for events with the same node numbers: by ends, time and perhaps features."""
    new_signatures, known_signatures = (
        signatures(events.src, events.dst, events.time, events.features if by_features else None)
        for events in (new, known)
    )
    return pair_up(new_signatures, known_signatures)
