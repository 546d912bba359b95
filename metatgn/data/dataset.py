"""A stream of events in time order, under a name, with the features of its nodes."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from metatgn.data import arrays, jumps
from metatgn.data.events import Events, blanks
from metatgn.data.limits import check_limit
from metatgn.data.new_rows import read_rows
from metatgn.data.nodes import Nodes
from metatgn.data.ordering import time_order
from metatgn.data.rows import Rows
from metatgn.data.schema import Schema, numbered_columns
from metatgn.data.sources import Source
from metatgn.data.times import TimeStyle
from metatgn.errors import InputError
from metatgn.storage import Contents


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Events):
    """Events that are stably sorted by time.

    `node_features` [nodes, columns] is raw, as `features` is. `skipped` counts the rows that the
    latest import or append left out as already known, `skipped_incomplete` those with a blank end
    or time, and `notes` says what else it met.
    """

    name: str
    node_features: np.ndarray
    skipped: int = 0
    notes: tuple[str, ...] = ()
    skipped_incomplete: int = 0

    def __repr__(self) -> str:
        return f"<Dataset {self.name!r}: {len(self):,} events, {len(self.nodes):,} nodes>"

    @classmethod
    def of(cls, events: Events, name: str, node_features: np.ndarray | None = None) -> "Dataset":
        """Sort events into a dataset. Nodes beyond the rows of `node_features` get blanks."""
        if (order := time_order(events.time)) is not None:
            events = events.take(order)
        described = blanks(len(events.nodes), len(events.schema.node_features))
        if node_features is not None:
            described[: len(node_features)] = node_features
        return cls(**events.members(), name=name, node_features=described)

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
        *,
        allow_jump: bool = False,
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
        events = Events(*ends, time.copy(), edge, labels, None, Nodes.numbered(count), schema)
        dataset = cls.of(events, name, node)
        if not allow_jump:
            jumps.check_within(time, dataset.time, schema)
        return dataset

    def read_rows(self, source: Source, *, features: bool, **options: Any) -> Rows:
        """Read further events in this dataset's terms. See `metatgn.data.read_rows`."""
        return read_rows(source, self.schema, self.nodes, features=features, **options)

    def involved(self, events: slice | np.ndarray) -> np.ndarray:
        """For each node, whether it is an end of one of these events."""
        found = np.zeros(len(self.nodes), bool)
        found[self.src[events]] = found[self.dst[events]] = True
        return found

    def digest(self, columns: tuple[str, ...] = ("src", "dst", "time")) -> str:
        """A hash of these arrays. The dataset's name and its ids are no part of it."""
        digest = hashlib.sha256()
        for name in columns:
            if (array := getattr(self, name)) is not None:
                digest.update(f"{name} {array.dtype} {array.shape}".encode())
                digest.update(np.ascontiguousarray(array).ravel().data)
        return digest.hexdigest()[:16]

    def write(self, contents: Contents, prefix: str = "") -> None:
        super().write(contents, prefix)
        arrays.write_array(contents, f"{prefix}node_features.npy", self.node_features)
        described = {
            "name": self.name,
            "skipped": self.skipped,
            "notes": self.notes,
            "skipped_incomplete": self.skipped_incomplete,
        }
        contents.meta[f"{prefix}dataset"] |= described

    @classmethod
    def read(cls, contents: Contents, prefix: str = "") -> "Dataset":
        meta = contents.meta[f"{prefix}dataset"]
        return cls(
            **Events.read(contents, prefix).members(),
            name=meta["name"],
            node_features=arrays.read_array(contents, f"{prefix}node_features.npy"),
            skipped=meta["skipped"],
            notes=tuple(meta["notes"]),
            skipped_incomplete=meta.get("skipped_incomplete", 0),
        )


def _matrix(values: ArrayLike | None, rows: int, name: str) -> np.ndarray:
    matrix = blanks(rows, 0) if values is None else np.ascontiguousarray(values, np.float32)
    if matrix.ndim != 2 or len(matrix) != rows:
        raise InputError(f"{name} must have {rows:,} rows, but its shape is {matrix.shape}.")
    check_limit("feature columns", matrix.shape[1], name)
    return matrix
