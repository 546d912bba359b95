"""A whole link predictor: tower, embedding and decoder."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.clock import Clock, short_frequencies
from metatgn.config import PLAIN, Augmentation, Config
from metatgn.memory import CELLS, EventFeatures, Replay, Step, Tower
from metatgn.memory.counting import Counter
from metatgn.models.backbones import MODELS
from metatgn.models.blend import Blend
from metatgn.models.identity import IdAttention
from metatgn.task import Task

_IDS_HIDDEN, _FIRST_ATTRIBUTES_SCALE = 0.3, 0.5


class Model(nn.Module):
    node_features: Tensor
    usual_features: Tensor
    """A blend reads node features less these, the mean of the training destinations'."""

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__()
        self.backbone = backbone = MODELS[config.model]
        self.config = config = backbone.resolve(config)
        # A blend's counts come first, so that they start alike with a network and without.
        self._kinds = len(task.kinds.names)
        decoder = Blend(config, self._kinds) if config.blended else None
        frequencies = short_frequencies if config.as_published else task.clock.frequencies
        self.tower = Tower(
            CELLS[config.cell] if config.cell else None,
            config.dim,
            task.edge_encoder.width,
            frequencies(config.dim),
            heads=config.heads if backbone.neighbor_mode == "updates" else 0,
        )
        embedding = backbone.published_embedding if config.as_published else backbone.embedding
        assert embedding is not None
        self.embedding = embedding(config, task, self.tower)
        if config.as_published and self.tower.neighbor_message:
            # Published code detaches DyRep's messages, so their attention never learns.
            self.tower.neighbor_message.requires_grad_(False)
        self.decoder = decoder or backbone.decoder(config)
        width = task.node_encoder.width if self.embedding.reads_states else 0
        self.node_projection = nn.Linear(width, config.dim, bias=False) if width else None
        self.register_buffer("node_features", torch.tensor(task.node_features), persistent=False)
        usual = torch.zeros_like(self.node_features[-1])
        if self.node_projection is not None and config.blended:
            usual = self.node_features[task.destinations(task.training)].mean(0)
            self.node_projection.weight.detach().mul_(_FIRST_ATTRIBUTES_SCALE)
        self.register_buffer("usual_features", usual, persistent=False)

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
            batched=self._batched,
            sources_only=config.blended,
        )

    def counter(self, clock: Clock, undoable: int = 0) -> Counter:
        """Empty count features for this model."""
        new = partial(_core.Counts, clock.count_scales, self._kinds)
        return Counter(new, clock, self._batched, undoable)

    @property
    def _batched(self) -> int:
        return self.config.batch_size if self.config.updates == "batched" else 0

    def embed(self, step: Step) -> Tensor:
        """[predictions, nodes, dim]"""
        if self.node_projection is not None:
            projected = self._projected_features(step.plan.row_nodes)
            step = replace(step, rows=step.rows + projected, constant_rows=0, attributes=projected)
        return self.embedding(step).unflatten(0, step.plan.query_rows.shape)

    def candidate_vectors(self, nodes: Tensor) -> Tensor:
        """What a blend's network knows of these nodes as candidates. It is the same at any time."""
        assert isinstance(self.embedding, IdAttention)
        vectors = self.embedding.ids(nodes)
        if self.node_projection is None:
            return vectors
        if self.training:
            # Otherwise id vectors learn all that attributes could tell, and a new node has nothing.
            hidden = torch.rand(nodes.shape, device=nodes.device) < _IDS_HIDDEN
            vectors = vectors * ~(hidden & self.has_features(nodes))[..., None]
        return vectors + self._projected_features(nodes)

    def _projected_features(self, nodes: Tensor) -> Tensor:
        assert self.node_projection is not None
        return self.node_projection(self._features_of(nodes) - self.usual_features)

    def has_features(self, nodes: Tensor) -> Tensor:
        return (self._features_of(nodes) != self.node_features[-1]).any(-1)

    def _features_of(self, nodes: Tensor) -> Tensor:
        # The last row of features stands for -1, and for every node that has no row.
        blank = len(self.node_features) - 1
        rows = torch.where(nodes < 0, blank, nodes.clamp(max=blank))
        return nn.functional.embedding(rows, self.node_features)

    def forward(self, step: Step) -> Tensor:
        """For each prediction, the logits of links from its first node to each of the others."""
        return self.decoder(self.embed(step), step.plan.history)


def build_model(config: Config, task: Task) -> Model:
    """A model for the task, whose first weights depend on the seed alone."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        return Model(config, task)
