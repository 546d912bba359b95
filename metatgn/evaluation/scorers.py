"""What gives scores: a model over its memory, or a baseline that needs no training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from metatgn.data import Dataset
from metatgn.errors import TrainingError
from metatgn.evaluation.negatives import NONE, pair_keys
from metatgn.memory import Replay, Step
from metatgn.models import Model

Scorer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Maps sources [n], candidates [n, k] and sorted times [n] to scores [n, k] in [0, 1]."""

QUERIES = 1536
"""Nodes embedded in one step. More would only spill out of the cache."""


def probabilities(logits: Tensor) -> np.ndarray:
    # In single precision, confident scores would all round to 1 and tie.
    scores = logits.cpu().double().sigmoid().numpy()
    if np.isnan(scores).any():
        raise TrainingError("The model gave a score that is not a number (NaN). Lower --lr.")
    return scores


@dataclass(frozen=True)
class ModelScorer:
    """Scores from a replay, which only moves forward: each call starts where the last ended."""

    model: Model
    replay: Replay
    batch_size: int | None = None

    def __call__(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> np.ndarray:
        count, width = candidates.shape
        # A long list of candidates becomes several predictions at the same time.
        pieces = -(-width // QUERIES)
        padded = np.full((count, -(-width // pieces) * pieces), NONE, np.int32)
        padded[:, :width] = candidates
        nodes = np.column_stack([src.repeat(pieces), padded.reshape(count * pieces, -1)])
        logits = torch.cat([*self._outputs(self.model, nodes, time.repeat(pieces))])
        return probabilities(logits).reshape(count, -1)[:, :width]

    def embeddings(self, nodes: np.ndarray, time: np.ndarray) -> Tensor:
        return torch.cat([*self._outputs(self.model.embed, nodes[:, None], time)])[:, 0]

    @torch.no_grad()
    def _outputs(
        self, head: Callable[[Step], Tensor], nodes: np.ndarray, time: np.ndarray
    ) -> Iterator[Tensor]:
        batch_size = self.batch_size or max(QUERIES // nodes.shape[1], 1)
        for step in self.replay.steps(nodes, time, batch_size):
            yield head(step)


class _Counts:
    """How many events had a key strictly before a time."""

    def __init__(self, keys: np.ndarray, time: np.ndarray) -> None:
        self._time = time
        self._events = np.argsort(keys, stable=True)
        self._keys, counts = np.unique(keys, return_counts=True)
        self._events |= np.repeat(np.arange(len(counts)) << 32, counts)

    def first_events(self) -> np.ndarray:
        starts = np.searchsorted(self._events, np.arange(len(self._keys)) << 32)
        return self._events[starts] & (2**32 - 1)

    def before(self, keys: np.ndarray, time: np.ndarray) -> np.ndarray:
        number = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        end = np.searchsorted(self._events, pair_keys(number, np.searchsorted(self._time, time)))
        return (end - np.searchsorted(self._events, number << 32)) * (self._keys[number] == keys)


class EdgeBank:
    """1 if the pair has occurred, otherwise 0."""

    def __init__(self, dataset: Dataset) -> None:
        self._pairs = _Counts(pair_keys(dataset.src, dataset.dst), dataset.time)

    def __call__(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> np.ndarray:
        counts = self._pairs.before(pair_keys(src[:, None], candidates), time[:, None])
        return (counts > 0).astype(np.float64)


class Popularity:
    """Rises with the destination's events so far, and is 0.5 for one with the average number."""

    def __init__(self, dataset: Dataset) -> None:
        self._time = dataset.time
        self._destinations = _Counts(dataset.dst, dataset.time)
        self._arrivals = np.sort(self._destinations.first_events())

    def __call__(self, src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> np.ndarray:
        counts = self._destinations.before(candidates, time[:, None])
        events = np.searchsorted(self._time, time).clip(min=1)
        average = events / np.searchsorted(self._arrivals, events)
        return counts / (counts + average[:, None])
