"""Test MRR against the negatives of TGB's own generator, by TGB's evaluator and by `evaluate`.

It needs py-tgb. The settings are those of tgbl-wiki: half historical, and up to 1,000 negatives.
"""

import argparse
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import streams
import torch
from accuracy import cell, trained
from tgb.linkproppred.evaluate import Evaluator
from tgb.linkproppred.negative_generator import NegativeEdgeGenerator
from torch_geometric.data import TemporalData

import metatgn
from metatgn.evaluation import EvaluationPass
from metatgn.task import Task

TOLERANCE = 1e-4


def tgb_negatives(task: Task, count: int) -> list[np.ndarray]:
    """The nodes that each test event is ranked among."""
    data, test = task.dataset, task.split.events("test")
    # TGB wants the destinations numbered without a gap.
    pool, dst = np.unique(data.dst, return_inverse=True)

    def part(events: np.ndarray) -> TemporalData:
        columns = {"src": data.src, "dst": dst, "t": data.time}
        return TemporalData(**{name: torch.tensor(c[events]) for name, c in columns.items()})

    generator = NegativeEdgeGenerator(
        "events", 0, len(pool) - 1, count, "hist_rnd", 42, historical_data=part(task.training)
    )
    with tempfile.TemporaryDirectory() as folder:
        generator.generate_negative_samples(part(test), "test", folder)
        lists = pickle.loads(Path(folder, "events_test_ns.pkl").read_bytes())
    keys = zip(data.src[test], dst[test], data.time[test], strict=True)
    return [pool[lists[key].astype(int)] for key in keys]


def by_tgb(run: metatgn.Run, lists: list[np.ndarray]) -> float:
    """As TGB's examples do it: one call of its evaluator for each event."""
    data, test = run.task.dataset, EvaluationPass.of(run.task, "strict", "test")
    scorer, evaluator, found = test.scorer(run.model), Evaluator("tgbl-wiki"), []
    for event, false in zip(test.events, lists, strict=True):
        candidates = np.concatenate([data.dst[[event]], false])[None]
        (scores,) = scorer(data.src[[event]], candidates, data.time[[event]])["model"]
        given = {"y_pred_pos": scores[:1], "y_pred_neg": scores[1:], "eval_metric": ["mrr"]}
        found.append(evaluator.eval(given)["mrr"])
    return float(np.mean(found, dtype=np.float64))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream", default="wikipedia", help="a name from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--runs", type=Path, default=Path("build/runs"), help="where they are kept")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--negatives", type=int, default=1000)
    arguments = parser.parse_args()

    data = streams.load(arguments.stream, arguments.data)
    task = Task.make(data, metatgn.Config())
    lists = tgb_negatives(task, arguments.negatives)
    events = task.split.events("test").repeat([*map(len, lists)])
    negatives = pa.table({"event": events, "dst": data.nodes.ids(np.concatenate(lists))})
    ours, theirs = [], []
    for seed in arguments.seeds.split(","):
        path = arguments.runs / f"{arguments.stream}-strict-default-{seed}"
        run = trained(data, path, seed=int(seed))
        ours.append(metatgn.evaluate(run, negatives_file=negatives).test["mrr"])
        theirs.append(by_tgb(run, lists))
    difference = np.abs(np.subtract(ours, theirs)).max()
    print(
        f"evaluate: {cell(ours, 4)}. TGB: {cell(theirs, 4)}. Largest difference: {difference:.0e}"
    )
    if difference > TOLERANCE:
        raise SystemExit("The evaluators disagree.")


if __name__ == "__main__":
    main()
