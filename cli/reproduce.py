"""The command that reproduces the paper's tables."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

import metatgn
from metatgn.config import Device, Updates
from metatgn.studies.targets import NAMES, TARGETS

from .options import (
    BatchSize,
    Dim,
    Epochs,
    Jobs,
    Neighbors,
    Patience,
    Ray,
    Select,
    TrialThreads,
    setting,
)
from .output import Force, Json, finish, note, progress_bars, table


def _off_in_paper(text: str, panel: str) -> Any:
    """A flag for what `train` does by default, and the paper's preset turns off."""
    return typer.Option(help=f"{text} Default: off, as in the paper.", rich_help_panel=panel)


def reproduce(
    targets: Annotated[list[str], typer.Argument(help=f"{', '.join(TARGETS)} or all.")],
    *,
    datasets: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Prepared datasets.", show_default="the last, else demo"),
    ] = None,
    models: Annotated[
        str | None, typer.Option(metavar="A,B", help=f"Only these of {', '.join(NAMES)}.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Trials for each cell; the paper has 100.")] = 3,
    jobs: Jobs = None,
    ray: Ray = None,
    train: Annotated[bool, typer.Option(help="Run missing trials, or show stored ones.")] = True,
    out: Annotated[Path | None, typer.Option(help="The folder. Default: a new one.")] = None,
    force: Force = False,
    history: Annotated[bool | None, _off_in_paper("Counts and ages of each pair.", "Model")] = None,
    cell: Annotated[
        str | None, setting("cell", "gru, rnn or a plug-in. Default: each model's.", "Model")
    ] = None,
    dim: Dim = None,
    heads: Annotated[int | None, setting("heads", "Attention heads.", "Model")] = None,
    neighbors: Neighbors = None,
    dropout: Annotated[float | None, setting("dropout", "On attention weights.", "Model")] = None,
    updates: Annotated[
        Updates | None, setting("updates", "Given, it is the rule of every row.", "Model")
    ] = None,
    alternate: Annotated[
        bool | None, _off_in_paper("MeTA only while it helps.", "Schedule")
    ] = None,
    select: Select = None,
    epochs: Epochs = None,
    patience: Patience = None,
    batch_size: BatchSize = None,
    lr: Annotated[
        float | None, typer.Option(help="Default: the preset's.", rich_help_panel="Schedule")
    ] = None,
    average: Annotated[
        bool | None, _off_in_paper("Keep a moving average of the weights.", "Schedule")
    ] = None,
    hard_negatives: Annotated[
        float | None, _off_in_paper("The share of negatives from the source's past.", "Schedule")
    ] = None,
    device: Annotated[Device | None, setting("device", "Where trials run.")] = None,
    threads: TrialThreads = None,
    as_json: Json = False,
) -> None:
    """Reproduce the paper's tables and figure, with paired seeds. Stored trials are reused."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    from metatgn.reporting.study_tables import LEGEND, grids, tables, warnings

    try:
        # Ray prints its notices to stdout, which belongs to the result.
        with redirect_stdout(sys.stderr), progress_bars() as progress:
            study = metatgn.reproduce(**arguments, progress=progress, on_event=note)
    except KeyboardInterrupt:
        note("Stopped. Finished trials are kept: run the same command to go on.")
        raise typer.Exit(130) from None
    shown: list[Table | str] = []
    for target, by_dataset in grids(study).items():
        shown.append(f"{TARGETS[target].title}\n")
        shown += (table(t.caption, t.columns, t.rows) for t in tables(target, by_dataset, seeds))
    legend = LEGEND.format(seeds=seeds)
    finish(as_json, study.to_json(), *shown, legend, *study.notes, f"Study: {study.path}")
    for warning in warnings(study):
        note(warning, "red")
    raise typer.Exit(0 if study.complete else 1)
