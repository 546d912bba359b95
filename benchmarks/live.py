"""A run served live: latency, throughput, opening, kills, memory, and requests made to break it.

The runs are trained once, on simulated streams, and kept in --home.
"""

import argparse
import asyncio
import http.client
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import numpy as np
import pandas as pd
import psutil
import streams

import metatgn

PROGRAM = Path(sys.executable).with_name("metatgn")
JSON = {"content-type": "application/json"}
MILLION = 10**6

type Figures = Iterator[tuple[str, str]]


def events(count: int) -> pd.DataFrame:
    """So many, and a million more. No two have the same time."""
    data = streams.simulate(count + MILLION, 90_000, 10_000, features=1)
    time = data.time + np.arange(len(data))
    columns = {"user": data.src, "item": data.dst, "time": time, "amount": data.features[:, 0]}
    return pd.DataFrame(columns).astype({"amount": float})


def fresh_run(home: Path, count: int) -> tuple[Path, pd.DataFrame]:
    """A copy of the default model's run on so many events, and the events that follow them."""
    table, kept, copy = events(count), home / f"run-{count}", home / "copy"
    if not kept.exists():
        data = metatgn.prepare(table[:count], "events", features="amount", force=True)
        cuts = {"val_from": str(table.time[count - 20_000]), "test_from": "none"}
        metatgn.train(data, out=kept, epochs=1, batch_size=2000, **cuts)
    copy_afresh(kept, copy)
    return copy, table[count:]


def copy_afresh(run: Path, copy: Path) -> None:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(run, copy)
    os.sync()


@contextmanager
def server(run: Path) -> Iterator[tuple[subprocess.Popen, str]]:
    command = [PROGRAM, "serve", run, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def latency(home: Path) -> Figures:
    for share_late in 0, 0.05:
        run, later = fresh_run(home, MILLION)
        rng, count, seconds = np.random.default_rng(0), 4000, []
        lateness = rng.integers(1, 1001, count) * (rng.random(count) < share_late)
        arriving = later.iloc[np.argsort(np.arange(count) + lateness, stable=True)[:-1000]]
        with server(run) as (_, url):
            connection = http.client.HTTPConnection(urlsplit(url).netloc)
            for row in arriving.to_dict("records"):
                started = time.perf_counter()
                for path in "/score", "/events":
                    connection.request("POST", path, json.dumps({"rows": [row]}).encode(), JSON)
                    reply = connection.getresponse()
                    assert reply.status == 200 and reply.read()
                seconds.append(time.perf_counter() - started)
        median, p99, worst = 1000 * np.percentile(seconds, [50, 99, 100])
        yield (
            f"`/score` and `/events` for one event, {share_late:.0%} of them late",
            f"median {median:.1f} ms, p99 {p99:.1f} ms, worst {worst:.0f} ms",
        )


async def send(url: str, rows: Iterator[list[dict]], clients: int, acknowledged: list) -> None:
    """Until the rows or the server end."""

    async def client(session: aiohttp.ClientSession) -> None:
        with suppress(aiohttp.ClientError):
            for some in rows:
                async with session.post("/events", json={"rows": some}) as reply:
                    assert reply.status == 200, await reply.text()
                    acknowledged.extend(row["time"] for row in some)

    async with aiohttp.ClientSession(url) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))


def requests(table: pd.DataFrame, size: int = 1) -> Iterator[list[dict]]:
    for first in range(0, len(table), 1000):
        rows = table[first : first + 1000].to_dict("records")
        yield from (rows[start : start + size] for start in range(0, len(rows), size))


def throughput(home: Path) -> Figures:
    for clients, size, count in (8, 1, 10_000), (64, 1, 40_000), (8, 100, 500_000):
        (run, later), acknowledged = fresh_run(home, MILLION), []
        with server(run) as (_, url):
            started = time.perf_counter()
            asyncio.run(send(url, requests(later[:count], size), clients, acknowledged))
            rate = len(acknowledged) / (time.perf_counter() - started)
        assert len(metatgn.Stream.open(run).events) == MILLION + count
        yield f"{clients} clients, {size} event(s) a request", f"{rate:,.0f} durable events/s"


