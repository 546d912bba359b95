"""The objective, the training loop and early stopping."""

from metatgn.training.fitting import Fit
from metatgn.training.trainer import Trainer

__all__ = ["Fit", "Trainer"]
