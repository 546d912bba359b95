"""The default model on the CPU and on a GPU: a whole `train`, and ranking among all destinations.

A GPU's run is then ranked on the CPU too, which must give the same MRR.
"""

import argparse
import tempfile
import time
from pathlib import Path

import streams

import metatgn
from metatgn.machine.devices import choose_device

TOLERANCE = 1e-3


def ranked(run: Path, device: str) -> float:
    return metatgn.evaluate(run, candidates="all", device=device).test["mrr"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="wikipedia-172", help="names from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--devices", default="cpu,cuda", help="those to train on")
    parser.add_argument("--epochs", type=int, default=metatgn.Config.epochs)
    arguments = parser.parse_args()
    devices = arguments.devices.split(",")
    for device in devices:
        choose_device(device)  # A GPU's check on first use is not timed.

    columns = "stream | device | train, s | epochs | epoch, s | evaluate, s | MRR | on the CPU"
    print(f"| {columns} |\n" + "|---" * 8 + "|")
    for name in arguments.streams.split(","):
        data = streams.load(name, arguments.data)
        for device in devices:
            with tempfile.TemporaryDirectory() as folder:
                path, started = Path(folder, "run"), time.perf_counter()
                run = metatgn.train(data, out=path, device=device, epochs=arguments.epochs)
                trained = time.perf_counter()
                mrr = ranked(path, device)
                ranking = time.perf_counter() - trained
                on_cpu = mrr if device == "cpu" else ranked(path, "cpu")
            epoch = run.epochs[-1]["train_seconds"]
            seconds = f"{trained - started:.1f} | {len(run.epochs)} | {epoch:.2f} | {ranking:.1f}"
            print(f"| {name} | {device} | {seconds} | {mrr:.4f} | {on_cpu:.4f} |", flush=True)
            if abs(mrr - on_cpu) > TOLERANCE:
                raise SystemExit("The devices disagree.")


if __name__ == "__main__":
    main()
