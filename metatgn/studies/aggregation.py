"""From the outcomes of a design's trials to rows, and to what a reader must be told about them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import fmean, stdev
from typing import Any

from metatgn.studies import paper
from metatgn.studies.design import Block, Design
from metatgn.studies.study import BySeed, Difference, Row
from metatgn.studies.targets import COMPARE, REFEED
from metatgn.studies.trials import Outcome

Outcomes = Mapping[str, Outcome]
"""By key, with one for every trial of the design."""


def rows(block: Block, outcomes: Outcomes) -> Iterator[Row]:
    _, (first, *_) = block.trials[0]
    beside_paper = block.target != COMPARE and first.testing.negatives == "random"

    def row(method: str, metric: str, trials: int, mean: float | None, **more: Any) -> Row:
        if beside_paper:
            more["paper"], more["paper_deviation"] = paper.figure(block.dataset, method, metric)
        return Row(block.target, block.dataset.name, method, metric, trials, mean, **more)

    for metric in block.metrics:
        values: dict[str, BySeed] = {
            method.name: {
                trial.config.seed: value
                for trial in trials
                if (value := outcomes[trial.key].metrics.get(metric)) is not None
            }
            for method, trials in block.trials
        }
        for method, _ in block.trials:
            own = values[method.name]
            mean = fmean(own.values()) if own else None
            deviation = stdev(own.values()) if len(own) > 1 else None
            paired = (Difference.paired(name, own, values[name]) for name in method.against)
            differences = list(filter(None, paired))
            yield row(
                method.name, metric, len(own), mean, deviation=deviation, differences=differences
            )
        if metric == "updates_per_epoch":
            yield row(REFEED, metric, 0, block.train_events * (block.train_events - 1) / 2)


def trial_records(design: Design, outcomes: Outcomes) -> list[dict[str, Any]]:
    names, headed = design.names(), design.needing_heads()

    def error(key: str) -> str | None:
        head_error = outcomes[key].head_error if key in headed else None
        return outcomes[key].error or (head_error and f"The classifier failed. {head_error}")

    return [
        {"dataset": trial.dataset.name, "method": names[key], "seed": trial.config.seed}
        | {"key": key, "error": error(key), "epochs": len(outcomes[key].epochs)}
        | outcomes[key].metrics
        for key, trial in design.trials.items()
    ]


def problems(records: list[dict[str, Any]]) -> list[str]:
    counts = Counter((r["method"], r["dataset"], r["error"]) for r in records if r["error"])
    return [
        f"{method} on {dataset}, {count} trial(s): {error}"
        for (method, dataset, error), count in counts.items()
    ]


def notes(design: Design, outcomes: Outcomes) -> Iterator[str]:
    yield from design.skipped
    for dataset in dict.fromkeys(b.dataset for b in design.blocks if b.target != COMPARE):
        if not paper.is_papers(dataset):
            yield f"{dataset.name} is not a dataset of the paper, whose figures are left out."
    finished = [(t, outcomes[key]) for key, t in design.trials.items() if not outcomes[key].error]
    if cut := sum(
        len(outcome.epochs) == trial.config.epochs
        and trial.config.epochs - outcome.metrics["best_epoch"] < trial.config.patience
        for trial, outcome in finished
    ):
        yield f"{cut} of {len(finished)} trials reached --epochs before their patience ran out."
    if filled := max((o.metrics.get("filled_at_random", 0) for _, o in finished), default=0):
        kind = design.testing.negatives
        yield f"There were too few {kind} negatives, so up to {filled:.0%} are random ones."
    for block in design.blocks:
        done = [outcomes[t.key] for _, ts in block.trials for t in ts if not outcomes[t.key].error]
        metrics = block.metrics
        if (
            "inductive_ap" in metrics
            and done
            and not any("inductive_ap" in o.metrics for o in done)
        ):
            yield f"{block.dataset.name} has no inductive test events."
        if "seconds_to_best" in metrics:
            yield "Refeed is counted, not trained. The bench command estimates its time."
            if len({outcome.machine for outcome in done}) > 1:
                yield f"The times on {block.dataset.name} mix devices or thread counts."
