"""Small event streams for tests."""

import numpy as np

from metatgn.clock import Clock
from metatgn.data import Dataset
from metatgn.feed import Feed


def awkward(events=60, nodes=7, features=3, seed=0):
    """Ties, self-loops, and a hub in about half of the events."""
    rng = np.random.default_rng(seed)
    src = rng.integers(0, nodes, events) * (rng.random(events) < 0.5)
    time = np.cumsum(rng.choice([0, 0, 1, 5, 40], events))
    time[-1] += 1
    dst = rng.integers(0, nodes, events)
    node_features = np.empty((nodes, 0))
    return Dataset.from_arrays(
        src, dst, time, rng.normal(size=(events, features)), None, node_features
    )


def uniform(events, users, items, seed=0, repeat=1):
    """Nothing to learn. Each event is written `repeat` times."""
    rng = np.random.default_rng(seed)
    columns = (
        rng.integers(0, users, events),
        users + rng.integers(0, items, events),
        np.arange(events),
    )
    return Dataset.from_arrays(*(column.repeat(repeat) for column in columns))


def communities(events=3000, users=60, items=30, features=2, seed=0):
    """Even users choose even items, and odd users odd ones."""
    rng = np.random.default_rng(seed)
    src = rng.integers(0, users, events)
    dst = users + 2 * rng.integers(0, items // 2, events) + src % 2
    time = np.cumsum(rng.integers(0, 9, events))
    return Dataset.from_arrays(
        src, dst, time, rng.normal(size=(events, features)) + 3 * (src % 2)[:, None]
    )


def clean_feed(dataset):
    clock = Clock.fit(dataset.time)
    return Feed.clean(dataset.src, dataset.dst, dataset.time, clock), clock
