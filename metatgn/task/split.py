"""Which events train, validate and test, and which nodes training never sees."""

import random
from dataclasses import dataclass

import numpy as np

from metatgn.config import Config, SplitName
from metatgn.data import Dataset, quantile_cuts
from metatgn.errors import InputError

_DYGLIB_SEED = 2020


@dataclass(frozen=True)
class Split:
    train_end: int
    val_end: int
    end: int
    hidden: np.ndarray
    """The nodes whose events before `train_end` are kept from training and from memory."""

    @classmethod
    def make(cls, dataset: Dataset, config: Config) -> "Split":
        train_end, val_end = _cuts(dataset, config)
        hidden = _hidden_nodes(dataset, train_end) if config.protocol == "published" else []
        return cls(train_end, val_end, len(dataset), np.array(hidden, np.int32))

    def training(self, dataset: Dataset) -> np.ndarray:
        """The positions of the training events."""
        src, dst = dataset.src[: self.train_end], dataset.dst[: self.train_end]
        dropped = np.isin(src, self.hidden) | np.isin(dst, self.hidden)
        return np.flatnonzero(~dropped).astype(np.int32)

    def events(self, name: SplitName) -> np.ndarray:
        """The positions of the validation or test events."""
        first, end = (self.train_end, self.val_end) if name == "val" else (self.val_end, self.end)
        return np.arange(first, end, dtype=np.int32)


def _hidden_nodes(dataset: Dataset, train_end: int) -> list[int]:
    """A tenth of all nodes, from those active after training: the very ones that DyGLib hides.

    It numbers nodes from 1, and draws from a set of those numbers, in the set's own order.
    """
    nodes = _in_order_of_ids(dataset)
    number = np.zeros(len(dataset.nodes), int)
    number[nodes] = np.arange(1, len(nodes) + 1)
    sources, destinations = (
        set(number[end[train_end:]].tolist()) for end in (dataset.src, dataset.dst)
    )
    active = list(sources.union(destinations))
    drawn = random.Random(_DYGLIB_SEED).sample(active, min(len(nodes) // 10, len(active)))
    return [nodes[number - 1] for number in drawn]


def _in_order_of_ids(dataset: Dataset) -> np.ndarray:
    """The nodes that have events, sources first. Ids that are whole numbers come by their value."""
    nodes = np.flatnonzero(dataset.involved(slice(None)))
    ids = dataset.nodes.ids(nodes).to_pylist()
    keys = list(zip(dataset.nodes.is_destination[nodes].tolist(), map(len, ids), ids, strict=True))
    return nodes[sorted(range(len(nodes)), key=keys.__getitem__)]


def _cuts(dataset: Dataset, config: Config) -> tuple[int, int]:
    def position(time: str) -> int:
        return int(np.searchsorted(dataset.time, dataset.schema.parse_time(time)))

    tested = config.test_from is None or config.test_from.lower() != "none"
    train_end, val_end = quantile_cuts(dataset.time)
    if config.test_from is not None:
        val_end = position(config.test_from) if tested else len(dataset)
        _, train_end = quantile_cuts(dataset.time[:val_end])
    if config.val_from is not None:
        train_end = position(config.val_from)

    if 0 < train_end < val_end and (val_end < len(dataset) or not tested):
        return train_end, val_end
    sizes = (
        f"{train_end:,} training, {max(val_end - train_end, 0):,} validation and "
        f"{len(dataset) - val_end:,} test events"
    )
    if config.val_from is None and config.test_from is None:
        raise InputError(
            f"{dataset.name} has too few distinct times to split: its {len(dataset):,} events at "
            f"{len(np.unique(dataset.time)):,} distinct time(s) give {sizes}. Use finer times, or "
            "set the cuts with --val-from and --test-from."
        )
    first, last = dataset.schema.format_times(dataset.time[[0, -1]])
    raise InputError(
        f"These cuts give {sizes}. Choose --val-from before --test-from, both between {first} and "
        f"{last}, or pass --test-from none."
    )
