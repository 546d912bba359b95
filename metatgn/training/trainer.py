"""The training loop: one epoch of augmentation, planning, forward, backward and Adam."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from metatgn.augmentation import augmented_feed
from metatgn.config import Augmentation
from metatgn.errors import InputError, TrainingError
from metatgn.memory import EventFeatures, Plan, Replay, Step
from metatgn.memory.capture import captured
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.task import Task
from metatgn.training.objective import OBJECTIVES, Terms
from metatgn.training.optimizer import Adam
from metatgn.training.seeding import seeded

AVERAGED_EPOCHS = 2
"""How far back the moving average reaches, unless that is over a quarter of all training so far."""
_STEPS_BETWEEN_AVERAGES = 4
_STEPS_LOGGED_AT_ONCE = 64


class Trainer:
    """An epoch depends only on the weights, the optimiser's state, the seed and its own number."""

    capture: bool | None = None
    """Whether steps are replayed from CUDA graphs. The model must then never call `.item()`.

    None means on a GPU only. Set it on the class for all trainers, or on one of them.
    """

    def __init__(self, model: Model, task: Task) -> None:
        self.model, self.task, self.config = model, task, model.config
        self.clean = task.feed(task.training)
        self.objective = OBJECTIVES[self.config.objective](self.config, task)
        # Gradients are summed over a batch. To Adam that is their mean with a larger epsilon.
        self.optimizer = Adam(model.parameters(), self.config.lr, 1e-8 * self.config.batch_size)
        self._features = EventFeatures(task.features)
        self._term_names: list[str] = []
        self._unlogged: list[tuple[Tensor, Tensor]] = []
        # A captured step can only leave its results at a fixed address.
        self._logged_loss = self.optimizer.weights[0].new_zeros((), dtype=torch.float64)

    def epoch(
        self, number: int, progress: Progress = silent, augmentation: Augmentation | None = None
    ) -> float:
        """Train on every event once. Returns the mean logged loss, which is 1.386 at chance."""
        config, task, total = self.config, self.task, len(self.clean)
        augmentation, nodes = augmentation or config.augmentation, len(task.dataset.nodes)
        replay = self.model.train().replay(task.clock, nodes, self._features, augmentation)
        self._unlogged.clear()
        self._logged_loss.zero_()
        done = averaged = 0

        def learn_directly(plan: Plan) -> None:
            self._learn(replay.execute(plan), padded=False)

        def learn_padded(step: Step) -> None:
            self._learn(step, padded=True)

        runner: AbstractContextManager[Callable[[Plan], None]]
        if self._captures:
            runner = captured(replay, config.batch_size, learn_padded)
        else:
            runner = nullcontext(learn_directly)
        with runner as learn, seeded(config.seed, number):
            for plan in self._plans(replay, augmentation, number):
                if not plan.predictions:
                    replay.execute(plan)
                    continue
                learn(plan)
                done += plan.predictions
                if done - averaged >= _STEPS_BETWEEN_AVERAGES * config.batch_size or done == total:
                    reach = min(AVERAGED_EPOCHS * total, ((number - 1) * total + done) / 4)
                    self.optimizer.average(min((done - averaged) / reach, 1))
                    averaged = done
                progress(f"Epoch {number}", done, total)
        self._log_losses()
        loss = self._logged_loss.item() / total
        if not math.isfinite(loss):
            raise TrainingError(
                f"The loss became NaN or infinite in epoch {number}. "
                f"Lower --lr (it is {config.lr})."
            )
        return loss

    def predictions(self, events: np.ndarray, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The objective's examples as `Replay.plans` takes them: the nodes, and the terms."""
        data, examples = self.task.dataset, self.objective.examples(events, epoch)
        if not np.array_equal(examples.candidates[:, 0], data.dst[events]):
            raise InputError("An objective's first candidate must be each event's destination.")
        self._term_names = list(examples.terms)
        terms = np.hstack([*examples.terms.values()], dtype=np.float32)
        terms = terms.reshape(len(events), len(examples.terms), -1)
        return np.column_stack([data.src[events], examples.candidates]), terms

    def gradients(self, step: Step, padded: bool = False) -> tuple[Tensor, ...]:
        """Of the objective's loss for this step. Adds to the epoch's logged loss.

        A captured step is `padded` to a fixed shape, with predictions that must give no gradient.
        """
        logits = self.model(step)
        if padded:
            padding_mask = step.plan.query_nodes[:, :1] < 0
            logits = torch.where(padding_mask, logits.detach(), logits)
        loss = self.objective.loss(logits, self._named(step.plan.terms))
        self._unlogged.append((logits.detach(), step.plan.terms))
        # Logging many steps at once is quicker, but a graph replays only what its own step does.
        if padded or len(self._unlogged) == _STEPS_LOGGED_AT_ONCE:
            self._log_losses()
        return torch.autograd.grad(loss, self.optimizer.weights, materialize_grads=True)

    @property
    def _captures(self) -> bool:
        # A tower without a kernel reads its waves back in each step, which no graph can do.
        if self.model.backend == "reference":
            return False
        return self.model.backend == "cuda" if self.capture is None else self.capture

    def _named(self, terms: Tensor) -> Terms:
        return dict(zip(self._term_names, terms.unbind(1), strict=True))

    def _log_losses(self) -> None:
        if self._unlogged:
            logits, terms = (torch.cat(parts) for parts in zip(*self._unlogged, strict=True))
            self._logged_loss.add_(self.objective.logged_loss(logits, self._named(terms)))
            self._unlogged.clear()

    def _learn(self, step: Step, padded: bool) -> None:
        self.optimizer.step(self.gradients(step, padded))

    def _plans(self, replay: Replay, augmentation: Augmentation, number: int) -> Iterator[Plan]:
        for block in self.clean.blocks():
            clean = self.clean[block]
            copies = augmented_feed(clean, augmentation, self.config.seed, number)
            replay.feed(copies, "memory", "neighbors")
            replay.feed(clean, "history")
            nodes, terms = self.predictions(clean.event, number)
            time = self.task.dataset.time[clean.event]
            yield from replay.plans(nodes, time, self.config.batch_size, terms)
