"""A dataset made ready for a model: split, with a clock and features fitted on training events."""

import os
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from metatgn.clock import Clock
from metatgn.config import Config
from metatgn.data import Dataset, FeatureEncoder, last_prepared, load
from metatgn.feed import Feed, as_slice
from metatgn.split import Split
from metatgn.storage import Contents, home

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
        )

    @cached_property
    def training(self) -> np.ndarray:
        """The positions of the training events."""
        return self.split.training(self.dataset)

    @cached_property
    def features(self) -> np.ndarray:
        """The encoded features of every event."""
        shape = (len(self.dataset), self.edge_encoder.width)
        if 4 * shape[0] * shape[1] <= IN_MEMORY_BYTES:
            encoded = np.empty(shape, np.float32)
        else:
            home().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=home()) as file:
                # Written once first, so that a full disk is an error and not a SIGBUS.
                for first in range(0, shape[0], _BLOCK_ROWS):
                    file.write(bytes(4 * shape[1] * min(_BLOCK_ROWS, shape[0] - first)))
                encoded = np.memmap(file, np.float32, "r+", shape=shape)
        for first in range(0, shape[0] if shape[1] else 0, _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            encoded[block] = self.edge_encoder.encode(self.dataset.features[block])
        return encoded

    @cached_property
    def node_features(self) -> np.ndarray:
        """Encoded, with one more row of blanks for the nodes that come later."""
        raw = np.pad(self.dataset.node_features, ((0, 1), (0, 0)), constant_values=np.nan)
        return self.node_encoder.encode(raw)

    def first(self, events: int) -> "Task":
        """The same task with training cut short, for timing."""
        short = replace(
            self, split=replace(self.split, train_end=min(events, self.split.train_end))
        )
        vars(short)["features"] = self.features
        return short

    def feed(self, events: np.ndarray) -> Feed:
        """The clean events at these rising positions."""
        data, rows = self.dataset, as_slice(events)
        return Feed.clean(data.src[rows], data.dst[rows], data.time[rows], self.clock, events)

    def write(self, contents: Contents) -> None:
        """Store the task. A model reads only encoded features, so the raw ones are left out."""
        replace(self.dataset, features=self.dataset.features[:, :0]).write(contents)
        np.save(contents.create("encoded.npy"), self.features)
        np.save(contents.create("hidden.npy"), self.split.hidden)
        contents.meta["task"] = {
            "cuts": [self.split.train_end, self.split.val_end, self.split.end],
            "clock": asdict(self.clock),
            "edge_encoder": self.edge_encoder.to_json(),
            "node_encoder": self.node_encoder.to_json(),
        }

    @classmethod
    def read(cls, contents: Contents) -> "Task":
        meta = contents.meta["task"]
        train_end, val_end, end = meta["cuts"]
        task = cls(
            Dataset.read(contents),
            Split(train_end, val_end, end, np.load(contents.path("hidden.npy"))),
            Clock(**meta["clock"]),
            FeatureEncoder.from_json(meta["edge_encoder"]),
            FeatureEncoder.from_json(meta["node_encoder"]),
        )
        vars(task)["features"] = np.load(contents.path("encoded.npy"), mmap_mode="c")
        return task
