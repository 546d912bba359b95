"""The command that predicts events' labels."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import metatgn

from .data import AllowJump, Decimal, Encoding, TimeFormat
from .options import DeviceOption, RunArgument
from .output import Force, Json, finish, progress_bars, table


def classify(
    run: RunArgument,
    labels: Annotated[
        Path | None, typer.Option(help="A table of labels. Default: the dataset's.")
    ] = None,
    unlisted_negative: Annotated[
        bool,
        typer.Option(
            "--unlisted-negative", help="An event that --labels leaves out is 0, not blank."
        ),
    ] = False,
    label_delay: Annotated[
        str | None, typer.Option(metavar="45d", help="How long after its event a label is known.")
    ] = None,
    source_only: Annotated[
        bool,
        typer.Option("--source-only", help="Read the source's embedding alone, as the paper does."),
    ] = False,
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
    counts = result.labels
    rows = (
        [part, f"{counts[part]:,}", f"{counts[f'{part}_positives']:,}"]
        for part in ("train", "val", "test")
    )
    unused = "Unused: {blank:,} blank, {not_yet_known:,} not yet known, {unmatched:,} of no event."
    lines = [unused.format(**counts)]
    if result.test:
        figures = (
            "Test AUC {auc:.4f}, AP {ap:.4f}. Positives, and so AP by chance: {positive_share:.4f}"
        )
        lines.append(figures.format(**result.test))
    if out:
        lines.append(f"Wrote {result.rows:,} row(s) to {out}.")
    if not result.stored:
        lines.append("The run keeps its earlier head. To store this one, pass --replace-head.")
    finish(as_json, asdict(result), table("Labels", ["split", "labels", "positive"], rows), *lines)
