"""A trial: one configuration trained and tested on one dataset, and the store of finished ones."""

import hashlib
import inspect
import json
import math
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache, cached_property
from importlib import metadata
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from metatgn.config import Augmentation, Config, Negatives
from metatgn.data import Dataset
from metatgn.data.event_log import EventLog
from metatgn.data.label_book import LabelBook
from metatgn.errors import InputError, MetaTGNError
from metatgn.progress import Progress, silent
from metatgn.storage import home, replacing

if TYPE_CHECKING:
    from metatgn.models import Model
    from metatgn.task import Task

_PACKAGE = Path(__file__).parents[1]
# These only plan and present trials, so a change to them leaves stored trials valid.
_AROUND_TRIALS = ("cli", "reporting", "studies")


@cache
def code_version() -> dict[str, str]:
    """Only `sources` must match between machines, because each compiles its own core."""

    def digest(paths: list[Path]) -> str:
        return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]

    modules = sorted(path.relative_to(_PACKAGE) for path in _PACKAGE.rglob("*.py"))
    sources = [_PACKAGE / path for path in modules if path.parts[0] not in _AROUND_TRIALS]
    return {
        "sources": digest([*sources, Path(__file__)]),
        "core": digest(sorted(_PACKAGE.glob("_core.*"))),
        "torch": metadata.version("torch"),
    }


def _plug_in_sources(config: Config) -> dict[str, str]:
    """A digest of the file of each part that is not metatgn's own, so an edit makes a new trial."""
    from metatgn.augmentation import STRATEGIES
    from metatgn.memory import CELLS
    from metatgn.models import MODELS
    from metatgn.training import OBJECTIVES

    backbone = MODELS[config.model]
    parts: list[Any] = [backbone.embedding, backbone.decoder, OBJECTIVES[config.objective]]
    parts += [STRATEGIES[name] for name in config.augmentation.strategies]
    if cell := config.cell or backbone.cell:
        parts.append(CELLS[cell])
    digests = {"defaults": repr(dict(backbone.options))}
    for module in filter(None, map(inspect.getmodule, parts)):
        if module.__name__.partition(".")[0] not in ("metatgn", "torch"):
            with suppress(OSError, TypeError):  # A notebook has no file.
                source = inspect.getsource(module)
                digests[module.__name__] = hashlib.sha256(source.encode()).hexdigest()[:16]
    return digests


@dataclass(frozen=True)
class Outcome:
    """What a trial measured, or in `error` why it measured nothing."""

    metrics: dict[str, float] = field(default_factory=dict)
    """Test metrics by name, the inductive ones as `inductive_*` and the head's as `node_*`."""
    epochs: list[dict[str, float]] = field(default_factory=list)
    machine: str = ""
    seconds: float = 0.0
    error: str | None = None
    head_error: str | None = None
    pruned: bool = False

    @classmethod
    def failure(cls, error: BaseException) -> "Outcome":
        return cls(error=_reason(error))


@dataclass(frozen=True)
class Testing:
    """How a trial's model is tested. The options are those of `evaluate`."""

    negatives: Negatives = "random"
    candidates: int | Literal["all"] | None = None


