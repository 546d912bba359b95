"""Scores validation and test events against negatives, beside two baselines."""

from metatgn.evaluation.passes import EvaluationPass, Scores
from metatgn.evaluation.results import Evaluation, evaluate_model

__all__ = ["Evaluation", "EvaluationPass", "Scores", "evaluate_model"]
