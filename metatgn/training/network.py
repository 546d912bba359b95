"""Trains a blend's network on a loss of its own: a softmax over negatives that a step shares."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from metatgn.feed import Feed
from metatgn.memory import Plan, Replay, Step
from metatgn.models import Model
from metatgn.models.identity import IdAttention, IdVectors
from metatgn.task import Task
from metatgn.training.mixture import MixedSampler
from metatgn.training.objective import NEVER
from metatgn.training.trainer import Trainer

SHARED_NEGATIVES = 400
_ID_RATE = 100
"""Adagrad's rate for the id vectors, as a multiple of Adam's for the other weights."""
_FIRST_SQUARE = 0.01


def shared_softmax(model: Model, step: Step) -> Tensor:
    """Each event's loss. Its terms are [node, log q] for its destination, then for the negatives
    that it brings to the step."""
    nodes, log_q = step.plan.terms.unbind(1)
    nodes, log_q = nodes.long(), log_q.float()
    sources, vectors = model.embed(step)[:, 0], model.candidate_vectors(nodes)
    true = (sources * vectors[:, 0]).sum(1) - log_q[:, 0]
    false = torch.addmm(-log_q[:, 1:].flatten(), sources, vectors[:, 1:].flatten(0, 1).T)
    false = false.masked_fill(nodes[:, :1] == nodes[:, 1:].flatten(), NEVER)
    return -torch.cat([true[:, None], false], 1).log_softmax(1)[:, 0]


@torch.no_grad()
def update_ids(ids: IdVectors, gradient: Tensor, rate: float) -> None:
    """Adagrad with one sum for each vector. It touches only those that the step has read."""
    gradient = gradient.coalesce()
    rows, values = gradient.indices()[0], gradient.values()
    squares = ids.squares[rows] + values.square().mean(1)
    ids.squares[rows] = squares
    change = values * (rate * (squares + _FIRST_SQUARE).rsqrt())[:, None]
    ids.vectors.index_copy_(0, rows, ids.vectors.index_select(0, rows) - change)


class NetworkTrainer(Trainer):
    def __init__(self, model: Model, task: Task, events: np.ndarray) -> None:
        assert isinstance(model.embedding, IdAttention)
        self._ids = model.embedding.ids
        super().__init__(model, task, events)
        self._sampler = MixedSampler(task.dataset, events, avoid=False)

    def nodes_and_terms(self, events: np.ndarray, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        data, config = self.task.dataset, self.config
        count = math.ceil(SHARED_NEGATIVES / max(config.batch_size, 16))
        sample, _ = self._sampler.draw(events, count, 0, config.seed, epoch, 1)
        # Double precision holds any node's number.
        terms = np.stack([sample.candidates, np.log(sample.odds)], 1, dtype=np.float64)
        return np.column_stack([data.src[events], data.dst[events]]), terms

    def _feed(self, replay: Replay, clean: Feed, copies: Feed) -> None:
        """Only memory is augmented. The order of the newest neighbours is most of the signal."""
        replay.feed(copies, "memory")
        replay.feed(clean, "neighbors")

    def _weights(self) -> Iterable[Tensor]:
        others = {self._ids.vectors, *self.model.decoder.parameters()}
        return [weight for weight in self.model.parameters() if weight not in others]

    @contextmanager
    def _learner(self, replay: Replay) -> Iterator[Callable[[Plan], Tensor]]:
        """A sparse gradient has no fixed shape, so no CUDA graph can hold these steps."""

        def learn(plan: Plan) -> Tensor:
            losses = shared_softmax(self.model, replay.execute(plan))
            weights = [self._ids.vectors, *self.optimizer.weights]
            of_ids, *of_others = torch.autograd.grad(losses.sum(), weights, materialize_grads=True)
            self.optimizer.step(of_others)
            update_ids(self._ids, of_ids, _ID_RATE * self.optimizer.lr)
            return losses.detach()

        yield learn

    def _logged_loss(self, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        return torch.cat([losses for losses, _ in steps]).sum()
