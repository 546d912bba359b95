"""Embeddings by attention over a node's latest neighbours, merged with its own state."""

import math

import torch
from torch import Tensor, nn

from metatgn.config import Config
from metatgn.memory import NeighborLists, Step, Tower
from metatgn.memory.attention import Neighborhood, attend
from metatgn.models.embeddings import Embedding
from metatgn.task import Task


class AttentionLayer(nn.Module):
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
        dropout = self._dropout_factors(own, lists.rows.shape)
        around = Neighborhood(
            step.features, frequencies, lists, self.heads, dropout, step.constant_rows
        )
        queries = self.query(own) / math.sqrt(self.head_dim)
        summary = attend(queries, self.key.weight, self.value.weight, step.rows, around)
        return self.merge(torch.cat([summary, own], 1))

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
