"""Estimates the memory that training needs, to refuse at once what cannot fit."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.feed import BLOCK
from metatgn.memory.replay import MAX_COPIES
from metatgn.task import IN_MEMORY_BYTES, Task

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def estimate(config: Config, task: Task) -> dict[str, int]:
    """Bytes by use, each named with what makes it smaller."""
    levels, dim, features = config.augmentation.levels, config.dim, task.edge_encoder.width
    events, nodes, message = len(task.dataset), len(task.dataset.nodes), 2 * dim + features
    threads = config.threads or torch.get_num_threads()
    batch = min(config.batch_size, len(task.training))
    updates = 2 * max(batch * levels, MAX_COPIES) + 3 * batch
    per_query = 4 * config.heads * message + config.neighbors * (features + 2 * dim)
    return {
        # A state and the two inputs of its last update, on each level.
        "node states (lower --dim or --levels)": nodes * levels * (3 * 4 * dim + 64),
        "events (lower --levels, or train on fewer)": 100 * events
        + 300 * levels * min(events, BLOCK)
        + min(4 * events * features, IN_MEMORY_BYTES),
        # Each weight has a gradient, two moments, an average and a best copy, and each thread
        # packs it and sums its gradient.
        "weights (lower --dim)": (6 + threads) * 4 * dim * (5 * message + 9 * dim),
        "one step (lower --batch-size)": 4
        * (updates * (2 * message + 18 * dim) + 3 * batch * per_query),
    }


def available() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(_CONTAINER_LIMIT.read_text()))
    return free


def check_memory(config: Config, task: Task) -> None:
    needs, free = estimate(config, task), available()
    if (total := sum(needs.values())) > free:
        raise InputError(
            f"Training would need about {total / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is "
            f"available. Most of it is for {max(needs, key=needs.__getitem__)}."
        )
