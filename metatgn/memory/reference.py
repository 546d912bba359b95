"""The tower and the attention in plain PyTorch, event by event: what the kernels must equal."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from metatgn.config import Augmentation
from metatgn.feed import Feed
from metatgn.memory.plan import NeighborLists


def encode(gaps: Tensor, frequencies: Tensor) -> Tensor:
    return torch.cos(2 * torch.pi * gaps[..., None] * frequencies).float()


class State(NamedTuple):
    value: Tensor
    stamp: float | None = None
    inputs: tuple[Tensor, ...] = ()  # of the update that made it
    step: int = -1


def predict(
    cell: nn.Module,
    dim: int,
    frequencies: Tensor,
    features: Tensor,
    feed: Feed,
    nodes: np.ndarray,
    ticks: np.ndarray,
    augmentation: Augmentation,
    batch_size: int,
) -> Iterator[Tensor]:
    """For each row of `nodes`, the states that its prediction reads: the paper's Algorithm 1.

    Gradient flows through the updates of the current step. A state from an earlier step is a
    constant, except that a prediction recomputes its last update.
    """
    states: dict[tuple[int, int], State] = defaultdict(lambda: State(features.new_zeros(dim)))
    counters: Counter[int] = Counter()
    top, fed, tie = augmentation.levels - 1, 0, 0

    def current(state: State) -> Tensor:
        return state.value if state.step == step else state.value.detach()

    def updated(node: int, other: int, level: int, event: int, stamp: float) -> State:
        old = states[node, level]
        neighbor = states[other, min(level + augmentation.cross_level, top)]
        before = stamp if old.stamp is None else old.stamp
        gap = encode(frequencies.new_tensor(max(stamp - before, 0)), frequencies)
        inputs = (torch.cat([current(neighbor), features[event], gap]), current(old))
        return State(cell(*inputs), max(stamp, before), tuple(x.detach() for x in inputs), step)

    for position, now in enumerate(ticks):
        step = position // batch_size
        while ticks[tie] < now:
            for node in set(nodes[tie, :2].tolist()):
                counters[node] += 1
                if counters[node] == augmentation.period:
                    counters[node] = 0
                    for level in range(top):
                        states[node, level] = states[node, level + 1]
            tie += 1
        while fed < len(feed) and feed.release[fed] < now:
            i, j, level = feed.src[fed], feed.dst[fed], feed.level[fed]
            copy = (level, feed.event[fed], feed.stamp[fed])
            states[i, level], states[j, level] = updated(i, j, *copy), updated(j, i, *copy)
            fed += 1
        read = [states[node, 0] for node in nodes[position]]
        yield torch.stack([cell(*s.inputs) if 0 <= s.step < step else s.value for s in read])


def neighbors(
    states: Tensor, features: Tensor, frequencies: Tensor, lists: NeighborLists
) -> Tensor:
    """[queries, k, width]: the state, features and encoded age of each neighbour in the lists."""
    features = nn.functional.pad(features, (0, 0, 0, 1))  # An empty place names event 0.
    parts = states[lists.rows], features[lists.events], encode(lists.ages, frequencies)
    return torch.cat(parts, 2)


def attend(query: Tensor, neighbors: Tensor, present: Tensor, dropout: Tensor) -> Tensor:
    """The context of `query` [heads, queries, width] over `neighbors` [queries, k, width]."""
    scores = torch.einsum("hqw,qkw->hqk", query, neighbors).masked_fill(~present, -1e30)
    return torch.einsum("hqk,qkw->hqw", scores.softmax(-1) * present * dropout, neighbors)


def multi_head(
    queries: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    neighbors: Tensor,
    present: Tensor,
    dropout: Tensor,
) -> Tensor:
    """Attention with its key and value matrices [units, width], whose units the heads share."""
    parts = zip(queries.tensor_split(heads, 1), key.tensor_split(heads), strict=True)
    context = attend(
        torch.stack([query @ rows for query, rows in parts]), neighbors, present, dropout
    )
    return torch.cat(
        [c @ rows.T for c, rows in zip(context, value.tensor_split(heads), strict=True)], 1
    )


def attention_layer(
    layer: Any, own: Tensor, neighbors: Tensor, present: Tensor, dropout: Tensor
) -> Tensor:
    """With the weights of an `AttentionLayer`."""
    queries, key, value = layer.scale * layer.query(own), layer.key.weight, layer.value.weight
    attended = multi_head(queries, key, value, layer.heads, neighbors, present, dropout)
    return layer.output(layer.merge(torch.cat([attended, own], 1)).relu())
