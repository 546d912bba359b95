"""Temporal graph networks with Memory Tower Augmentation.

Each command of the command line is a function here, under the same name. docs/python.md is the
guide. Names are imported on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "augmentation.export": ["augment"],
    "config": ["Augmentation", "Config"],
    "data": ["Dataset", "datasets", "load", "prepare"],
    "machine.diagnosis": ["doctor"],
    "errors": ["MetaTGNError"],
    "reporting.pages": ["report"],
    "runs": [
        "Run",
        "Stream",
        "classify",
        "embed",
        "evaluate",
        "export",
        "recommend",
        "score",
        "similar",
        "train",
        "update",
    ],
    "reporting.reproduction": ["reproduce"],
    "server": ["serve"],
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
