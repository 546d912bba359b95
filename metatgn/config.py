"""The options of a run, each declared once. The command line's flags are made from them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import Field, dataclass, field, fields
from numbers import Real
from typing import Any, Literal, get_args, get_origin

from metatgn.errors import InputError

Updates = Literal["exact", "batched"]
Protocol = Literal["strict", "published"]
Device = Literal["auto", "cpu", "cuda"]
Negatives = Literal["random", "historical", "inductive"]
Selection = Literal["ap", "mrr"]
SplitName = Literal["val", "test"]

Preset = Literal["paper"]

TOWER_OPTIONS = ("levels", "magnitudes", "period", "strategies", "cross_level")
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "model": "tgn",
        "protocol": "published",
        "history": False,
        "alternate": False,
        "hard_negatives": 0.0,
        "lr": 1e-3,
        "epochs": 100,
    }
}
"""A preset sets no tower option, because the tower's defaults are the paper's."""
_PAPER_BY_MODEL = {
    "jodie": {"as_published": True, "lr": 1e-4, "patience": 20},
    "dyrep": {"as_published": True, "lr": 3e-4, "patience": 20},
}

BLENDS = ("blend", "ids", "counts")
"""The default model, the same without its memory, and the same without its network."""
_DEFAULTS_BY_MODEL: dict[str, tuple[Any, Any]] = {
    # option: (for the blends, for any other model)
    "objective": ("softmax", "bce"),
    "negatives_per_event": (47, 1),
    "neighbors": (20, 10),
    "select": ("mrr", "ap"),
    "patience": (3, 8),
    "min_gain": (0.003, 0.0),
    "lr_decay": (0.5, 1.0),
}

HARD_NEGATIVES = 0.3
MAX_LEVELS = 16


def option(
    default: Any, group: str, text: str, *, within: tuple[int, int] | None = None, shown: str = ""
) -> Any:
    """A field of `Config`, with its group and text in --help.

    `within` bounds a whole number. `shown` describes a default that is decided later.
    """
    described = {"group": group, "text": text, "within": within, "shown": shown}
    return field(default=default, metadata=described)


def _by_model(name: str) -> str:
    return "{}; for tgn and the like, {}".format(*_DEFAULTS_BY_MODEL[name])


def flag(name: str) -> str:
    """The command-line flag of an option."""
    return "--" + name.replace("_", "-")


def command_line(options: dict[str, Any]) -> list[str]:
    """The flags that say the same as these options. An option that is None is left out."""
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif isinstance(value, dict):
            words += [flag(name), ",".join(f"{key}={item}" for key, item in value.items())]
        elif value is not None:
            items = value if isinstance(value, tuple | list) else [value]
            words += [flag(name), ",".join(map(str, items))]
    return words


def spread(low: float, high: float, levels: int) -> tuple[float, ...]:
    """Magnitudes from the first level's to the last's, evenly."""
    step = (high - low) / max(levels - 1, 1)
    return tuple(round(low + i * step, 9) for i in range(levels))


@dataclass(frozen=True)
class Augmentation:
    """MeTA's settings, with one magnitude for each level. The defaults are the paper's."""

    magnitudes: tuple[float, ...] = (0.1, 0.8)
    period: int = 10
    strategies: tuple[str, ...] = ("remove", "perturb", "add")
    cross_level: bool = True

    def __post_init__(self) -> None:
        if not 1 <= self.levels <= MAX_LEVELS:
            raise InputError(f"--magnitudes takes 1 to {MAX_LEVELS} values, one for each level.")
        for magnitude in self.magnitudes:
            if not 0 <= magnitude <= 1:
                raise InputError(f"--magnitudes must lie between 0 and 1, not {magnitude}.")

    @property
    def levels(self) -> int:
        return len(self.magnitudes)


PLAIN = Augmentation(magnitudes=(0.0,), period=0, strategies=())
"""One level that is fed the events as they are: the backbone without MeTA."""


@dataclass(frozen=True)
class Config:
    """Everything that decides what a run learns. docs/method.md explains the options.

    A None is decided by the model, here or in `Backbone.resolve`, or by `Augmentation`.
    """

    model: str = option(
        None,
        "Model",
        "blend, ids, counts, tgn, dyrep, jodie, tgat, ctdne, edgebank or a plug-in.",
        shown="blend; with --no-history, tgn",
    )
    model_options: dict[str, Any] | None = option(
        None, "Model", "A plug-in model's own options, as in a=1,b=2."
    )
    cell: str | None = option(None, "Model", "gru, rnn or a plug-in.", shown="the model's")
    dim: int = option(100, "Model", "The width of states and embeddings.", within=(1, 8192))
    heads: int = option(2, "Model", "Attention heads.", within=(1, 64))
    neighbors: int = option(
        None, "Model", "Latest neighbours read.", within=(1, 256), shown=_by_model("neighbors")
    )
    dropout: float = option(0.1, "Model", "On attention weights.")
    as_published: bool = option(False, "Model", "JODIE or DyRep as DyGLib has it.")
    updates: Updates = option("exact", "Model", "batched is the published TGN's rule.")
    history: bool | None = option(None, "Model", "Counts and ages of each pair.", shown="on")

    augment: bool | None = option(
        None, "Tower", "MeTA in every epoch, or in none.", shown="while it helps"
    )
    levels: int | None = option(None, "Tower", "Levels of memory.", within=(1, MAX_LEVELS))
    magnitudes: tuple[float, ...] | None = option(None, "Tower", "One for each level, from 0 to 1.")
    period: int | None = option(
        None, "Tower", "Predictions between a node's transitions; 0: none.", within=(0, 10**9)
    )
    strategies: tuple[str, ...] | None = option(None, "Tower", "How events are augmented.")
    cross_level: bool | None = option(None, "Tower", "Read the other end from the level above.")
    alternate: bool | None = option(
        None, "Tower", "MeTA only while it helps.", shown="unless a tower flag is given"
    )

    protocol: Protocol = option("strict", "Splits", "published is for comparing with papers.")
    val_from: str | None = option(None, "Splits", "The time at which validation starts.")
    test_from: str | None = option(None, "Splits", "The time at which testing starts, or none.")

    target: tuple[str, ...] | None = option(
        None, "Objective", "The kinds of event to predict. Others are history.", shown="all"
    )
    objective: str = option(
        None, "Objective", "softmax, bce or a plug-in.", shown=_by_model("objective")
    )
    negatives_per_event: int = option(
        None, "Objective", "In training.", within=(1, 1024), shown=_by_model("negatives_per_event")
    )
    hard_negatives: float | None = option(
        None,
        "Objective",
        "The share of them from the source's past.",
        shown=f"{HARD_NEGATIVES} with history features, else 0",
    )

    epochs: int = option(40, "Schedule", "The most epochs.", within=(1, 10**6))
    patience: int = option(
        None,
        "Schedule",
        "Stop after so many with no gain.",
        within=(1, 10**6),
        shown=_by_model("patience"),
    )
    min_gain: float = option(
        None, "Schedule", "The least gain that counts, as a share.", shown=_by_model("min_gain")
    )
    batch_size: int = option(200, "Schedule", "Predictions in a step.", within=(1, 10**6))
    lr: float = option(2e-3, "Schedule", "Adam's learning rate.")
    lr_decay: float = option(
        None, "Schedule", "Multiplies it after an epoch with no gain.", shown=_by_model("lr_decay")
    )
    average: bool = option(True, "Schedule", "Keep a moving average of the weights.")
    select: Selection = option(
        None, "Schedule", "The validation metric that chooses the epoch.", shown=_by_model("select")
    )
    seed: int = option(0, "Schedule", "One seed gives one result.", within=(0, 2**32 - 1))

    device: Device = option("auto", "Machine", "auto takes a GPU if there is one.")
    threads: int | None = option(
        None, "Machine", "CPU threads.", within=(1, 256), shown="its share of the cores"
    )

    def __post_init__(self) -> None:
        if self.model is None:
            object.__setattr__(self, "model", "blend" if self.history in (None, True) else "tgn")
        for name, (for_blends, for_others) in _DEFAULTS_BY_MODEL.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, for_blends if self.blended else for_others)
        for declared in fields(self):
            value = _checked(declared, getattr(self, declared.name))
            object.__setattr__(self, declared.name, value)
        if not (math.isfinite(self.lr) and self.lr > 0):
            raise InputError(f"--lr must be above 0, not {self.lr}.")
        if not 0 < self.lr_decay <= 1:
            raise InputError(f"--lr-decay must be above 0 and at most 1, not {self.lr_decay}.")
        if self.blended and self.history is False:
            raise InputError(
                f"--model {self.model} is built on counts, which --no-history turns off. "
                "Drop one of the two."
            )
        for name in "dropout", "hard_negatives", "min_gain":
            share = getattr(self, name) or 0
            if not 0 <= share < 1:
                raise InputError(f"{flag(name)} must be at least 0 and below 1, not {share}.")
        _ = self.augmentation  # Building it checks the tower's options.

    @property
    def blended(self) -> bool:
        return self.model in BLENDS

    @property
    def alternates(self) -> bool:
        """`alternate`, with None decided."""
        left_open = all(getattr(self, name) is None for name in ("augment", *TOWER_OPTIONS))
        return left_open if self.alternate is None else self.alternate

    @property
    def augmentation(self) -> Augmentation:
        """The tower that these options describe."""
        tower = {name: getattr(self, name) for name in TOWER_OPTIONS}
        given = {name: value for name, value in tower.items() if value is not None}
        if self.augment is False:
            if given:
                raise InputError(
                    f"{flag(next(iter(given)))} sets MeTA's tower, which --no-augment turns off. "
                    "Drop one of the two."
                )
            return PLAIN
        if levels := given.pop("levels", None):
            low, high = Augmentation.magnitudes
            given.setdefault("magnitudes", spread(low, high, levels))
            if len(given["magnitudes"]) != levels:
                raise InputError(
                    f"--levels is {levels}, but --magnitudes has {len(given['magnitudes'])} "
                    "value(s). Give one magnitude for each level."
                )
        return Augmentation(**given)

    @classmethod
    def of(cls, preset: Preset | None = None, **options: Any) -> "Config":
        """Like the constructor, but None is the default, or the preset's value if it has one."""
        return cls(**chosen_options(preset, **options))


