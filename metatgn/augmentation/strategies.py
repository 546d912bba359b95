"""The paper's three strategies. A strategy maps one level's copies to new copies."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from metatgn.registry import Registry

NOISE = 10
"""The standard deviation of a stamp's noise at magnitude 1, in mean gaps."""


@dataclass(frozen=True)
class Copies:
    """Copies of training events, in any order. Index it to select, and add two to join them."""

    original: np.ndarray
    """Which training event each one copies. It has that event's features."""
    src: np.ndarray
    dst: np.ndarray
    stamp: np.ndarray
    """In mean gaps from the first training event."""

    def __len__(self) -> int:
        return len(self.original)

    def __getitem__(self, rows: slice | np.ndarray) -> "Copies":
        return Copies(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "Copies") -> "Copies":
        columns = zip(vars(self).values(), vars(other).values(), strict=True)
        return Copies(*map(np.concatenate, columns))


@dataclass(frozen=True)
class Draw:
    """What a strategy has to work with."""

    originals: Copies
    """All training events, in time order."""
    magnitude: np.ndarray
    """One for each original. On a level of the tower they are all the same."""
    rng: np.random.Generator


Strategy = Callable[[Copies, Draw], Copies]


def remove(copies: Copies, draw: Draw) -> Copies:
    return copies[np.flatnonzero(draw.rng.random(len(copies)) >= draw.magnitude[copies.original])]


def perturb(copies: Copies, draw: Draw) -> Copies:
    noise = draw.rng.standard_normal(len(copies)) * NOISE * draw.magnitude[copies.original]
    stamp = copies.stamp + noise
    inside = (draw.originals.stamp[0] <= stamp) & (stamp <= draw.originals.stamp[-1])
    return replace(copies, stamp=np.where(inside, stamp, copies.stamp))


def add(copies: Copies, draw: Draw) -> Copies:
    shares = np.cumsum(draw.magnitude)
    count = round(len(shares) * float(draw.magnitude.mean()))
    drawn = np.searchsorted(shares, np.sort(draw.rng.random(count)) * shares[-1])
    return copies + perturb(draw.originals[drawn], draw)


STRATEGIES: Registry[Strategy] = Registry(
    "strategy", "metatgn.strategies", {"remove": remove, "perturb": perturb, "add": add}
)
