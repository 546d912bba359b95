"""A run as a document: its metrics beside the baselines, its learning curves, and its drift."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from metatgn.config import SplitName
from metatgn.errors import InputError
from metatgn.evaluation import Evaluation, Evaluator, verdict
from metatgn.evaluation.backtest import PAIRS_AT_A_CUT, back_test
from metatgn.progress import Progress
from metatgn.reporting.backtests import backtest_section
from metatgn.reporting.canvas import AMBER, BLUE, GREEN, GREY, ORANGE, PINK, SKY, svg
from metatgn.reporting.document import Document, Plot, Section, Table
from metatgn.reporting.labels import labels_section
from metatgn.reporting.units import UNITS
from metatgn.runs import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SCORERS = {
    "model": ("Model", BLUE),
    "counts": ("Counts alone", SKY),
    "edgebank": ("EdgeBank", ORANGE),
    "popularity": ("Popularity", GREEN),
    "recent_popularity": ("Recent popularity", AMBER),
    "item_knn": ("Item kNN", PINK),
}
_SPLITS = {"val": "validation", "test": "test"}
_KINDS = {
    "test": "All events",
    "repeat": "Those whose pair has occurred before",
    "new": "Those with a new pair",
    "inductive": "Those with a node that training never saw",
}
_HORIZONS = {"7d": 604_800, "1d": 86_400, "1h": 3600, "1m": 60}
_MOST_WINDOWS, _FEWEST_EVENTS = 12, 100


def run_document(run: Run, horizon: str | float | None, progress: Progress) -> Document:
    """The test events of an unfinished run stay unseen, since its best epoch may yet change."""
    warning = None
    if run.results is None:
        warning = f"This run is unfinished after {len(run.epochs)} epoch(s)."
    elif not len(run.task.split.events("test")):
        warning = "This run has no test events."
    splits: list[SplitName] = ["val"] if warning else ["val", "test"]
    evaluators = [Evaluator(run.model, run.task, split) for split in splits]
    evaluations = [evaluator.evaluate(progress=progress) for evaluator in evaluators]
    ranked = evaluators[-1].rank_sample(progress)
    ranking = [_ranking(ranked)] if ranked else []
    caveat = "The figures are from the validation events, which also chose the best epoch."
    learning = [_learning(run)] if run.epochs else []
    labels = [labels_section(run.head)] if run.head else []
    lists = _back_test(run, splits[-1], horizon, progress)
    links = [*ranking, *lists, _metrics(evaluations[-1]), *learning, _over_time(evaluations)]
    return Document(
        f"{run.config.model} on {run.task.dataset.name}",
        [verdict(ranked)] if ranked else [],
        [*labels, *links, _setup(run)],
        [f"{warning} {caveat}"] if warning else [],
    )


def _back_test(
    run: Run, split: SplitName, horizon: str | float | None, progress: Progress
) -> list[Section]:
    """One that nobody asked for is small, and is left out if the events are too few."""
    run_test = partial(back_test, run.model, run.task, split=split, progress=progress)
    if horizon is not None:
        return [backtest_section(run_test(str(horizon)))]
    try:
        result = run_test(_usual_horizon(run, split), pairs_at_a_cut=PAIRS_AT_A_CUT // 10)
    except InputError:
        return []
    return [backtest_section(result)]


def _usual_horizon(run: Run, split: SplitName) -> str:
    """For dates the longest usual one that fits twice, and otherwise a quarter of the span."""
    data = run.task.dataset
    first, last = data.time[run.task.split.events(split)[[0, -1]]]
    if not data.schema.time_unit:
        return np.format_float_positional((last - first) / 4, 3, fractional=False, trim="-")
    fitting = (name for name, seconds in _HORIZONS.items() if 2e9 * seconds <= last - first)
    return next(fitting, "1s")


def _tables(scorers: dict[str, Any]) -> list[Table]:
    """One for each kind of event, unless that kind holds every event."""
    own, tables = scorers["model"], []
    units = {metric: UNITS[metric] for metric in own["test"]}
    for kind, caption in _KINDS.items():
        if own.get(kind) and (kind == "test" or own[kind] != own["test"]):
            rows = [
                [_SCORERS[name][0], *(unit.format(found[kind][m]) for m, unit in units.items())]
                for name, found in scorers.items()
            ]
            tables.append(Table(caption, ["", *(unit.heading for unit in units.values())], rows))
    return tables


def _ranking(ranked: dict[str, Any]) -> Section:
    text = (
        "{events:,} evenly spaced events, each ranked among up to {candidates:,} false "
        "destinations. Those that the source has already met compete with new pairs too."
    )
    return Section("Ranking", [text.format(**ranked)], _tables(ranked["metrics"]))


def _metrics(evaluation: Evaluation) -> Section:
    tables = _tables(
        {"model": {kind: getattr(evaluation, kind) for kind in _KINDS}} | evaluation.baselines
    )
    text = (
        f"Each of {len(evaluation.events):,} {_SPLITS[evaluation.split]} events is scored against "
        "one random false destination. EdgeBank predicts the pairs that have occurred before, "
        "popularity the busiest destinations so far or of late, and item kNN those of sources with "
        "a like past. "
        "Destinations never seen before make up {cold_positives:.1%} of the true events and "
        "{cold_negatives:.1%} of the false ones."
    )
    return Section("Against the baselines", [text.format(**evaluation.negatives)], tables)


def _learning(run: Run) -> Section:
    def column(name: str) -> np.ndarray:
        return np.array([entry.get(name) for entry in run.epochs], float)

    def draw(figure: "Figure") -> None:
        left, right = figure.subplots(1, 2, sharex=True)
        left.plot(column("epoch"), column("loss"), "o-", color=BLUE)
        right.plot(column("epoch"), 100 * column("val_ap"), "o-", color=BLUE, label="AP")
        right.plot(column("epoch"), 100 * column("val_auc"), "o-", color=GREEN, label="AUC")
        if "val_mrr" in run.epochs[0]:
            right.plot(column("epoch"), 100 * column("val_mrr"), "o-", color=ORANGE, label="MRR")
        for axes, title in (left, "training loss"), (right, "validation (%)"):
            axes.axvline(run.best_epoch, color=GREY, linestyle="--", label="best epoch")
            axes.set(title=title, xlabel="epoch")
            axes.locator_params("x", integer=True, min_n_ticks=1)
        right.legend()

    text = (
        f"Epoch {run.best_epoch} of {len(run.epochs)} was the best on validation, and its weights "
        f"are the run's. Training took {column('train_seconds').sum():,.1f} s."
    )
    plot = Plot("learning", "Training loss, and validation metrics, by epoch", svg(draw, 3))
    return Section("Learning curves", [text], plot=plot)


def _over_time(evaluations: list[Evaluation]) -> Section:
    dataset = evaluations[0].dataset
    windows = [(e, window) for e in evaluations for window in _windows(dataset.time[e.events])]

    def times(events: list[int]) -> np.ndarray:
        return dataset.schema.format_times(dataset.time[events]).to_numpy()

    def draw(figure: "Figure") -> None:
        from matplotlib.dates import ConciseDateFormatter

        axes = figure.subplots()
        middles = times([e.events[(window.start + window.stop) // 2] for e, window in windows])
        for name in evaluations[0].scores:
            label, color = _SCORERS[name]
            found = [e.scores[name][window].metrics() for e, window in windows]
            ap = [100 * metrics["ap"] if metrics else np.nan for metrics in found]
            axes.plot(middles, ap, "o-", color=color, label=label)
        for later in evaluations[1:]:
            start = times([later.events[0]])[0]
            axes.axvline(start, color=GREY, linestyle="--", label="test events begin")
        if middles.dtype.kind == "M":
            axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        else:
            axes.ticklabel_format(axis="x", style="plain")
            axes.locator_params("x", nbins=6)
        axes.set(title="AP (%)", xlabel="time of the events")
        figure.legend(loc="outside upper right", ncols=4)

    text = (
        "AP over windows of consecutive events, from the end of training on. A model that falls "
        "while the baselines hold has aged, and needs retraining."
    )
    plot = Plot("time", "AP of the model and the baselines over time", svg(draw, 3.2))
    return Section("Quality over time", [text], plot=plot)


def _windows(time: np.ndarray) -> Iterator[slice]:
    """About equal in events. Events at one time stay together."""
    count = np.clip(len(time) // _FEWEST_EVENTS, 1, _MOST_WINDOWS)
    starts = np.unique(np.searchsorted(time, time[np.arange(count) * len(time) // count]))
    return (slice(start, stop) for start, stop in pairwise([*starts, len(time)]))


def _setup(run: Run) -> Section:
    task, config = run.task, run.config
    first, last = task.dataset.schema.format_times(task.dataset.time[[0, -1]]).to_pylist()
    data = {
        "run": run.path,
        "nodes": f"{len(task.dataset.nodes):,}",
        "time": f"{first} to {last}",
        "training events": f"{len(task.training):,}",
        "validation events": f"{len(task.split.events('val')):,}",
        "test events": f"{len(task.split.events('test')):,}",
    }
    options = asdict(config) | (asdict(config.augmentation) if config.augment else {})
    tables = [
        Table(caption, [], [[name, _shown(v)] for name, v in facts.items() if v is not None])
        for caption, facts in (("Data", data), ("Options", options))
    ]
    return Section("Setup", tables=tables)


def _shown(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
