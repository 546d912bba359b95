"""The peer: plain TGN from PyTorch Geometric's own parts, at the same sizes as metatgn's."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch_geometric.nn import TGNMemory, TransformerConv
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, LastNeighborLoader

from metatgn.task import Task

DIM = 100


class PyGTrainer(nn.Module):
    """Everything stays on the device, Adam is fused, and the loss is never read back."""

    def __init__(self, task: Task, batch_size: int, device: str, lr: float = 1e-4) -> None:
        super().__init__()
        data, self.batch_size, self.train_end = task.dataset, batch_size, task.split.train_end
        # PyG's message store cannot hold rows of width 0.
        features = task.features if task.features.shape[1] else np.zeros((len(data), 1), np.float32)
        columns = (
            data.src,
            data.dst,
            data.time - data.time[0],
            np.unique(data.dst[: self.train_end]),
        )
        self.src, self.dst, self.time, self.pool = (
            torch.tensor(c).long().to(device) for c in columns
        )
        self.features, nodes, width = (
            torch.tensor(features).to(device),
            len(data.nodes),
            features.shape[1],
        )

        self.memory = TGNMemory(
            nodes, width, DIM, DIM, IdentityMessage(width, DIM, DIM), LastAggregator()
        )
        self.attention = TransformerConv(DIM, DIM // 2, heads=2, dropout=0.1, edge_dim=width + DIM)
        self.source, self.candidate, self.output = (
            nn.Linear(DIM, DIM),
            nn.Linear(DIM, DIM),
            nn.Linear(DIM, 1),
        )
        self.to(device)
        self.neighbors = LastNeighborLoader(nodes, size=10, device=device)
        self.row_of = torch.empty(nodes, dtype=torch.long, device=device)
        self.optimizer = torch.optim.Adam(self.parameters(), lr=lr, fused=True)

    def epoch(self) -> None:
        self.train()
        self.memory.reset_state()
        self.neighbors.reset_state()
        drawn = torch.randint(len(self.pool), (self.train_end,), device=self.pool.device)
        for positive, negative in self.logits(0, self.pool[drawn]):
            (softplus(-positive).mean() + softplus(negative).mean()).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.memory.detach()

    def logits(self, start: int, negatives: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Predict the events from `start` on, one for each negative, and then take them in."""
        for negative in negatives.split(self.batch_size):
            batch = slice(start, start := start + len(negative))
            src, dst = self.src[batch], self.dst[batch]
            nodes, edges, events = self.neighbors(torch.cat([src, dst, negative]).unique())
            self.row_of[nodes] = torch.arange(len(nodes), device=nodes.device)
            states, updated = self.memory(nodes)
            ages = self.memory.time_enc((updated[edges[0]] - self.time[events]).float())
            embedded = self.attention(states, edges, torch.cat([ages, self.features[events]], 1))
            source = self.source(embedded[self.row_of[src]])
            positive, negative = (
                self.output((source + self.candidate(embedded[self.row_of[end]])).relu())
                for end in (dst, negative)
            )
            self.memory.update_state(src, dst, self.time[batch], self.features[batch])
            self.neighbors.insert(src, dst)
            yield positive, negative
