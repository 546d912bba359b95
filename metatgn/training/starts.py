"""The three ways to start: from nothing, from another run's weights, or from a checkpoint."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from metatgn.config import TOWER_OPTIONS, Config, flag
from metatgn.data import Dataset
from metatgn.data.repeats import count_repeats, signatures
from metatgn.errors import InputError
from metatgn.run import WEIGHTS, Run, read_tensors
from metatgn.storage import Contents
from metatgn.task import Task
from metatgn.training.fitting import Fit

CHECKPOINT = "checkpoint.safetensors"

_SHAPE = ("model", "cell", "dim", "heads", "history")
_INHERITED = ("neighbors", "dropout", "updates", "batch_size", "hard_negatives")
_FREE_ON_RESUME = ("epochs", "patience", "device", "threads")


def from_nothing(dataset: Dataset, options: dict[str, Any]) -> Fit:
    config = Config.of(**options)
    return Fit(config, Task.make(dataset, config))


def from_weights(dataset: Dataset, options: dict[str, Any], earlier: Run) -> Fit:
    """The weights come with the shape and the feature encodings that give them their meaning."""
    tower = ("augment", "alternate", *TOWER_OPTIONS)
    inherited = (*_SHAPE, *_INHERITED, *(() if options.keys() & tower else tower))
    config = Config.of(**{name: getattr(earlier.config, name) for name in inherited} | options)
    _check_unchanged(earlier.config, config, _SHAPE, "--init")
    if not earlier.model.backbone.inductive:
        raise InputError(f"--init does not apply to {config.model}, whose vectors fit one dataset.")
    old, task, schema = earlier.task, Task.make(dataset, config), dataset.schema
    task = replace(
        task,
        edge_encoder=old.edge_encoder.for_columns(schema.features),
        node_encoder=old.node_encoder.for_columns(schema.node_features),
    )
    if _has_trained_on_held_out(old, task):
        (last,) = old.dataset.schema.format_times(old.dataset.time[old.training[-1:]])
        raise InputError(
            f"The --init run was trained on events up to {last}, so it has seen this validation "
            "period. Pass a later --val-from."
        )
    if dataset.name == old.dataset.name:
        task = replace(task, clock=replace(old.clock, integer=task.clock.integer))
    fit = Fit(config, task)
    fit.model.load_state_dict(earlier.model.state_dict())
    return fit


def from_checkpoint(contents: Contents, dataset: str | None, options: dict[str, Any]) -> Fit:
    """A run goes on with its own copy of the data and its own options."""
    stored, task = Config.of(**contents.meta["config"]), Task.read(contents)
    if dataset not in (None, task.dataset.name):
        raise InputError(f"{contents.root} was trained on {task.dataset.name}, not on {dataset}.")
    if options.keys() & {"augment", *TOWER_OPTIONS}:
        options = options | {"alternate": options.get("alternate", False)}
    config = Config.of(**asdict(stored) | options)
    fixed = [name for name in options if name not in _FREE_ON_RESUME]
    _check_unchanged(stored, config, fixed, "--resume")
    fit = Fit(config, task)
    fit.restore(read_tensors(contents, CHECKPOINT))
    fit.log, fit.best_weights = list(contents.meta["epochs"]), read_tensors(contents, WEIGHTS)
    return fit


def _has_trained_on_held_out(old: Task, new: Task) -> bool:
    """By ids and times, because the same events may have been prepared under another name."""

    def marks(data: Dataset, events: np.ndarray) -> np.ndarray:
        src, dst = (data.nodes.ids(end[events]).to_numpy(False) for end in (data.src, data.dst))
        return signatures(src, dst, data.time[events])

    held_out = np.arange(new.split.train_end, len(new.dataset))
    old_time, new_time = old.dataset.time[old.training], new.dataset.time[held_out]
    trained = marks(old.dataset, old.training[old_time >= new_time[0]])
    return count_repeats(marks(new.dataset, held_out[new_time <= old_time[-1]]), trained) > 0


def _check_unchanged(
    old: Config, new: Config, names: tuple[str, ...] | list[str], cause: str
) -> None:
    for name in names:
        # A setting of the tower may be left to its default in one and spelled out in the other.
        before, after = (getattr(c.augmentation, name, getattr(c, name)) for c in (old, new))
        if before != after:
            raise InputError(
                f"{cause} keeps the run's {flag(name)}, which is {before}, not {after}."
            )
