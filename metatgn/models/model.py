"""A whole link predictor: tower, embedding and decoder."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from metatgn.clock import Clock
from metatgn.config import PLAIN, Augmentation, Config
from metatgn.memory import CELLS, EventFeatures, Replay, Step, Tower
from metatgn.models.backbones import MODELS
from metatgn.task import Task


class Model(nn.Module):
    node_features: Tensor

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__()
        self.backbone = backbone = MODELS[config.model]
        self.config = config = backbone.resolve(config)
        self.tower = Tower(
            CELLS[config.cell] if config.cell else None,
            config.dim,
            task.edge_encoder.width,
            task.clock.frequencies(config.dim),
            heads=config.heads if backbone.neighbor_mode == "updates" else 0,
        )
        self.embedding = backbone.embedding(config, task, self.tower)
        self.decoder = backbone.decoder(config)
        width = task.node_encoder.width if self.embedding.reads_states else 0
        self.node_projection = nn.Linear(width, config.dim, bias=False) if width else None
        self.register_buffer("node_features", torch.tensor(task.node_features), persistent=False)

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
        span: int = 0,
    ) -> Replay:
        """An empty memory for this model. In training mode it carries gradient through the events
        of a batch, or through `span` of them if that is more."""
        config, neighbor_mode = self.config, self.backbone.neighbor_mode
        return Replay(
            self.tower,
            clock,
            nodes,
            features,
            augmentation,
            neighbors=config.neighbors if neighbor_mode else 0,
            neighbor_mode=neighbor_mode or "queries",
            history=self.decoder.reads_history,
            train_batch=max(config.batch_size, span) if self.training else 0,
            batched=config.batch_size if config.updates == "batched" else 0,
        )

    def embed(self, step: Step) -> Tensor:
        """[predictions, nodes, dim]"""
        if self.node_projection is not None:
            # The last row of features stands for every node that came after training.
            nodes = step.plan.row_nodes.clamp(max=len(self.node_features) - 1)
            projected = self.node_projection(self.node_features.index_select(0, nodes))
            step = replace(step, rows=step.rows + projected, constant_rows=0)
        return self.embedding(step).unflatten(0, step.plan.query_rows.shape)

    def forward(self, step: Step) -> Tensor:
        """For each prediction, the logits of links from its first node to each of the others."""
        return self.decoder(self.embed(step), step.plan.history)


def build_model(config: Config, task: Task) -> Model:
    """A model for the task, whose first weights depend on the seed alone."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        return Model(config, task)
