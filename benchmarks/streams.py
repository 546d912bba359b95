"""The event streams that the benchmarks run on."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from metatgn import Dataset
from metatgn.data.importing import import_table

FILES = {
    "wikipedia": ("wikipedia-edges.csv.gz", {"bipartite": True}),
    "collegemsg": ("CollegeMsg.txt.gz", {}),
    "enron": ("ml_enron.csv.gz", {"bipartite": False}),
    "mooc-subset": ("mooc-subset.csv.gz", {}),
    "mathoverflow": ("sx-mathoverflow.txt.gz", {}),
    "bitcoin-otc": ("ml_bitcoinotc.csv.gz", {"bipartite": False}),
    "manufacturing": ("out.radoslaw_email.gz", {}),
    "payments": ("payments.csv.gz", {"src": "payer", "dst": "payee", "bipartite": True}),
}
"""Public data: the file's name in the `--data` folder, and how to import it."""

SHAPES = {"wikipedia-shaped": (157_474, 8_227, 1_000), "reddit-shaped": (672_447, 10_000, 984)}
"""Simulated: events, users and items."""

FEATURES = 172


def random_features(events: int, width: int = FEATURES) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((events, width), dtype=np.float32)


def simulate(events: int, users: int, items: int, features: int = FEATURES) -> Dataset:
    """Heavy-tailed users who mostly return to a few items of their own."""
    rng = np.random.default_rng(0)

    def popular(count: int, size: int | tuple[int, int]) -> np.ndarray:
        weights = 1 / np.arange(10, count + 10)
        return rng.choice(count, size, p=weights / weights.sum()).astype(np.int32)

    src = popular(users, events)
    favourite = popular(items, (users, 3))[src, rng.integers(0, 3, events)]
    dst = users + np.where(rng.random(events) < 0.8, favourite, popular(items, events))
    time = np.cumsum(rng.integers(0, 30, events))
    return Dataset.from_arrays(src, dst, time, random_features(events, features), name="simulated")


def movietweetings(data: Path) -> pd.DataFrame:
    columns = ["user", "item", "rating", "time"]
    return pd.read_csv(data / "movietweetings.dat.gz", sep="::", names=columns, engine="python")


def movielens(data: Path) -> pd.DataFrame:
    columns = ["user", "item", "rating", "time"]
    return pd.read_csv(data / "ml-100k.inter", sep="\t", names=columns, header=0)


def online_retail(data: Path) -> pd.DataFrame:
    """The rows with a customer and a positive quantity."""
    with tarfile.open(data / "online-retail.tar.xz") as packed:
        days = {day.name: pd.read_csv(packed.extractfile(day)) for day in packed if day.isfile()}
    rows = pd.concat(days[name] for name in sorted(days))
    rows = rows[rows.CustomerID.notna() & (rows.Quantity > 0)]
    columns = {"user": rows.CustomerID.astype(int), "item": rows.StockCode.astype(str)}
    return pd.DataFrame(columns | {"time": pd.to_datetime(rows.InvoiceDate)})


TABLES = {"movietweetings": movietweetings, "movielens": movielens, "online-retail": online_retail}
"""Public data that needs a reader of its own. Only who, what and when are used."""


def load(name: str, data: Path) -> Dataset:
    """A stream by name. "wikipedia-172" is the Wikipedia events with seeded random features."""
    if name in SHAPES:
        return simulate(*SHAPES[name])
    if name == "wikipedia-172":
        events = load("wikipedia", data)
        features = random_features(len(events))
        return Dataset.from_arrays(events.src, events.dst, events.time, features, name=name)
    if name in TABLES:
        table = TABLES[name](data)[["user", "item", "time"]]
        return import_table(table, name, {"bipartite": True})
    file, options = FILES[name]
    return import_table(data / file, name, options)
