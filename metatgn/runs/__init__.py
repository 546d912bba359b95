"""Stored runs: training one, and asking it questions in the user's own ids and times."""

from metatgn.runs.answer import Answer
from metatgn.runs.labelling import classify
from metatgn.runs.queries import embed, export, recommend, score, similar, update
from metatgn.runs.run import Run, RunLike, evaluate
from metatgn.runs.stream import Stream
from metatgn.runs.training import train

__all__ = [
    "Answer",
    "Run",
    "RunLike",
    "Stream",
    "classify",
    "embed",
    "evaluate",
    "export",
    "recommend",
    "score",
    "similar",
    "train",
    "update",
]