def _checked(declared: Field[Any], value: Any) -> Any:
    """One option, in the form in which it is stored and compared."""
    name, kind = declared.name, declared.type

    def refuse(wanted: str) -> InputError:
        return InputError(f"{flag(name)} {wanted}, not {value!r}.")

    if get_origin(kind) is Literal and value not in get_args(kind):
        raise refuse(f"is one of {', '.join(get_args(kind))}")
    if value is None:
        return None
    if declared.metadata["within"]:
        low, high = declared.metadata["within"]
        if not hasattr(value, "__index__") or not low <= value <= high:
            raise refuse(f"must be a whole number from {low} to {high:,}")
        return int(value)
    if name == "target":
        kinds = (
            value.split(",")
            if isinstance(value, str)
            else value
            if isinstance(value, Iterable)
            else [value]
        )
        return tuple(str(kind).strip() for kind in kinds) or None
    if name in ("magnitudes", "strategies"):
        items = value.replace(",", " ").split() if isinstance(value, str) else value
        try:
            return tuple(map(float if name == "magnitudes" else str, items))
        except (TypeError, ValueError):
            raise refuse("takes a list such as 0.1,0.8") from None
    if name == "model_options":
        try:
            return _parse_pairs(value) if isinstance(value, str) else _plain_values(value)
        except (AttributeError, ValueError):
            raise refuse("takes names with values, such as a=1,b=2") from None
    if kind in (bool, bool | None):
        if value not in (True, False):
            raise refuse("is True or False")
        return bool(value)
    if kind in (float, float | None) and isinstance(value, Real):
        return float(value)
    return str(value) if name in ("val_from", "test_from") else value


