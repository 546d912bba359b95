"""Answers from a trained run, in the user's own ids and times."""

from metatgn.inference.answer import Answer
from metatgn.inference.commands import embed, recommend, score, update
from metatgn.inference.intake import Intake
from metatgn.inference.labelling import classify
from metatgn.inference.stream import Stream

__all__ = ["Answer", "Intake", "Stream", "classify", "embed", "recommend", "score", "update"]
