"""Augmented copies of the training events, one graph for each level of the tower."""

from metatgn.augmentation.levels import Level, augmented_feed, draw_level, draw_levels, merge
from metatgn.augmentation.strategies import STRATEGIES, Copies, Draw, Strategy

__all__ = [
    "STRATEGIES",
    "Copies",
    "Draw",
    "Level",
    "Strategy",
    "augmented_feed",
    "draw_level",
    "draw_levels",
    "merge",
]
