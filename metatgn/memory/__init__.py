"""The memory tower: plans, the kernels that execute them, and the replay that joins the two."""

from metatgn.memory.features import EventFeatures
from metatgn.memory.plan import NeighborLists, Plan
from metatgn.memory.replay import NeighborMode, Replay, Step
from metatgn.memory.tower import CELLS, Tower

__all__ = [
    "CELLS",
    "EventFeatures",
    "NeighborLists",
    "NeighborMode",
    "Plan",
    "Replay",
    "Step",
    "Tower",
]
