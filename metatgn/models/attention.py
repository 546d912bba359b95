"""Embeddings by attention over a node's latest neighbours, merged with its own state."""

import math

import torch
from torch import Tensor, nn

from metatgn.config import Config
from metatgn.memory import NeighborLists, Step, Tower, ops
from metatgn.models.embeddings import Embedding
from metatgn.task import Task


class AttentionLayer(nn.Module):
    """Multi-head attention that never projects a neighbour.

    With one query for each node, q . (K x) = (K'q) . x and sum(a V x) = V sum(a x). So the key
    matrix goes into the query, the kernel attends over raw rows, and the value matrix comes last.
    """

    def __init__(self, config: Config, tower: Tower) -> None:
        super().__init__()
        dim, width = config.dim, tower.message_width
        self.heads, self.head_dim = config.heads, math.ceil(dim / config.heads)
        self.dropout = config.dropout
        inner = self.heads * self.head_dim
        self.query = nn.Linear(dim, inner)
        self.key = nn.Linear(width, inner, bias=False)
        self.value = nn.Linear(width, inner, bias=False)
        self.merge = nn.Sequential(nn.Linear(inner + dim, dim), nn.ReLU(), nn.Linear(dim, dim))

    def forward(self, own: Tensor, step: Step, lists: NeighborLists, frequencies: Tensor) -> Tensor:
        by_head = self.heads, self.head_dim, -1
        query = (self.query(own) / math.sqrt(self.head_dim)).unflatten(1, by_head[:2])
        context, _ = ops.attention(
            torch.bmm(query.transpose(0, 1), self.key.weight.view(by_head)),
            step.rows,
            step.features,
            frequencies,
            lists.rows,
            lists.events,
            lists.ages,
            self._dropout_factors(own, lists.rows.shape),
            lists.reader_offsets,
            lists.reader_positions,
            step.constant_rows,
        )
        summary = torch.bmm(context, self.value.weight.view(by_head).mT)
        return self.merge(torch.cat([*summary, own], 1))

    def _dropout_factors(self, like: Tensor, shape: torch.Size) -> Tensor:
        if not (self.training and self.dropout):
            return like.new_empty(0, *shape)
        uniform = torch.rand(self.heads, *shape, device=like.device)
        return uniform.ge_(self.dropout).div_(1 - self.dropout)


class NeighborAttention(Embedding):
    """TGN's."""

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.layer = AttentionLayer(config, tower)

    def forward(self, step: Step) -> Tensor:
        return self.layer(step.states.flatten(0, 1), step, step.plan.neighbors, self.frequencies)


class TwoLayerAttention(NeighborAttention):
    """TGAT's. The plan's updates stand for the first layer: of each query, and of each of its
    neighbours at the time when the two met."""

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.first = AttentionLayer(config, tower)
        # States are zero, so without this the first layer's queries and keys would learn nothing.
        self.blank = nn.Parameter(torch.randn(config.dim))

    def forward(self, step: Step) -> Tensor:
        plan, loaded = step.plan, step.plan.loads.shape[0]
        step = Step(plan, step.rows + self.blank, step.features, 0)
        first = self.first(step.rows[loaded:], step, plan.update_neighbors, self.frequencies)
        return super().forward(
            Step(plan, torch.cat([step.rows[:loaded], first]), step.features, loaded)
        )
