"""Small event streams for tests."""

import numpy as np
import pandas as pd

from metatgn.clock import Clock
from metatgn.config import Config, flag
from metatgn.data import Dataset
from metatgn.feed import Feed
from metatgn.task import Task
from metatgn.training import Fit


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


SMALL = {"dim": 8, "epochs": 1, "batch_size": 100}
"""Options for a run that takes a moment."""


def flags(**options):
    return [part for name, value in options.items() for part in (flag(name), value)]


def frame(dataset, rows=slice(None)):
    """Events of a dataset made from arrays, as a user's table."""
    columns = {"src": dataset.src, "dst": dataset.dst, "time": dataset.time}
    columns |= {f"feature_{i}": column for i, column in enumerate(dataset.features.T)}
    return pd.DataFrame(columns).iloc[rows]


def fitted(dataset, **options):
    """A finished `Fit`, with no run folder."""
    config = Config.of(**SMALL | options)
    fit = Fit(config, Task.make(dataset, config))
    list(fit.epochs())
    fit.finish()
    return fit


def shop(events=600, seed=0, start=1_700_000_000):
    """A user's table with epoch seconds, an amount, a category and labels of unequal classes."""
    rng = np.random.default_rng(seed)
    user, amount = rng.integers(1, 31, events), rng.lognormal(3, 1, events).round(2)
    return pd.DataFrame(
        {
            "user": user,
            "item": 100 + 2 * rng.integers(0, 10, events) + user % 2,
            "time": start + 600 * rng.integers(0, 3, events).cumsum(),
            "amount": amount,
            "coupon": rng.choice(["a", "b"], events),
            "label": (amount * rng.lognormal(0, 1, events) > 90).astype(float),
        }
    )
