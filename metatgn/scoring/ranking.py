"""The best candidates for each source, at one time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from metatgn.scoring.blending import tiles
from metatgn.scoring.timeline import Timeline, probabilities
from metatgn.task.negatives import pair_keys

_PAIRS_IN_CACHE = 2048
_PAIRS_IN_BLOCK = 2**20
_SHORTLIST = 100


@dataclass(frozen=True)
class Ranked:
    """Rows of a result. `source` and `candidate` are positions in the lists that were asked for."""

    source: np.ndarray
    rank: np.ndarray
    candidate: np.ndarray
    score: np.ndarray


class Ranking:
    """All pairs share one time, so each node is embedded once and a pair costs only the decoder."""

    def __init__(
        self, timeline: Timeline, sources: np.ndarray, candidates: np.ndarray, time: float
    ) -> None:
        self._nodes, self._timeline, self._time = (sources, candidates), timeline, time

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
        logits = self.logits(first, end)
        if len(excluded):
            keys = pair_keys(sources[first:end, None], candidates)
            found = excluded.take(np.searchsorted(excluded, keys), mode="clip") == keys
            logits[torch.from_numpy(found)] = -torch.inf
        logits, chosen = self.finished(logits, sources[first:end], top).topk(
            min(top, len(candidates))
        )
        source, rank = np.nonzero(logits.numpy() != -np.inf)
        scores = probabilities(logits)[source, rank]
        return Ranked(first + source, rank + 1, chosen.numpy()[source, rank], scores)

    def finished(self, one_way: Tensor, sources: np.ndarray, top: int) -> Tensor:
        """The logits to choose the `top` by. Of undirected links, only a shortlist has any."""
        if not self._timeline.undirected:
            return one_way
        best, places = one_way.topk(min(_SHORTLIST + 2 * top, one_way.shape[1]))
        shortlist, time = self._nodes[1][places.numpy()], np.full(len(sources), self._time)
        both_ways = self._timeline.logits(sources, shortlist, time)["model"].cpu()
        kept = both_ways.masked_fill(best == -torch.inf, -torch.inf)
        return torch.full_like(one_way, -torch.inf).scatter_(1, places, kept)

    @torch.no_grad()
    def logits(self, first: int, end: int) -> Tensor:
        """On the host, from those of the sources to every candidate."""
        timeline, sources, candidates = self._timeline, self._nodes[0][first:end], self._nodes[1]
        time = np.full(len(sources), self._time)
        if timeline.model.config.blended:
            return timeline.logits(sources, candidates[None], time, one_way=True)["model"].cpu()
        of_sources, of_candidates = self._halves
        logits = of_sources.new_empty(len(sources), len(candidates))
        for rows, columns in tiles(logits.shape, _PAIRS_IN_CACHE):
            repeated = np.tile(candidates[columns], (len(sources[rows]), 1))
            nodes = np.column_stack([sources[rows], repeated])
            history = timeline.history_features(nodes, time[rows])
            halves = of_sources[first:end][rows, None], of_candidates[columns]
            logits[rows, columns] = timeline.model.decoder.join(*halves, history)
        return logits.cpu()

    @cached_property
    def _halves(self) -> tuple[Tensor, Tensor]:
        """Each source and each candidate, through its own half of the decoder."""
        nodes, decoder = np.concatenate(self._nodes), self._timeline.model.decoder
        embeddings = self._timeline.embeddings(nodes, np.full(len(nodes), self._time))
        sources, candidates = embeddings.split([len(side) for side in self._nodes])
        return decoder.source(sources), decoder.candidate(candidates)
