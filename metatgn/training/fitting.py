"""Epochs with validation and early stopping, and the checkpoint that lets them go on later."""

import math
import time
from collections.abc import Iterator, Sequence
from operator import itemgetter

from torch import Tensor

from metatgn.augmentation import STRATEGIES
from metatgn.config import PLAIN, Config
from metatgn.evaluation import EvaluationPass, metrics
from metatgn.machine.devices import choose_device
from metatgn.models import MODELS, build_model
from metatgn.progress import Progress, silent
from metatgn.task import Task
from metatgn.training.blending import BlendTrainer
from metatgn.training.budget import check_memory
from metatgn.training.team import ALONE, Team
from metatgn.training.trainer import Trainer

RANKED_EVENTS, RANKED_AMONG = 4000, 200
"""To select by MRR, at most so many validation events are each ranked among so many false ones."""


def is_augmented(config: Config, log: Sequence[dict[str, float]], waited: int) -> bool:
    """Whether the next epoch is augmented, when the last `waited` have brought no gain.

    An alternating run switches once that is half its patience. It starts with MeTA, unless it
    lacks history features: then the order of events must be learnt first.
    """
    if not config.alternate:
        return bool(config.augment)
    if not log:
        return bool(config.history)
    switches = waited == math.ceil(config.patience / 2)
    return bool(log[-1]["augmented"]) != switches


def gains(values: Sequence[float], min_gain: float) -> list[bool]:
    """For each epoch, whether it beat the last one that gained by more than that share."""
    gained, bar = [], -math.inf
    for value in values:
        gained.append(value > bar)
        bar = value * (1 + min_gain) if gained[-1] else bar
    return gained


class Fit:
    """A model in training. Iterate `epochs()`, then `finish()` puts the best weights back."""

    def __init__(self, config: Config, task: Task) -> None:
        self.config = config = MODELS[config.model].resolve(config)
        for name in config.augmentation.strategies:
            STRATEGIES[name]  # Refuses an unknown name before any work is done.
        check_memory(config, task)
        self.task, self.model = task, build_model(config, task).to(choose_device(config.device))
        self.log: list[dict[str, float]] = []
        self.best_weights = self.model.state_dict()
        self._validation = EvaluationPass.of(task, config.protocol, "val")
        if len(task.split.events("test")) and task.kinds.targets:
            EvaluationPass.of(task, config.protocol, "test")  # Refuses a test with no targets now.
        self._metric = f"val_{config.select}"
        self._trainer: Trainer | BlendTrainer | None = None
        if [*self.model.parameters()]:
            self._trainer = (BlendTrainer if config.blended else Trainer)(self.model, task)

    @property
    def best_epoch(self) -> int:
        """The first epoch that did best on validation, or 0 before any."""
        return int(max(self.log, key=itemgetter(self._metric))["epoch"]) if self.log else 0

    @property
    def best_value(self) -> float:
        return self.log[self.best_epoch - 1][self._metric]

    @property
    def done(self) -> bool:
        """Whether epochs or patience have run out, or there is nothing to learn."""
        most = 1 if self.config.model == "counts" else self.config.epochs
        spent = len(self.log) >= most or self._waited >= self.config.patience
        return spent or self._trainer is None

    @property
    def _gains(self) -> list[bool]:
        return gains([entry[self._metric] for entry in self.log], self.config.min_gain)

    @property
    def _waited(self) -> int:
        """Epochs since the last gain."""
        return self._gains[::-1].index(True) if self.log else 0

    def epochs(self, progress: Progress = silent, team: Team = ALONE) -> Iterator[dict[str, float]]:
        """Train until patience or epochs run out. Yields each epoch's entry in the log."""
        config = self.config
        while self._trainer and not self.done:
            epoch, started = len(self.log) + 1, time.perf_counter()
            if epoch == 1:
                if team.rank == 0:
                    self.model.embedding.pretrain(self.task, config.seed)
                team.copy_leaders(self.model)
            augmented = is_augmented(config, self.log, self._waited)
            self._trainer.set_rate(config.lr_decay ** self._gains.count(False))
            loss = self._trainer.epoch(epoch, progress, None if augmented else PLAIN, team)
            entry = {"epoch": epoch, "augmented": augmented, "loss": loss}
            trained = time.perf_counter()
            with self._trainer.finished_weights(team):
                entry |= self._validate(progress, team)
                entry["train_seconds"] = trained - started
                entry["val_seconds"] = time.perf_counter() - trained
                self.log.append(entry)
                if self.best_epoch == epoch:
                    self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
            yield self.log[-1]

    def finish(self) -> None:
        self.model.load_state_dict(self.best_weights)
        self.model.eval()

    def checkpoint(self) -> dict[str, Tensor]:
        """The latest weights and Adam's state. Random streams follow from the epoch's number."""
        tensors = {f"model/{key}": value for key, value in self.model.state_dict().items()}
        return tensors | (self._trainer.state() if self._trainer else {})

    def restore(self, checkpoint: dict[str, Tensor]) -> None:
        for name, tensor in self.checkpoint().items():
            tensor.copy_(checkpoint[name])

    def _validate(self, progress: Progress, team: Team) -> dict[str, float]:
        validation = self._validation
        scorer = team.sharing(validation.scorer(self.model, one_way=True))
        found = validation.score(scorer, progress)["model"].metrics(self.config.protocol)
        assert found is not None
        if self.config.select == "mrr":
            every = math.ceil(len(validation.events) / RANKED_EVENTS)
            ranks = validation.rank(scorer, RANKED_AMONG, progress, every)
            found["mrr"] = metrics.ranking(ranks.rank["model"]).get("mrr", 1.0)
        return {f"val_{name}": value for name, value in found.items()}
