"""The training loop: one epoch of augmentation, planning, forward, backward and Adam."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from metatgn.augmentation import augmented_feed
from metatgn.config import Augmentation, Config
from metatgn.errors import TrainingError
from metatgn.evaluation.negatives import distinct
from metatgn.memory import EventFeatures, Plan, Replay, Step
from metatgn.memory.capture import captured
from metatgn.models import Model
from metatgn.optimizer import Adam
from metatgn.progress import Progress, silent
from metatgn.seeding import seeded
from metatgn.task import Task
from metatgn.training.examples import ExampleSource

AVERAGED_EPOCHS = 2
"""How far back the moving average reaches, unless that is over a quarter of all training so far."""
_STEPS_BETWEEN_AVERAGES = 4
_CERTAIN = 1e30
"""Added to a logit, it leaves no error: for the predictions that are only padding."""


def _example_source(
    task: Task, pool: np.ndarray, config: Config, first: int, end: int
) -> ExampleSource:
    return ExampleSource(task.dataset, task.training[first:end], pool, config)


class Trainer:
    """An epoch depends only on the weights, the optimiser's state, the seed and its own number."""

    capture: bool | None = None
    """Whether steps are replayed from CUDA graphs. The model must then never call `.item()`.

    None means on a GPU only. Set it on the class for all trainers, or on one of them.
    """

    def __init__(self, model: Model, task: Task) -> None:
        self.model, self.task, self.config = model, task, model.config
        self.clean = task.feed(task.training)
        # Gradients are summed over a batch. To Adam that is their mean with a larger epsilon.
        self.optimizer = Adam(model.parameters(), self.config.lr, 1e-8 * self.config.batch_size)
        self._features = EventFeatures(task.features)
        # Most streams are one block, whose source then serves every epoch.
        source = partial(_example_source, task, distinct(self.clean.dst), self.config)
        self.example_source = lru_cache(1)(source)
        # A captured step finds its inputs and leaves its results at fixed addresses.
        self._truth = self.optimizer.weights[0].new_tensor([1, 0])
        self._certain = self._truth.new_tensor([_CERTAIN, -_CERTAIN])
        self._logits = self._truth.new_zeros(self.config.batch_size, 2)
        self._loss = self._truth.new_zeros((), dtype=torch.float64)

    def epoch(
        self, number: int, progress: Progress = silent, augmentation: Augmentation | None = None
    ) -> float:
        """Train on every event once. Returns the mean loss, which is 1.386 at chance."""
        config, task, total = self.config, self.task, len(self.clean)
        augmentation, nodes = augmentation or config.augmentation, len(task.dataset.nodes)
        replay = self.model.train().replay(task.clock, nodes, self._features, augmentation)
        self._loss.zero_()
        done = averaged = 0

        def direct(plan: Plan) -> None:
            self._learn(replay.execute(plan))

        batch_size = config.batch_size
        runner = (
            captured(replay, batch_size, self._learn) if self._captures else nullcontext(direct)
        )
        with runner as run, seeded(config.seed, number):
            for plan in self._plans(replay, augmentation, number):
                run(plan)
                done += plan.predictions
                if done - averaged >= _STEPS_BETWEEN_AVERAGES * batch_size or done == total:
                    reach = min(AVERAGED_EPOCHS * total, ((number - 1) * total + done) / 4)
                    self.optimizer.average(min((done - averaged) / reach, 1))
                    averaged = done
                progress(f"Epoch {number}", done, total)
        if not math.isfinite(loss := self._loss.item() / total):
            raise TrainingError(
                f"The loss became NaN or infinite in epoch {number}. "
                f"Lower --lr (it is {config.lr})."
            )
        return loss

    def gradients(self, step: Step, shifts: Tensor) -> list[Tensor]:
        """Of binary cross-entropy, summed over the step's true events and their negatives.

        Their logits are added to `shifts`, in place, and the loss is that of the sums.
        """
        logits, weights = self.model(step), self.optimizer.weights
        errors = shifts.add_(logits.detach()).sigmoid().sub_(self._truth)
        # This is torch.autograd.grad, less the slow import behind its checks of shapes.
        found = torch.autograd.graph._engine_run_backward(
            (logits,), (errors,), False, False, tuple(weights), True, accumulate_grad=False
        )
        return [
            torch.zeros_like(w) if g is None else g for w, g in zip(weights, found, strict=True)
        ]

    @property
    def _captures(self) -> bool:
        # A tower without a kernel reads its waves back in each step, which no graph can do.
        if self.model.backend == "reference":
            return False
        return self.model.backend == "cuda" if self.capture is None else self.capture

    def _learn(self, step: Step) -> None:
        self.optimizer.step(self.gradients(step, self._logits[: step.plan.predictions]))

    def _plans(self, replay: Replay, augmentation: Augmentation, number: int) -> Iterator[Plan]:
        """Those with predictions, each to be learnt from at once. Any others are executed here."""
        for block in self.clean.blocks():
            clean = self.clean[block]
            examples = self.example_source(block.start, block.stop).draw(number)
            copies = augmented_feed(clean, augmentation, self.config.seed, number)
            replay.feed(copies, "memory", "neighbors")
            replay.feed(clean, "history")
            shifts = np.where(examples.counts > 0, -examples.excess, -_CERTAIN)
            terms = torch.from_numpy(np.array([shifts, shifts, examples.counts], np.float32))
            (shifted, before, counts), done = terms.to(self._loss.device, non_blocking=True), 0
            for plan in replay.plans(examples.nodes, examples.time, self.config.batch_size):
                if not (count := plan.predictions):
                    replay.execute(plan)
                    continue
                own, logits = shifted[done : (done := done + count)], self._logits[:count]
                if count < self.config.batch_size:
                    self._logits[count:] = self._certain
                logits.copy_(own)
                yield plan
                own.copy_(logits)
            truth = self._truth.expand_as(shifted)
            self._loss += cross_entropy(shifted - before, truth, counts, reduction="sum")
