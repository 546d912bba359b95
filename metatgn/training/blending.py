"""Trains a blend in three stages: its count layers, its network, and the gate between them.

The network never trains on the last events of the training period. The gate is fitted on those,
and so learns how good the network is on events that it has not seen.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from metatgn.config import Augmentation
from metatgn.errors import InputError
from metatgn.feed import BLOCK, as_slice
from metatgn.memory import ops
from metatgn.memory.counting import CountedEvents
from metatgn.models import Model
from metatgn.models.blend import Blend
from metatgn.progress import Progress, silent
from metatgn.scoring import Timeline
from metatgn.scoring.blending import PAIRS_IN_CACHE, affinities, tiles
from metatgn.task import Task
from metatgn.task.negatives import uniform
from metatgn.training.network import NetworkTrainer
from metatgn.training.objective import OBJECTIVES, Terms
from metatgn.training.optimizer import Adam
from metatgn.training.seeding import seeded
from metatgn.training.team import ALONE, Team
from metatgn.training.trainer import finite

COUNTED_PAIRS = 2_400_000
"""The count layers learn from at most so many pairs, whose features are kept in memory."""
_HELD_BACK_SHARE, _MOST_HELD_BACK = 0.07, 20_000
_GATED_PAIRS = 350_000
_COUNTS_STEPS, _GATE_STEPS = 1500, 150
_GATE_RATE = 0.02
_COUNTS_RATE = 5
"""As a multiple of --lr."""
_MOST_PASSES, _BATCH, _WARM_UP_STEPS, _WEIGHT_DECAY = 12, 128, 20, 0.2


@dataclass(frozen=True)
class _Described:
    """Some training events, with their candidates, count features and terms of the loss."""

    events: np.ndarray
    candidates: np.ndarray
    of_sources: Tensor
    of_candidates: Tensor
    """In half precision, to save memory."""
    terms: Terms


class BlendTrainer:
    """It has the methods of `Trainer` that `Fit` calls."""

    def __init__(self, model: Model, task: Task) -> None:
        assert isinstance(model.decoder, Blend)
        self.model, self.task, self.config = model, task, model.config
        self.objective = OBJECTIVES[self.config.objective](self.config, task)
        self._blend, training = model.decoder, task.training
        self._targets = targets = task.targets(training)
        held_back = min(math.ceil(_HELD_BACK_SHARE * len(targets)), _MOST_HELD_BACK)
        self._held_back = targets[-held_back:]
        earlier = training[training < self._held_back[0]]
        if len(targets) < 2:
            raise InputError("Training needs two or more events of the kinds in --target.")
        self.network = NetworkTrainer(model, task, earlier) if self._blend.gate else None

    def epoch(
        self,
        number: int,
        progress: Progress = silent,
        augmentation: Augmentation | None = None,
        team: Team = ALONE,
    ) -> float:
        """The first fits the count layers too. Returns the network's mean loss, or else theirs."""
        loss = self._fit_counts(progress) if number == 1 and team.rank == 0 else math.nan
        return self.network.epoch(number, progress, augmentation, team) if self.network else loss

    def set_rate(self, share: float) -> None:
        if self.network:
            self.network.set_rate(share)

    @contextmanager
    def finished_weights(self, team: Team = ALONE) -> Iterator[None]:
        """Only the leader fits the count layers and the gate."""
        with self.network.finished_weights() if self.network else nullcontext():
            if self.network and team.rank == 0:
                self._fit_gate()
            team.copy_leaders(self._blend)
            yield

    def state(self) -> dict[str, Tensor]:
        return self.network.state() if self.network else {}

    def _fit_counts(self, progress: Progress) -> float:
        # Later events are likelier to be chosen, as they are more like those still to come.
        recent = self._targets[-BLOCK:]
        waits = -np.log1p(-uniform(recent, self.config.seed, 0)) / np.arange(1, len(recent) + 1)
        chosen = np.argsort(waits)[: self._events_within(COUNTED_PAIRS)]
        examples, layers = self._describe(recent[np.sort(chosen)], progress), self._blend.counts

        def logits(rows: Tensor) -> Tensor:
            features = examples.of_sources[rows], examples.of_candidates.index_select(0, rows)
            return layers(features[0], features[1].float())[0]

        rate = _COUNTS_RATE * self.config.lr
        return self._descend(layers, logits, examples, _COUNTS_STEPS, rate, progress)

    def _fit_gate(self) -> None:
        gate, data = self._blend.gate, self.task.dataset
        assert gate is not None
        examples, of_counts, hidden = self._gate_examples
        timeline = Timeline(self.model, self.task, only=self.task.training)
        sources = timeline.query_embeddings(data.src[examples.events], data.time[examples.events])
        affinity = affinities(self.model, sources, examples.candidates)

        def logits(rows: Tensor) -> Tensor:
            return of_counts[rows] + gate.added(gate(hidden.index_select(0, rows)), affinity[rows])

        gate.reset_parameters()
        self._descend(gate, logits, examples, _GATE_STEPS, _GATE_RATE, silent)
        # A small stream gives the gate few steps, which wild affinities can throw off.
        with torch.no_grad():
            added = gate.added(gate(hidden), affinity)
            gated = self.objective.loss(of_counts + added, examples.terms)
            if gated > self.objective.loss(of_counts, examples.terms):
                gate.reset_parameters()

    @cached_property
    def _gate_examples(self) -> tuple[_Described, Tensor, Tensor]:
        """With the count layers' logits and hidden units, which no later epoch changes."""
        every = math.ceil(len(self._held_back) / self._events_within(_GATED_PAIRS))
        examples = self._describe(self._held_back[::every], silent)
        with torch.no_grad():
            logits, hidden = self._blend.counts(examples.of_sources, examples.of_candidates.float())
        return examples, logits, hidden

    def _events_within(self, pairs: int) -> int:
        return pairs // max(self.config.negatives_per_event + 1, 16)

    def _describe(self, events: np.ndarray, progress: Progress) -> _Described:
        data, training = self.task.dataset, as_slice(self.task.training)
        described = data.src, data.dst, data.time, self.task.event_kinds
        counted, layers = CountedEvents(*(c[training] for c in described)), self._blend.counts
        counter, device = self.model.counter(self.task.clock), self.model.node_features.device
        examples = self.objective.checked_examples(events, 1)
        candidates = examples.candidates
        of_sources = torch.empty(len(events), layers.source.in_features, device=device)
        of_candidates = of_sources.new_empty(
            *candidates.shape, layers.candidate.in_features, dtype=torch.half
        )
        for rows, columns in tiles(candidates.shape, PAIRS_IN_CACHE):
            ops.back_off_if_crowded()
            progress("Counting", rows.start, len(events))
            src, time = data.src[events[rows]], data.time[events[rows]]
            features = counter.describe(counted, src, candidates[rows, columns], time)
            of_sources[rows], of_candidates[rows, columns] = map(torch.from_numpy, features)
        progress("Counting", len(events), len(events))
        terms = {
            name: torch.tensor(term, dtype=torch.float32, device=device)
            for name, term in examples.terms.items()
        }
        return _Described(events, candidates, of_sources, of_candidates, terms)

    def _descend(
        self,
        module: nn.Module,
        logits: Callable[[Tensor], Tensor],
        examples: _Described,
        steps: int,
        rate: float,
        progress: Progress,
    ) -> float:
        """Adam on shuffled batches, at a rate that falls to zero. Returns the mean loss."""
        count = len(examples.events)
        with seeded(self.config.seed, 0):
            passes = min(math.ceil(steps * _BATCH / count), _MOST_PASSES)
            order = torch.cat([torch.randperm(count) for _ in range(passes)])
        batches = order.to(examples.of_sources.device).split(_BATCH)[:steps]
        optimizer, losses = Adam(module.parameters(), rate, 1e-8 * _BATCH, _WEIGHT_DECAY), []
        for step, rows in enumerate(batches):
            ops.back_off_if_crowded()
            optimizer.lr = rate * min((step + 1) / _WARM_UP_STEPS, 1 - step / len(batches))
            terms = {name: term[rows] for name, term in examples.terms.items()}
            loss = self.objective.loss(logits(rows), terms)
            optimizer.step(torch.autograd.grad(loss, optimizer.weights))
            losses.append(loss.detach() / len(rows))
            progress("Fitting the counts", step + 1, len(batches))
        return finite(torch.stack(losses).mean().item(), 1, self.config)
