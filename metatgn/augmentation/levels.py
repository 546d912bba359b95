"""Draws each level's graph, and merges the levels under the release rule."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metatgn.augmentation.strategies import STRATEGIES, Copies, Draw
from metatgn.config import Augmentation
from metatgn.errors import InputError
from metatgn.feed import Feed


@dataclass(frozen=True)
class Level:
    copies: Copies
    removed: int
    added: int


def draw_level(
    clean: Feed, magnitude: float | np.ndarray, strategies: Sequence[str], seed: Sequence[int]
) -> Level:
    """Apply the strategies: the paper's in the paper's order, then any others as listed."""
    originals = Copies(np.arange(len(clean)), clean.src, clean.dst, clean.stamp)
    # Views that cannot be written keep a strategy from changing the clean events.
    originals = Copies(*(np.broadcast_to(c, len(clean)) for c in vars(originals).values()))
    ordered = [name for name in Augmentation.strategies if name in strategies]
    copies, removed, added = originals, 0, 0
    for name in dict.fromkeys([*ordered, *strategies]):
        rng = np.random.default_rng([*seed, zlib.crc32(name.encode())])
        before = len(copies)
        copies = STRATEGIES[name](
            copies, Draw(originals, np.broadcast_to(magnitude, len(clean)), rng)
        )
        _check(name, copies, clean)
        removed += max(before - len(copies), 0)
        added += max(len(copies) - before, 0)
    return Level(copies, removed, added)


def draw_levels(clean: Feed, augmentation: Augmentation, seed: int, epoch: int) -> list[Level]:
    first = int(clean.event[0])  # Each block of a long stream has draws of its own.
    return [
        draw_level(clean, magnitude, augmentation.strategies, (seed, epoch, level, first))
        for level, magnitude in enumerate(augmentation.magnitudes)
    ]


def merge(clean: Feed, levels: Sequence[Level]) -> Feed:
    """All levels in the order (release, original position, level, copy).

    A copy is released at its stamp or at its original's time, whichever is later. Fed any earlier,
    it would show the model the very event that it is about to predict.
    """
    copies = sum((level.copies for level in levels[1:]), levels[0].copies)
    sizes = [len(level.copies) for level in levels]
    level = np.repeat(np.arange(len(levels), dtype=np.int32), sizes)
    release = np.maximum(copies.stamp, clean.stamp[copies.original])
    order = np.lexsort((copies.original, release))
    copies, release = copies[order], release[order]

    # Predictions fall on original times only, so a release counts as the last one at or before it.
    delayed = release > clean.stamp[copies.original]
    last = np.where(delayed, np.searchsorted(clean.stamp, release, "right") - 1, copies.original)
    return Feed(
        copies.src.astype(np.int32, copy=False),
        copies.dst.astype(np.int32, copy=False),
        clean.event[copies.original],
        level[order],
        copies.stamp,
        np.maximum.accumulate(clean.release[last]),
    )


def augmented_feed(clean: Feed, augmentation: Augmentation, seed: int = 0, epoch: int = 1) -> Feed:
    """A fresh draw of every level, ready for the tower."""
    if not len(clean) or (augmentation.levels == 1 and not augmentation.strategies):
        return clean
    return merge(clean, draw_levels(clean, augmentation, seed, epoch))


def _check(name: str, copies: Copies, clean: Feed) -> None:
    if not isinstance(copies, Copies) or {c.shape for c in vars(copies).values()} != {
        (len(copies),)
    }:
        raise InputError(f"The strategy {name!r} must return Copies with columns of one length.")
    nodes = max(clean.src.max(), clean.dst.max()) + 1
    for column, end in (copies.original, len(clean)), (copies.src, nodes), (copies.dst, nodes):
        if len(column) and not 0 <= column.min() <= column.max() < end:
            raise InputError(f"The strategy {name!r} named an event or node outside training.")
    if not np.isfinite(copies.stamp).all():
        raise InputError(f"The strategy {name!r} gave a stamp that is not a finite number.")
