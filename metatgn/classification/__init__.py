"""Predicts each event's label from a frozen, link-trained model."""

from metatgn.classification.fitting import Classification, fit_head
from metatgn.classification.head import Head

__all__ = ["Classification", "Head", "fit_head"]
