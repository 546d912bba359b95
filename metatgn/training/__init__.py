"""From a dataset to a stored run."""

from metatgn.training.fitting import Fit
from metatgn.training.runs import train
from metatgn.training.trainer import Trainer

__all__ = ["Fit", "Trainer", "train"]
