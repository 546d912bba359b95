"""Time and peak memory of `prepare`, beside `pandas.read_csv` on the same file.

    python benchmarks/import_speed.py            # 0.5 and 5 million rows, two kinds of table
    python benchmarks/import_speed.py --reddit   # a JODIE file of Reddit's shape, 2.4 GB

Each measurement runs in a fresh process, and is timed after that process has imported its
libraries. `prepare` includes numbering the ids, sorting, and writing the dataset to disk.
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from metatgn import data


def write_numbers(path: Path, rows: int) -> None:
    """The table that pandas reads fastest: integers only, here in time order."""
    rng = np.random.default_rng(0)
    columns = {
        "src": rng.integers(100_000, size=rows),
        "dst": rng.integers(100_000, size=rows),
        "time": 1_600_000_000 + np.sort(rng.integers(10**8, size=rows)),
    }
    data.write_table(path, pa.table(columns), force=True)


def write_payments(path: Path, rows: int) -> None:
    """Text ids, dates in no order, a number and a category."""
    rng = np.random.default_rng(0)
    columns = {
        "user": np.char.add("user-", rng.integers(200_000, size=rows).astype(str)),
        "item": np.char.add("shop-", rng.integers(20_000, size=rows).astype(str)),
        "time": (1_600_000_000 + rng.integers(10**8, size=rows)).astype("datetime64[s]"),
        "amount": rng.lognormal(3, 1, rows).round(2),
        "channel": rng.choice(["web", "app", "store"], rows),
    }
    data.write_table(path, pa.table(columns), force=True)


def write_reddit(path: Path) -> None:
    """672,447 events of 10,000 users and 984 items, with 172 features at full precision."""
    rng = np.random.default_rng(0)
    features = [",".join(map(repr, row)) for row in rng.normal(0, 0.1, (997, 172)).tolist()]
    with path.open("w") as file:
        file.write("user_id,item_id,timestamp,state_label,comma_separated_list_of_features\n")
        for k in range(672_447):
            file.write(f"{k % 10_000},{k % 984},{k * 3.981:.3f},0,{features[k % 997]}\n")


def read_csv_on_one_thread(path: Path) -> None:
    """pandas 3.1 reads a large file on several threads, unless told not to."""
    if hasattr(pd.options.mode, "max_threads"):
        pd.set_option("mode.max_threads", 1)
    pd.read_csv(path)


def measure(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, float]:
    """Seconds, and the peak resident MB of the process."""
    start = time.perf_counter()
    function(*arguments, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.perf_counter() - start, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def apart(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, float]:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(measure, function, *arguments, **options).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--repeats", type=int, default=3, help="the fastest run is reported")
    parser.add_argument("--reddit", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["METATGN_HOME"] = folder
        path = Path(folder, "events.csv")
        if arguments.reddit:
            apart(write_reddit, path)
            seconds, peak = apart(data.prepare, "reddit", from_file=path)
            print(f"{path.stat().st_size / 1e9:.2f} GB in {seconds:.1f} s, peak {peak:,.0f} MB")
            return
        print(f"A process that only imports the libraries peaks at {apart(int)[1]:,.0f} MB.\n")
        print("| table | rows | reader | seconds | peak MB | prepare / reader |")
        print("|---|---|---|---|---|---|")
        tables = ("numbers", write_numbers, None), ("payments", write_payments, "amount,channel")
        for (name, write, features), rows in product(tables, arguments.rows):
            apart(write, path, rows)
            readers = {
                "prepare": partial(data.prepare, features=features, force=True),
                "read_csv": pd.read_csv,
                "read_csv, one thread": read_csv_on_one_thread,
            }
            runs = [
                [apart(read, path) for read in readers.values()] for _ in range(arguments.repeats)
            ]
            best = [min(results) for results in zip(*runs, strict=True)]
            for reader, (seconds, peak) in zip(readers, best, strict=True):
                cells = name, f"{rows:,}", reader, f"{seconds:.2f}", f"{peak:,.0f}"
                print(f"| {' | '.join(cells)} | {best[0][0] / seconds:.2f} |")


if __name__ == "__main__":
    main()
