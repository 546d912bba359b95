"""Predicts each event's label: from what came before it, and from its own features."""

from metatgn.classification.fitting import Classification, Figures, fit_head
from metatgn.classification.head import Head, Labeller

__all__ = ["Classification", "Figures", "Head", "Labeller", "fit_head"]
