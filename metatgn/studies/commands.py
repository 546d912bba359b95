"""The words of a command line that says the same as a call from Python."""

import os
from pathlib import Path
from typing import Any

from metatgn.config import Config, command_line
from metatgn.data import Dataset
from metatgn.task import DatasetLike


def dataset_argument(given: DatasetLike, loaded: Dataset) -> str:
    """The name or the folder that `loaded` came from. A dataset in memory has only its name."""
    if isinstance(given, os.PathLike):
        # The command line would read a bare folder name as the name of a prepared dataset.
        return str(Path(given).absolute())
    return given if isinstance(given, str) else loaded.name


def option_flags(options: dict[str, Any]) -> list[str]:
    """Flags for the options of `train`. `Config` turns values such as arrays into plain ones."""
    config = Config.of(**options)
    given = {name: value for name, value in options.items() if value is not None}
    return command_line({name: getattr(config, name, value) for name, value in given.items()})
