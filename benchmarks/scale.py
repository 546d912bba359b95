"""How time and memory grow with nodes, with events, in the worst cases, and beside another run."""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import streams
from processes import command

from metatgn import Config, Dataset


def step_time(data: Dataset, **options: object) -> str:
    """Of the default model's network over a whole epoch, with the setting up of its memory."""
    from metatgn.models import build_model
    from metatgn.task import Task
    from metatgn.training.network import NetworkTrainer

    config = Config.of(**options)
    task = Task.make(data, config)
    trainer = NetworkTrainer(build_model(config, task), task, task.training)
    started = time.perf_counter()
    trainer.epoch(1)
    return f"{1000 * (time.perf_counter() - started) * 200 / len(task.training):.2f}"


def nodes(_: argparse.Namespace) -> Iterator[list[str]]:
    yield ["nodes", "ms per step"]
    for count in 10**4, 10**6:
        data = streams.simulate(300_000, count * 9 // 10, count // 10, features=0)
        yield [f"{len(data.nodes):,}", step_time(data)]


def worst(arguments: argparse.Namespace) -> Iterator[list[str]]:
    sizes = 150_000, 1_500_000
    yield ["stream", *(f"ms per 200 of {size:,} events" for size in sizes)]
    rows: dict[str, list[str]] = {}
    for size in sizes:
        data, tied = streams.simulate(size, 9000, 1000, features=0), size * 2 // 3
        src, dst, time = data.src, data.dst, data.time
        cases = {
            "ordinary": (data, {}),
            "one hub in every event": (Dataset.from_arrays(src * 0, dst, time), {}),
            "two thirds at one time": (Dataset.from_arrays(src, dst, time.clip(time[tied])), {}),
            "four levels": (data, {"levels": 4}),
        }
        for name, (case, options) in cases.items():
            rows.setdefault(name, [name]).append(step_time(case, dim=arguments.dim, **options))
    yield from rows.values()


def write_table(path: Path, events: int, users: int, items: int) -> None:
    data = streams.simulate(events, users, items, features=0)
    pd.DataFrame({"user": data.src, "item": data.dst, "time": data.time}).to_parquet(path)


def prepare(home: Path, *shape: int) -> tuple[float, int]:
    # A child's peak memory starts from its parent's, so the table is made in another process.
    maker = multiprocessing.Process(target=write_table, args=(home / "events.parquet", *shape))
    maker.start(), maker.join()
    return command(home, "prepare", "events.parquet", "--force")[1:]


def events(arguments: argparse.Namespace) -> Iterator[list[str]]:
    yield ["events", "prepare", "epoch", "all of train", "recommend", "peak of each, GB"]
    for millions in map(int, arguments.millions.split(",")):
        with tempfile.TemporaryDirectory() as folder:
            prepared = prepare(home := Path(folder), millions * 10**6, 90_000, 10_000)
            options = "--epochs", 1, "--dim", arguments.dim, "--batch-size", 2000
            run, *trained = command(home, "train", "--out", "run", *options)
            _, *asked = command(home, "recommend", "run", "--source", 0, "--out", "top.csv")
        seconds = prepared[0], run["epochs"][0]["train_seconds"], trained[0], asked[0]
        peaks = ", ".join(f"{peak / 1e9:.2f}" for _, peak in (prepared, trained, asked))
        yield [f"{millions} million", *(f"{s:.1f} s" for s in seconds), peaks]


def together(_: argparse.Namespace) -> Iterator[list[str]]:
    yield ["runs at once", "seconds"]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        prepare(home := Path(folder), 100_000, 9000, 1000)
        for count in 1, 2:
            runs = [pool.submit(command, home, "train", "--epochs", 2) for _ in range(count)]
            yield [str(count), f"{np.max([run.result().seconds for run in runs]):.1f}"]


def main() -> None:
    parts = {part.__name__: part for part in (events, together, nodes, worst)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--millions", default="1,10", help="for events")
    parser.add_argument("--dim", type=int, default=16, help="for events and worst")
    arguments = parser.parse_args()
    for number, row in enumerate(parts[arguments.part](arguments)):
        print(
            f"| {' | '.join(row)} |" + ("\n" + "|---" * len(row) + "|") * (not number), flush=True
        )


if __name__ == "__main__":
    main()
