"""The commands that get answers from a run and keep it current."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import metatgn
from metatgn.errors import InputError

from .data import Decimal, Encoding, TimeFormat
from .options import DeviceOption, Out, RunArgument
from .output import Force, Json, finish

if TYPE_CHECKING:
    from metatgn.inference import Answer

At = Annotated[str | None, typer.Option(metavar="TIME", help="Default: just after the last event.")]


def score(
    run: RunArgument,
    file: Annotated[Path, typer.Argument(help="A table of sources, destinations and times.")],
    out: Out,
    time_format: TimeFormat = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Add a score to each row of a table, from the events before the row's time."""
    answer = metatgn.score(
        run, file, device=device, time_format=time_format, decimal=decimal, encoding=encoding
    )
    _write(answer, out, force, as_json)


def recommend(
    run: RunArgument,
    out: Out,
    source: Annotated[list[str] | None, typer.Option(metavar="ID", help="May be repeated.")] = None,
    sources: Annotated[
        Path | None, typer.Option(help="A file of ids. Default: all sources.")
    ] = None,
    candidates: Annotated[
        Path | None, typer.Option(help="A file of ids. Default: all destinations.")
    ] = None,
    top: Annotated[int, typer.Option(metavar="K", help="How many for each source.")] = 10,
    at: At = None,
    exclude_seen: Annotated[
        bool, typer.Option("--exclude-seen", help="Leave out pairs that have occurred.")
    ] = False,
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
    )
    _write(answer, out, force, as_json)


def embed(
    run: RunArgument,
    out: Out,
    at: At = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write one vector for each node."""
    _write(metatgn.embed(run, at=at, device=device), out, force, as_json)


def update(
    run: RunArgument,
    events: Annotated[Path, typer.Argument(metavar="FILE", help="A table of new events.")],
    scores: Annotated[
        Path | None, typer.Option(help="Write each event's score from just before it.")
    ] = None,
    allow_jump: Annotated[
        bool, typer.Option("--allow-jump", help="Accept times far from all others.")
    ] = False,
    time_format: TimeFormat = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Take in new events and nodes, with no retraining. Safe to retry."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    intake = asdict(metatgn.update(**arguments))
    summary = (
        "Took in {events:,} event(s), {late:,} of them late, and {new_nodes:,} new node(s). "
        "Skipped {duplicates:,} already known."
        + " For labels that arrive later, use classify --labels."
        * bool(intake["duplicates"])
    )
    finish(as_json, intake, summary.format(**intake))


def _write(answer: "Answer", out: Path, force: bool, as_json: bool) -> None:
    rows, unknown = answer.write(out, force=force), answer.unknown_ids
    examples = ", ".join(map(repr, answer.unknown[:3]))
    cold = f" {unknown:,} unknown id(s) count as new nodes, such as {examples}." if unknown else ""
    result = {"path": str(out), "rows": rows, "unknown_ids": unknown}
    finish(as_json, result, f"Wrote {rows:,} row(s) to {out}.{cold}")
