"""Units of a GRU that keep running means of the event features, over short times and long.

Gradient reaches back a few events only, so it cannot teach a cell to keep something for long.
These units need no teaching, and are held as they start. Only their reading is learnt.
"""

import math
from functools import partial

import torch
from torch import Tensor, nn

_SHORTEST, _LONGEST = 4, 100
"""In a node's own events."""
_INPUT_DEVIATION = 0.5
_GAIN, _READING_SCALE = 4, 2
_RESET, _KEEP, _NEW = range(3)
"""The gates of `nn.GRUCell`, in the order of its weights."""


class RunningMeans(nn.Module):
    """Takes over the first half of a cell's units, and maps states to what those say."""

    gains: Tensor

    def __init__(self, cell: nn.GRUCell, features: int) -> None:
        super().__init__()
        dim = cell.hidden_size
        self._units = units = math.ceil(dim / 2)
        spans = torch.logspace(math.log10(_SHORTEST), math.log10(_LONGEST), units)
        with torch.no_grad():
            for weight in cell.parameters():
                _by_gate(weight)[:, :units] = 0
                if weight.requires_grad:
                    weight.register_hook(partial(_held, units))
            # A message is [the other end's state, features, gap].
            mixing = torch.randn(units, features) * _INPUT_DEVIATION / math.sqrt(features)
            _by_gate(cell.weight_ih)[_NEW, :units, dim : dim + features] = mixing
            _by_gate(cell.bias_hh)[_KEEP, :units] = spans.log()
        # A mean over more events varies less.
        self.register_buffer("gains", _GAIN * spans.sqrt(), persistent=False)
        self.reading = nn.Linear(units, dim, bias=False)
        nn.init.zeros_(self.reading.weight)

    def forward(self, states: Tensor) -> Tensor:
        means = states[:, : self._units] * self.gains
        return _READING_SCALE * self.reading(means.asinh())


def _by_gate(weight: Tensor) -> Tensor:
    return weight.unflatten(0, (3, -1))


def _held(units: int, gradient: Tensor) -> Tensor:
    gradient = gradient.clone()
    _by_gate(gradient)[:, :units] = 0
    return gradient
