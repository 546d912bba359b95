"""A run: a model with the data it was trained on, stored in one folder that can be copied."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from metatgn.config import Config, Device, Negatives, SplitName, command_line
from metatgn.data import Source
from metatgn.errors import InputError, StorageError
from metatgn.evaluation import Evaluator
from metatgn.evaluation.metrics import Metrics
from metatgn.machine.devices import choose_device
from metatgn.models import Model, build_model
from metatgn.progress import Progress, silent
from metatgn.runs.folder import RunFolder, StoredRun
from metatgn.task import Task

type RunLike = Run | str | os.PathLike[str]
"""A run, its folder, or its name among the default run folders."""


def run_folder(run: RunLike) -> RunFolder:
    return RunFolder(run.path) if isinstance(run, Run) else RunFolder.find(run)


def outdated_head(stored: StoredRun) -> str | None:
    """What to tell the user if the run, or the one that it came from, had a head and has none."""
    report = stored.head_report
    if stored.has_head or report is None:
        return None
    given = {name: value for name, value in (report["settings"] or {}).items() if value}
    command = shlex.join(["metatgn", "classify", str(stored.path), *command_line(given)])
    flags = "" if report["settings"] else ", with the flags that the old head had"
    return (
        "The head from classify was fitted to earlier weights, so this run has none and gives no "
        f"label_score. Train a new one{flags}: {command}"
    )


@dataclass(frozen=True, repr=False)
class Run:
    """A trained model, with the weights of its best epoch."""

    path: Path
    task: Task
    model: Model
    epochs: list[dict[str, float]]
    """For each: `epoch`, `augmented`, `loss`, `val_ap`, `val_auc`, `val_accuracy`, `train_seconds`
    and `val_seconds`, and `val_mrr` if that selects, as it does by default."""
    best_epoch: int
    results: dict[str, Any] | None
    """What `train` measured at its end. None while the run is unfinished."""
    notes: list[str]
    """What became of the added events and the head of the run that it started from or replaced."""
    head: dict[str, Any] | None = None
    """The figures of its head, as `classify` gives them, and the head's `settings`."""
    workers: int = 1

    @classmethod
    def open(cls, run: RunLike, device: Device = "auto") -> "Run":
        if isinstance(run, Run) and device == "auto":
            return run
        return run_folder(run).read(lambda stored: cls.read(stored, device))

    @classmethod
    def read(cls, stored: StoredRun, device: Device = "auto") -> "Run":
        task, config = stored.task(), stored.config
        # Going through a long stream only to draw first weights would slow every opening.
        is_all_stored = config.blended and not task.node_encoder.width
        model = build_model(config, task.first(1) if is_all_stored else task)
        try:
            model.load_state_dict(stored.weights())
        except RuntimeError as error:
            raise StorageError(
                f"The weights of the run {stored.path} do not fit its model. If that uses a "
                f"plug-in, install the version that trained it. {error}"
            ) from error
        return cls.of(stored, task, model.to(choose_device(device)).eval())

    @classmethod
    def of(cls, stored: StoredRun, task: Task, model: Model) -> "Run":
        notes = [*stored.notes, *filter(None, [outdated_head(stored)])]
        head = stored.head_report if stored.has_head else None
        training = stored.epochs, stored.best_epoch, stored.results
        return cls(stored.path, task, model, *training, notes, head, stored.workers)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {self.config.model} on {self.task.dataset.name}>"

    @property
    def config(self) -> Config:
        return self.model.config

    @property
    def test(self) -> Metrics | None:
        """`ap`, `auc` and `accuracy` on the test events."""
        return (self.results or {}).get("test")

    @property
    def inductive(self) -> Metrics | None:
        """The same on the test events with an end that training never saw."""
        return (self.results or {}).get("inductive")

    def to_json(self) -> dict[str, Any]:
        return {
            "run": str(self.path),
            "dataset": self.task.dataset.name,
            "backend": self.model.backend,
            "workers": self.workers,
            "train_events": len(self.task.training),
            "epochs": self.epochs,
            "best_epoch": self.best_epoch,
            "test": None,
            "inductive": None,
            "notes": self.notes,
            "head": self.head,
        } | (self.results or {})


def evaluate(
    run: RunLike,
    *,
    split: SplitName = "test",
    negatives: Negatives = "random",
    candidates: int | Literal["all"] | None = None,
    exclude_seen: bool = False,
    negatives_file: Source | None = None,
    horizon: str | float | None = None,
    top: int | None = None,
    batch_size: int | None = None,
    device: Device = "auto",
    progress: Progress = silent,
) -> Any:
    """Score a run's validation or test events under its protocol, beside baselines.

    `candidates` adds MRR, Hits@10 and NDCG@10, ranking each event among that many false
    destinations. With `exclude_seen`, only new pairs are ranked, and only against new pairs.
    `negatives_file` gives both kinds of negative, as a path or a table.

    With a `horizon` such as "7d", the result is not an `Evaluation` but a `BackTest`, of lists of
    the `top` 10 or so many.
    """
    run = Run.open(run, device)
    if horizon is not None:
        from metatgn.evaluation.backtest import back_test

        if negatives != "random" or candidates or negatives_file is not None or batch_size:
            raise InputError(
                "--horizon ranks all destinations, so it takes no negatives, --candidates or "
                "--batch-size."
            )
        top = 10 if top is None else top
        return back_test(run.model, run.task, str(horizon), top, split, exclude_seen, progress)
    if top is not None:
        raise InputError("--top applies to a back-test. Pass --horizon too.")
    evaluator = Evaluator(run.model, run.task, split, negatives, batch_size, negatives_file)
    return evaluator.evaluate(candidates, exclude_seen, progress)
