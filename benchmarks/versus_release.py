"""A training step of this checkout beside that of another installation, such as a release's.

    python benchmarks/versus_release.py --python /path/to/other/venv/bin/python

Each side is a process that trains one epoch whenever it is asked to, and the two take turns.
A process is a few percent faster or slower by the luck of its memory layout, so several pairs run.
"""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

VARIANTS = {
    "plain": {"history": False, "augment": False},
    "meta-2": {"history": False},
    "history": {"model": "tgn"},
    "jodie": {"history": False, "model": "jodie", "augment": False},
    "dyrep-2": {"history": False, "model": "dyrep"},
}


def serve(arguments: argparse.Namespace) -> None:
    """For each variant named on standard input, print the milliseconds of a step."""
    import streams

    from metatgn import Config
    from metatgn.models import build_model
    from metatgn.task import Task
    from metatgn.training import Trainer

    task = Task.make(streams.load(arguments.stream, arguments.data), Config())
    task = task.first(arguments.events)
    for line in sys.stdin:
        config = Config(**VARIANTS[line.strip()])
        trainer = Trainer(build_model(config, task), task)
        started = time.perf_counter()
        trainer.epoch(1)
        steps = len(task.training) / config.batch_size
        print(1000 * (time.perf_counter() - started) / steps, flush=True)


def ask(side: subprocess.Popen, variant: str) -> float:
    time.sleep(0.1)  # The other side's threads spin for a moment after its turn.
    print(variant, file=side.stdin, flush=True)
    return float(side.stdout.readline())


def take_turns(arguments: argparse.Namespace, variant: str) -> list[tuple[float, float]]:
    """The other's time and ours for each repeat, from one pair of processes."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [__file__, *sys.argv[1:], "--serve"]
    with (
        subprocess.Popen([arguments.python, *command], **pipes) as other,
        subprocess.Popen([sys.executable, *command], **pipes) as own,
    ):
        rounds = range(1 + arguments.repeats)
        _warm_up, *pairs = [(ask(other, variant), ask(own, variant)) for _ in rounds]
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="the other installation's interpreter")
    parser.add_argument("--stream", default="wikipedia-172", help="a name from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--variants", default="meta-2,history", help=", ".join(VARIANTS))
    parser.add_argument("--events", type=int, default=16_000, help="train on this many")
    parser.add_argument("--repeats", type=int, default=12, help="epochs in each process")
    parser.add_argument("--processes", type=int, default=6, help="pairs of them")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments)
        return

    print("| trainer | the other, ms | this, ms | median of the pairs' ratios |\n|---|---|---|---|")
    for variant in arguments.variants.split(","):
        pairs = [
            pair for _ in range(arguments.processes) for pair in take_turns(arguments, variant)
        ]
        theirs, ours = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratio = statistics.median(this / that for that, this in pairs)
        print(f"| {variant} | {theirs:.2f} | {ours:.2f} | {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    main()
