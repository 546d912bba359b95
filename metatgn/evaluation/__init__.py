"""Scores validation and test events against negatives, beside baselines."""

from metatgn.evaluation.passes import EvaluationPass, Scores
from metatgn.evaluation.results import Evaluation, Evaluator, verdict

__all__ = ["Evaluation", "EvaluationPass", "Evaluator", "Scores", "verdict"]
