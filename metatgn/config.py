"""The configuration of a run. The command line, the API and saved runs all use this one."""

import math
from dataclasses import dataclass, fields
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
        "protocol": "published",
        "history": False,
        "alternate": False,
        "average": False,
        "hard_negatives": 0.0,
        "lr": 1e-3,
    }
}
"""The tower's defaults are the paper's already."""

HARD_NEGATIVES = 0.3
MAX_LEVELS = 16
_RANGES = {
    "levels": (1, MAX_LEVELS),
    "period": (0, 10**9),
    "epochs": (1, 10**6),
    "patience": (1, 10**6),
    "batch_size": (1, 10**6),
    "dim": (1, 8192),
    "heads": (1, 64),
    "neighbors": (1, 256),
    "seed": (0, 2**32 - 1),
    "threads": (1, 256),
}


def flag(name: str) -> str:
    """The command-line flag of an option."""
    return "--" + name.replace("_", "-")


def command_line(options: dict[str, Any]) -> list[str]:
    """The flags that say the same as these options. None says nothing."""
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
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
    """Everything that decides what a run learns. docs/training.md explains each option."""

    model: str = "tgn"
    cell: str | None = None
    dim: int = 100
    heads: int = 2
    neighbors: int = 10
    dropout: float = 0.1
    updates: Updates = "exact"

    # None turns these on for a model that can use them, and leaves the rest to `Augmentation`.
    history: bool | None = None
    augment: bool | None = None
    levels: int | None = None
    magnitudes: tuple[float, ...] | None = None
    period: int | None = None
    strategies: tuple[str, ...] | None = None
    cross_level: bool | None = None
    alternate: bool | None = None
    """Whether validation says which epochs are augmented. None is yes, but for a given tower."""

    protocol: Protocol = "strict"
    val_from: str | None = None
    test_from: str | None = None

    epochs: int = 40
    patience: int = 8
    batch_size: int = 200
    lr: float = 2e-3
    average: bool = True
    hard_negatives: float | None = None
    """None is `HARD_NEGATIVES` for a model that reads history features, and otherwise 0."""
    select: Selection = "ap"
    seed: int = 0
    device: Device = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            self._settle(field.name, field.type, getattr(self, field.name))
        if not (math.isfinite(self.lr) and self.lr > 0):
            raise InputError(f"--lr must be above 0, not {self.lr}.")
        for name in "dropout", "hard_negatives":
            if not 0 <= (share := getattr(self, name) or 0) < 1:
                raise InputError(f"{flag(name)} must be at least 0 and below 1, not {share}.")
        _ = self.augmentation

    def _settle(self, name: str, kind: Any, value: Any) -> None:
        """Check one option, and give it the form in which it is stored and compared."""
        if get_origin(kind) is Literal and value not in get_args(kind):
            raise InputError(f"{flag(name)} is one of {', '.join(get_args(kind))}, not {value!r}.")
        if value is None:
            return
        if name in _RANGES:
            low, high = _RANGES[name]
            if not hasattr(value, "__index__") or not low <= value <= high:
                raise InputError(
                    f"{flag(name)} must be a whole number from {low} to {high:,}, not {value!r}."
                )
            value = int(value)
        elif name in ("magnitudes", "strategies"):
            items = value.replace(",", " ").split() if isinstance(value, str) else value
            try:
                value = tuple(map(float if name == "magnitudes" else str, items))
            except (TypeError, ValueError):
                raise InputError(
                    f"{flag(name)} takes a list such as 0.1,0.8, not {value!r}."
                ) from None
        elif name in ("val_from", "test_from"):
            value = str(value)
        elif kind in (bool, bool | None):
            if value not in (True, False):
                raise InputError(f"{flag(name)} is True or False, not {value!r}.")
            value = bool(value)
        elif kind in (float, float | None) and isinstance(value, Real):
            value = float(value)
        object.__setattr__(self, name, value)

    @property
    def alternates(self) -> bool:
        """`alternate`, with None decided."""
        left_open = all(getattr(self, name) is None for name in ("augment", *TOWER_OPTIONS))
        return left_open if self.alternate is None else self.alternate

    @property
    def augmentation(self) -> Augmentation:
        """The tower that these options describe."""
        given = {
            name: value for name in TOWER_OPTIONS if (value := getattr(self, name)) is not None
        }
        if self.augment is False:
            if given:
                raise InputError(
                    f"--no-augment leaves no tower for {flag(next(iter(given)))} to set. "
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


def chosen_options(preset: Preset | None = None, **options: Any) -> dict[str, Any]:
    """The options that are not left to their defaults: those given, over the preset's."""
    names = [field.name for field in fields(Config)]
    for name in options.keys() - names:
        raise InputError(f"There is no option {name!r}. The options are {', '.join(names)}.")
    if preset is not None and preset not in PRESETS:
        raise InputError(f"--preset is one of {', '.join(PRESETS)}, not {preset!r}.")
    given = {name: value for name, value in options.items() if value is not None}
    return PRESETS.get(preset or "", {}) | given
