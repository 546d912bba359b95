"""The paper's head: a small network on the embedding of an event's source."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from metatgn.data.events import Events
from metatgn.evaluation.metrics import of_labels
from metatgn.machine.devices import torch_threads
from metatgn.progress import Progress
from metatgn.scoring.timeline import Timeline, probabilities
from metatgn.task import Task
from metatgn.training.optimizer import Adam
from metatgn.training.seeding import seeded

_BATCH = 256
_STEPS_PER_CHECK = 20
_CHECKS, _PATIENCE = 150, 15
_MARGIN_WEIGHT = 0.05
"""Of the gap between the classes' mean scores, beside AUC, in choosing when to stop."""


def network_inputs(timeline: Timeline, task: Task, events: Events, source_only: bool) -> Tensor:
    """One row for each event. A head of format 1 may read both ends, and the features."""
    if source_only:
        return timeline.embeddings(events.src, events.time).cpu()
    features = torch.from_numpy(task.edge_encoder.encode(events.features))
    return torch.cat(
        [timeline.embeddings_of_ends(events.src, events.dst, events.time), features], 1
    )


class Network(nn.Module):
    """Its buffers hold all that is not learned by gradient, so its state alone rebuilds it."""

    source_only: Tensor
    center: Tensor
    gain: Tensor
    prior: Tensor
    """The log odds of a positive label. Training balances the classes, and this undoes that."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(width, 80),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(80, 10),
            nn.ReLU(),
            nn.Linear(10, 1),
        )
        self.register_buffer("source_only", torch.tensor(True))
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))
        self.register_buffer("prior", torch.zeros(()))

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Network":
        head = cls(len(state["center"]))
        head.load_state_dict(state)
        return head.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits, as if both classes were equally common."""
        return self.layers((inputs - self.center) * self.gain).squeeze(1)

    @torch.no_grad()
    def scores(self, inputs: Tensor) -> np.ndarray:
        return probabilities(self(inputs) + self.prior)


def fit_network(
    inputs: Tensor, labels: np.ndarray, train: int, seed: int, progress: Progress
) -> Network:
    # The head's products are too small to gain from a second thread.
    with seeded(seed), torch_threads(1):
        return _trained(inputs, torch.from_numpy(labels), train, progress)


def _trained(inputs: Tensor, labels: Tensor, train: int, progress: Progress) -> Network:
    """The first `train` rows train, in balanced batches. The rest say when to stop."""
    head = Network(inputs.shape[1])
    spread, head.center = torch.std_mean(inputs[:train], 0)
    head.gain = 1 / spread.clamp(min=0.1 * spread.mean().item() + 1e-6)
    head.prior = labels[:train].mean().logit()
    classes = [(labels[:train] == value).nonzero()[:, 0] for value in (0, 1)]
    # With one class only, the held-out rows could not tell a better head from a worse one.
    held = slice(train, None) if len(labels[train:].unique()) == 2 else slice(train)
    held_inputs, held_labels = inputs[held], labels[held].numpy()

    optimizer = Adam(head.parameters(), lr=3e-4, eps=1e-8)
    best, best_check, best_state = -math.inf, 0, head.state_dict()
    for check in range(_CHECKS):
        progress("Fitting the head", check, _CHECKS)
        head.train()
        for _ in range(_STEPS_PER_CHECK):
            batch = torch.cat([rows[torch.randint(len(rows), (_BATCH // 2,))] for rows in classes])
            loss = binary_cross_entropy_with_logits(head(inputs[batch]), labels[batch])
            optimizer.step(torch.autograd.grad(loss, optimizer.weights))
        scores = head.eval().scores(held_inputs)
        # AUC stops rising once the classes are separated. The margin lets training go on.
        margin = scores[held_labels == 1].mean() - scores[held_labels == 0].mean()
        quality = of_labels(held_labels, scores)["auc"] + _MARGIN_WEIGHT * margin
        if quality > best:
            best, best_check = quality, check
            best_state = {name: value.clone() for name, value in head.state_dict().items()}
        if check - best_check >= _PATIENCE:
            break
    progress("Fitting the head", _CHECKS, _CHECKS)
    return Network.from_state(best_state)
