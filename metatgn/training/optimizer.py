"""Adam, and the moving average of the weights that it visits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """torch's fused Adam as a function. `torch.optim.Adam` spends longer around it than in it,
    and imports torch's compiler on first use. Nothing here waits for a GPU.

    Frozen weights, which need no gradient, are left out of `weights` and never change.
    """

    def __init__(self, weights: Iterable[Tensor], lr: float, eps: float, decay: float = 0) -> None:
        # State is stored under a weight's place among all weights, so freezing one moves no other.
        trainable = {place: weight for place, weight in enumerate(weights) if weight.requires_grad}
        self._places, self.weights = [*trainable], [*trainable.values()]
        self.lr, self._eps, self._decay = lr, eps, decay
        self._steps = self.weights[0].new_zeros(len(self.weights))
        self._step_of_each = list(self._steps.unbind())
        self._means = [torch.zeros_like(weight) for weight in self.weights]
        self._squares = [torch.zeros_like(weight) for weight in self.weights]
        self._average = [weight.detach().clone() for weight in self.weights]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        adam(
            self.weights,
            [gradient.contiguous() for gradient in gradients],
            self._means,
            self._squares,
            [],
            self._step_of_each,
            fused=True,
            lr=self.lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self._decay,
            decoupled_weight_decay=True,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
        )

    @torch.no_grad()
    def average(self, share: float) -> None:
        """Move the average that share of the way to the weights."""
        for average, weight in zip(self._average, self.weights, strict=True):
            average.lerp_(weight, share)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within the block, the weights are their average."""
        latest = [weight.detach().clone() for weight in self.weights]
        self._set_weights(self._average)
        try:
            yield
        finally:
            self._set_weights(latest)

    @torch.no_grad()
    def _set_weights(self, values: Sequence[Tensor]) -> None:
        for weight, value in zip(self.weights, values, strict=True):
            weight.copy_(value)

    def moments(self) -> list[Tensor]:
        """All of the state that depends on the gradients that it was given."""
        return [*self._means, *self._squares, self._steps]

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, so that copying into them restores the optimiser."""
        lists = {"mean": self._means, "square": self._squares, "average": self._average}
        named = {
            f"{name}/{place}": tensor
            for name, tensors in lists.items()
            for place, tensor in zip(self._places, tensors, strict=True)
        }
        return named | {"steps": self._steps}
