"""The training loop: one epoch of augmentation, planning, forward, backward and Adam."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from metatgn.augmentation import augmented_feed
from metatgn.config import Augmentation, Config
from metatgn.errors import InputError, TrainingError
from metatgn.feed import Feed
from metatgn.memory import EventFeatures, Plan, Replay, Step
from metatgn.memory.capture import captured
from metatgn.memory.replay import planned_ahead
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.task import Task
from metatgn.training.objective import OBJECTIVES, Objective, Terms
from metatgn.training.optimizer import Adam
from metatgn.training.seeding import seeded
from metatgn.training.team import ALONE, Team

AVERAGED_EPOCHS = 2
"""How far back the moving average reaches, unless that is over a quarter of all training so far."""
_STEPS_BETWEEN_AVERAGES = 4
_WARM_UP_SHARE = 0.25
"""Of a worker's slice."""
_STEPS_LOGGED_AT_ONCE = 64
"""To compute the logged loss for each step alone would take 1% of the step."""


def finite(loss: float, epoch: int, config: Config) -> float:
    if not math.isfinite(loss):
        raise TrainingError(
            f"The loss became NaN or infinite in epoch {epoch}. Lower --lr (it is {config.lr})."
        )
    return loss


class Trainer:
    """An epoch depends only on the weights, the optimiser's state, the seed and its own number."""

    capture: bool | None = None
    """Whether steps are replayed from CUDA graphs. The model must then never call `.item()`.

    None means on a GPU only. Set it on the class for all trainers, or on one of them.
    """

    def __init__(self, model: Model, task: Task, events: np.ndarray | None = None) -> None:
        """It trains on the `events` at those positions, by default on all of the task's."""
        if model.config.blended and events is None:
            raise InputError(f"The model {model.config.model} trains in stages. Use Fit.")
        self.model, self.task, self.config = model, task, model.config
        self.clean = task.feed(task.training if events is None else events)
        # Gradients are sums over a batch, so epsilon is scaled by its size too.
        self.optimizer = Adam(self._weights(), self.config.lr, 1e-8 * self.config.batch_size)
        self._features = EventFeatures(task.features)
        self._term_names: list[str] = []

    @cached_property
    def objective(self) -> Objective:
        return OBJECTIVES[self.config.objective](self.config, self.task)

    def epoch(
        self,
        number: int,
        progress: Progress = silent,
        augmentation: Augmentation | None = None,
        team: Team = ALONE,
    ) -> float:
        """Train on every target once. Returns the mean logged loss.

        Each worker of a `team` takes a slice of time, and they share their weights every few steps.
        """
        config, task, targets = self.config, self.task, self.task.targets(self.clean.event)
        own, total = targets[team.part(len(targets))], len(targets)
        if total < team.size:
            raise InputError(f"{total} training event(s) are too few for {team.size} workers.")
        augmentation, nodes = augmentation or config.augmentation, len(task.dataset.nodes)
        replay = self.model.train().replay(task.clock, nodes, self._features, augmentation)
        plans, share_weights = self._plans(replay, augmentation, number, own), self._sharing(team)
        stride = _STEPS_BETWEEN_AVERAGES * config.batch_size
        done = averaged = 0
        loss = torch.zeros((), dtype=torch.float64, device=replay.table.device)
        unlogged: list[tuple[Tensor, Tensor]] = []
        with self._learner(replay) as learn, seeded(config.seed, number, team.rank):
            for due in range(stride, math.ceil(total / team.size) + stride, stride):
                while done < min(due, len(own)):
                    plan = next(plans)
                    if not plan.predictions:
                        replay.execute(plan)
                        continue
                    unlogged.append((learn(plan), plan.terms))
                    done += plan.predictions
                    if len(unlogged) == _STEPS_LOGGED_AT_ONCE or done == len(own):
                        loss += self._logged_loss(unlogged)
                        unlogged = []
                    progress(f"Epoch {number}", done, len(own))
                share_weights()
                reached = min(due * team.size, total)
                window = min(AVERAGED_EPOCHS * total, ((number - 1) * total + reached) / 4)
                self.optimizer.average(min((reached - averaged) / window, 1))
                averaged = reached
        team.average(self.optimizer.moments())  # so that the leader's checkpoint holds for all
        return finite(sum(team.from_all(loss.item())) / total, number, config)

    def set_rate(self, share: float) -> None:
        """From now on, learn at that share of the first rate."""
        self.optimizer.lr = share * self.config.lr

    def finished_weights(self, team: Team = ALONE) -> AbstractContextManager[None]:
        """Within the block, the model is as it is validated and stored."""
        return self.optimizer.averaged() if self.config.average else nullcontext()

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint needs beside the model. Copying into it restores the trainer."""
        return self.optimizer.state()

    def nodes_and_terms(self, events: np.ndarray, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The objective's examples as `Replay.plans` takes them: the nodes, and the terms."""
        data, examples = self.task.dataset, self.objective.checked_examples(events, epoch)
        self._term_names = list(examples.terms)
        terms = np.empty(
            (len(events), len(examples.terms), examples.candidates.shape[1]), np.float32
        )
        for position, term in enumerate(examples.terms.values()):
            terms[:, position] = term
        return np.column_stack([data.src[events], examples.candidates]), terms

    def gradients(self, logits: Tensor, terms: Tensor) -> tuple[Tensor, ...]:
        """Of the objective's loss, for each of the optimiser's weights."""
        loss = self.objective.loss(logits, self._named(terms))
        return torch.autograd.grad(loss, self.optimizer.weights, materialize_grads=True)

    def _weights(self) -> Iterable[Tensor]:
        return self.model.parameters()

    def _learn(self, step: Step, padded: bool) -> Tensor:
        """Take one optimiser step. Returns what `_logged_loss` needs of each prediction."""
        logits = self.model(step)
        if padded:
            logits = torch.where(step.plan.query_nodes[:, :1] < 0, logits.detach(), logits)
        self.optimizer.step(self.gradients(logits, step.plan.terms))
        return logits.detach()

    @contextmanager
    def _learner(self, replay: Replay) -> Iterator[Callable[[Plan], Tensor]]:
        """Gives a function that executes a plan and learns from it."""
        if not self._captures:
            yield lambda plan: self._learn(replay.execute(plan), padded=False)
            return

        result: list[Tensor] = []  # A graph can only leave its result at a fixed address.

        def learn_padded(step: Step) -> None:
            learnt = self._learn(step, padded=True)
            if not result:
                result.append(torch.empty_like(learnt))
            result[0].copy_(learnt)

        with captured(replay, self.config.batch_size, learn_padded) as run:

            def learn_captured(plan: Plan) -> Tensor:
                run(plan)
                return result[0][: plan.predictions].clone()

            yield learn_captured

    @property
    def _captures(self) -> bool:
        # A tower without a kernel reads its waves back in each step, which no graph can do.
        if self.model.backend == "reference":
            return False
        return self.model.backend == "cuda" if self.capture is None else self.capture

    def _named(self, terms: Tensor) -> Terms:
        return dict(zip(self._term_names, terms.unbind(1), strict=True))

    def _logged_loss(self, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        """Of some steps, from the logits and terms of each."""
        logits, terms = (torch.cat(parts) for parts in zip(*steps, strict=True))
        terms = terms.to(logits.device, non_blocking=True)
        return self.objective.logged_loss(logits, self._named(terms))

    def _sharing(self, team: Team) -> Callable[[], None]:
        """Gives a function that makes all workers' weights the same again."""
        return partial(team.average, self.optimizer.weights)

    def _feed(self, replay: Replay, clean: Feed, copies: Feed) -> None:
        replay.feed(copies, "memory", "neighbors")
        replay.feed(clean, "history")

    def _plans(
        self, replay: Replay, augmentation: Augmentation, number: int, targets: np.ndarray
    ) -> Iterator[Plan]:
        """For some consecutive targets. The events before them are all neighbours and history, but
        only the latest warm up the memory."""
        first, last = np.searchsorted(self.clean.event, targets[[0, -1]])
        is_first = targets[0] == self.task.targets(self.clean.event)[0]
        start = 0 if is_first else max(first - math.ceil(_WARM_UP_SHARE * (last - first)), 0)
        replay.feed(self.clean[:start], "neighbors", "history")
        fed = self.clean[start : last + 1]
        for block in fed.blocks():
            clean = fed[block]
            self._feed(replay, clean, augmented_feed(clean, augmentation, self.config.seed, number))
            events = targets[
                slice(*np.searchsorted(targets, [clean.event[0], clean.event[-1] + 1]))
            ]
            if not len(events):
                continue
            nodes, terms = self.nodes_and_terms(events, number)
            time = self.task.dataset.time[events]
            plans = replay.plans(nodes, time, self.config.batch_size, terms)
            # A GPU leaves the host's cores free, and takes a step as fast as one can be planned.
            yield from planned_ahead(plans) if self._captures else plans
