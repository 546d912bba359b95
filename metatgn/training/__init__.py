"""The objective, the training loop and early stopping."""

from metatgn.training.fitting import Fit
from metatgn.training.objective import OBJECTIVES, Examples, Objective, Softmax
from metatgn.training.trainer import Trainer

__all__ = ["OBJECTIVES", "Examples", "Fit", "Objective", "Softmax", "Trainer"]
