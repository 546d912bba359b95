"""What an embedding is, and those that need no more than a node's own state."""

import numpy as np
import torch
from torch import Tensor, nn

from metatgn.config import Config
from metatgn.memory import Step, Tower, ops
from metatgn.task import Task


class Embedding(nn.Module):
    """Maps a `Step` to one vector for each of its queries: [queries, dim]."""

    reads_states = True
    """Node features reach an embedding by being added to the states."""

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__()
        self.frequencies: Tensor
        self.register_buffer("frequencies", tower.frequencies.clone(), persistent=False)

    def pretrain(self, task: Task, seed: int) -> None:
        """Learn whatever is not learned by gradient, before the first epoch."""


class State(Embedding):
    def forward(self, step: Step) -> Tensor:
        return step.states.flatten(0, 1)


class ProjectedState(Embedding):
    """The state, scaled by a learned function of the encoded time since its update."""

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.drift = nn.Linear(len(self.frequencies), config.dim)

    def forward(self, step: Step) -> Tensor:
        states = step.states.flatten(0, 1)
        ages = ops.encode(step.plan.query_ages.flatten(), self.frequencies)
        return states.addcmul(states, self.drift(ages))


class DriftingState(Embedding):
    """JODIE's as published: the state, scaled by a linear function of its standardised age."""

    mean_age: Tensor
    age_deviation: Tensor

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.drift, self.dropout = nn.Linear(1, config.dim), nn.Dropout(config.dropout)
        ages = _ages_in_training(task)
        self.register_buffer("mean_age", torch.tensor(ages.mean()))
        self.register_buffer("age_deviation", torch.tensor(ages.std()))

    def forward(self, step: Step) -> Tensor:
        states = step.states.flatten(0, 1)
        ages = (step.plan.query_ages.reshape(-1, 1) - self.mean_age) / self.age_deviation
        return self.dropout(states.addcmul(states, self.drift(ages.float())))


def _ages_in_training(task: Task) -> np.ndarray:
    """For each end of each event, the time since its last one at that end, or since the start."""
    events, ages = task.feed(task.training), []
    for nodes in events.src, events.dst:
        by_node = np.argsort(nodes, stable=True)
        stamps, is_first = events.stamp[by_node], np.diff(nodes[by_node], prepend=-1) > 0
        ages.append(np.where(is_first, stamps, np.diff(stamps, prepend=0)))
    return np.concatenate(ages)


class NoEmbedding(Embedding):
    reads_states = False

    def forward(self, step: Step) -> Tensor:
        return step.rows.new_empty(step.plan.query_rows.numel(), 0)
