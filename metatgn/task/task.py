"""A dataset made ready for a model: split, with a clock and features fitted on training events."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from metatgn.clock import Clock
from metatgn.config import Config
from metatgn.data import Dataset, FeatureEncoder, last_prepared, load
from metatgn.feed import Feed, as_slice
from metatgn.storage import home
from metatgn.task.kinds import Kinds
from metatgn.task.negatives import Pairs, distinct
from metatgn.task.split import Split

IN_MEMORY_BYTES = 2**29
"""Encoded features larger than this go to a mapped scratch file."""
_BLOCK_ROWS = 2048

DatasetLike = Dataset | str | os.PathLike[str] | None
"""A dataset, its name or its folder. None is the one prepared last, or else "demo"."""


def dataset_or_default(dataset: DatasetLike) -> Dataset:
    if isinstance(dataset, Dataset):
        return dataset
    return load((last_prepared() or "demo") if dataset is None else dataset)


@dataclass(frozen=True)
class Task:
    dataset: Dataset
    split: Split
    clock: Clock
    edge_encoder: FeatureEncoder
    node_encoder: FeatureEncoder
    encoded: np.ndarray | None = None
    """`features`, if they have been computed already."""
    kinds: Kinds = field(default_factory=Kinds)

    @classmethod
    def make(cls, dataset: Dataset, config: Config) -> "Task":
        split = Split.make(dataset, config)
        training = split.training(dataset)
        nodes = np.flatnonzero(dataset.involved(training))
        return cls(
            dataset,
            split,
            Clock.fit(dataset.time[training]),
            FeatureEncoder.fit(dataset.features, dataset.schema.features, training),
            FeatureEncoder.fit(dataset.node_features, dataset.schema.node_features, nodes),
            kinds=Kinds.fit(dataset, training, config.target),
        )

    @cached_property
    def training(self) -> np.ndarray:
        """The positions of the training events."""
        return self.split.training(self.dataset)

    @cached_property
    def event_kinds(self) -> np.ndarray:
        return self.kinds.of(self.dataset)

    def targets(self, events: np.ndarray) -> np.ndarray:
        """Those of these positions whose events are predicted. The others are only history."""
        return (
            events[self.kinds.is_target(self.event_kinds[events])] if self.kinds.targets else events
        )

    def destinations(self, events: np.ndarray | None = None) -> np.ndarray:
        """The distinct ones of the targets among these events, by default among all."""
        data = self.dataset
        rows = as_slice(self.targets(np.arange(len(data)) if events is None else events))
        ends = [data.dst[rows], *([data.src[rows]] if data.schema.undirected else [])]
        return distinct(np.concatenate(ends))

    @cached_property
    def pairs(self) -> Pairs:
        """What counts as a pair having occurred: the targets, both ways round if undirected."""
        data = self.dataset
        events = self.targets(np.arange(len(data)))
        src, dst, time = (column[as_slice(events)] for column in (data.src, data.dst, data.time))
        if not data.schema.undirected:
            return Pairs(src, dst, time, events)
        ends = np.column_stack([src, dst])
        return Pairs(ends.ravel(), ends[:, ::-1].ravel(), time.repeat(2), events.repeat(2))

    @cached_property
    def features(self) -> np.ndarray:
        """The encoded features of every event."""
        if self.encoded is not None:
            return self.encoded
        return map_rows(self.edge_encoder.encode, self.dataset.features, self.edge_encoder.width)

    @cached_property
    def node_features(self) -> np.ndarray:
        """Encoded, with one more row of blanks for the nodes that come later."""
        return self.encode_nodes(self.dataset.node_features)

    def encode_nodes(self, raw: np.ndarray) -> np.ndarray:
        return self.node_encoder.encode(np.pad(raw, ((0, 1), (0, 0)), constant_values=np.nan))

    def first(self, events: int) -> "Task":
        """The same task with training cut short."""
        split = replace(self.split, train_end=min(events, self.split.train_end))
        return replace(self, split=split, encoded=self.features)

    def feed(self, events: np.ndarray) -> Feed:
        """The clean events at these rising positions."""
        data, rows = self.dataset, as_slice(events)
        return Feed.clean(data.src[rows], data.dst[rows], data.time[rows], self.clock, events)


def map_rows(
    function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, width: int
) -> np.ndarray:
    """`function(rows)`, a block at a time. A large result goes to a mapped scratch file."""
    shape = len(rows), width
    if 4 * len(rows) * width <= IN_MEMORY_BYTES:
        result = np.empty(shape, np.float32)
    else:
        home().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=home()) as file:
            # Written once first, so that a full disk is an error and not a SIGBUS.
            for first in range(0, len(rows), _BLOCK_ROWS):
                file.write(bytes(4 * width * min(_BLOCK_ROWS, len(rows) - first)))
            result = np.memmap(file, np.float32, "r+", shape=shape)
    for first in range(0, len(rows) if width else 0, _BLOCK_ROWS):
        block = slice(first, first + _BLOCK_ROWS)
        result[block] = function(rows[block])
    return result
