"""A stream of events in time order, with its ids and the memory of the table it came from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from metatgn.data.cells import TEXT
from metatgn.data.limits import check_limit
from metatgn.data.new_rows import read_rows
from metatgn.data.nodes import Nodes
from metatgn.data.ordering import take_events, time_order
from metatgn.data.repeats import refuse_reused_id
from metatgn.data.rows import Rows, first_occurrences
from metatgn.data.schema import Schema, numbered_columns
from metatgn.data.sources import Source
from metatgn.data.times import TimeStyle, as_real
from metatgn.errors import InputError
from metatgn.storage import Contents

_ARRAYS = ("src", "dst", "time", "features", "labels", "node_features")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """E events among N nodes, stably sorted by time.

    `src` and `dst` are int32 node numbers. `time` is int64 when all times are whole or are dates,
    else float64. `features` [E, C], `node_features` [N, Cn] and `labels` [E] are float32 with NaN
    for a blank; features are raw, with a category as its code. `skipped` counts the rows that the
    latest import or append left out as already known, and `notes` says what else it met.
    """

    name: str
    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    features: np.ndarray
    labels: np.ndarray | None
    event_ids: pa.Array | None
    node_features: np.ndarray
    nodes: Nodes
    schema: Schema
    skipped: int = 0
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.time)

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {len(self):,} events, {len(self.nodes):,} nodes>"

    @classmethod
    def empty(cls, name: str, nodes: Nodes, schema: Schema) -> "Dataset":
        """A dataset with no events yet, to append to."""
        ends = np.empty(0, np.int32)
        time = np.empty(0, np.float64 if schema.time_style.kind == "real" else np.int64)
        features = np.empty((0, len(schema.features)), np.float32)
        node_features = np.full((len(nodes), len(schema.node_features)), np.nan, np.float32)
        return cls(name, ends, ends, time, features, None, None, node_features, nodes, schema)

    @classmethod
    def from_arrays(
        cls,
        src: ArrayLike,
        dst: ArrayLike,
        time: ArrayLike,
        features: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        node_features: ArrayLike | None = None,
        name: str = "arrays",
    ) -> "Dataset":
        """Events between node numbers that are taken as they are, and serve as their own ids."""
        src, dst, time = np.asarray(src), np.asarray(dst), np.asarray(time)
        if not (src.ndim == 1 and src.size and src.shape == dst.shape == time.shape):
            raise InputError(
                "src, dst and time must be one-dimensional, equally long and not empty."
            )
        if any(end.dtype.kind not in "iu" or end.min() < 0 for end in (src, dst)):
            raise InputError("src and dst must be node numbers: integers from 0.")
        if time.dtype.kind not in "iuf" or not np.isfinite(time).all():
            raise InputError("time must hold finite numbers.")
        count = int(max(src.max(), dst.max())) + 1
        if node_features is not None:
            count = max(count, len(np.asarray(node_features)))
        check_limit("nodes", count, "The dataset")
        time, style = TimeStyle("integer").read(pa.chunked_array([time]), None)
        edge = _matrix(features, len(time), "features")
        node = _matrix(node_features, count, "node_features")
        schema = Schema(
            label=None if labels is None else "label",
            features=numbered_columns(edge.shape[1]),
            node_features=numbered_columns(node.shape[1]),
            time_style=style,
        )
        if labels is not None:
            labels = _matrix(np.reshape(labels, (-1, 1)), len(time), "labels")[:, 0]
        ends = src.astype(np.int32), dst.astype(np.int32)
        nodes = Nodes.numbered(count)
        return cls(name, *ends, time.copy(), edge, labels, None, node, nodes, schema)._sorted()

    def read_rows(self, source: Source, *, features: bool, **options: Any) -> Rows:
        """Read further events in this dataset's terms. See `metatgn.data.read_rows`."""
        return read_rows(source, self.schema, self.nodes, features=features, **options)

    def involved(self, events: slice | np.ndarray) -> np.ndarray:
        """For each node, whether it is an end of one of these events."""
        found = np.zeros(len(self.nodes), bool)
        found[self.src[events]] = found[self.dst[events]] = True
        return found

    def is_new(self, rows: Rows) -> np.ndarray:
        """Which rows have an event id that neither the dataset nor an earlier row has."""
        if rows.event_ids is None:
            return np.ones(len(rows), bool)
        first = first_occurrences(rows.event_ids)
        new = first == np.arange(len(rows))
        if self.event_ids is not None:
            # This way round, the hash table is built of the few new ids.
            found = pc.index_in(self.event_ids, rows.event_ids, skip_nulls=True)
            stored, row = np.flatnonzero(found.is_valid()), found.drop_null().to_numpy()
            same = (self.src[stored] == rows.src[row]) & (self.dst[stored] == rows.dst[row])
            for reused in row[~same | (self.time[stored] != rows.time[row])][:1]:
                refuse_reused_id(reused, rows.event_ids[reused])
            new[row] = False
        return new | rows.event_ids.is_null().to_numpy(zero_copy_only=False)

    def append(self, rows: Rows) -> "Dataset":
        """The dataset with the rows that are new. They follow stored events of the same time."""
        if rows.features.shape[1] != self.features.shape[1] or len(rows.nodes) < len(self.nodes):
            raise InputError("Rows to append must be read by this dataset, with features=True.")
        new = self.is_new(rows)
        rows = rows if new.all() else rows.take(new)
        if rows.order is not None:
            rows = replace(rows, **take_events(rows, rows.order), order=None)
        check_limit("events", len(self) + len(rows), "The dataset")
        times = [self.time, rows.time]
        if self.time.dtype != rows.time.dtype:
            times = [as_real(time) for time in times]

        labels = event_ids = None
        parts: tuple[Dataset, Rows] = self, rows
        if any(part.labels is not None for part in parts):
            labels = _join(*(_blank(len(p)) if p.labels is None else p.labels for p in parts))
        if any(part.event_ids is not None for part in parts):
            ids = [pa.nulls(len(p), TEXT) if p.event_ids is None else p.event_ids for p in parts]
            event_ids = pa.concat_arrays(ids)
        newcomers = _blank(len(rows.nodes) - len(self.nodes), self.node_features.shape[1])
        return Dataset(
            self.name,
            _join(self.src, rows.src),
            _join(self.dst, rows.dst),
            _join(*times),
            _join(self.features, rows.features),
            labels,
            event_ids,
            _join(self.node_features, newcomers),
            rows.nodes,
            rows.schema,
            skipped=len(new) - len(rows),
        )._sorted()

    def write(self, contents: Contents, prefix: str = "") -> None:
        """Add the dataset to a folder's contents, in place of any under the same `prefix`."""
        for name in _ARRAYS:
            contents.files.pop(f"{prefix}{name}.npy", None)
            if (array := getattr(self, name)) is not None:
                np.save(contents.create(f"{prefix}{name}.npy"), array, allow_pickle=False)
        _write_arrow(contents, f"{prefix}nodes.arrow", self.nodes.to_table())
        contents.files.pop(f"{prefix}event_ids.arrow", None)
        if self.event_ids is not None:
            _write_arrow(contents, f"{prefix}event_ids.arrow", pa.table({"id": self.event_ids}))
        contents.meta[f"{prefix}dataset"] = {
            "name": self.name,
            "events": len(self),
            "nodes": len(self.nodes),
            "bipartite": self.nodes.bipartite,
            "schema": self.schema.to_json(),
            "skipped": self.skipped,
            "notes": self.notes,
        }

    @classmethod
    def read(cls, contents: Contents, prefix: str = "") -> "Dataset":
        """The dataset that `write` stored. Its arrays are mapped, not loaded."""
        meta = contents.meta[f"{prefix}dataset"]
        # Copy-on-write, because torch takes only writable arrays.
        arrays: dict[str, Any] = {"labels": None, "event_ids": None} | {
            name: np.asarray(np.load(contents.path(f"{prefix}{name}.npy"), "c", allow_pickle=False))
            for name in _ARRAYS
            if name != "labels" or f"{prefix}labels.npy" in contents
        }
        if f"{prefix}event_ids.arrow" in contents:
            ids = _read_arrow(contents, f"{prefix}event_ids.arrow")["id"]
            arrays["event_ids"] = ids.combine_chunks()
        return cls(
            meta["name"],
            nodes=Nodes.from_table(
                _read_arrow(contents, f"{prefix}nodes.arrow"), meta["bipartite"]
            ),
            schema=Schema.from_json(meta["schema"]),
            skipped=meta["skipped"],
            notes=tuple(meta["notes"]),
            **arrays,
        )

    def _sorted(self) -> "Dataset":
        order = time_order(self.time)
        return self if order is None else replace(self, **take_events(self, order))


def _blank(*shape: int) -> np.ndarray:
    return np.full(shape, np.nan, np.float32)


def _join(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Concatenate, but spare a first import the copy."""
    return np.concatenate([first, second]) if len(first) else second


def _matrix(values: ArrayLike | None, rows: int, name: str) -> np.ndarray:
    matrix = _blank(rows, 0) if values is None else np.ascontiguousarray(values, np.float32)
    if matrix.ndim != 2 or len(matrix) != rows:
        raise InputError(f"{name} must have {rows:,} rows, but its shape is {matrix.shape}.")
    check_limit("feature columns", matrix.shape[1], name)
    return matrix


def _write_arrow(contents: Contents, name: str, table: pa.Table) -> None:
    with contents.create(name).open("wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def _read_arrow(contents: Contents, name: str) -> pa.Table:
    table = pa.ipc.open_file(contents.path(name).read_bytes()).read_all()
    table.validate(full=True)
    return table
