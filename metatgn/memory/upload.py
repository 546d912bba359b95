"""Takes a step's inputs to a GPU in one copy, for which the host does not wait."""

import math
from collections import deque
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from metatgn.memory.plan import Plan

AHEAD = 16
"""How many steps the host may be ahead of the GPU. Each holds pinned memory until it arrives."""
_ALIGNMENT = 256


def _tensors(plan: Plan, features: Tensor) -> list[Tensor]:
    return [member for member in (*plan, features) if isinstance(member, Tensor)]


class StagingBuffer:
    """Room for a plan and its features, or any others of the same shapes, in one buffer."""

    def __init__(self, plan: Plan, features: Tensor, device: torch.device) -> None:
        tensors = _tensors(plan, features)
        sizes = (math.ceil(tensor.nbytes / _ALIGNMENT) * _ALIGNMENT for tensor in tensors)
        *self.offsets, size = accumulate(sizes, initial=0)
        self.buffer = torch.empty(size, dtype=torch.uint8, device=device)
        views = (
            self.buffer[offset : offset + tensor.nbytes].view(tensor.dtype).view(tensor.shape)
            for offset, tensor in zip(self.offsets, tensors, strict=True)
        )
        self.plan = Plan._make(next(views) if isinstance(m, Tensor) else m for m in plan)
        self.features = next(views)


class Uploader:
    """Fills staging buffers on the current stream, and so after any work that reads them."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._arrivals: deque[torch.cuda.Event] = deque()

    def send(self, plan: Plan, features: Tensor, staging: StagingBuffer) -> None:
        on_gpu = self._device.type == "cuda"
        if len(self._arrivals) == AHEAD:
            self._arrivals.popleft().synchronize()
        # Torch's allocator hands pinned memory out again only once the copy from it has ended.
        staged = torch.empty(staging.buffer.shape, dtype=torch.uint8, pin_memory=on_gpu)
        memory = staged.numpy()
        for offset, tensor in zip(staging.offsets, _tensors(plan, features), strict=True):
            source = tensor.numpy().ravel().view(np.uint8)
            memory[offset : offset + source.size] = source
        staging.buffer.copy_(staged, non_blocking=True)
        if on_gpu:
            self._arrivals.append(torch.cuda.current_stream(self._device).record_event())
