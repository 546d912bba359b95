"""What is not to be recommended: some destinations to anyone, or some to certain sources."""

from typing import Any

import numpy as np

from metatgn.data.ids import read_id_column
from metatgn.data.names import EVENT_NAMES, name_key
from metatgn.data.nodes import Nodes, Side
from metatgn.data.schema import Schema
from metatgn.data.sources import open_table, read_ids
from metatgn.data.tables import Table


def read_exclusions(
    source: Any, schema: Schema, nodes: Nodes
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The destinations of a list or a one-column table, and the ends of a table of pairs."""
    none = np.empty(0, np.int32)
    if isinstance(source, list | tuple | set | np.ndarray) and all(map(np.isscalar, source)):
        return nodes.number(list(source), "dst")[0], (none, none)
    if getattr(source, "ndim", None) == 1:  # a Series
        return nodes.number(source, "dst")[0], (none, none)
    table = open_table(source, EVENT_NAMES | {name_key(schema.src), name_key(schema.dst)})
    if len(table.names) == 1:
        return nodes.number(read_ids(source, names=[schema.dst]), "dst")[0], (none, none)
    src, dst = (_end(table, schema, nodes, side) for side in ("src", "dst"))
    if schema.undirected:
        return none, (np.concatenate([src, dst]), np.concatenate([dst, src]))
    return none, (src, dst)


def _end(table: Table, schema: Schema, nodes: Nodes, side: Side) -> np.ndarray:
    own = getattr(schema, side)
    name = table.find(own) or table.find(side)
    if not table.has_header and len(table.names) == 2:
        name = table.names[side == "dst"]
    if name is None:
        fix = "List one destination on each line, or pairs in the columns src and dst."
        raise table.missing(f"column {' or '.join(dict.fromkeys([side, own]))}", fix)
    with table.locating_errors(name):
        codes, ids = read_id_column(table.read([name])[name])
    return nodes.number(ids, side)[0][codes]
