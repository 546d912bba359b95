"""A default `train`, and `evaluate --candidates all`, beside another installation's.

    python benchmarks/whole_runs.py --python /path/to/other/venv/bin/python

Each is a whole command. The start-up that it includes, which is mostly torch's, is timed too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pandas as pd
import streams

PROGRAM = "import sys; from metatgn.cli.app import program; sys.exit(program())"
START_UP = "import metatgn.cli.app; metatgn.evaluate; print({})"


def timed(
    python: str, home: str, *arguments: str, program: str = PROGRAM
) -> tuple[float, dict[str, Any]]:
    command, started = [python, "-c", program, *arguments, "--json"], time.perf_counter()
    environment = os.environ | {"METATGN_HOME": home}
    done = subprocess.run(command, capture_output=True, check=True, env=environment, cwd=home)
    return time.perf_counter() - started, json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="the other installation's interpreter")
    parser.add_argument("--streams", default="movielens,collegemsg", help="names from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    arguments = parser.parse_args()

    columns = "stream | side | train, s | epochs | evaluate, s | start-up, s | MRR"
    print(f"| {columns} |\n" + "|---" * 7 + "|")
    for name in arguments.streams.split(","):
        data = streams.load(name, arguments.data)
        table = pd.DataFrame({"src": data.src, "dst": data.dst, "time": data.time})
        for side, python in ("the other", arguments.python), ("this", sys.executable):
            with tempfile.TemporaryDirectory() as home:
                table.to_parquet(Path(home, "events.parquet"))
                timed(python, home, "prepare", "events.parquet", "--no-bipartite")
                training, run = timed(python, home, "train", "--out", "run")
                ranking, result = timed(python, home, "evaluate", "run", "--candidates", "all")
                start_up, _ = timed(python, home, program=START_UP)
            figures = f"{training:.1f} | {len(run['epochs'])} | {ranking:.1f} | {start_up:.1f}"
            print(f"| {name} | {side} | {figures} | {result['test']['mrr']:.4f} |", flush=True)


if __name__ == "__main__":
    main()
