"""The command that reproduces the paper's tables."""

import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

import metatgn
from metatgn.errors import InputError
from metatgn.studies.targets import NAMES, SET_BY_PAPER, SET_BY_ROWS, TARGETS

from .command import Command
from .options import (
    ALL_OPTIONS,
    Candidates,
    Jobs,
    NegativesOption,
    PresetOption,
    Ray,
    count_or_word,
    with_options,
)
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
    row: Annotated[
        list[str] | None,
        typer.Option(metavar='"NAME: FLAGS"', help="For compare: a name, and flags of train."),
    ] = None,
    coarse: Annotated[
        bool, typer.Option("--coarse", help="Only a few points of figure3 and period.")
    ] = False,
    negatives: NegativesOption = "random",
    candidates: Candidates = None,
    seeds: Annotated[int, typer.Option(help="Trials for each cell; the paper has 100.")] = 3,
    jobs: Jobs = None,
    ray: Ray = None,
    train: Annotated[bool, typer.Option(help="Run missing trials, or show stored ones.")] = True,
    out: Annotated[Path | None, typer.Option(help="The folder. Default: a new one.")] = None,
    force: Force = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Reproduce the paper's tables, or compare configurations of your own, with paired seeds.

    An option holds for every row whose model supports it. Stored trials are reused.
    """
    from metatgn.reporting.study_tables import LEGEND, grids, tables, warnings

    try:
        # Ray prints its notices to stdout, which belongs to the result.
        with redirect_stdout(sys.stderr), progress_bars() as progress:
            study = metatgn.reproduce(
                targets,
                datasets,
                models=models,
                rows=_rows(row or []),
                coarse=coarse,
                negatives=negatives,
                candidates=count_or_word(candidates),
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
        shown += (table(t.caption, t.columns, t.rows) for t in tables(by_dataset, seeds))
    legend = LEGEND.format(seeds=seeds)
    finish(as_json, study.to_json(), *shown, legend, *study.notes, f"Study: {study.path}")
    for warning in warnings(study):
        note(warning, "red")
    raise typer.Exit(0 if study.complete else 1)


@with_options(ALL_OPTIONS)
def _row(preset: PresetOption = None, **options: Any) -> None:
    """The flags that a row may have."""


def _rows(given: list[str]) -> dict[str, dict[str, Any]]:
    app = typer.Typer(add_completion=False)
    app.command(cls=Command, add_help_option=False)(_row)
    parser, rows = typer.main.get_command(app), {}
    for text in given:
        name, colon, flags = (part.strip() for part in text.partition(":"))
        if not colon or name in rows:
            raise InputError(
                f'Each --row takes a name of its own, a colon and flags, as in "small: --dim 32", '
                f"not {text!r}."
            )
        try:
            words = shlex.split(flags)
        except ValueError as error:
            raise InputError(f"In --row {text!r}: {error}.") from None
        parsed = parser.make_context("--row", words).params
        rows[name] = {option: value for option, value in parsed.items() if value is not None}
    return rows
