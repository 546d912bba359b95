"""Scores validation and test events against negatives, beside two baselines."""

from metatgn.evaluation.exam import Exam, Scores
from metatgn.evaluation.results import Evaluation, evaluate_model

__all__ = ["Evaluation", "Exam", "Scores", "evaluate_model"]
