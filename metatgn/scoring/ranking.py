"""The best candidates for each source, at one time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import torch
from torch import Tensor

from metatgn.scoring.timeline import Timeline, probabilities
from metatgn.task.negatives import pair_keys

_PAIRS_IN_CACHE = 2048
_PAIRS_IN_BLOCK = 2**20


@dataclass(frozen=True)
class Ranked:
    """Rows of a result. `source` and `candidate` are positions in the lists that were asked for."""

    source: np.ndarray
    rank: np.ndarray
    candidate: np.ndarray
    score: np.ndarray


class Ranking:
    """All pairs share one time, so each node is embedded once and a pair costs only the decoder."""

    @torch.no_grad()
    def __init__(
        self, timeline: Timeline, sources: np.ndarray, candidates: np.ndarray, time: float
    ) -> None:
        nodes = np.concatenate([sources, candidates])
        embeddings = timeline.embeddings(nodes, np.full(len(nodes), time))
        self._decoder, self._nodes = timeline.model.decoder, (sources, candidates)
        self._timeline, self._time = timeline, time
        self._sources = self._decoder.source(embeddings[: len(sources)])
        self._candidates = self._decoder.candidate(embeddings[len(sources) :])

    def best(self, top: int, excluded: np.ndarray) -> list[Callable[[], Ranked]]:
        """For each block of sources, a function that ranks it.

        `excluded` holds the sorted keys of pairs to leave out.
        """
        sources, candidates = self._nodes
        size = max(_PAIRS_IN_BLOCK // max(len(candidates), 1), 1)
        return [
            partial(self._best, first, min(first + size, len(sources)), top, excluded)
            for first in range(0, len(sources), size)
        ]

    def _best(self, first: int, end: int, top: int, excluded: np.ndarray) -> Ranked:
        sources, candidates = self._nodes
        logits = self._logits(first, end).cpu()
        if len(excluded):
            keys = pair_keys(sources[first:end, None], candidates)
            found = excluded.take(np.searchsorted(excluded, keys), mode="clip") == keys
            logits[torch.from_numpy(found)] = -torch.inf
        logits, chosen = logits.topk(min(top, len(candidates)))
        source, rank = np.nonzero(logits.numpy() != -np.inf)
        scores = probabilities(logits)[source, rank]
        return Ranked(first + source, rank + 1, chosen.numpy()[source, rank], scores)

    @torch.no_grad()
    def _logits(self, first: int, end: int) -> Tensor:
        sources, candidates = self._nodes
        logits = self._sources.new_empty(end - first, len(candidates))
        height = max(_PAIRS_IN_CACHE // max(len(candidates), 1), 1)
        tiles = product(range(first, end, height), range(0, len(candidates), _PAIRS_IN_CACHE))
        for row, column in tiles:
            rows = slice(row, min(row + height, end))
            columns = slice(column, column + _PAIRS_IN_CACHE)
            nodes = np.column_stack(
                [sources[rows], np.tile(candidates[columns], (rows.stop - row, 1))]
            )
            history = self._timeline.history_features(nodes, np.full(len(nodes), self._time))
            halves = self._sources[rows, None], self._candidates[columns]
            logits[row - first : rows.stop - first, columns] = self._decoder.join(*halves, history)
        return logits
