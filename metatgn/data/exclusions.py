"""What is not to be recommended: some destinations to anyone, or some to certain sources."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metatgn.data.ids import read_id_column
from metatgn.data.names import EVENT_NAMES, name_key
from metatgn.data.nodes import Nodes, Side
from metatgn.data.schema import Schema
from metatgn.data.sources import is_empty_file, open_table, read_ids
from metatgn.data.tables import Table

_ENDS = "src", "dst"


@dataclass(frozen=True)
class Exclusions:
    for_all: np.ndarray
    """Destinations."""
    src: np.ndarray
    dst: np.ndarray
    nodes: Nodes
    """The id table, with any ids that it lacked."""


def read_exclusions(source: Any, schema: Schema, nodes: Nodes) -> Exclusions:
    """From a list of destinations, a table with a column of them, or a table of pairs."""
    none = np.empty(0, np.int32)
    if is_empty_file(source):
        return Exclusions(none, none, none, nodes)
    is_list = isinstance(source, list | tuple | set) and all(map(np.isscalar, source))
    if is_list or getattr(source, "ndim", None) == 1:
        for_all, nodes = nodes.number(list(source), "dst")
        return Exclusions(for_all, none, none, nodes)

    table = open_table(source, EVENT_NAMES | {name_key(schema.src), name_key(schema.dst)})
    src_name, dst_name = (table.find(getattr(schema, end)) or table.find(end) for end in _ENDS)
    if not table.has_header and len(table.names) == 2:
        src_name, dst_name = table.names
    if dst_name is None and len(table.names) == 1:
        for_all, nodes = nodes.number(read_ids(source), "dst")
        return Exclusions(for_all, none, none, nodes)
    if dst_name is None:
        fix = "List one destination on each line, or pairs in the columns src and dst."
        raise table.missing(f"column {' or '.join(dict.fromkeys(['dst', schema.dst]))}", fix)
    dst, nodes = _numbers(table, dst_name, nodes, "dst")
    if src_name is None:
        return Exclusions(dst, none, none, nodes)
    src, nodes = _numbers(table, src_name, nodes, "src")
    if schema.undirected:
        src, dst = np.concatenate([src, dst]), np.concatenate([dst, src])
    return Exclusions(none, src, dst, nodes)


def _numbers(table: Table, name: str, nodes: Nodes, side: Side) -> tuple[np.ndarray, Nodes]:
    with table.locating_errors(name):
        codes, ids = read_id_column(table.read([name])[name])
    numbers, nodes = nodes.number(ids, side)
    return numbers[codes], nodes
