"""The command that reproduces the paper's tables."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

import metatgn
from metatgn.studies.targets import NAMES, SET_BY_PAPER, SET_BY_ROWS, TARGETS

from .options import ALL_OPTIONS, Jobs, Ray, with_options
from .output import Force, Json, finish, note, progress_bars, table


@with_options(ALL_OPTIONS - SET_BY_ROWS - SET_BY_PAPER, preset="paper")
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
    as_json: Json = False,
    **options: Any,
) -> None:
    """Reproduce the paper's tables and figure, with paired seeds. Stored trials are reused.

    An option holds for every row whose model supports it.
    """
    from metatgn.reporting.study_tables import LEGEND, grids, tables, warnings

    try:
        # Ray prints its notices to stdout, which belongs to the result.
        with redirect_stdout(sys.stderr), progress_bars() as progress:
            study = metatgn.reproduce(
                targets,
                datasets,
                models=models,
                seeds=seeds,
                jobs=jobs,
                ray=ray,
                train=train,
                out=out,
                force=force,
                progress=progress,
                on_event=note,
                **options,
            )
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