def _parse_pairs(text: str) -> dict[str, str]:
    """Names and values from a=1,b=true. Only the model knows the values' types."""
    pairs = (pair.split("=", 1) for pair in text.split(","))
    return {name.strip(): value.strip() for name, value in pairs}


def _plain_values(pairs: Mapping[str, Any]) -> dict[str, Any]:
    """NumPy's numbers as Python's, which a manifest can hold."""
    return {name: v.item() if hasattr(v, "item") else v for name, v in pairs.items()}


def check_testing(negatives: str, candidates: int | str | None = None) -> None:
    """Two options of `evaluate`, which a study must refuse before it trains."""
    if negatives not in get_args(Negatives):
        known = ", ".join(get_args(Negatives))
        raise InputError(f"--negatives is one of {known}, not {negatives!r}.")
    if candidates not in (None, "all") and not (isinstance(candidates, int) and candidates >= 1):
        raise InputError(f"--candidates is a whole number from 1, or all, not {candidates!r}.")


def chosen_options(preset: Preset | None = None, **options: Any) -> dict[str, Any]:
    """The options that are not left to their defaults: those given, over the preset's."""
    names = [declared.name for declared in fields(Config)]
    for name in options.keys() - names:
        raise InputError(f"There is no option {name!r}. The options are {', '.join(names)}.")
    if preset is not None and preset not in PRESETS:
        raise InputError(f"--preset is one of {', '.join(PRESETS)}, not {preset!r}.")
    given = {name: value for name, value in options.items() if value is not None}
    if preset is None:
        return given
    return PRESETS[preset] | _PAPER_BY_MODEL.get(given.get("model", ""), {}) | given
