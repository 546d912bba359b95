"""The three ways to start: from nothing, from another run's weights, or from a checkpoint."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from torch import Tensor

from metatgn.config import TOWER_OPTIONS, Config, flag, spread
from metatgn.data import Dataset
from metatgn.data.ids import canonical
from metatgn.data.repeats import NEW, pair_up, signatures
from metatgn.errors import InputError
from metatgn.models import MODELS
from metatgn.models.identity import IdAttention
from metatgn.runs.folder import StoredRun
from metatgn.runs.run import Run
from metatgn.task import Task
from metatgn.training import Fit

_SHAPE = ("model", "cell", "dim", "heads", "history", "as_published", "target")
_INHERITED = (
    "neighbors",
    "dropout",
    "updates",
    "batch_size",
    "hard_negatives",
    "negatives_per_event",
    "objective",
    "model_options",
)
_FREE_ON_RESUME = ("epochs", "patience", "device", "threads")


def from_nothing(dataset: Dataset, options: dict[str, Any]) -> Fit:
    config = Config.of(**options)
    return Fit(config, Task.make(dataset, config))


def from_weights(dataset: Dataset, options: dict[str, Any], earlier: Run, same_stream: bool) -> Fit:
    """The weights come with the shape and the encodings that give them their meaning.

    Only the `same_stream` is known to share the old run's unit and origin of time.
    """
    options = _with_model_options(earlier.config, options)
    inherited = {name: getattr(earlier.config, name) for name in (*_SHAPE, *_INHERITED)}
    config = Config.of(**inherited | _inherited_tower(earlier.config, options) | options)
    _check_unchanged(earlier.config, config, _SHAPE, "--init")
    if not earlier.model.backbone.inductive:
        raise InputError(f"--init does not apply to {config.model}, whose vectors fit one dataset.")
    old, task, schema = earlier.task, Task.make(dataset, config), dataset.schema
    if (schema.kind, schema.undirected) != (old.dataset.schema.kind, old.dataset.schema.undirected):
        raise InputError("--init needs a dataset with the same --kind and --undirected as its own.")
    if same_stream:
        clock = replace(old.clock, integer=task.clock.integer)
    else:
        clock = task.clock.with_scales_of(old.clock)
    task = replace(
        task,
        clock=clock,
        kinds=old.kinds,
        edge_encoder=old.edge_encoder.for_columns(schema.features),
        node_encoder=old.node_encoder.for_columns(schema.node_features),
    )
    if _has_trained_on_held_out(old, task):
        (last,) = old.dataset.schema.format_times(old.dataset.time[old.training[-1:]])
        raise InputError(
            f"The --init run was trained on events up to {last}, so it has seen this validation "
            "period. Pass a later --val-from."
        )
    fit = Fit(config, task)
    try:
        fit.model.load_state_dict(_weights_by_id(earlier, fit))
    except RuntimeError as error:
        raise InputError(
            f"The weights of --init do not fit these --model-options. {error}"
        ) from None
    return fit


def _weights_by_id(earlier: Run, fit: Fit) -> dict[str, Tensor]:
    """The old weights. Each trained id vector goes to the node that has its id now."""
    weights, embedding = earlier.model.state_dict(), earlier.model.embedding
    if not isinstance(embedding, IdAttention):
        return weights
    old_rows = np.flatnonzero(embedding.ids.squares.cpu().numpy() > 0)
    new_rows = fit.task.dataset.nodes.find(earlier.task.dataset.nodes, old_rows)
    for name in "embedding.ids.vectors", "embedding.ids.squares":
        table = fit.model.state_dict()[name].to("cpu", copy=True)
        table[new_rows[new_rows >= 0]] = weights[name].cpu()[old_rows[new_rows >= 0]]
        weights[name] = table
    return weights


def from_checkpoint(stored: StoredRun, dataset: str | None, options: dict[str, Any]) -> Fit:
    """A run goes on with its own copy of the data and its own options."""
    if dataset not in (None, stored.dataset_name):
        raise InputError(f"{stored.path} was trained on {stored.dataset_name}, not on {dataset}.")
    if options.keys() & {"augment", *TOWER_OPTIONS}:
        options = options | {"alternate": options.get("alternate", False)}
    options = _with_model_options(stored.config, options)
    config = Config.of(**asdict(stored.config) | options)
    fixed = [name for name in options if name not in _FREE_ON_RESUME]
    _check_unchanged(stored.config, config, fixed, "--resume")
    fit = Fit(config, stored.task())
    fit.restore(stored.checkpoint())
    fit.log, fit.best_weights = stored.epochs, stored.weights()
    return fit


def _with_model_options(old: Config, given: dict[str, Any]) -> dict[str, Any]:
    """To name some of a backbone's own options leaves the others as the old run had them."""
    named = Config.of(model_options=given.get("model_options")).model_options
    if not named:
        return given
    merged = replace(old, model_options=(old.model_options or {}) | named)
    return given | {"model_options": MODELS[old.model].resolve(merged).model_options}


def _inherited_tower(old: Config, given: dict[str, Any]) -> dict[str, Any]:
    """The old run's tower options that the given ones leave standing."""
    changes_tower = given.keys() & {"augment", *TOWER_OPTIONS}
    if given.get("augment") is False or (
        not old.augment and (changes_tower or "alternate" in given)
    ):
        return {}
    if not old.augment:
        return {"augment": False}
    tower = asdict(old.augmentation)
    if given.get("levels", old.augmentation.levels) != old.augmentation.levels:
        first, *higher = tower.pop("magnitudes")
        if higher:
            tower["magnitudes"] = spread(first, higher[-1], given["levels"])
    # As in any other run, a tower flag means MeTA in every epoch.
    return tower if changes_tower else tower | {"alternate": old.alternate}


def _has_trained_on_held_out(old: Task, new: Task) -> bool:
    """By ids and times, because the same events may have been prepared under another name."""

    def marks(data: Dataset, events: np.ndarray) -> np.ndarray:
        src, dst = (
            canonical(data.nodes.ids(end[events])).to_numpy(zero_copy_only=False)
            for end in (data.src, data.dst)
        )
        return signatures(src, dst, data.time[events])

    held_out = np.arange(new.split.train_end, len(new.dataset))
    old_time, new_time = old.dataset.time[old.training], new.dataset.time[held_out]
    trained = marks(old.dataset, old.training[old_time >= new_time[0]])
    tested = marks(new.dataset, held_out[new_time <= old_time[-1]])
    return bool((pair_up(tested, trained) != NEW).any())


def _check_unchanged(old: Config, new: Config, names: Iterable[str], cause: str) -> None:
    for name in names:
        # A setting of the tower may be left to its default in one and spelled out in the other.
        before, after = (getattr(c.augmentation, name, getattr(c, name)) for c in (old, new))
        if before != after:
            raise InputError(
                f"{cause} keeps the run's {flag(name)}, which is {before}, not {after}."
            )
