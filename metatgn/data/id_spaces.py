"""Whether sources and destinations are one id space or two, where the user has not said."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data import layouts, names
from metatgn.data.cells import Coded
from metatgn.data.ids import canonical
from metatgn.data.names import name_key
from metatgn.data.schema import Schema
from metatgn.data.tables import Table
from metatgn.errors import InputError

_FEWEST_EVENTS, _MOST_EVENTS = 30, 200_000
"""Fewer events can show no sign either way, and more are not needed."""
_BEYOND_CHANCE = 5


def is_bipartite(table: Table, schema: Schema, src: Coded, dst: Coded) -> bool:
    layout, keys = layouts.recognise(table), {name_key(schema.src), name_key(schema.dst)}
    if layout == "konect":
        return "bip" in table.preamble[0].split()
    if layout == "movielens":
        return True
    if keys <= names.SENDERS | names.RECEIVERS:
        return False
    if keys & names.USERS and keys & names.ITEMS:
        return True
    src, dst = (Coded(end.codes, canonical(end.values)) for end in (src, dst))
    shared = src.values.filter(pc.is_in(src.values, dst.values))
    if not table.has_header and (not len(shared) or _show_one_space(src, dst)):
        return False
    if len(shared) and layout != "dyglib":
        raise InputError(
            f"{table.title}: {len(shared):,} of the ids, such as {shared[0].as_py()!r}, occur "
            f"in both column {schema.src} and column {schema.dst}. Pass --bipartite if they name "
            "different things there, or --no-bipartite if they name the same node."
        )
    return not len(shared)


def _show_one_space(src: Coded, dst: Coded) -> bool:
    """Whether the ids that two columns share are more than two counters that both start at 1.

    The signs are that the ids are no plain numbers, that both columns cover one range, and that
    self-loops or answered events are far from what chance gives.
    """
    if len(src.codes) < _FEWEST_EVENTS:
        return True
    try:
        sources, destinations = (end.values.cast(pa.int64()).to_numpy() for end in (src, dst))
    except pa.ArrowInvalid:
        return True
    ids = np.union1d(sources, destinations)
    low, high = max(sources.min(), destinations.min()), min(sources.max(), destinations.max())
    if np.mean((ids < low) | (ids > high)) < 0.05:
        return True

    first = np.searchsorted(ids, sources)[src.codes[:_MOST_EVENTS]]
    second = np.searchsorted(ids, destinations)[dst.codes[:_MOST_EVENTS]]
    # With every destination moved on to the next id, any match between the columns is chance.
    moved = second + 1
    if not (first == second).any() and (first == moved).sum() >= _BEYOND_CHANCE:
        return True
    return _answered(first, second) > 2 * _answered(first, moved) + _BEYOND_CHANCE


def _answered(src: np.ndarray, dst: np.ndarray) -> int:
    """How many distinct pairs also occur the other way round."""
    return len(np.intersect1d(src << 32 | dst, dst << 32 | src))
