"""A run: a model with the data it was trained on, stored in one folder that can be copied."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import safetensors.torch
from torch import Tensor

from metatgn.config import Config, Device, Negatives, SplitName
from metatgn.devices import choose_device
from metatgn.errors import StorageError
from metatgn.evaluation import Evaluation, evaluate_model
from metatgn.evaluation.metrics import Metrics
from metatgn.models import Model, build_model
from metatgn.progress import Progress, silent
from metatgn.storage import Contents, Folder, home
from metatgn.task import Task

WEIGHTS = "weights.safetensors"
MEMORY = "memory.safetensors"
HEAD = "head.safetensors"

RunLike: TypeAlias = "Run | str | os.PathLike[str]"
"""A run, its folder, or its name among the default run folders."""


def run_folder(run: RunLike) -> Folder:
    path = run.path if isinstance(run, Run) else Path(run)
    if not isinstance(run, Run) and not os.fspath(run):
        raise StorageError("The run's name is empty. Give the folder that `train` printed.")
    named = home() / "runs" / path
    return Folder(named if not path.exists() and named.exists() else path, "run")


def write_tensors(contents: Contents, name: str, tensors: dict[str, Tensor]) -> None:
    on_host = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    contents.create(name).write_bytes(safetensors.torch.save(on_host))


def read_tensors(contents: Contents, name: str) -> dict[str, Tensor]:
    return safetensors.torch.load(contents.path(name).read_bytes())


@dataclass(frozen=True, repr=False)
class Run:
    """A trained model, with the weights of its best epoch."""

    path: Path
    task: Task
    model: Model
    epochs: list[dict[str, float]]
    """For each: `epoch`, `augmented`, `loss`, `val_ap`, `val_auc`, `val_accuracy`, `train_seconds`
    and `val_seconds`, and `val_mrr` if that selects."""
    best_epoch: int
    results: dict[str, Any] | None
    """What `train` measured at its end. None while the run is unfinished."""

    @classmethod
    def open(cls, run: RunLike, device: Device = "auto") -> "Run":
        if isinstance(run, Run) and device == "auto":
            return run
        return run_folder(run).read(lambda contents: cls.read(contents, device))

    @classmethod
    def read(cls, contents: Contents, device: Device = "auto") -> "Run":
        meta, task = contents.meta, Task.read(contents)
        model = build_model(Config.of(**meta["config"]), task)
        try:
            model.load_state_dict(read_tensors(contents, WEIGHTS))
        except RuntimeError as error:
            raise ValueError("its weights do not fit its configuration") from error
        model.to(choose_device(device)).eval()
        return cls(contents.root, task, model, meta["epochs"], meta["best_epoch"], meta["results"])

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
            "train_events": len(self.task.training),
            "epochs": self.epochs,
            "best_epoch": self.best_epoch,
            "test": None,
            "inductive": None,
        } | (self.results or {})


def evaluate(
    run: RunLike,
    *,
    split: SplitName = "test",
    negatives: Negatives = "random",
    candidates: int | Literal["all"] | None = None,
    batch_size: int | None = None,
    device: Device = "auto",
    progress: Progress = silent,
) -> Evaluation:
    """Score a run's validation or test events under its protocol, beside two baselines.

    `candidates` adds MRR and Hits@10, ranking each event among that many false destinations.
    """
    run = Run.open(run, device)
    return evaluate_model(run.model, run.task, split, negatives, candidates, batch_size, progress)
