"""The arithmetic of a TGN training step, and the share of this machine's peak that it reaches."""

import argparse
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import streams
import torch

from metatgn import Config
from metatgn.memory import Plan
from metatgn.models import build_model
from metatgn.task import Task
from metatgn.training import Trainer


def multiply_adds(plan: Plan, config: Config, features: int) -> int:
    """Of the products that the method needs, forward and backward. Padding does not count."""
    dim, width, live = config.dim, 2 * config.dim + features, int(plan.live_waves[-1])
    forward = len(plan.gaps) * 3 * dim + plan.update_events * features
    backward = live * (dim + width) + len(plan.update_reader_positions) * dim
    layer = 3 * plan.query_rows.numel() * dim * (4 * dim + 2 * width)
    attention = 4 * int((plan.neighbor_rows >= 0).sum()) * config.heads * width
    decoder = 3 * plan.query_rows.numel() * dim * dim
    return 3 * dim * (forward + backward) + layer + attention + decoder


class Counting(Trainer):
    total = 0

    def _plans(self, *arguments: object) -> Iterator[Plan]:
        for plan in super()._plans(*arguments):
            self.total += multiply_adds(plan, self.config, self.task.edge_encoder.width)
            yield plan


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream", default="wikipedia-172", help="a name from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    arguments = parser.parse_args()
    config = Config(history=False)
    task = Task.make(streams.load(arguments.stream, arguments.data), config)
    (counting := Counting(build_model(config, task), task)).epoch(1)
    trainer, started = Trainer(build_model(config, task), task), time.perf_counter()
    trainer.epoch(1)
    reached = 2e-9 * counting.total / (time.perf_counter() - started)

    square = torch.randn(3072, 3072)
    peak = 2e-9 * len(square) ** 3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=8))
    print(f"{2e-9 * counting.total * config.batch_size / len(task.training):.2f} GFLOP a step")
    print(f"{reached:.0f} GFLOP/s, {reached / peak:.0%} of one large product's {peak:.0f}")


if __name__ == "__main__":
    main()
