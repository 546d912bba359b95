"""`bench`: the cost of an epoch with no augmentation, MeTA and refeed (the paper's Table 5)."""

import time
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from scipy.optimize import nnls

from metatgn.augmentation import augmented_feed
from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.machine.devices import choose_device, torch_threads
from metatgn.models import build_model
from metatgn.progress import Progress, silent
from metatgn.studies.refeed import refeed
from metatgn.task import DatasetLike, Task, dataset_or_default
from metatgn.training import Trainer
from metatgn.training.budget import check_memory

METHODS: dict[str, dict[str, Any]] = {
    "plain": {"augment": False},
    "meta-1": {"levels": 1},
    "meta-2": {"levels": 2},
}
_WARM_UP_EVENTS = 2000


@dataclass(frozen=True)
class Row:
    method: str
    updates_per_epoch: int
    """One for each event fed to memory, as the paper counts them."""
    seconds_per_epoch: float
    extrapolated: bool = False


@dataclass(frozen=True)
class Prefix:
    """Refeed, measured on the first `events` training events."""

    events: int
    updates: int
    seconds: float


@dataclass(frozen=True)
class Throughput:
    dataset: str
    backend: str
    train_events: int
    rows: list[Row]
    refeed_prefixes: list[Prefix]


def bench(
    dataset: DatasetLike = None,
    *,
    refeed_events: int = 2000,
    progress: Progress = silent,
    **options: Any,
) -> Throughput:
    """Time one whole epoch of each method, and refeed on prefixes of up to `refeed_events`.

    `options` are those of `train`, less the tower's. As in the paper, history features are off.
    """
    if refeed_events < 8:
        raise InputError(f"--refeed-events must be at least 8, not {refeed_events}.")
    model, history = options.pop("model", "tgn"), options.pop("history", False)
    config = Config.of(model=model, history=history, **options)
    if config.blended:
        raise InputError(f"bench times the paper's backbones, and {config.model} is not one.")
    task = Task.make(dataset_or_default(dataset), config)
    check_memory(config, task)
    with torch_threads(config.threads):
        _trainer(config, task.first(_WARM_UP_EVENTS)).epoch(1)
        rows = []
        for method, settings in METHODS.items():
            trainer = _trainer(replace(config, **settings), task)
            started = time.perf_counter()
            trainer.epoch(1, lambda _, done, total, name=method: progress(name, done, total))
            seconds = time.perf_counter() - started
            feed = augmented_feed(trainer.clean, trainer.config.augmentation, config.seed, 1)
            rows.append(Row(method, len(feed), seconds))
        prefixes = _time_refeed(
            _trainer(config, task), min(refeed_events, len(task.training)), progress
        )
    rows.append(_whole_epoch(prefixes, len(task.training)))
    return Throughput(task.dataset.name, trainer.model.backend, len(task.training), rows, prefixes)


def _trainer(config: Config, task: Task) -> Trainer:
    return Trainer(build_model(config, task).to(choose_device(config.device)), task)


def _time_refeed(trainer: Trainer, events: int, progress: Progress) -> list[Prefix]:
    """An epoch on a prefix is the start of an epoch on a longer one, so one pass times them all."""
    marks, prefixes, updates = {events // 8, events // 4, events // 2, events}, [], 0
    started = time.perf_counter()
    for done, fed in enumerate(islice(refeed(trainer), events), 1):
        updates += fed
        if done in marks:
            prefixes.append(Prefix(done, updates, time.perf_counter() - started))
        progress("refeed", done, events)
    return prefixes


def _whole_epoch(prefixes: list[Prefix], events: int) -> Row:
    """Extrapolate by a cost for each prediction and a cost for each update."""
    updates = events * (events - 1) // 2
    if prefixes[-1].events == events:
        return Row("refeed", updates, prefixes[-1].seconds)
    work = np.array([[prefix.events, prefix.updates] for prefix in prefixes], float)
    costs, _ = nnls(work, [prefix.seconds for prefix in prefixes])
    return Row("refeed", updates, float(costs @ [events, updates]), extrapolated=True)
