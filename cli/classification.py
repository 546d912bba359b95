"""The command that predicts events' labels."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

import metatgn
from metatgn.reporting.labels import labels_section

from .data import AllowJump, Decimal, Encoding, TimeFormat
from .options import DeviceOption, RunArgument
from .output import Force, Json, finish, progress_bars, table

KnownAt = Annotated[
    str | None,
    typer.Option(
        metavar="COLUMN", help="In --labels: when each became known.", show_default="known_at"
    ),
]
UnlistedNegative = Annotated[
    bool, typer.Option("--unlisted-negative", help="An event with no label is 0, not blank.")
]
Explain = Annotated[bool, typer.Option("--explain", help="Add the reasons for each label score.")]


def classify(
    run: RunArgument,
    labels: Annotated[
        Path | None, typer.Option(help="A table of labels, or of positive ids. Default: the run's.")
    ] = None,
    known_at: KnownAt = None,
    unlisted_negative: UnlistedNegative = False,
    label_delay: Annotated[
        str | None, typer.Option(metavar="45d", help="How long after its event a label is known.")
    ] = None,
    source_only: Annotated[
        bool,
        typer.Option("--source-only", help="Read the source's embedding alone, as the paper does."),
    ] = False,
    alerts: Annotated[
        float | None, typer.Option(metavar="0.01", help="Raise alerts for this share of events.")
    ] = None,
    explain: Explain = False,
    scores: Annotated[Path | None, typer.Option(help="Write each test event's score here.")] = None,
    predict: Annotated[Path | None, typer.Option(help="A table of new events to score.")] = None,
    out: Annotated[Path | None, typer.Option(help="Where to write those events.")] = None,
    replace_head: Annotated[
        bool, typer.Option("--replace-head", help="Store this head in place of the run's.")
    ] = False,
    allow_jump: AllowJump = False,
    time_format: TimeFormat = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train and test a head that predicts each event's label, or score new events with it."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    with progress_bars() as progress:
        result = metatgn.classify(**arguments, progress=progress)
    lines = [*result.notes]
    if out:
        lines.append(f"Wrote {result.rows:,} row(s) to {out}.")
    if not result.stored:
        lines.append("The run keeps its earlier head. To store this one, pass --replace-head.")
    only_predicts = out and not (scores or labels or label_delay or source_only or replace_head)
    shown = [] if only_predicts else head_figures(asdict(result))
    finish(as_json, asdict(result), *shown, *lines)


def head_figures(figures: dict[str, Any]) -> list[Table | str]:
    section = labels_section(figures)
    return [*(table(t.caption, t.columns, t.rows) for t in section.tables), *section.text]
