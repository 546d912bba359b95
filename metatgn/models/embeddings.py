"""What an embedding is, and those that need no more than a node's own state."""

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
    """JODIE's: the state, scaled by a learned function of the time since its update."""

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.drift = nn.Linear(len(self.frequencies), config.dim)

    def forward(self, step: Step) -> Tensor:
        states = step.states.flatten(0, 1)
        ages = ops.encode(step.plan.query_ages.flatten(), self.frequencies)
        return states.addcmul(states, self.drift(ages))


class NoEmbedding(Embedding):
    reads_states = False

    def forward(self, step: Step) -> Tensor:
        return step.rows.new_empty(step.plan.query_rows.numel(), 0)
