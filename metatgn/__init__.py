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
    from metatgn.inference import Stream as Stream
    from metatgn.inference import classify as classify
    from metatgn.inference import embed as embed
    from metatgn.inference import recommend as recommend
    from metatgn.inference import score as score
    from metatgn.inference import update as update
    from metatgn.reporting.pages import report as report
    from metatgn.run import Run as Run
    from metatgn.run import evaluate as evaluate
    from metatgn.studies.reproduction import reproduce as reproduce
    from metatgn.studies.throughput import bench as bench
    from metatgn.studies.tuning import tune as tune
    from metatgn.training import train as train

_EXPORTS = {
    "augmentation.export": ["augment"],
    "config": ["Augmentation", "Config"],
    "data": ["Dataset", "datasets", "load", "prepare"],
    "diagnosis": ["doctor"],
    "errors": ["MetaTGNError"],
    "inference": ["Stream", "classify", "embed", "recommend", "score", "update"],
    "reporting.pages": ["report"],
    "run": ["Run", "evaluate"],
    "studies.reproduction": ["reproduce"],
    "studies.throughput": ["bench"],
    "studies.tuning": ["tune"],
    "training": ["train"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'metatgn' has no attribute {name!r}")
    return getattr(import_module(f"metatgn.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULES)
