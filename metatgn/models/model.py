"""A whole link predictor: tower, embedding and decoder."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from metatgn.clock import Clock
from metatgn.config import PLAIN, Augmentation, Config
from metatgn.memory import CELLS, EventFeatures, Replay, Step, Tower
from metatgn.models.attention import NeighborAttention
from metatgn.registry import Registry
from metatgn.task import Task


@dataclass(frozen=True)
class Backbone:
    cell: str
    embedding: Callable[[Config, Tower], nn.Module]
    """Maps a `Step` to [queries, dim]."""


MODELS: Registry[Backbone] = Registry(
    "model", "metatgn.models", {"tgn": Backbone("gru", NeighborAttention)}
)


class Decoder(nn.Module):
    """Two layers on [source, candidate]. A source's half is computed once for all candidates."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.source = nn.Linear(dim, dim)
        self.candidate = nn.Linear(dim, dim, bias=False)
        self.output = nn.Linear(dim, 1)

    def forward(self, embeddings: Tensor) -> Tensor:
        source, candidates = embeddings.split_with_sizes([1, embeddings.shape[1] - 1], 1)
        return self.join(self.source(source.contiguous()), self.candidate(candidates.contiguous()))

    def join(self, sources: Tensor, candidates: Tensor) -> Tensor:
        """Logits from the two halves of the first layer, which broadcast against each other."""
        return self.output((sources + candidates).relu_()).squeeze(-1)


class Model(nn.Module):
    node_features: Tensor

    def __init__(
        self, config: Config, clock: Clock, edge_features: int, node_features: np.ndarray
    ) -> None:
        """`node_features` are encoded, and their last row stands for every later node."""
        super().__init__()
        self.config = config
        backbone = MODELS[config.model]
        cell = CELLS[config.cell or backbone.cell]
        self.tower = Tower(cell, config.dim, edge_features, clock.frequencies(config.dim))
        self.embedding = backbone.embedding(config, self.tower)
        self.decoder = Decoder(config.dim)
        width = node_features.shape[1]
        self.node_projection = nn.Linear(width, config.dim, bias=False) if width else None
        self.register_buffer("node_features", torch.tensor(node_features), persistent=False)

    @property
    def backend(self) -> str:
        """`cpu` or `cuda` for the native kernels, `reference` for plain PyTorch."""
        return self.node_features.device.type if self.tower.fused else "reference"

    def replay(
        self,
        clock: Clock,
        nodes: int,
        features: EventFeatures,
        augmentation: Augmentation = PLAIN,
    ) -> Replay:
        """An empty memory for this model. It carries gradient if the model is in training mode."""
        config = self.config
        return Replay(
            self.tower,
            clock,
            nodes,
            features,
            augmentation,
            neighbors=config.neighbors,
            train_batch=config.batch_size if self.training else 0,
            batched=config.batch_size if config.updates == "batched" else 0,
        )

    def embed(self, step: Step) -> Tensor:
        """[predictions, nodes, dim]"""
        if self.node_projection is not None:
            nodes = step.plan.row_nodes.clamp(max=len(self.node_features) - 1)
            projected = self.node_projection(self.node_features.index_select(0, nodes))
            step = replace(step, rows=step.rows + projected, constant_rows=0)
        return self.embedding(step).unflatten(0, step.plan.query_rows.shape)

    def forward(self, step: Step) -> Tensor:
        """For each prediction, the logits of links from its first node to each of the others."""
        return self.decoder(self.embed(step))


def build_model(config: Config, task: Task) -> Model:
    """A model for the task, whose first weights depend on the seed alone."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        return Model(config, task.clock, task.edge_encoder.width, task.node_features)
