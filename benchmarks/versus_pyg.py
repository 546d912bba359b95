"""Training speed beside PyG's plain TGN, in one run. All of an epoch's training work is counted."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import streams
import torch
from pyg_tgn import PyGTrainer

from metatgn import Config, _core
from metatgn.machine.devices import choose_device
from metatgn.memory import CELLS
from metatgn.models import build_model
from metatgn.task import Task
from metatgn.training import Trainer
from metatgn.training.network import NetworkTrainer


class TorchRNNCell(torch.nn.RNNCell):
    """Not recognised as torch's own, so the tower runs it wave by wave."""


CELLS.register("torch-rnn")(TorchRNNCell)
VARIANTS = {
    "plain": {"augment": False},
    "meta-2": {},
    "history": {"history": True},
    "default": {"model": "blend", "history": None},
    "jodie": {"model": "jodie", "augment": False},
    "dyrep-2": {"model": "dyrep"},
    "dyrep-2-torch": {"model": "dyrep", "cell": "torch-rnn"},
    "tgat": {"model": "tgat"},
}


def seconds(epoch: Callable[[], object]) -> float:
    started = time.perf_counter()
    epoch()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def epochs(task: Task, arguments: argparse.Namespace) -> dict[str, Callable[[], object]]:
    runners = {"pyg": PyGTrainer(task, arguments.batch_size, arguments.device).epoch}
    for name in arguments.variants.split(","):
        config = Config(
            batch_size=arguments.batch_size, **{"model": "tgn", "history": False} | VARIANTS[name]
        )
        model = build_model(config, task).to(choose_device(arguments.device))
        trainer = NetworkTrainer if config.blended else Trainer
        runners[name] = partial(trainer(model, task, task.training).epoch, 1)
    return runners


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="wikipedia-172", help="names from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--variants", default="plain,meta-2", help=", ".join(VARIANTS))
    parser.add_argument("--batch-size", type=int, default=200)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="epochs timed; the median counts")
    parser.add_argument("--events", type=int, help="train on this many events only")
    sets = _core.instruction_sets()
    parser.add_argument("--kernels", choices=sets, default=sets[0], help="metatgn's build")
    arguments = parser.parse_args()
    _core.use_instruction_set(arguments.kernels)
    torch.set_num_threads(arguments.threads)

    print("| stream | trainer | s per epoch | ms per step | against PyG |\n|---|---|---|---|---|")
    for name in arguments.streams.split(","):
        task = Task.make(streams.load(name, arguments.data), Config())
        for warm_up in epochs(task.first(20 * arguments.batch_size), arguments).values():
            warm_up()
        task = task.first(arguments.events or len(task.training))
        runners = epochs(task, arguments)
        # Taking turns spreads any drift of the machine over all trainers.
        rounds = [[*map(seconds, runners.values())] for _ in range(arguments.repeats)]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        steps = len(task.training) / arguments.batch_size
        for trainer, median in zip(runners, medians, strict=True):
            figures = f"{median:.2f} | {1000 * median / steps:.2f} | {medians[0] / median:.1f}x"
            print(f"| {name} | {trainer} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
