"""Adam, and the moving average of the weights that it visits."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


class Adam:
    """torch's fused kernel, called directly. `torch.optim.Adam` spends longer around it than in it,
    and imports torch's compiler on first use. Nothing here waits for a GPU.

    Frozen weights, which need no gradient, are left out of `weights` and never change.
    """

    def __init__(self, weights: Iterable[Tensor], lr: float, eps: float) -> None:
        # State is stored under a weight's place among all weights, so freezing one moves no other.
        trainable = {place: weight for place, weight in enumerate(weights) if weight.requires_grad}
        self._places, self.weights = [*trainable], [*trainable.values()]
        self._lr, self._eps = lr, eps
        self._steps = self.weights[0].new_zeros(())
        self._means, self._squares = ([*map(torch.zeros_like, self.weights)] for _ in range(2))
        self._average = [weight.detach().clone() for weight in self.weights]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        torch._fused_adam_(
            self.weights,
            [gradient.contiguous() for gradient in gradients],
            self._means,
            self._squares,
            [],
            [self._steps.add_(1)] * len(self.weights),
            lr=self._lr,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
        )

    @torch.no_grad()
    def average(self, share: float) -> None:
        """Move the average that share of the way to the weights."""
        torch._foreach_lerp_(self._average, self.weights, share)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within the block, the weights are their average."""
        weights = [weight.detach() for weight in self.weights]
        latest = [weight.clone() for weight in weights]
        torch._foreach_copy_(weights, self._average)
        try:
            yield
        finally:
            torch._foreach_copy_(weights, latest)

    def state(self) -> dict[str, Tensor]:
        """The tensors themselves, so that copying into them restores the optimiser."""
        lists = {"mean": self._means, "square": self._squares, "average": self._average}
        named = {
            f"{name}/{place}": tensor
            for name, tensors in lists.items()
            for place, tensor in zip(self._places, tensors, strict=True)
        }
        return named | {"steps": self._steps}
