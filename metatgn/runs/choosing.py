"""Which nodes a query is about, and which pairs it leaves out."""

from collections.abc import Iterable

import numpy as np

from metatgn.data.node_features import Attributes
from metatgn.data.nodes import Nodes, Side
from metatgn.errors import InputError
from metatgn.scoring.timeline import Timeline
from metatgn.task.negatives import pair_keys

Ids = Iterable[str | int] | str | int | np.integer


def listed(ids: Ids, side: Side, nodes: Nodes) -> tuple[np.ndarray, Nodes]:
    """Distinct numbers, and `nodes` with any unknown ids added."""
    numbers, nodes = nodes.number([ids] if np.isscalar(ids) else ids, side)
    if not len(numbers):
        raise InputError("The list of ids is empty.")
    return numbers[np.sort(np.unique(numbers, return_index=True)[1])], nodes


def seen(timeline: Timeline, side: Side, time: float) -> np.ndarray:
    numbers = timeline.events.seen(side, time)
    if not len(numbers):
        raise InputError("No event comes before that time. Pass a later --at.")
    return numbers


def only_described(attributes: Attributes, timeline: Timeline) -> np.ndarray:
    """The destinations that have attributes, and no event at any time."""
    nodes = attributes.nodes
    is_new = nodes.is_destination.copy()
    if not nodes.bipartite:
        columns = [column.side != "src" for column in attributes.schema.node_features]
        is_new = ~np.isnan(attributes.values[:, columns]).all(1)
    described = np.flatnonzero(is_new).astype(np.int32)
    return described[~timeline.events.have_events(described)]


def self_pairs(timeline: Timeline, sources: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The keys of the pairs of a node with itself, unless the run has met such events."""
    both = sources[:0] if timeline.events.self_loops else sources[np.isin(sources, candidates)]
    return pair_keys(both, both)


def seen_pairs(timeline: Timeline, sources: np.ndarray, time: float) -> np.ndarray:
    """The keys of these sources' targets before `time`."""
    return pair_keys(*timeline.events.pairs_before(time, sources))
