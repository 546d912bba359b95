"""A blend's logits. A candidate is a stored vector and its counts, so it needs no replay."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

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


@torch.no_grad()
def blended_logits(
    model: Model,
    describe: Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    src: np.ndarray,
    embeddings: Tensor,
    candidates: np.ndarray,
    time: np.ndarray,
) -> dict[str, Tensor]:
    """[n, k] logits of the "model", and of its "counts" alone if it has more than those.

    `embeddings` are the sources'. `describe` and the other arguments are as `Counter.describe`.
    """
    blend, device, is_shared = model.decoder, embeddings.device, len(candidates) == 1
    assert isinstance(blend, Blend)
    last_layers = [blend.counts.output, *([blend.gate] if blend.gate else [])]
    weight = torch.cat([layer.weight for layer in last_layers])
    bias = torch.cat([layer.bias for layer in last_layers])
    outputs = embeddings.new_empty(len(src), candidates.shape[1], len(weight))
    for tile in tiles(outputs.shape[:2], PAIRS_IN_CACHE):
        rows, columns = tile
        asked = candidates[:, columns] if is_shared else candidates[tile]
        features = describe(src[rows], asked, time[rows])
        of_sources, of_candidates = (torch.from_numpy(part).to(device) for part in features)
        outputs[tile] = blend.counts.read_out(of_sources, of_candidates, weight, bias)
    of_counts = outputs[..., 0]
    if not blend.gate:
        return {"model": of_counts}
    affinity = affinities(model, embeddings, candidates)
    added = blend.gate.added(outputs[..., 1:], affinity)
    if model.node_projection is not None:
        # The gate has met too few nodes that are known only by their attributes to judge them.
        added = torch.where(_have_only_attributes(model, candidates), affinity, added)
    return {"model": of_counts + added, "counts": of_counts}


def _have_only_attributes(model: Model, candidates: np.ndarray) -> Tensor:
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
