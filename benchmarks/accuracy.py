"""Test metrics of whole runs, as the mean and deviation over seeds. Finished runs are reused."""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import streams

import metatgn

VARIANTS: dict[str, dict[str, Any]] = {
    "batched": {"history": False, "augment": False, "updates": "batched"},
    "exact": {"history": False, "augment": False},
    "meta": {"history": False},
    "meta-always": {"history": False, "augment": True},
    "history": {"model": "tgn", "augment": False},
    "history-meta": {"model": "tgn"},
    "default": {},
    "default-batched": {"updates": "batched"},
}


def trained(data: metatgn.Dataset, path: Path, **options: Any) -> metatgn.Run:
    if (path / "manifest.json").exists() and (run := metatgn.Run.open(path)).results:
        return run
    return metatgn.train(data, out=path, resume=True, **options)


def cell(values: list[float], digits: int = 2) -> str:
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="collegemsg,wikipedia", help="names from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--runs", type=Path, default=Path("build/runs"), help="where they are kept")
    parser.add_argument("--variants", default="history,default", help=", ".join(VARIANTS))
    parser.add_argument("--protocol", default="published")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--mrr", action="store_true", help="also rank among all destinations")
    arguments = parser.parse_args()

    columns = [
        "stream",
        "variant",
        "AP",
        "inductive AP",
        "historical AP",
        "accuracy",
        "best epoch of all",
    ]
    columns += ["MRR"] * arguments.mrr
    print(f"| {' | '.join(columns)} |\n" + "|---" * len(columns) + "|")
    for name, variant in product(arguments.streams.split(","), arguments.variants.split(",")):
        data = streams.load(name, arguments.data)
        options = VARIANTS[variant] | {"protocol": arguments.protocol}
        stem = f"{name}-{arguments.protocol}-{variant}"
        runs = [
            trained(data, arguments.runs / f"{stem}-{seed}", seed=int(seed), **options)
            for seed in arguments.seeds.split(",")
        ]
        cells = [
            cell([100 * run.test["ap"] for run in runs]),
            cell([100 * run.inductive["ap"] if run.inductive else np.nan for run in runs]),
            cell([100 * metatgn.evaluate(r, negatives="historical").test["ap"] for r in runs]),
            cell([100 * run.test["accuracy"] for run in runs]),
            ", ".join(f"{run.best_epoch} of {len(run.epochs)}" for run in runs),
        ]
        if arguments.mrr:
            cells.append(cell([metatgn.evaluate(r, candidates="all").test["mrr"] for r in runs], 4))
        print(f"| {name} | {variant} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
