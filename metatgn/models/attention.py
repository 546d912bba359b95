"""Embeddings by attention over a node's latest neighbours, merged with its own state."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from metatgn.config import Config
from metatgn.memory import Step, Tower
from metatgn.memory.attention import AttentionLayer, Neighborhood
from metatgn.models.embeddings import Embedding
from metatgn.task import Task


class NeighborAttention(Embedding):
    """TGN's embedding: one layer of attention."""

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.layer = AttentionLayer(config.dim, tower.message_width, config.heads, config.dropout)

    def forward(self, step: Step) -> Tensor:
        plan = step.plan
        neighborhood = Neighborhood(
            plan.query_rows.flatten(),
            plan.neighbors,
            step.features,
            self.frequencies,
            step.constant_rows,
        )
        return self.layer(step.rows, neighborhood)


class TwoLayerAttention(NeighborAttention):
    """TGAT's embedding. The plan's updates stand for the first layer: of each query,
    and of each of its neighbours at the time when the two met."""

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.first = AttentionLayer(config.dim, tower.message_width, config.heads, config.dropout)
        # States are zero, so without this the first layer's queries and keys would learn nothing.
        self.blank = nn.Parameter(torch.randn(config.dim))

    def forward(self, step: Step) -> Tensor:
        plan, loaded, states = step.plan, step.plan.loads.shape[0], step.rows + self.blank
        updates = torch.arange(loaded, states.shape[0], dtype=torch.int32, device=states.device)
        first_hop = Neighborhood(updates, plan.update_neighbors, step.features, self.frequencies, 0)
        rows = torch.cat([states[:loaded], self.first(states, first_hop)])
        return super().forward(replace(step, rows=rows, constant_rows=0))
