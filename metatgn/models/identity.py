"""The default model's embedding: attention over neighbours that carry learnt id vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from metatgn.config import Config
from metatgn.memory import NeighborLists, Step, Tower, ops
from metatgn.memory.attention import Neighborhood
from metatgn.models.attention import NeighborAttention
from metatgn.models.running_means import RunningMeans
from metatgn.task import Task

_FIRST_DEVIATION = 0.05
_PLACE_POWERS = (0.0, 1.0, 3.0)
"""A pool weighs the neighbour in place p by p to the minus this power."""
_EMPTY_WEIGHT = 0.5
"""Each pool also holds a vector of zeros with this weight, so that few neighbours say less."""
_POOL_DROPOUT = 0.2


class IdRead(NamedTuple):
    rows: Tensor
    vectors: Tensor


class IdVectors(nn.Module):
    """A vector for each training node, and zeros for any other."""

    squares: Tensor
    """Adagrad's sum for each vector. It is kept here so that retraining goes on at the old pace."""

    def __init__(self, task: Task, dim: int) -> None:
        super().__init__()
        known = torch.from_numpy(task.dataset.involved(task.training))
        vectors = torch.zeros(len(known) + 1, dim)
        vectors[:-1][known] = _FIRST_DEVIATION * torch.randn(int(known.sum()), dim)
        self.vectors = nn.Parameter(vectors)
        self.register_buffer("squares", torch.zeros(len(vectors)))
        self._reads: list[IdRead] | None = None

    def forward(self, nodes: Tensor) -> Tensor:
        rows = self._rows(nodes)
        if self._reads is None:
            return nn.functional.embedding(rows, self.vectors, len(self.vectors) - 1)
        vectors = nn.functional.embedding(rows, self.vectors.detach()).requires_grad_()
        self._reads.append(IdRead(rows, vectors))
        return vectors

    @contextmanager
    def noting_reads(self) -> Iterator[list[IdRead]]:
        """Within the block, gradient stops at the vectors that were read. It is then as small as
        a sparse one, and has the fixed shape that a CUDA graph needs."""
        self._reads = []
        try:
            yield self._reads
        finally:
            self._reads = None

    def are_trained(self, nodes: Tensor) -> Tensor:
        return self.squares[self._rows(nodes)] > 0

    def _rows(self, nodes: Tensor) -> Tensor:
        blank = len(self.vectors) - 1
        return torch.where(nodes < 0, blank, nodes.clamp(max=blank))


class IdAttention(NeighborAttention):
    """TGN's attention, on neighbours' states with their id vectors added. Those vectors are also
    pooled by place. The pools steer the attention, and go straight to the result."""

    place_weights: Tensor

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.ids, pools = IdVectors(task, config.dim), len(_PLACE_POWERS)
        self.steer = nn.Linear(pools * config.dim, config.dim, bias=False)
        self.direct = nn.Parameter(torch.full((pools, config.dim), 1 / pools))
        places = torch.arange(1.0, config.neighbors + 1)
        weights = places ** -torch.tensor(_PLACE_POWERS)[:, None]
        self.register_buffer("place_weights", weights, persistent=False)
        with torch.no_grad():
            self.layer.output.weight.mul_(0.1)  # so that the pools lead at first
        cell, features = tower.cell, task.edge_encoder.width
        has_means = type(cell) is nn.GRUCell and cell.bias and features > 0
        self.running_means = RunningMeans(cast(nn.GRUCell, cell), features) if has_means else None

    def forward(self, step: Step) -> Tensor:
        lists, ids = step.plan.neighbors, self.ids(step.plan.row_nodes)
        # With attributes in the pools, like attracts like before anything is learnt.
        pools = self.pools(ids if step.attributes is None else ids + step.attributes, lists)
        pools = nn.functional.dropout(pools, _POOL_DROPOUT, self.training)
        states = step.states.flatten(0, 1)
        own = states + self.steer(pools.flatten(1))

        # The layer takes its queries from among its rows, so they go in front of the step's.
        count = len(own)
        lists = lists._replace(
            rows=torch.where(lists.rows < 0, -1, lists.rows + count),
            reader_offsets=nn.functional.pad(lists.reader_offsets, (count, 0)),
        )
        queries = torch.arange(count, dtype=torch.int32, device=own.device)
        neighborhood = Neighborhood(queries, lists, step.features, self.frequencies, 0)
        attended = self.layer(torch.cat([own, step.rows + ids]), neighborhood)
        direct = (pools * self.direct).sum(1)
        if self.running_means:
            direct = direct + self.running_means(states)
        return attended + direct

    def pools(self, ids: Tensor, lists: NeighborLists) -> Tensor:
        """[queries, pools, dim] from the id vector of each row. The first is a plain mean."""
        weights = self.place_weights * (lists.rows >= 0)[:, None]
        weights = weights / (weights.sum(2, keepdim=True) + _EMPTY_WEIGHT)
        readers = ops.Readers(lists.reader_offsets, lists.reader_positions)
        read = ops.OrderedGather(lists.rows.clamp(min=0).flatten(), readers)(rows=ids)
        return weights @ read.unflatten(0, lists.rows.shape)
