"""One worker beside several, with one thread each: speed, and accuracy at each run's own stop."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import streams

import metatgn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="collegemsg,enron,wikipedia", help="from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--workers", default="1,2")
    parser.add_argument("--model", default="blend")
    parser.add_argument("--epochs", type=int, default=40)
    arguments = parser.parse_args()
    print(
        "| stream | workers | epochs | s an epoch | s to validate | AP | MRR |"
        + "\n"
        + "|---" * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["METATGN_HOME"] = folder
        for name in arguments.streams.split(","):
            data = streams.load(name, arguments.data)
            for workers in map(int, arguments.workers.split(",")):
                options = {"model": arguments.model, "epochs": arguments.epochs, "threads": 1}
                run = metatgn.train(data, workers=workers, **options)
                # The default model's first epoch also fits its count layers, on one worker.
                training, validation = (
                    statistics.median(entry[part] for entry in run.epochs[1:])
                    for part in ("train_seconds", "val_seconds")
                )
                mrr = run.results["ranked"]["metrics"]["model"]["test"]["mrr"]
                print(
                    f"| {name} | {workers} | {len(run.epochs)} | {training:.2f} | {validation:.2f} "
                    f"| {100 * run.test['ap']:.2f} | {mrr:.4f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
