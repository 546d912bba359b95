"""Trains a blend's network on a loss of its own: a softmax over negatives that a step shares."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from metatgn.feed import Feed
from metatgn.memory import Replay, Step, ops
from metatgn.models import Model
from metatgn.models.identity import IdAttention, IdVectors
from metatgn.task import Task
from metatgn.training.mixture import MixedSampler
from metatgn.training.objective import NEVER
from metatgn.training.team import Team
from metatgn.training.trainer import Trainer

SHARED_NEGATIVES = 400
_ID_RATE = 100
"""Adagrad's rate for the id vectors, as a multiple of Adam's for the other weights."""
_FIRST_SQUARE = 0.01


def shared_softmax(model: Model, step: Step) -> Tensor:
    """Each event's loss. Its terms are [node, log q] for its destination, then for the negatives
    that it brings to the step. Padding brings none, and has no loss."""
    nodes, log_q = step.plan.terms.unbind(1)
    padding = step.plan.query_nodes < 0
    nodes, log_q = nodes.long(), log_q.float().masked_fill(padding, -NEVER)
    sources, vectors = model.embed(step)[:, 0], model.candidate_vectors(nodes)
    true = (sources * vectors[:, 0]).sum(1) - log_q[:, 0]
    # A large batch brings more negatives than it needs, and their cost would grow as its square.
    shared = np.s_[:: max(model.config.batch_size // SHARED_NEGATIVES, 1), 1:]
    false = torch.addmm(-log_q[shared].flatten(), sources, vectors[shared].flatten(0, 1).T)
    false = false.masked_fill(nodes[:, :1] == nodes[shared].flatten(), NEVER)
    losses = -torch.cat([true[:, None], false], 1).log_softmax(1)[:, 0]
    return losses.masked_fill(padding[:, 0], 0)


@torch.no_grad()
def update_ids(ids: IdVectors, rows: Tensor, gradients: Tensor, rate: float) -> None:
    """Adagrad with one sum for each vector, from the gradient of each read of a row.

    No shape depends on which rows are equal: the last read of a row takes the sum of all its
    reads, and the others add zero. The blank row and padding are left out, as row -1.
    """
    counts = (rows < len(ids.vectors) - 1) & gradients.any(1)
    rows, positions = rows.where(counts, -1).sort(stable=True)
    firsts = torch.searchsorted(rows, rows.clamp(min=0), out_int32=True)
    readers = ops.Readers(pad(firsts, (0, 1), value=len(rows)), positions.int())
    sums, rows = ops.sum_readers(gradients, readers, len(rows)), rows.clamp(min=0)
    ids.squares.index_add_(0, rows, sums.square().mean(1))
    factors = -rate * (ids.squares.index_select(0, rows) + _FIRST_SQUARE).rsqrt()
    ids.vectors.index_add_(0, rows, sums.mul_(factors[:, None]))


@torch.no_grad()
def share_ids(ids: IdVectors, vectors: Tensor, squares: Tensor, team: Team) -> None:
    """Add up what the workers have learnt since all had these `vectors` and `squares`, which are
    then brought up to date. Only the rows that have changed are sent."""
    rows = (ids.squares != squares).nonzero()
    changes = ids.vectors[rows[:, 0]] - vectors[rows[:, 0]], ids.squares[rows] - squares[rows]
    # A row's number travels as the bits of a float.
    found = team.rows_of_all(torch.cat([*changes, rows.int().view(torch.float32)], 1))
    parts = [(part[:, -1].view(torch.int32).long(), part[:, :-2], part[:, -2]) for part in found]
    before = squares + _FIRST_SQUARE
    for rows, _, added in parts:
        squares.index_add_(0, rows, added)
    for rows, step, added in parts:
        # The step that Adagrad would have taken, had it known the others' gradients too.
        share = ((before[rows] + added) / (squares[rows] + _FIRST_SQUARE)).sqrt()
        vectors.index_add_(0, rows, step * share[:, None])
    changed = torch.cat([rows for rows, _, _ in parts]).unique()
    ids.vectors[changed], ids.squares[changed] = vectors[changed], squares[changed]


class NetworkTrainer(Trainer):
    def __init__(self, model: Model, task: Task, events: np.ndarray) -> None:
        assert isinstance(model.embedding, IdAttention)
        self._ids = model.embedding.ids
        super().__init__(model, task, events)
        self._sampler = MixedSampler(task, events, avoid=False)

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

    def _sharing(self, team: Team) -> Callable[[], None]:
        if team.size == 1:
            return super()._sharing(team)
        share_dense, ids = super()._sharing(team), self._ids
        shared = ids.vectors.detach().clone(), ids.squares.clone()

        def share() -> None:
            share_dense()
            share_ids(ids, *shared, team)

        return share

    def _weights(self) -> Iterable[Tensor]:
        others = {self._ids.vectors, *self.model.decoder.parameters()}
        return [weight for weight in self.model.parameters() if weight not in others]

    def _learn(self, step: Step, padded: bool) -> Tensor:
        """Returns each event's loss."""
        with self._ids.noting_reads() as reads:
            losses = shared_softmax(self.model, step)
        weights = [*(read.vectors for read in reads), *self.optimizer.weights]
        gradients = torch.autograd.grad(losses.sum(), weights, materialize_grads=True)
        self.optimizer.step(gradients[len(reads) :])
        rows = torch.cat([read.rows.flatten() for read in reads])
        of_reads = torch.cat([gradient.flatten(0, -2) for gradient in gradients[: len(reads)]])
        update_ids(self._ids, rows, of_reads, _ID_RATE * self.optimizer.lr)
        return losses.detach()

    def _logged_loss(self, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        return torch.cat([losses for losses, _ in steps]).sum()