def opening(home: Path) -> Figures:
    for count in MILLION, 10 * MILLION:
        run, later = fresh_run(home, count)
        seconds: dict[str, list[float]] = {"open and score": [], "`update`": []}
        for row in later[:9].to_dict("records"):
            started = time.perf_counter()
            metatgn.score(run, [row])
            scored = time.perf_counter()
            metatgn.update(run, [row])
            seconds["open and score"].append(scored - started)
            seconds["`update`"].append(time.perf_counter() - scored)
        for name, times in seconds.items():
            yield f"{name} one event, after {count:,}", f"{1000 * statistics.median(times):.0f} ms"


def batch(home: Path) -> Figures:
    """It calls only what 0.1.0 has, so that release's Python can run it too."""
    table, kept, copy, file = events(MILLION), home / "updated", home / "copy", home / "new.csv"
    data = metatgn.prepare(table[:20_000], "events", features="amount", force=True)
    shutil.rmtree(kept, ignore_errors=True)
    metatgn.update(metatgn.train(data, out=kept, epochs=1, batch_size=2000), table[20_000:MILLION])
    for count in 1000, 100_000:
        table[MILLION : MILLION + count].to_csv(file, index=False)
        seconds = []
        for _ in range(3):
            copy_afresh(kept, copy)
            started = time.perf_counter()
            metatgn.update(copy, file)
            seconds.append(time.perf_counter() - started)
        yield f"`update` from a CSV of {count:,} events", f"{statistics.median(seconds):.2f} s"


def kills(home: Path) -> Figures:
    """Each new server is first sent again whatever the last one did not acknowledge."""
    (run, later), acknowledged, rng = fresh_run(home, MILLION), [], np.random.default_rng(0)
    lost = 0

    async def send_and_kill(process: subprocess.Popen, url: str) -> None:
        asyncio.get_running_loop().call_later(rng.uniform(0.1, 0.6), process.kill)
        await send(url, requests(later[~later.time.isin(acknowledged)]), 16, acknowledged)

    for _ in range(100):
        with server(run) as (process, url):
            asyncio.run(send_and_kill(process, url))
        held = metatgn.Stream.open(run).events.later.time
        lost += len(np.setdiff1d(acknowledged, held))
    twice = len(held) - len(np.unique(held))
    yield f"100 SIGKILLs amid {len(acknowledged):,} events", f"{lost} lost, {twice} held twice"


def memory(home: Path) -> Figures:
    (run, later), sizes = fresh_run(home, MILLION), []
    with server(run) as (process, url):
        for first in range(0, MILLION, MILLION // 5):
            asyncio.run(send(url, requests(later[first : first + MILLION // 5]), 64, []))
            sizes.append(psutil.Process(process.pid).memory_info().rss / 2**20)
    yield "resident after each 200,000 requests", ", ".join(f"{size:.0f}" for size in sizes) + " MB"


def fuzz(home: Path) -> Figures:
    run, _ = fresh_run(home, 50_000)
    with server(run) as (_, url):
        checks = ["--checks", "not_a_server_error", "--max-examples", "300"]
        command = [PROGRAM.with_name("schemathesis"), "run", f"{url}/openapi.json", *checks]
        status = subprocess.run(command, stdout=sys.stderr, cwd=home).returncode
    yield "schemathesis", "found a failure" if status else "no 5xx"


def main() -> None:
    parts = {f.__name__: f for f in (latency, throughput, opening, batch, kills, memory, fuzz)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="by default, all")
    parser.add_argument("--home", type=Path, default=Path("build/live"))
    arguments = parser.parse_args()
    home = arguments.home.resolve()
    os.environ["METATGN_HOME"] = str(home)
    print("| work | measured |\n|---|---|")
    for name in arguments.parts or parts:
        for work, figure in parts[name](home):
            print(f"| {work} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
