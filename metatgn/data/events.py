"""The table of events that datasets, runs and newly read rows share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.data import arrays
from metatgn.data.categories import read_categories
from metatgn.data.cells import TEXT, BadCell, read_numbers
from metatgn.data.nodes import Nodes
from metatgn.data.parallel import run_all
from metatgn.data.schema import Column, Schema
from metatgn.data.times import as_real
from metatgn.storage import Contents

_ARRAYS = ("src", "dst", "time", "features", "labels")
_COLUMNS = (*_ARRAYS, "event_ids")


@dataclass(frozen=True, eq=False, repr=False)
class Events:
    """Events in any order, with the id table and the schema that give their numbers a meaning.

    `src` and `dst` are int32 node numbers. `time` is int64 when all times are whole or are dates,
    else float64. `features` [events, columns] and `labels` are float32 with NaN for a blank.
    Features are raw, with a category as its code.
    """

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    features: np.ndarray
    labels: np.ndarray | None
    event_ids: pa.Array | None
    nodes: Nodes
    schema: Schema

    def __len__(self) -> int:
        return len(self.time)

    @staticmethod
    def none(nodes: Nodes, schema: Schema) -> "Events":
        ends = np.empty(0, np.int32)
        time = np.empty(0, np.float64 if schema.time_style.kind == "real" else np.int64)
        return Events(ends, ends, time, blanks(0, len(schema.features)), None, None, nodes, schema)

    def members(self) -> dict[str, Any]:
        """The arguments that make these `Events`, without what a subclass adds."""
        return {field.name: getattr(self, field.name) for field in fields(Events)}

    def labels_or_blanks(self) -> np.ndarray:
        return blanks(len(self)) if self.labels is None else self.labels

    def take(self, positions: np.ndarray) -> "Events":
        present = [name for name in _COLUMNS if getattr(self, name) is not None]
        tasks = (partial(_take, getattr(self, name), positions) for name in present)
        taken = dict(zip(present, run_all(tasks, len(positions)), strict=True))
        return Events(**self.members() | taken)

    @staticmethod
    def join(parts: Sequence["Events"]) -> "Events":
        """The parts in turn. Each one's nodes and schema must extend those of the one before."""
        nodes, schema = parts[-1].nodes, parts[-1].schema
        parts = [part for part in parts if len(part)] or parts[-1:]
        if len(parts) == 1:
            return replace(Events(**parts[0].members()), nodes=nodes, schema=schema)
        times = [part.time for part in parts]
        if any(time.dtype.kind == "f" for time in times):
            times = [as_real(time) for time in times]
        labels = event_ids = None
        if any(part.labels is not None for part in parts):
            labels = np.concatenate([part.labels_or_blanks() for part in parts])
        if any(part.event_ids is not None for part in parts):
            event_ids = pa.concat_arrays(
                [pa.nulls(len(p), TEXT) if p.event_ids is None else p.event_ids for p in parts]
            )
        src, dst, features = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("src", "dst", "features")
        )
        return Events(src, dst, np.concatenate(times), features, labels, event_ids, nodes, schema)

    def in_terms_of(self, nodes: Nodes, schema: Schema) -> "Events":
        """The same events under another dataset's node numbers and features, both extended.

        A feature that these events lack is blank.
        """
        src, nodes = nodes.number(self.nodes.ids(self.src), "src")
        dst, nodes = nodes.number(self.nodes.ids(self.dst), "dst")
        features, columns = features_in_terms_of(
            self.features, self.schema.features, schema.features
        )
        schema = replace(schema, features=columns)
        if self.time.dtype.kind == "f":
            schema = replace(schema, time_style=replace(schema.time_style, kind="real"))
        return Events(src, dst, self.time, features, self.labels, self.event_ids, nodes, schema)

    def write(self, contents: Contents, prefix: str = "") -> None:
        """Add the events to a folder's contents, in place of any under the same `prefix`."""
        for name in _ARRAYS:
            contents.remove(f"{prefix}{name}.npy")
            if (array := getattr(self, name)) is not None:
                arrays.write_array(contents, f"{prefix}{name}.npy", array)
        contents.remove(f"{prefix}event_ids.arrow")
        if self.event_ids is not None:
            ids = pa.table({"id": self.event_ids})
            arrays.write_arrow(contents, f"{prefix}event_ids.arrow", ids)
        arrays.write_arrow(contents, f"{prefix}nodes.arrow", self.nodes.to_table())
        contents.meta[f"{prefix}dataset"] = {
            "events": len(self),
            "nodes": len(self.nodes),
            "bipartite": self.nodes.bipartite,
            "schema": self.schema.to_json(),
        }

    @classmethod
    def read(cls, contents: Contents, prefix: str = "") -> "Events":
        meta = contents.meta[f"{prefix}dataset"]
        src, dst, time, features = (
            arrays.read_array(contents, f"{prefix}{name}.npy") for name in _ARRAYS[:4]
        )
        labels = event_ids = None
        if f"{prefix}labels.npy" in contents:
            labels = arrays.read_array(contents, f"{prefix}labels.npy")
        if f"{prefix}event_ids.arrow" in contents:
            event_ids = arrays.read_arrow(contents, f"{prefix}event_ids.arrow")[
                "id"
            ].combine_chunks()
        ids = arrays.read_arrow(contents, f"{prefix}nodes.arrow")
        nodes, schema = Nodes.from_table(ids, meta["bipartite"]), Schema.from_json(meta["schema"])
        return Events(src, dst, time, features, labels, event_ids, nodes, schema)


def features_in_terms_of(
    raw: np.ndarray, own_columns: Sequence[Column], others: Sequence[Column]
) -> tuple[np.ndarray, tuple[Column, ...]]:
    """Raw features under other columns, and those columns with any new categories."""
    features, columns = blanks(len(raw), len(others)), list(others)
    own = {column.title: position for position, column in enumerate(own_columns)}
    for position, column in enumerate(others):
        if column.title not in own:
            continue
        values, categories = raw[:, own[column.title]], own_columns[own[column.title]].categories
        cells = pa.array(values, from_pandas=True)
        if categories is not None:
            cells = pa.array(categories, TEXT).take(cells.cast(pa.int64()))
        if column.categories is not None:
            codes, extended = read_categories(pa.chunked_array([cells]), column.categories)
            features[:, position] = codes
            columns[position] = replace(column, categories=extended)
        elif categories is None:
            features[:, position] = values
        else:
            with suppress(BadCell):
                features[:, position] = read_numbers(pa.chunked_array([cells]), None)
    return features, tuple(columns)


def blanks(*shape: int) -> np.ndarray:
    return np.full(shape, np.nan, np.float32)


def _take(column: np.ndarray | pa.Array, positions: np.ndarray) -> Any:
    if isinstance(column, np.ndarray):
        return column.take(positions, axis=0)
    return column.take(positions)
