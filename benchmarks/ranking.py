"""Test MRR among all destinations, for the default model, its parts and the baselines.

Finished runs are reused. `--export` writes the same events for `sasrec.py`, whose results join the
table once they are in the same folder.
"""

import argparse
import json
import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import streams
from accuracy import cell, trained
from scipy import stats

import metatgn
from metatgn.evaluation import EvaluationPass, metrics
from metatgn.evaluation.baselines import Baselines
from metatgn.task import Task

STREAMS = "movietweetings,movielens,online-retail,mooc-subset,collegemsg,mathoverflow"
VARIANTS: dict[str, dict[str, Any]] = {
    "ids": {"model": "ids"},
    "memory": {"augment": False},
    "default": {},
}
EVERY = {"movietweetings": 2, "mathoverflow": 20}
"""Of these whole streams, only one test event in so many is ranked."""


def first_part(data: metatgn.Dataset, share: float) -> metatgn.Dataset:
    if share == 1:
        return data
    end = int(share * len(data))
    return metatgn.Dataset.from_arrays(data.src[:end], data.dst[:end], data.time[:end])


def measure(run: metatgn.Run, every: int, with_baselines: bool) -> dict[str, float]:
    """The MRR of each scorer."""
    test = EvaluationPass.of(run.task, "strict", "test")
    scorers = [test.scorer(run.model), *([Baselines(run.task)] if with_baselines else [])]
    return {
        name: metrics.ranking(rank)["mrr"]
        for scorer in scorers
        for name, rank in test.rank(scorer, None, every=every).rank.items()
    }


def embedding_figures(path: Path) -> dict[str, float]:
    """Of the destinations' vectors: (sum s^2)^2 / sum s^4, and the share that have a copy."""
    run = metatgn.Run.open(path)
    table = metatgn.embed(run).to_pandas().filter(regex=r"e\d")
    vectors = table.to_numpy()[np.unique(run.task.dataset.dst)]
    squares = np.linalg.svdvals(vectors - vectors.mean(0)) ** 2
    copies = np.unique(vectors, axis=0, return_counts=True)[1]
    return {
        "effective_rank": float(squares.sum() ** 2 / (squares**2).sum()),
        "identical": float(copies[copies > 1].sum() / len(vectors)),
    }


def paired_gain(values: list[float], against: list[float]) -> str:
    """In percent, with the half-width of its 95% interval."""
    gains = 100 * (np.array(values) / np.array(against) - 1)
    if len(gains) == 1:
        return f"{gains[0]:+.1f}%"
    return f"{gains.mean():+.1f}% ± {stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains):.1f}"


def export(data: metatgn.Dataset, every: int, path: Path) -> None:
    split = Task.make(data, metatgn.Config()).split
    cuts = split.train_end, split.val_end
    np.savez(path, src=data.src, dst=data.dst, time=data.time, cuts=cuts, every=every)


def show(name: str, found: dict[str, list[dict[str, float]]], sasrec: list[float]) -> None:
    def column(variant: str, key: str = "model") -> list[float]:
        return [result[key] for result in found[variant] if key in result]

    last = [*found][-1]
    rows = {key: column(last, key) for key in ("recent_popularity", "item_knn", "counts")}
    rows |= {"sasrec": sasrec} | {variant: column(variant) for variant in found}
    print(f"\n{name}")
    for key, values in rows.items():
        if values:
            print(f"  {key:24}{cell(values, 4)}")
    for base in "counts", "memory":
        if rows.get(base) and base != last:
            print(f"  {f'{last} over {base}':24}{paired_gain(rows[last], rows[base])}")
    for key in ("effective_rank", "identical") if "default" in found else ():
        print(f"  {key:24}{cell(column('default', key), 3)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default=STREAMS, help="names from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--runs", type=Path, default=Path("build/runs"), help="where they are kept")
    parser.add_argument("--variants", default=",".join(VARIANTS))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--share", type=float, default=1.0, help="use only this first part")
    parser.add_argument("--export", action="store_true", help="only write the events")
    arguments = parser.parse_args()
    arguments.runs.mkdir(parents=True, exist_ok=True)

    for name in arguments.streams.split(","):
        data = first_part(streams.load(name, arguments.data), arguments.share)
        every = math.ceil(EVERY.get(name, 1) * arguments.share)
        stem = f"{name}-{arguments.share}"
        if arguments.export:
            export(data, every, arguments.runs / f"{stem}.npz")
            continue
        found: dict[str, list[dict[str, float]]] = {}
        for variant, seed in product(arguments.variants.split(","), arguments.seeds.split(",")):
            path = arguments.runs / f"{stem}-{variant}-{seed}"
            result = path.with_name(f"{path.name}.json")
            if not result.exists():
                run = trained(data, path, seed=int(seed), **VARIANTS[variant])
                with_baselines = (variant, seed) == ("default", "0")
                result.write_text(json.dumps(measure(run, every, with_baselines)))
            figures = embedding_figures(path) if variant == "default" else {}
            found.setdefault(variant, []).append(json.loads(result.read_text()) | figures)
        peers = arguments.runs.glob(f"{stem}-sasrec-*.json")
        show(name, found, [json.loads(path.read_text())["model"] for path in peers])


if __name__ == "__main__":
    main()
