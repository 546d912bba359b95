"""The workers of one run, and what they tell each other. Every worker makes the same calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from metatgn.errors import WorkerError
from metatgn.evaluation.passes import Named, Scorer


@dataclass(frozen=True)
class Team:
    rank: int = 0
    """0 is the leader, which stores the run."""
    size: int = 1
    for_weights: Any = None
    """NCCL's process group, if each worker has a GPU. Anything else goes through gloo."""

    def part(self, count: int) -> slice:
        """This worker's share of so many things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def from_leader[T](self, value: T) -> T:
        values = [value]
        if self.size > 1:
            with _expecting_all():
                dist.broadcast_object_list(values)
        return values[0]

    def from_all[T](self, value: T) -> list[T]:
        """In the order of the ranks."""
        values = [value] * self.size
        if self.size > 1:
            with _expecting_all():
                dist.all_gather_object(values, value)
        return values

    @torch.no_grad()
    def copy_leaders(self, module: torch.nn.Module) -> None:
        for tensor in module.state_dict().values() if self.size > 1 else ():
            with _expecting_all():
                dist.broadcast(tensor, 0, self.for_weights)

    @torch.no_grad()
    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each by its mean over the workers."""
        if self.size == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        with _expecting_all():
            dist.all_reduce(flat, group=self.for_weights)
        means = flat.div_(self.size).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view_as(tensor))

    def rows_of_all(self, rows: Tensor) -> list[Tensor]:
        """Each worker's matrix. Their heights may differ."""
        heights = rows.new_zeros(self.size, dtype=torch.int64)
        heights[self.rank] = len(rows)
        with _expecting_all():
            dist.all_reduce(heights, group=self.for_weights)
            found = [rows.new_empty(height, rows.shape[1]) for height in heights.tolist()]
            found[self.rank] = rows
            for rank, matrix in enumerate(found):
                dist.broadcast(matrix, rank, self.for_weights)
        return found

    def sharing(self, scorer: Scorer) -> Scorer:
        """The same scores, of which each worker computes a part."""

        def shared(src: np.ndarray, candidates: np.ndarray, time: np.ndarray) -> Named:
            rows, own = self.part(len(src)), None
            if rows.stop > rows.start:
                asked = candidates[rows] if len(candidates) > 1 else candidates
                own = scorer(src[rows], asked, time[rows])
            parts = [part for part in self.from_all(own) if part]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

        return shared if self.size > 1 else scorer


ALONE = Team()


@contextmanager
def _expecting_all() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise WorkerError(
            "A worker has died or cannot be reached. Finished epochs are kept: run the same "
            "command with --resume to go on."
        ) from error
