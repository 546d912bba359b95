"""How long PyG's TGN takes to its best validation AP, and how long metatgn takes to pass that."""

import argparse
import time
from pathlib import Path

import streams
import torch
from pyg_tgn import PyGTrainer

from metatgn import Config
from metatgn.evaluation import EvaluationPass, Scores
from metatgn.task import Task
from metatgn.training import Fit


def peer(task: Task, lr: float, patience: int, epochs: int) -> tuple[float, int, float]:
    """Its best AP, against the negatives that metatgn faces, with that epoch and the time then."""
    negatives = torch.from_numpy(EvaluationPass.of(task, "strict", "val").negatives[1]).long()
    torch.manual_seed(0)
    started, trainer, log = time.perf_counter(), PyGTrainer(task, 200, "cpu", lr), []
    for epoch in range(1, epochs + 1):
        trainer.epoch()
        with torch.no_grad():
            batches = trainer.eval().logits(task.split.train_end, negatives)
            both = (torch.cat(side)[:, 0].numpy() for side in zip(*batches, strict=True))
        log.append((Scores(*both).metrics()["ap"], epoch, time.perf_counter() - started))
        if epoch - max(log)[1] >= patience:
            break
    return max(log)


def own(task: Task, target: float, config: Config) -> tuple[float, int, float]:
    started = time.perf_counter()
    for entry in Fit(config, task).epochs():
        if entry["val_ap"] >= target:
            break
    return entry["val_ap"], entry["epoch"], time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="collegemsg,wikipedia", help="names from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--lr", type=float, default=1e-3, help="PyG's; its example has 1e-4")
    parser.add_argument("--patience", type=int, default=5, help="PyG's")
    parser.add_argument("--epochs", type=int, default=30, help="PyG's")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)

    print("| stream | trainer | validation AP | epochs | seconds | sooner |\n" + "|---" * 6 + "|")
    for name in arguments.streams.split(","):
        task = Task.make(streams.load(name, arguments.data), Config())
        target, _, slow = first = peer(task, arguments.lr, arguments.patience, arguments.epochs)
        rows = {"pyg": first, "history": own(task, target, Config(model="tgn"))}
        rows["no-history"] = own(task, target, Config(history=False))
        for trainer, (ap, epochs, seconds) in rows.items():
            figures = f"{100 * ap:.2f} | {epochs} | {seconds:.1f} | {slow / seconds:.1f}x"
            print(f"| {name} | {trainer} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
