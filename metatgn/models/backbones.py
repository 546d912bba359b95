"""What each named model is made of, and which options it can obey."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from metatgn.config import HARD_NEGATIVES, TOWER_OPTIONS, Config, flag
from metatgn.errors import InputError
from metatgn.memory import Reading
from metatgn.models.attention import NeighborAttention, TwoLayerAttention
from metatgn.models.decoders import Decoder, PairSeen, TwoLayers
from metatgn.models.embeddings import Embedding, NoEmbedding, ProjectedState, State
from metatgn.models.walks import WalkVectors
from metatgn.registry import Registry

MEMORY = frozenset({"augment", "alternate", *TOWER_OPTIONS, "cell", "updates", "history"})
ATTENTION = frozenset({"neighbors", "heads", "dropout", "history"})


@dataclass(frozen=True)
class Backbone:
    embedding: type[Embedding]
    obeys: frozenset[str]
    """Of the options in `MEMORY` and `ATTENTION`."""
    cell: str | None = None
    reading: Reading | None = None
    decoder: Callable[[Config], Decoder] = TwoLayers
    inductive: bool = True

    def settle(self, config: Config) -> Config:
        """The same configuration with nothing left to a default that a later release may change."""
        for name in sorted((MEMORY | ATTENTION) - self.obeys):
            value = getattr(config, name)
            if value != getattr(Config, name) and (name, value) not in _ALWAYS_OBEYED:
                raise InputError(f"{flag(name)} does not apply to --model {config.model}. Drop it.")
        augment = "augment" in self.obeys and config.augment is not False
        history = "history" in self.obeys and config.history is not False
        tower = asdict(config.augmentation) if augment else {}
        hard = HARD_NEGATIVES * history if config.hard_negatives is None else config.hard_negatives
        settled: dict[str, Any] = {
            "alternate": augment and config.alternates,
            "augment": augment,
            "history": history,
            "hard_negatives": hard,
        }
        return replace(config, cell=config.cell or self.cell, **settled | tower)


_ALWAYS_OBEYED = [("augment", False), ("alternate", False), ("history", False)]

MODELS: Registry[Backbone] = Registry(
    "model",
    "metatgn.models",
    {
        "tgn": Backbone(NeighborAttention, MEMORY | ATTENTION, "gru", "queries"),
        "dyrep": Backbone(State, MEMORY | {"neighbors", "heads"}, "rnn", "updates"),
        "jodie": Backbone(ProjectedState, MEMORY, "rnn"),
        "tgat": Backbone(TwoLayerAttention, ATTENTION, reading="two hops"),
        "ctdne": Backbone(WalkVectors, frozenset({"history"}), inductive=False),
        "edgebank": Backbone(NoEmbedding, frozenset({"updates"}), decoder=PairSeen),
    },
)
