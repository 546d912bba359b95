"""Refeed, the paper's quadratic baseline: augment and replay all history for each prediction."""

from collections.abc import Iterator

import numpy as np
import torch

from metatgn.augmentation import draw_level, merge
from metatgn.feed import Feed
from metatgn.memory import EventFeatures
from metatgn.training import Trainer


def magnitudes(
    history: Feed, ends: np.ndarray, stamp: float, low: float, high: float
) -> np.ndarray:
    """From `low` to `high` with an event's distance from the target: half by age, half by hops."""

    def touches(nodes: np.ndarray) -> np.ndarray:
        return np.isin(history.src, nodes) | np.isin(history.dst, nodes)

    direct = touches(ends)
    near = touches(np.concatenate([history.src[direct], history.dst[direct]]))
    hops = 2 - direct.astype(int) - near
    age = (stamp - history.stamp) / max(stamp - history.stamp[0], 1e-9)
    return low + (high - low) * (age + hops / 2) / 2


def refeed(trainer: Trainer) -> Iterator[int]:
    """Train one epoch by refeeding. Yields, after each prediction, how many copies it fed."""
    model, task, clean, config = trainer.model.train(), trainer.task, trainer.clean, trainer.config
    settings, features = config.augmentation, EventFeatures(task.features)
    examples = trainer.example_source(0, len(clean)).draw(1)
    nodes, time = examples.nodes, examples.time
    sums = [torch.zeros_like(weight) for weight in trainer.optimizer.weights]
    for position, earlier in enumerate(np.searchsorted(time, time)):
        history, target = clean[:earlier], slice(position, position + 1)
        if earlier:
            bounds = settings.magnitudes[0], settings.magnitudes[-1]
            magnitude = magnitudes(history, nodes[position, :2], clean.stamp[position], *bounds)
            level = draw_level(history, magnitude, settings.strategies, (config.seed, position))
            history = merge(history, [level])
        replay = model.replay(
            task.clock, int(nodes[: position + 1].max()) + 1, features, span=earlier
        )
        replay.feed(history)
        for step in replay.steps(nodes[target], time[target], 1):
            torch._foreach_add_(sums, trainer.gradients(step, sums[0].new_zeros(1, 2)))
        if (position + 1) % config.batch_size == 0:
            trainer.optimizer.step(sums)
            torch._foreach_zero_(sums)
        yield len(history)
