"""The head: a small network on the embeddings of an event's ends, and on its own features."""

import numpy as np
import torch
from torch import Tensor, nn

from metatgn.scoring.timeline import Timeline, probabilities


def head_inputs(
    timeline: Timeline, ends: np.ndarray, time: np.ndarray, features: Tensor, source_only: bool
) -> Tensor:
    """One row for each event, from the events before its time. `ends` is [events, 2]."""
    nodes = ends[:, :1] if source_only else ends
    embedded = timeline.embeddings(nodes.ravel(), time.repeat(nodes.shape[1])).cpu()
    embedded = embedded.view(len(time), nodes.shape[1] * embedded.shape[1])
    return embedded if source_only else torch.cat([embedded, features], 1)


class Head(nn.Module):
    """Its buffers hold all that is not learned by gradient, so its state alone rebuilds it."""

    source_only: Tensor
    center: Tensor
    gain: Tensor
    prior: Tensor
    """The log odds of a positive label. Training balances the classes, and this undoes that."""

    def __init__(self, width: int, source_only: bool = False) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(width, 80),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(80, 10),
            nn.ReLU(),
            nn.Linear(10, 1),
        )
        self.register_buffer("source_only", torch.tensor(source_only))
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))
        self.register_buffer("prior", torch.zeros(()))

    @classmethod
    def from_state(cls, state: dict[str, Tensor]) -> "Head":
        head = cls(len(state["center"]))
        head.load_state_dict(state)
        return head.eval()

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits, as if both classes were equally common."""
        return self.layers((inputs - self.center) * self.gain).squeeze(1)

    @torch.no_grad()
    def scores(self, inputs: Tensor) -> np.ndarray:
        return probabilities(self(inputs) + self.prior)
