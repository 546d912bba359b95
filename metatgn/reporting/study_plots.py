"""One plot for each target: a row of panels for each dataset, and a panel for each metric."""

from typing import TYPE_CHECKING, Any

import numpy as np

from metatgn.reporting.canvas import BLUE, GREY, ORANGE, svg
from metatgn.reporting.document import Plot, printable
from metatgn.reporting.study_tables import Grid, metrics_of
from metatgn.reporting.units import UNITS
from metatgn.studies.study import Row
from metatgn.studies.targets import REFEED, TARGETS, Target

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot(name: str, by_dataset: dict[str, Grid], seeds: int) -> Plot:
    target, metrics = TARGETS[name], metrics_of(by_dataset)
    panel = {"methods": _methods, "magnitudes": _magnitudes, "period": _period}[target.plot]
    height = 1.2 + 0.24 * max(map(len, by_dataset.values())) if panel is _methods else 3.4

    def draw(figure: "Figure") -> None:
        panels = figure.subplots(len(by_dataset), len(metrics), squeeze=False)
        for line, (dataset, grid) in zip(panels, by_dataset.items(), strict=True):
            for axes, metric in zip(line, metrics, strict=True):
                rows = [row[metric] for method, row in grid.items() if method != REFEED]
                panel(axes, rows, target)
                lacking = any(row.trials < seeds for row in rows)
                axes.set_title(UNITS[metric].heading + (", incomplete" if lacking else ""))
            line[0].set_title(f"{printable(dataset[:40])}: {line[0].get_title('left')}")

    description = f"{target.title}. Means over seeds; bars are standard deviations."
    return Plot(name, description, svg(draw, height * len(by_dataset)))


def _methods(axes: "Axes", rows: list[Row], target: Target) -> None:
    places, paper = np.arange(len(rows)), _scaled(rows, "paper")
    own, spread = _scaled(rows, "mean"), _scaled(rows, "deviation")
    axes.errorbar(own, places, xerr=spread, fmt="o", color=BLUE, capsize=2, label="measured")
    if np.isfinite(paper).any():
        axes.plot(paper, places, "x", color=ORANGE, markersize=6, label="paper")
        axes.legend()
    first = rows[0].metric == target.metrics[0]
    axes.set_yticks(places, [printable(row.method[:60]) if first else "" for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params("x", nbins=5)


def _period(axes: "Axes", rows: list[Row], target: Target) -> None:
    mean, spread = _scaled(rows, "mean"), _scaled(rows, "deviation")
    periods = [str(period or "never") for period in _swept("period", rows, target)]
    axes.errorbar(periods, mean[1:], spread[1:], fmt="o-", color=BLUE, capsize=2, label="with MeTA")
    axes.axhline(mean[0], color=GREY, linestyle="--", label=f"{rows[0].method} alone")
    axes.set_xlabel("period T")
    axes.legend()


def _magnitudes(axes: "Axes", rows: list[Row], target: Target) -> None:
    pairs = np.array(_swept("magnitudes", rows, target))
    first, second = np.unique(pairs[:, 0]), np.unique(pairs[:, 1])
    means = _scaled(rows[1:], "mean").reshape(len(first), len(second))
    axes.imshow(means, cmap="Blues", alpha=0.6, origin="lower", aspect="auto")
    for (y, x), mean in np.ndenumerate(means):
        axes.text(x, y, "n/a" if np.isnan(mean) else f"{mean:.2f}", ha="center", va="center")
    axes.set_xticks(range(len(second)), [f"{p:g}" for p in second])
    axes.set_yticks(range(len(first)), [f"{p:g}" for p in first])
    axes.set(xlabel="p2, the magnitude on level 2", ylabel="p1, on level 1")
    axes.grid(False)


def _swept(option: str, rows: list[Row], target: Target) -> list[Any]:
    """The option's value in each row but the first, which is the backbone alone."""
    options = {method.name: method.options for method in target.methods}
    return [options[row.method][option] for row in rows[1:]]


def _scaled(rows: list[Row], field: str) -> np.ndarray:
    """NaN where a row has no value."""
    return np.array([getattr(row, field) for row in rows], float) * UNITS[rows[0].metric].scale
