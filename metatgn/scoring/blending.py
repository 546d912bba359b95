"""A blend's logits. A candidate is a stored vector and its counts, so it needs no replay."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from metatgn.clock import Clock
from metatgn.memory.counting import CountedEvents
from metatgn.models import Model
from metatgn.models.blend import Blend
from metatgn.models.identity import IdAttention

PAIRS_IN_CACHE = 8192


def tiles(shape: Sequence[int], cells: int) -> Iterator[tuple[slice, slice]]:
    """Cuts a table, row by row, into pieces of at most that many cells."""
    height, width = shape
    rows = max(cells // max(width, 1), 1)
    for row, column in product(range(0, height, rows), range(0, width, cells)):
        yield slice(row, row + rows), slice(column, column + cells)


class Blender:
    def __init__(self, model: Model, clock: Clock) -> None:
        assert isinstance(model.decoder, Blend)
        self._model, self._blend, self._counter = model, model.decoder, model.counter(clock)

    @torch.no_grad()
    def logits(
        self,
        events: CountedEvents,
        src: np.ndarray,
        embeddings: Tensor,
        candidates: np.ndarray,
        time: np.ndarray,
    ) -> dict[str, Tensor]:
        """[n, k] logits of the "model", and of its "counts" alone if it has more than those.

        `embeddings` are the sources'. The other arguments are as for `Counter.describe`.
        """
        gate, device, is_shared = self._blend.gate, embeddings.device, len(candidates) == 1
        last_layers = [self._blend.counts.output, *([gate] if gate else [])]
        weight = torch.cat([layer.weight for layer in last_layers])
        bias = torch.cat([layer.bias for layer in last_layers])
        outputs = embeddings.new_empty(len(src), candidates.shape[1], len(weight))
        for tile in tiles(outputs.shape[:2], PAIRS_IN_CACHE):
            rows, columns = tile
            asked = candidates[:, columns] if is_shared else candidates[tile]
            features = self._counter.describe(events, src[rows], asked, time[rows])
            of_sources, of_candidates = (torch.from_numpy(part).to(device) for part in features)
            outputs[tile] = self._blend.counts.read_out(of_sources, of_candidates, weight, bias)
        of_counts = outputs[..., 0]
        if not gate:
            return {"model": of_counts}
        affinity = affinities(self._model, embeddings, candidates)
        added = gate.added(outputs[..., 1:], affinity)
        if self._model.node_projection is not None:
            # The gate has met too few nodes that are known only by their attributes to judge them.
            added = torch.where(self._has_only_attributes(candidates), affinity, added)
        return {"model": of_counts + added, "counts": of_counts}

    def _has_only_attributes(self, candidates: np.ndarray) -> Tensor:
        model = self._model
        assert isinstance(model.embedding, IdAttention)
        distinct, place = np.unique(candidates, return_inverse=True)
        nodes = torch.tensor(distinct, device=model.node_features.device)
        found = model.has_features(nodes) & ~model.embedding.ids.are_trained(nodes)
        return found[torch.from_numpy(place)]


@torch.no_grad()
def affinities(model: Model, sources: Tensor, candidates: np.ndarray) -> Tensor:
    """The network's own logits [n, k], from embeddings [n, dim] and nodes [n or 1, k]."""
    nodes = torch.tensor(candidates, device=sources.device)
    if len(nodes) == 1:
        return sources @ model.candidate_vectors(nodes[0]).T
    logits = sources.new_empty(nodes.shape)
    for tile in tiles(nodes.shape, PAIRS_IN_CACHE):
        logits[tile] = (model.candidate_vectors(nodes[tile]) @ sources[tile[0], :, None])[..., 0]
    return logits
