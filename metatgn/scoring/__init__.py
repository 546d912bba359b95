"""A model and events give scores, ranks and embeddings. Only this package builds a clean replay."""

from metatgn.scoring.ranking import Ranking
from metatgn.scoring.timeline import Snapshot, Timeline

__all__ = ["Ranking", "Snapshot", "Timeline"]
