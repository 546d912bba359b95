"""A back-test as tables, for the terminal and for a report, and as a plot."""

from typing import TYPE_CHECKING

import numpy as np

from metatgn.evaluation.backtest import BackTest
from metatgn.reporting.canvas import AMBER, BLUE, ORANGE, PINK, svg
from metatgn.reporting.document import Plot, Section, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHODS = {
    "model": ("the model", BLUE),
    "best_sellers": ("best-sellers", AMBER),
    "repeats": ("own repeats", ORANGE),
    "item_knn": ("item kNN", PINK),
}
_ITEMS = {"all": "All destinations", "new": "Those new to the source"}


def summary(result: BackTest) -> str:
    return (
        f"At {len(result.cuts)} cut(s), each known source got a list of {result.top}, which was "
        f"scored on what it did within {result.horizon}, if it did anything. After ± stands the "
        "standard error. Coverage is the share of the destinations that are in some list at a cut."
    )


def tables(result: BackTest) -> list[Table]:
    shown = []
    for items, caption in _ITEMS.items():
        if found := result.figures(items):
            rows = [
                [
                    _METHODS[name][0],
                    *(
                        f"{own[m]:.3f} ± {own[f'{m}_error']:.3f}"
                        for m in ("precision", "recall", "ndcg")
                    ),
                    f"{own['coverage']:.1%}",
                ]
                for name, own in found.items()
            ]
            columns = ["", "precision", "recall", "NDCG", "coverage"]
            shown.append(Table(f"{caption}: {found['model']['lists']:,} lists", columns, rows))
    return shown


def backtest_section(result: BackTest) -> Section:
    def draw(figure: "Figure") -> None:
        numbers = np.arange(len(result.cuts))
        for axes, (items, title) in zip(figure.subplots(1, 2), _ITEMS.items(), strict=True):
            by_cut = [result.figures(items, number) for number in numbers.tolist()]
            for name in result.figures(items):
                means, errors = (
                    [100 * found.get(name, {}).get(key, np.nan) for found in by_cut]
                    for key in ("precision", "precision_error")
                )
                label, color = _METHODS[name]
                axes.errorbar(numbers + 1, means, errors, fmt="o-", color=color, label=label)
            axes.set(title=f"{title}: precision (%)", xlabel="cut", xticks=numbers + 1)
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=4
        )

    plot = Plot("backtest", "Precision of the lists at each cut", svg(draw, 3.2))
    return Section("Back-test", [summary(result)], tables(result), plot)
