"""Refeed, the paper's quadratic baseline: augment and replay the past for each prediction."""

from collections.abc import Iterator

import numpy as np
import torch

from metatgn.augmentation import draw_level, merge
from metatgn.feed import Feed
from metatgn.memory import EventFeatures
from metatgn.training import Trainer


def magnitudes(past: Feed, ends: np.ndarray, stamp: float, low: float, high: float) -> np.ndarray:
    """From `low` to `high` with an event's distance from the target: half by age, half by hops."""

    def touches(nodes: np.ndarray) -> np.ndarray:
        return np.isin(past.src, nodes) | np.isin(past.dst, nodes)

    direct = touches(ends)
    near = touches(np.concatenate([past.src[direct], past.dst[direct]]))
    hops = 2 - direct.astype(int) - near
    age = (stamp - past.stamp) / max(stamp - past.stamp[0], 1e-9)
    return low + (high - low) * (age + hops / 2) / 2


def refeed(trainer: Trainer) -> Iterator[int]:
    """Train one epoch by refeeding. Yields, after each prediction, how many copies it fed."""
    model, task, clean, config = trainer.model.train(), trainer.task, trainer.clean, trainer.config
    settings, features = config.augmentation, EventFeatures(task.features)
    nodes, terms = trainer.nodes_and_terms(clean.event, 1)
    time = task.dataset.time[clean.event]
    sums = [torch.zeros_like(weight) for weight in trainer.optimizer.weights]
    for position, earlier in enumerate(np.searchsorted(time, time)):
        past, target = clean[:earlier], slice(position, position + 1)
        if earlier:
            bounds = settings.magnitudes[0], settings.magnitudes[-1]
            magnitude = magnitudes(past, nodes[position, :2], clean.stamp[position], *bounds)
            level = draw_level(past, magnitude, settings.strategies, (config.seed, position))
            past = merge(past, [level])
        replay = model.replay(
            task.clock, int(nodes[: position + 1].max()) + 1, features, span=earlier
        )
        replay.feed(past)
        for plan in replay.plans(nodes[target], time[target], 1, terms[target]):
            step = replay.execute(plan)
            if plan.predictions:
                gradients = trainer.gradients(model(step), step.plan.terms)
                for total, gradient in zip(sums, gradients, strict=True):
                    total.add_(gradient)
        if (position + 1) % config.batch_size == 0:
            trainer.optimizer.step(sums)
            sums = [torch.zeros_like(total) for total in sums]
        yield len(past)
