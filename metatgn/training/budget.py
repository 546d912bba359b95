"""Estimates the memory that training needs, to refuse at once what cannot fit."""

import torch

from metatgn.config import Config
from metatgn.feed import BLOCK
from metatgn.memory.replay import MAX_COPIES
from metatgn.resources import require_memory
from metatgn.task.task import IN_MEMORY_BYTES, Task
from metatgn.training.blending import COUNTED_PAIRS


def estimate(config: Config, task: Task) -> dict[str, int]:
    """Bytes by use, each named with what makes it smaller."""
    levels, dim, features = config.augmentation.levels, config.dim, task.edge_encoder.width
    events, nodes, message = len(task.dataset), len(task.dataset.nodes), 2 * dim + features
    threads = config.threads or torch.get_num_threads()
    batch = min(config.batch_size, len(task.training))
    negatives = 2 if config.blended else config.negatives_per_event
    queries = batch if config.blended else (2 + negatives) * batch
    updates = 2 * max(batch * levels, MAX_COPIES) + queries
    per_query = 4 * config.heads * message + config.neighbors * (features + 2 * dim)
    needs = {
        # A state and the two inputs of its last update, on each level.
        "node states (lower --dim or --levels)": nodes * levels * (3 * 4 * dim + 64),
        "events (lower --levels, or train on fewer)": 100 * events
        + (300 * levels + 100 * negatives) * min(events, BLOCK)
        + min(4 * events * features, IN_MEMORY_BYTES),
        # Each weight has a gradient, two moments, an average and a best copy, and each thread
        # packs it and sums its gradient.
        "weights (lower --dim)": (6 + threads) * 4 * dim * (5 * message + 9 * dim),
        "one step (lower --batch-size)": 4
        * (updates * (2 * message + 18 * dim) + queries * per_query),
    }
    if config.blended:
        pairs = min(COUNTED_PAIRS, len(task.training) * (1 + config.negatives_per_event))
        needs["counts (train on fewer events)"] = 250 * pairs + 100 * events + 600 * nodes
        # They have a best copy too, and pass through two more as they are stored.
        needs["id vectors (lower --dim)"] = 4 * 4 * dim * nodes
    return needs


def check_memory(config: Config, task: Task) -> None:
    needs = estimate(config, task)
    largest = max(needs, key=needs.__getitem__)
    require_memory(sum(needs.values()), "Training", f"Most of it is for {largest}.")
