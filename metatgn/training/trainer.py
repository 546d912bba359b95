"""The training loop: one epoch of augmentation, planning, forward, backward and Adam."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from metatgn.augmentation import augmented_feed
from metatgn.errors import TrainingError
from metatgn.evaluation.negatives import Destinations
from metatgn.memory import EventFeatures, Plan, Step
from metatgn.memory.capture import captured
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.seeding import seeded
from metatgn.task import Task


@contextmanager
def _capturable(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Fused Adam computes the same with this flag or without, but wants it set during a capture and
    warns if it is set at other times. It must also stay out of checkpoints."""
    capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    for group in optimizer.param_groups:
        group["capturable"] = capturing
    try:
        yield
    finally:
        for group in optimizer.param_groups:
            group["capturable"] = False


class Trainer:
    """An epoch depends only on the weights, the optimiser's state, the seed and its own number."""

    def __init__(self, model: Model, task: Task) -> None:
        self.model, self.task, self.config = model, task, model.config
        self.optimizer = torch.optim.Adam(model.parameters(), lr=self.config.lr, fused=True)
        self.clean = task.feed(task.training)
        self.time = task.dataset.time[task.training]
        avoid = self.config.protocol == "strict"
        self._negatives = Destinations(
            task.dataset, task.training, np.unique(self.clean.dst), avoid
        )
        self._features = EventFeatures(task.features)
        self.capture = model.backend == "cuda"
        """Whether steps are replayed from CUDA graphs. The model must then never call `.item()`."""

    def examples(self, epoch: int) -> np.ndarray:
        """For each training event, [source, destination, negative]."""
        negatives = self._negatives.draw(1, self.config.seed, epoch)
        return np.column_stack([self.clean.src, self.clean.dst, negatives])

    def epoch(self, number: int, progress: Progress = silent) -> float:
        """Train on every event once. Returns the mean loss, which is 1.386 at chance."""
        config, task = self.config, self.task
        nodes, augmentation = len(task.dataset.nodes), config.augmentation
        replay = self.model.train().replay(task.clock, nodes, self._features, augmentation)
        replay.feed(
            augmented_feed(self.clean, augmentation, config.seed, number), "memory", "neighbors"
        )
        replay.feed(self.clean, "history")
        total, done = replay.table.new_zeros((), dtype=torch.float64), 0

        def learn(step: Step) -> None:
            total.add_(self._learn(step))

        def direct(plan: Plan) -> None:
            learn(replay.execute(plan))

        runner = captured(replay, config.batch_size, learn) if self.capture else nullcontext(direct)
        with runner as run, seeded(config.seed, number):
            for plan in replay.plans(self.examples(number), self.time, config.batch_size):
                if not plan.predictions:
                    replay.execute(plan)
                    continue
                run(plan)
                done += plan.predictions
                progress(f"Epoch {number}", done, len(self.time))
        if not math.isfinite(loss := total.item() / done):
            raise TrainingError(
                f"The loss became NaN or infinite in epoch {number}. "
                f"Lower --lr (it is {config.lr})."
            )
        return loss

    def loss(self, step: Step) -> Tensor:
        """Binary cross-entropy, summed over the step's true events and their negatives."""
        logits = self.model(step)
        against = torch.cat([-logits[:, :1], logits[:, 1:]], 1)
        return (softplus(against) * (step.plan.query_nodes[:, 1:] >= 0)).sum()

    def _learn(self, step: Step) -> Tensor:
        loss = self.loss(step)
        (loss / self.config.batch_size).backward()
        with _capturable(self.optimizer) if self.capture else nullcontext():
            self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()
