"""The commands that get answers from a run and keep it current."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import metatgn
from metatgn.errors import InputError

from .classification import Explain, KnownAt, UnlistedNegative
from .data import (
    AllowJump,
    Decimal,
    DstFeatures,
    Encoding,
    NodeFeatures,
    Overlap,
    Separator,
    SkipIncomplete,
    SrcFeatures,
    TimeFormat,
)
from .options import DeviceOption, Out, RunArgument
from .output import Force, Json, finish

if TYPE_CHECKING:
    from metatgn.runs import Answer

At = Annotated[str | None, typer.Option(metavar="TIME", help="Default: just after the last event.")]
Candidates = Annotated[Path | None, typer.Option(help="A file of ids. Default: all destinations.")]


def score(
    run: RunArgument,
    file: Annotated[Path, typer.Argument(help="A table of sources, destinations and times.")],
    out: Out,
    allow_jump: AllowJump = False,
    time_format: TimeFormat = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Add a score to each row of a table, from the events before the row's time."""
    reading = {"time_format": time_format, "decimal": decimal, "encoding": encoding}
    answer = metatgn.score(run, file, device=device, allow_jump=allow_jump, **reading)
    _write(answer, out, force, as_json)


def recommend(
    run: RunArgument,
    out: Out,
    source: Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")] = None,
    sources: Annotated[
        Path | None, typer.Option(help="A file of ids. Default: all sources.")
    ] = None,
    candidates: Candidates = None,
    top: Annotated[int, typer.Option(metavar="K", help="How many for each source.")] = 10,
    at: At = None,
    allow_jump: AllowJump = False,
    exclude_seen: Annotated[
        bool, typer.Option("--exclude-seen", help="Leave out pairs that have occurred.")
    ] = False,
    exclude: Annotated[
        Path | None, typer.Option(help="Leave these out: a file of ids, or of src and dst.")
    ] = None,
    encoding: Encoding = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write each source's most likely next destinations."""
    from metatgn.data import read_ids

    if source and sources:
        raise InputError("Give --source or --sources, not both.")
    stream = metatgn.Stream.open(run, device)
    schema = stream.run.task.dataset.schema
    listed_sources, listed_candidates = (
        read_ids(file, names=[schema.src, schema.dst], encoding=encoding) if file else None
        for file in (sources, candidates)
    )
    answer = stream.recommend(
        source or listed_sources,
        top=top,
        at=at,
        candidates=listed_candidates,
        exclude_seen=exclude_seen,
        exclude=exclude,
        allow_jump=allow_jump,
    )
    _write(answer, out, force, as_json)


def similar(
    run: RunArgument,
    out: Out,
    to: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="A destination. May be repeated.", show_default="all"),
    ] = None,
    candidates: Candidates = None,
    top: Annotated[int, typer.Option(metavar="K", help="How many for each.")] = 10,
    at: At = None,
    allow_jump: AllowJump = False,
    encoding: Encoding = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write the destinations that are most like each given one."""
    from metatgn.data import read_ids

    stream = metatgn.Stream.open(run, device)
    names = [stream.events.schema.dst]
    listed = read_ids(candidates, names=names, encoding=encoding) if candidates else None
    answer = stream.similar(to or None, top=top, candidates=listed, at=at, allow_jump=allow_jump)
    _write(answer, out, force, as_json)


def embed(
    run: RunArgument,
    out: Out,
    at: At = None,
    allow_jump: AllowJump = False,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write one vector for each node."""
    _write(metatgn.embed(run, at=at, allow_jump=allow_jump, device=device), out, force, as_json)


def export(run: RunArgument, out: Out, force: Force = False, as_json: Json = False) -> None:
    """Write every event and label that a run holds, as a table that `prepare` takes."""
    _write(metatgn.export(run), out, force, as_json)


def update(
    run: RunArgument,
    events: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A table of new events.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="A table of labels and corrections, or of positive ids.")
    ] = None,
    remove: Annotated[
        Path | None, typer.Option(help="Take these back: event ids, or rows of src, dst and time.")
    ] = None,
    known_at: KnownAt = None,
    unlisted_negative: UnlistedNegative = False,
    node_features: NodeFeatures = None,
    src_features: SrcFeatures = None,
    dst_features: DstFeatures = None,
    skip_incomplete: SkipIncomplete = False,
    sep: Separator = None,
    scores: Annotated[
        Path | None, typer.Option(help="Write each event's score from just before it.")
    ] = None,
    explain: Explain = False,
    overlap: Overlap = None,
    allow_jump: AllowJump = False,
    time_format: TimeFormat = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Take in new events, labels and attributes, with no retraining. Safe to retry."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    intake = metatgn.update(**arguments)
    lines = []
    if events:
        lines.append(
            f"Took in {intake.events:,} event(s), {intake.late:,} of them late, and "
            f"{intake.new_nodes:,} new node(s). Skipped {intake.duplicates:,} already known."
        )
    if labels or intake.labels:
        lines.append(
            f"Took in {intake.labels:,} label(s). {intake.corrections:,} changed a stored one."
        )
    if remove:
        lines.append(f"Removed {intake.removed:,} event(s).")
    if intake.skipped_incomplete:
        lines.append(f"Skipped {intake.skipped_incomplete:,} row(s) with a blank end or time.")
    if node_features or src_features or dst_features:
        lines.append(f"The attributes of {intake.attributes:,} node(s) are new or changed.")
    if intake.unmatched:
        lines.append(f"{intake.unmatched:,} row(s) name no event of the run, and had no effect.")
    if intake.unmatched and labels:
        lines.append("Send such labels again once their events are in.")
    finish(as_json, asdict(intake), *lines, *intake.notes)


def _write(answer: "Answer", out: Path, force: bool, as_json: bool) -> None:
    rows = answer.write(out, force=force)
    lines = [f"Wrote {rows:,} row(s) to {out}."]
    unused = {*answer.left_out, *answer.unmatched}
    fates = {
        "count as new nodes": [name for name in answer.unknown if name not in unused],
        "were left out as candidates": answer.left_out,
        "exclude nothing": answer.unmatched,
    }
    for fate, ids in fates.items():
        if ids:
            lines.append(
                f"{len(ids):,} unknown id(s) {fate}, such as {', '.join(map(repr, ids[:3]))}."
            )
    result = {"path": str(out), "rows": rows, "unknown_ids": answer.unknown_ids}
    finish(as_json, result | {"left_out": len(answer.left_out)}, *lines)
