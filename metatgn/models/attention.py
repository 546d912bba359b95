"""TGN's embedding: attention over a node's latest neighbours, merged with its own state."""

import math

import torch
from torch import Tensor, nn

from metatgn.config import Config
from metatgn.memory import Step, Tower, ops


class NeighborAttention(nn.Module):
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
        self.register_buffer("frequencies", tower.frequencies.clone(), persistent=False)

    def forward(self, step: Step) -> Tensor:
        plan, by_head = step.plan, (self.heads, self.head_dim, -1)
        own = step.states.flatten(0, 1)
        query = (self.query(own) / math.sqrt(self.head_dim)).unflatten(1, by_head[:2])
        context, _ = ops.attention(
            torch.bmm(query.transpose(0, 1), self.key.weight.view(by_head)),
            step.rows,
            step.features,
            self.frequencies,
            plan.neighbor_rows,
            plan.neighbor_events,
            plan.neighbor_ages,
            self._dropout_factors(own, plan.neighbor_rows.shape),
            plan.neighbor_reader_offsets,
            plan.neighbor_reader_positions,
            step.constant_rows,
        )
        summary = torch.bmm(context, self.value.weight.view(by_head).mT)
        return self.merge(torch.cat([*summary, own], 1))

    def _dropout_factors(self, like: Tensor, shape: torch.Size) -> Tensor:
        if not (self.training and self.dropout):
            return like.new_empty(0, *shape)
        uniform = torch.rand(self.heads, *shape, device=like.device)
        return uniform.ge_(self.dropout).div_(1 - self.dropout)
