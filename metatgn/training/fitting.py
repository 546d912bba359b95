"""Epochs with validation and early stopping, and the checkpoint that lets them go on later."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from metatgn.augmentation import STRATEGIES
from metatgn.config import Config
from metatgn.devices import choose_device
from metatgn.evaluation import Exam
from metatgn.models import MODELS, build_model
from metatgn.progress import Progress, silent
from metatgn.task import Task
from metatgn.training.budget import check_memory
from metatgn.training.trainer import Trainer


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Fit:
    """A model in training. Iterate `epochs()`, then `finish()` puts the best weights back."""

    def __init__(self, config: Config, task: Task) -> None:
        self.config = config = MODELS[config.model].settle(config)
        for name in config.augmentation.strategies:
            STRATEGIES[name]
        check_memory(config, task)
        self.task, self.model = task, build_model(config, task).to(choose_device(config.device))
        self.log: list[dict[str, float]] = []
        self.best_weights = self.model.state_dict()
        self._validation = Exam.of(task, config.protocol, "val")
        self._trainer = Trainer(self.model, task) if [*self.model.parameters()] else None

    @property
    def best_epoch(self) -> int:
        """The first epoch with the highest validation AP, or 0 before any."""
        return int(max(self.log, key=lambda entry: entry["val_ap"])["epoch"]) if self.log else 0

    @property
    def done(self) -> bool:
        """Whether epochs or patience have run out, or there is nothing to learn."""
        epochs, config = len(self.log), self.config
        spent = epochs >= config.epochs or epochs - self.best_epoch >= config.patience
        return spent or self._trainer is None

    def epochs(self, progress: Progress = silent) -> Iterator[dict[str, float]]:
        """Train until patience or epochs run out. Yields each epoch's entry in the log."""
        config, exam = self.config, self._validation
        while self._trainer and not self.done:
            done = len(self.log)
            started = time.perf_counter()
            if not done:
                self.model.embedding.pretrain(self.task, config.seed)
            loss = self._trainer.epoch(done + 1, progress)
            trained = time.perf_counter()
            metrics = exam.score(exam.scorer(self.model), progress).metrics(config.protocol)
            assert metrics is not None
            self.log.append(
                {
                    "epoch": done + 1,
                    "loss": loss,
                    "val_ap": metrics["ap"],
                    "val_auc": metrics["auc"],
                    "train_seconds": trained - started,
                    "val_seconds": time.perf_counter() - trained,
                }
            )
            if self.best_epoch == done + 1:
                self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
            yield self.log[-1]

    def finish(self) -> None:
        self.model.load_state_dict(self.best_weights)
        self.model.eval()

    def checkpoint(self) -> dict[str, Tensor]:
        """The latest weights and Adam's state. Random streams follow from the epoch's number."""
        tensors = {f"model/{key}": value for key, value in self.model.state_dict().items()}
        adam = self._trainer.optimizer.state_dict()["state"] if self._trainer else {}
        for index, state in adam.items():
            tensors |= {f"{index}/{key}": value for key, value in state.items()}
        return tensors

    def restore(self, checkpoint: dict[str, Tensor]) -> None:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in checkpoint.items():
            group, key = name.split("/")
            groups[group][key] = tensor
        self.model.load_state_dict(groups.pop("model"))
        if self._trainer:
            optimizer = self._trainer.optimizer
            state = {int(index): state for index, state in groups.items()}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
