"""Latency and throughput of a stream's queries and of `update`."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import streams
import torch

import metatgn


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def measure(events: pd.DataFrame, folder: Path) -> dict[str, str]:
    """Trains one epoch on the first quarter, since the weights do not change the speed."""
    known, new, last = (
        len(events) // 4,
        len(events) - 200,
        iter(range(len(events) - 200, len(events))),
    )
    features = [name for name in events if name.startswith("feature")]
    run = metatgn.train(
        metatgn.prepare(events[:known], "events", features=features or None, force=True), epochs=1
    )
    events[known:new].to_csv(folder / "new.csv", index=False, float_format="%.4g")
    bulk = seconds(lambda: metatgn.update(run.path, folder / "new.csv"))

    first = seconds(lambda: metatgn.recommend(run.path, events.src[0]).to_pandas())
    stream, users = metatgn.Stream.open(run.path), iter(events.src.sample(201, random_state=0))
    items = len(stream.recommend(next(users), top=len(events)).to_arrow())
    top = seconds(lambda: stream.recommend(next(users)).to_pandas(), 200)
    some = events.src.unique()[:200]
    ranking = seconds(lambda: stream.recommend(some).to_pandas())
    pairs = stream.recommend(some, top=items).to_pandas().assign(time=events.time[new - 1] + 1)
    scoring = seconds(lambda: stream.score(pairs))

    def score_and_observe() -> None:
        event = events[(row := next(last)) : row + 1]
        stream.score(event)
        stream.observe(event)

    return {
        f"`update` from a CSV of {new - known:,} events": f"{(new - known) / bulk:,.0f} events/s",
        "open the run and recommend once": f"{1000 * first:.0f} ms",
        f"top 10 of {items:,} items for one user": f"{1000 * top:.1f} ms",
        "`recommend` for 200 users": f"{len(pairs) / ranking:,.0f} pairs/s",
        "`score` of the same pairs": f"{len(pairs) / scoring:,.0f} pairs/s",
        "score one event and observe it": f"{1000 * seconds(score_and_observe, 200):.1f} ms",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="wikipedia", help="names from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    print("| stream | work | measured |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["METATGN_HOME"] = folder
        for name in arguments.streams.split(","):
            data = streams.load(name, arguments.data)
            columns = {"src": data.src, "dst": data.dst, "time": data.time}
            columns |= {f"feature_{i}": column for i, column in enumerate(data.features.T)}
            for work, figure in measure(pd.DataFrame(columns), Path(folder)).items():
                print(f"| {name} | {work} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
