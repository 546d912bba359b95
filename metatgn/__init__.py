"""Temporal graph networks with Memory Tower Augmentation.

Each command of the command line is a function here, under the same name. docs/python.md is the
guide. Names are imported on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metatgn.augmentation.export import augment as augment
    from metatgn.config import Augmentation as Augmentation
    from metatgn.config import Config as Config
    from metatgn.data import Dataset as Dataset
    from metatgn.data import datasets as datasets
    from metatgn.data import load as load
    from metatgn.data import prepare as prepare
    from metatgn.diagnosis import doctor as doctor
    from metatgn.errors import MetaTGNError as MetaTGNError
    from metatgn.reporting.pages import report as report
    from metatgn.runs import Run as Run
    from metatgn.runs import Stream as Stream
    from metatgn.runs import classify as classify
    from metatgn.runs import embed as embed
    from metatgn.runs import evaluate as evaluate
    from metatgn.runs import recommend as recommend
    from metatgn.runs import score as score
    from metatgn.runs import train as train
    from metatgn.runs import update as update
    from metatgn.studies.reproduction import reproduce as reproduce
    from metatgn.studies.throughput import bench as bench
    from metatgn.studies.tuning import tune as tune

_EXPORTS = {
    "augmentation.export": ["augment"],
    "config": ["Augmentation", "Config"],
    "data": ["Dataset", "datasets", "load", "prepare"],
    "diagnosis": ["doctor"],
    "errors": ["MetaTGNError"],
    "reporting.pages": ["report"],
    "runs": [
        "Run",
        "Stream",
        "classify",
        "embed",
        "evaluate",
        "recommend",
        "score",
        "train",
        "update",
    ],
    "studies.reproduction": ["reproduce"],
    "studies.throughput": ["bench"],
    "studies.tuning": ["tune"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'metatgn' has no attribute {name!r}")
    return getattr(import_module(f"metatgn.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
