"""A study's rows as tables to read."""

from collections.abc import Iterator

from metatgn.reporting.document import Table
from metatgn.reporting.units import UNITS, Unit
from metatgn.studies.study import Difference, Row, Study
from metatgn.studies.targets import TARGETS

Grid = dict[str, dict[str, Row]]
"""The rows of one target on one dataset, by method and then by metric."""

LEGEND = (
    "Cells are the mean ± the standard deviation over {seeds} seed(s). Differences pair equal "
    "seeds, and brackets hold their 95% interval; it covers the choice of seed, not of data."
)


def grids(study: Study) -> dict[str, dict[str, Grid]]:
    """By target and then by dataset."""
    found: dict[str, dict[str, Grid]] = {name: {} for name in TARGETS}
    for row in study.rows:
        found[row.target].setdefault(row.dataset, {}).setdefault(row.method, {})[row.metric] = row
    return {target: by_dataset for target, by_dataset in found.items() if by_dataset}


def metrics_of(by_dataset: dict[str, Grid]) -> tuple[str, ...]:
    first_grid = next(iter(by_dataset.values()))
    return tuple(next(iter(first_grid.values())))


def tables(by_dataset: dict[str, Grid], seeds: int) -> Iterator[Table]:
    metrics = metrics_of(by_dataset)
    for dataset, grid in by_dataset.items():
        yield _results(dataset, grid, metrics, seeds)
        differences = _differences(dataset, grid, metrics, seeds)
        if differences.rows:
            yield differences


def warnings(study: Study) -> list[str]:
    if study.complete:
        return []
    lacking = sum(bool(trial["error"]) for trial in study.trials)
    return [
        f"Incomplete: {lacking} of {len(study.trials)} trials failed or are missing. Run the "
        "command again to try only those.",
        *study.problems,
    ]


def _results(dataset: str, grid: Grid, metrics: tuple[str, ...], seeds: int) -> Table:
    columns = {"method": list(grid)}
    for metric in metrics:
        unit, rows = UNITS[metric], [by_metric.get(metric) for by_metric in grid.values()]
        columns[unit.heading] = [
            _spread(unit, row.mean, row.deviation) + _short(row.trials, seeds) if row else "n/a"
            for row in rows
        ]
        if any(row and row.paper is not None for row in rows):
            columns[f"paper's {unit.heading}"] = [
                _spread(unit, row.paper, row.paper_deviation) if row else "n/a" for row in rows
            ]
    return Table(dataset, list(columns), list(zip(*columns.values(), strict=True)))


def _differences(dataset: str, grid: Grid, metrics: tuple[str, ...], seeds: int) -> Table:
    cells: dict[str, dict[str, str]] = {}
    for method, by_metric in grid.items():
        for metric, row in by_metric.items():
            for difference in row.differences:
                text = _interval(UNITS[metric], difference) + _short(difference.pairs, seeds)
                cells.setdefault(f"{method} vs {difference.against}", {})[metric] = text
    return Table(
        f"{dataset}: paired differences",
        ["comparison", *(UNITS[metric].heading for metric in metrics)],
        [[name, *(row.get(metric, "n/a") for metric in metrics)] for name, row in cells.items()],
    )


def _spread(unit: Unit, mean: float | None, deviation: float | None) -> str:
    return " ± ".join(unit.format(v) for v in (mean, deviation) if v is not None) or "n/a"


def _interval(unit: Unit, difference: Difference) -> str:
    ends = [unit.format(end, "+") for end in (difference.low, difference.high) if end is not None]
    return unit.format(difference.mean, "+") + (f" [{', '.join(ends)}]" if ends else "")


def _short(count: int, seeds: int) -> str:
    return f" ({count} of {seeds} seeds)" if 0 < count < seeds else ""