@dataclass(frozen=True, eq=False)
class Trial:
    """Holds all that a worker needs, so that no disk has to be shared."""

    dataset: Dataset
    data: str
    """The dataset's `fingerprint`."""
    config: Config
    sources: str = field(default_factory=lambda: code_version()["sources"])
    floor: tuple[float, ...] | None = None
    """If given, the trial is not tested, and is pruned once its best so far on validation is below
    the epoch's floor."""
    testing: Testing = Testing()

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the outcome. Two spellings of one tower are the same trial."""
        ignored = {"threads", "levels", *(entry.name for entry in fields(Augmentation))}
        options = {k: v for k, v in asdict(self.config).items() if k not in ignored}
        options |= asdict(self.config.augmentation) | {"alternate": self.config.alternates}
        return {
            "config": options,
            "floor": self.floor,
            "testing": asdict(self.testing),
            "data": self.data,
            "code": code_version(),
            "plug-ins": _plug_in_sources(self.config),
        }

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:32]

    def stored(self) -> Outcome | None:
        """None if the trial has not finished, or if its record is damaged."""
        try:
            return Outcome(**json.loads(self._path().read_bytes())["outcome"])
        except (FileNotFoundError, KeyError, TypeError, ValueError):
            return None

    def store(self, outcome: Outcome) -> None:
        record = {"dataset": self.dataset.name, **self.identity, "outcome": asdict(outcome)}
        self._path().parent.mkdir(parents=True, exist_ok=True)
        with replacing(self._path()) as scratch:
            scratch.write_text(json.dumps(record, indent=1), encoding="utf-8")

    def run(self, threads: int | None = None, progress: Progress = silent) -> Outcome:
        """Train and test here, on `threads` unless the configuration has its own. Never raises."""
        if code_version()["sources"] != self.sources:
            return Outcome(error="The worker has another version of metatgn. Install the same one.")
        try:
            config = replace(self.config, threads=self.config.threads or threads)
            if self.floor is not None:
                return _validate(self.dataset, config, self.floor, progress)
            return _measure(self.dataset, config, self.testing, progress)
        except Exception as error:
            return Outcome.failure(error)

    def _path(self) -> Path:
        return home() / "trials" / f"{self.key}.json"


def has_labels(dataset: Dataset) -> bool:
    """Whether there are two classes for a head to tell apart."""
    labels = dataset.labels
    return labels is not None and len(np.unique(labels[~np.isnan(labels)])) > 1


def fingerprint(dataset: Dataset) -> str:
    """A digest of all that training reads. The dataset's name and its ids are no part of it."""
    columns = (*dataset.schema.features, *dataset.schema.node_features)
    arrays = dataset.digest(("src", "dst", "time", "features", "node_features", "labels"))
    described = repr(
        [
            arrays,
            dataset.schema.kind,
            dataset.schema.undirected,
            *(column.categories for column in columns),
        ]
    )
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def _validate(
    dataset: Dataset, config: Config, floor: tuple[float, ...], progress: Progress
) -> Outcome:
    from metatgn.machine.devices import torch_threads
    from metatgn.task import Task
    from metatgn.training.fitting import Fit

    with torch_threads(config.threads):
        fit = Fit(config, Task.make(dataset, config))
        for _, least in zip(fit.epochs(progress), chain(floor, repeat(0)), strict=False):
            if fit.best_value < least and not fit.done:
                return Outcome(epochs=fit.log, pruned=True)
    return Outcome(epochs=fit.log)


def _measure(dataset: Dataset, config: Config, testing: Testing, progress: Progress) -> Outcome:
    import torch

    from metatgn.augmentation import augmented_feed
    from metatgn.evaluation import Evaluator
    from metatgn.machine.devices import torch_threads
    from metatgn.task import Task
    from metatgn.training.fitting import Fit

    started, task, head_error = time.perf_counter(), Task.make(dataset, config), None
    with torch_threads(config.threads):
        fit = Fit(config, task)
        log = list(fit.epochs(progress))
        fit.finish()
        evaluator = Evaluator(fit.model, task, negatives=testing.negatives)
        tested, useful = evaluator.evaluate(testing.candidates), log[: fit.best_epoch]
        fed = augmented_feed(task.feed(task.training), fit.config.augmentation, config.seed, 1)
        metrics = tested.test | _prefixed("inductive", tested.inductive)
        metrics |= {
            "val_ap": useful[-1]["val_ap"] if useful else math.nan,
            "filled_at_random": (tested.ranking or tested.negatives)["filled_at_random"],
            "best_epoch": fit.best_epoch,
            "seconds_to_best": sum(entry["train_seconds"] for entry in useful),
            "updates_per_epoch": len(fed),
        }
        if has_labels(dataset):
            try:
                metrics |= _prefixed("node", _classify(fit.model, task))
            except Exception as error:
                head_error = _reason(error)
        machine = f"{fit.model.backend} back end, {torch.get_num_threads()} thread(s)"
    finite = {name: float(value) for name, value in metrics.items() if math.isfinite(value)}
    return Outcome(finite, log, machine, time.perf_counter() - started, head_error=head_error)


def _classify(model: "Model", task: "Task") -> dict[str, float]:
    from metatgn.classification import fit_head
    from metatgn.scoring import Timeline

    book = LabelBook(EventLog(task.dataset))
    metrics = fit_head(task, Timeline(model, task), book, source_only=True).figures.test
    if metrics is None:
        raise InputError("The test events lack labels of two classes.")
    return metrics


def _prefixed(prefix: str, metrics: dict[str, float] | None) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in (metrics or {}).items()}


def _reason(error: BaseException) -> str:
    return str(error) if isinstance(error, MetaTGNError) else f"{type(error).__name__}: {error}"
