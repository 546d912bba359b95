"""What each named model is made of, and which options it supports."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, get_args

from metatgn.config import HARD_NEGATIVES, TOWER_OPTIONS, Config, flag
from metatgn.errors import InputError
from metatgn.memory import NeighborMode
from metatgn.models.attention import NeighborAttention, TwoLayerAttention
from metatgn.models.blend import Blend
from metatgn.models.decoders import Decoder, PairSeen, TwoLayers
from metatgn.models.embeddings import DriftingState, Embedding, NoEmbedding, ProjectedState, State
from metatgn.models.identity import IdAttention
from metatgn.models.walks import WalkVectors
from metatgn.registry import Registry

MEMORY_OPTIONS = frozenset({"augment", "alternate", *TOWER_OPTIONS, "cell", "updates", "history"})
ATTENTION_OPTIONS = frozenset({"neighbors", "heads", "dropout", "history"})
_SWITCHES = ("augment", "alternate", "history")


@dataclass(frozen=True)
class Backbone:
    """A kind of model. docs/extending.md is the contract."""

    embedding: type[Embedding]
    supports: frozenset[str]
    """Which of `MEMORY_OPTIONS` and `ATTENTION_OPTIONS` apply to it. The others are refused."""
    cell: str | None = None
    """The default cell of its memory. With None it has no memory, and all states are zero."""
    neighbor_mode: NeighborMode | None = None
    decoder: Callable[[Config], Decoder] = TwoLayers
    inductive: bool = True
    """Whether its weights mean anything for nodes that training never saw."""
    options: Mapping[str, bool | int | float | str] = field(default_factory=dict)
    """Its own options, with their defaults. They reach it as `config.model_options`."""
    published_embedding: type[Embedding] | None = None
    """Its embedding under `as_published`, which is refused without one."""

    def __post_init__(self) -> None:
        known = MEMORY_OPTIONS | ATTENTION_OPTIONS
        if unknown := set(self.supports) - known:
            raise InputError(f"A backbone can support {sorted(known)}, not {sorted(unknown)}.")
        if self.neighbor_mode not in (None, *get_args(NeighborMode)):
            modes = get_args(NeighborMode)
            raise InputError(
                f"neighbor_mode is None or one of {modes}, not {self.neighbor_mode!r}."
            )
        if "neighbors" in self.supports and self.neighbor_mode is None:
            raise InputError("A backbone that supports neighbors needs a neighbor_mode.")

    @property
    def unsupported(self) -> frozenset[str]:
        lacking = (MEMORY_OPTIONS | ATTENTION_OPTIONS).difference(self.supports)
        return lacking if self.published_embedding else lacking | {"as_published"}

    def resolve(self, config: Config) -> Config:
        """The same configuration with nothing left to a default that a later release may change."""
        defaults = Config(model=config.model)
        for name in sorted(self.unsupported):
            value = getattr(config, name)
            # A stored configuration has a resolved value even for an option that does not apply.
            fixed = {"cell": self.cell, **dict.fromkeys(_SWITCHES, False)}.get(name)
            if value not in (getattr(defaults, name), fixed):
                raise InputError(f"{flag(name)} does not apply to --model {config.model}. Drop it.")
        augment = "augment" in self.supports and config.augment is not False
        history = "history" in self.supports and config.history is not False
        resolved: dict[str, Any] = {
            "cell": config.cell or self.cell,
            "alternate": augment and config.alternates,
            "augment": augment,
            "history": history,
            "model_options": self._own_options(config) or None,
        }
        if config.hard_negatives is None:
            resolved["hard_negatives"] = HARD_NEGATIVES if history else 0.0
        if augment:
            resolved |= asdict(config.augmentation)
        return replace(config, **resolved)

    def _own_options(self, config: Config) -> dict[str, Any]:
        chosen = dict(self.options)
        for name, value in (config.model_options or {}).items():
            if name not in self.options:
                offered = ", ".join(self.options) or "none"
                raise InputError(
                    f"--model {config.model} has no option {name!r}. It has {offered}."
                )
            kind = type(self.options[name])
            if isinstance(value, str) and kind is not str:
                with suppress(ValueError):
                    value = json.loads(value.lower())
            if kind is not str and type(value) not in (kind, int if kind is float else kind):
                raise InputError(
                    f"The option {name} of --model {config.model} takes a value like "
                    f"{self.options[name]}, not {value!r}."
                )
            chosen[name] = kind(value)
        return chosen


MODELS: Registry[Backbone] = Registry(
    "model",
    "metatgn.models",
    {
        "blend": Backbone(IdAttention, MEMORY_OPTIONS | ATTENTION_OPTIONS, "gru", "queries", Blend),
        "ids": Backbone(IdAttention, ATTENTION_OPTIONS | {"updates"}, None, "queries", Blend),
        "counts": Backbone(NoEmbedding, frozenset({"updates", "history"}), decoder=Blend),
        "tgn": Backbone(NeighborAttention, MEMORY_OPTIONS | ATTENTION_OPTIONS, "gru", "queries"),
        "dyrep": Backbone(
            State,
            MEMORY_OPTIONS | {"neighbors", "heads"},
            "rnn",
            "updates",
            published_embedding=State,
        ),
        "jodie": Backbone(ProjectedState, MEMORY_OPTIONS, "rnn", published_embedding=DriftingState),
        "tgat": Backbone(TwoLayerAttention, ATTENTION_OPTIONS, neighbor_mode="two hops"),
        "ctdne": Backbone(WalkVectors, frozenset({"history"}), inductive=False),
        "edgebank": Backbone(NoEmbedding, frozenset({"updates"}), decoder=PairSeen),
    },
)
