"""`classify` beside an afternoon's LightGBM. scikit-learn computes the figures from the scores."""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import pandas as pd
from accuracy import cell, trained
from sklearn.metrics import average_precision_score, roc_auc_score

import metatgn
from metatgn.data.importing import import_table

DAY = 86_400
BUDGET = 0.01


class Stream(NamedTuple):
    file: str
    options: dict[str, Any]
    delay_days: int


PAYMENTS = {"src": "payer", "dst": "payee", "id": "id", "features": "amount", "bipartite": True}
STREAMS = {
    "payments": Stream("payments.csv.gz", PAYMENTS, 7),
    "bitcoin-otc": Stream("ml_bitcoinotc.csv.gz", {"bipartite": False}, 7),
    "wikipedia": Stream("wikipedia-edges.csv.gz", {"bipartite": True}, 1),
}


def seconds(data: metatgn.Dataset) -> np.ndarray:
    return (data.time - data.time[0]) / (10**9 if data.schema.time_unit else 1)


def rolling_features(data: metatgn.Dataset, delay: float) -> np.ndarray:
    """For each end, over 1, 7 and 30 days and all time: the count, the mean amount, this amount
    over that mean, and the share of known labels that are 1. Also the time since its last event."""
    now, amounts = seconds(data), data.features.astype(float)
    columns = [amounts]
    for nodes in data.src, data.dst:
        stride = 4 * (now[-1] + delay + 1)
        keys = nodes * stride + now
        order = np.argsort(keys, stable=True)
        values = np.column_stack([np.ones(len(now)), data.labels, amounts])[order]
        totals = np.cumsum(np.pad(values, ((1, 0), (0, 0))), 0)
        for window in DAY, 7 * DAY, 30 * DAY, now[-1] + 1:
            recent, known = (
                totals[np.searchsorted(keys[order], keys - lag)]
                - totals[np.searchsorted(keys[order], keys - lag - window)]
                for lag in (0, delay)
            )
            with np.errstate(invalid="ignore", divide="ignore"):
                means = recent[:, 2:] / recent[:, :1]
                columns += [recent[:, :1], means, amounts / means, known[:, 1:2] / known[:, :1]]
        gaps = keys - keys[order][np.searchsorted(keys[order], keys) - 1]
        columns.append(np.where((gaps > 0) & (gaps <= now[-1]), gaps, np.nan)[:, None])
    return np.hstack(columns)


def afternoon(data: metatgn.Dataset, delay: float, tested: int, seed: int) -> np.ndarray:
    """The scores of the last `tested` events, from the labels that are known before them."""
    inputs, now = rolling_features(data, delay), seconds(data)
    known = now + delay < now[-tested]
    model = lightgbm.LGBMClassifier(
        n_estimators=300,
        learning_rate=0.03,
        reg_lambda=5,
        colsample_bytree=0.7,
        random_state=seed,
        verbose=-1,
    )
    return model.fit(inputs[known], data.labels[known]).predict_proba(inputs[-tested:])[:, 1]


def figures(labels: np.ndarray, scores: np.ndarray) -> list[float]:
    """AP, AUC, and the positives that are missed by the best-scored 1% of events."""
    alerts = np.argsort(-scores)[: round(BUDGET * len(scores))]
    missed = labels.sum() - labels[alerts].sum()
    return [average_precision_score(labels, scores), roc_auc_score(labels, scores), missed]


def speed(folder: Path, runs: Path) -> None:
    """`classify` on the payments and on ten copies of them end to end, and then live scores."""
    table = pd.read_csv(folder / "payments.csv.gz", parse_dates=["time"])
    span = (table.time.max() - table.time.min()).ceil("D")
    for copies in 10, 1:
        parts = (table.assign(time=table.time + k * span) for k in range(copies))
        events = pd.concat(parts, ignore_index=True).assign(id=lambda rows: -1 - rows.index)
        data = import_table(events, "payments", PAYMENTS)
        path = trained(data, runs / f"payments-times-{copies}", model="edgebank").path
        started = time.perf_counter()
        metatgn.classify(path, label_delay="7d")
        print(f"classify of {len(data):,} events: {time.perf_counter() - started:.1f} s")

    stream, took = metatgn.Stream.open(runs / "payments-labels-0"), []
    for event in pd.read_csv(folder / "payments-next.csv.gz", nrows=1000).to_dict("records"):
        started = time.perf_counter()
        stream.label(event).to_arrow()
        took.append(1000 * (time.perf_counter() - started))
        stream.observe(event)
    print("one live score: median {:.1f} ms, p99 {:.1f} ms".format(*np.percentile(took, [50, 99])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default=",".join(STREAMS))
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--runs", type=Path, default=Path("build/runs"), help="where they are kept")
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--speed", action="store_true", help="needs the runs of an earlier call")
    arguments = parser.parse_args()
    if arguments.speed:
        speed(arguments.data, arguments.runs)
        return

    print("| stream | method | AP | AUC | missed at 1% | seconds |\n" + "|---" * 6 + "|")
    for name in arguments.streams.split(","):
        stream = STREAMS[name]
        data = import_table(arguments.data / stream.file, name, stream.options)
        delay = f"{stream.delay_days}d" if data.schema.time_unit else stream.delay_days * DAY
        variants = {"classify": {"label_delay": delay}, "with no earlier labels": {}}
        found: dict[str, list[list[float]]] = {method: [] for method in (*variants, "LightGBM")}
        for seed in map(int, arguments.seeds.split(",")):
            run = trained(data, arguments.runs / f"{name}-labels-{seed}", seed=seed)
            path = arguments.runs / f"{name}-labels-{seed}.csv"
            for method, options in variants.items():
                started = time.perf_counter()
                metatgn.classify(run.path, scores=path, force=True, **options)
                took, rows = time.perf_counter() - started, pd.read_csv(path)
                labels = rows.label.to_numpy()
                found[method].append([*figures(labels, rows.label_score.to_numpy()), took])
            started = time.perf_counter()
            scores = afternoon(data, stream.delay_days * DAY, len(labels), seed)
            found["LightGBM"].append([*figures(labels, scores), time.perf_counter() - started])
        for method, rows in found.items():
            cells = map(cell, np.transpose(rows).tolist(), (3, 3, 0, 1))
            print(f"| {name} | {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
