"""The commands that make and list datasets."""

from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from rich.table import Table

from .output import Force, Json, finish, progress_bars, table

if TYPE_CHECKING:
    from metatgn.data import Summary


def _column(role: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{role}: a name, or a position from 0.")


Encoding = Annotated[str | None, typer.Option(help="The text's encoding, if it is not UTF-8.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, . or , where it is unclear.")]
TimeFormat = Annotated[
    str | None, typer.Option(help="How dates are spelled, such as '%d/%m/%Y'; or 'number'.")
]
Separator = Annotated[str | None, typer.Option(help="The text between cells, if it is unusual.")]
SkipIncomplete = Annotated[
    bool, typer.Option("--skip-incomplete", help="Leave out rows with a blank end or time.")
]
NodeFeatures = Annotated[Path | None, typer.Option(help="A table of node ids and their features.")]
SrcFeatures = Annotated[Path | None, typer.Option(help="The same for sources alone.")]
DstFeatures = Annotated[Path | None, typer.Option(help="The same for destinations alone.")]
AllowJump = Annotated[bool, typer.Option("--allow-jump", help="Accept times far from all others.")]
Overlap = Annotated[
    Literal["skip", "keep"] | None,
    typer.Option(help="What to do with rows that repeat known events exactly."),
]


def prepare(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="Files or a folder; - for standard input; demo; or a benchmark's name.",
        ),
    ],
    name: Annotated[
        str | None, typer.Option(help="The dataset's name. Default: the file's.")
    ] = None,
    src: Annotated[str | None, _column("Who acts")] = None,
    dst: Annotated[str | None, _column("What is acted on")] = None,
    time: Annotated[
        str | None, _column("When, as numbers or dates; date,time joins two columns")
    ] = None,
    label: Annotated[str | None, _column("Each event's label")] = None,
    event_id: Annotated[
        str | None, typer.Option("--id", metavar="COLUMN", help="A unique id of each event.")
    ] = None,
    features: Annotated[str | None, typer.Option(metavar="A,B", help="Feature columns.")] = None,
    categorical: Annotated[
        str | None, typer.Option(metavar="A,B", help="Features whose numbers are categories.")
    ] = None,
    kind: Annotated[
        str | None, _column("What kind of event it is, such as a click or a buy")
    ] = None,
    node_features: NodeFeatures = None,
    src_features: SrcFeatures = None,
    dst_features: DstFeatures = None,
    undirected: Annotated[
        bool, typer.Option("--undirected", help="The order of an event's ends means nothing.")
    ] = False,
    bipartite: Annotated[
        bool | None, typer.Option(help="Whether sources and destinations are separate id spaces.")
    ] = None,
    time_format: TimeFormat = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    sep: Separator = None,
    skip_incomplete: SkipIncomplete = False,
    from_file: Annotated[
        Path | None, typer.Option("--from", help="A copy of the benchmark, to spare the download.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Download from here. Or set METATGN_MIRROR.")
    ] = None,
    append: Annotated[bool, typer.Option("--append", help="Add to the stored dataset.")] = False,
    overlap: Overlap = None,
    allow_jump: AllowJump = False,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Import a table of events, download a benchmark, or make the demo stream."""
    from metatgn import data

    with progress_bars() as progress:
        dataset = data.prepare(
            sources[0] if len(sources) == 1 else [*map(Path, sources)],
            name,
            src=src,
            dst=dst,
            time=time,
            label=label,
            id=event_id,
            features=features,
            categorical=categorical,
            kind=kind,
            node_features=node_features,
            src_features=src_features,
            dst_features=dst_features,
            undirected=undirected,
            sep=sep,
            skip_incomplete=skip_incomplete,
            bipartite=bipartite,
            time_format=time_format,
            decimal=decimal,
            encoding=encoding,
            from_file=from_file,
            mirror=mirror,
            append=append,
            overlap=overlap,
            allow_jump=allow_jump,
            force=force,
            progress=progress,
        )
    summary = data.summarize(dataset)
    shown = [_overview(summary), _fates("Columns", summary.columns)]
    if summary.node_columns:
        shown.append(_fates("Node columns", summary.node_columns))
    finish(as_json, asdict(summary), *shown, *summary.notes)


def datasets(as_json: Json = False) -> None:
    """List the datasets that are prepared, and those that can be downloaded."""
    from metatgn import data

    listings = [asdict(listing) for listing in data.datasets()]
    rows = (
        [f"{value:,}" if isinstance(value, int) else value or "" for value in listing.values()]
        for listing in listings
    )
    columns = "name", "status", "events", "nodes", "features", "credit"
    finish(as_json, {"datasets": listings}, table("Datasets", columns, rows))


def _overview(summary: "Summary") -> Table:
    spaces = "two id spaces" if summary.bipartite else "one id space"
    ends = f"{summary.sources:,} sources, {summary.destinations:,} destinations"
    rows = {
        "events": f"{summary.events:,}",
        "nodes": f"{summary.nodes:,}: {ends}",
        "ids": f"{spaces}; {summary.shared_ids:,} occur at both ends",
        "span": f"{summary.first_time} to {summary.last_time}",
        "ties": f"{summary.ties:,} events at the time of the one before",
        "repeats": f"{summary.repeats:,} events of a pair seen before",
        "self-loops": f"{summary.self_loops:,}",
        "splits": ", ".join(f"{count:,} {part}" for part, count in summary.splits.items()),
    }
    return table(f"Prepared {summary.name}", (), rows.items())


def _fates(title: str, columns: dict[str, str]) -> Table:
    """What became of each column. A long run of columns with one fate takes one line."""
    rows = []
    for fate, group in groupby(columns, columns.__getitem__):
        names = list(group)
        run = f"{names[0]} to {names[-1]} ({len(names)})"
        rows.append((run if len(names) > 6 else ", ".join(names), fate))
    return table(title, (), rows)
