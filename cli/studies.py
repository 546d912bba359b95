"""The commands that compare methods."""

from dataclasses import asdict
from itertools import pairwise
from typing import Annotated

import typer

import metatgn

from .options import BatchSize, DatasetArgument, DeviceOption, Dim, Threads
from .output import Json, finish, progress_bars, table


def bench(
    dataset: DatasetArgument = None,
    refeed_events: Annotated[int, typer.Option(help="The longest prefix to refeed.")] = 2000,
    dim: Dim = None,
    batch_size: BatchSize = None,
    device: DeviceOption = "auto",
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Time an epoch without augmentation, with MeTA and by refeed: the paper's Table 5."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    with progress_bars() as progress:
        result = metatgn.bench(**arguments, progress=progress)
    plain = result.rows[0].seconds_per_epoch
    epochs = (
        [
            row.method,
            f"{row.updates_per_epoch:,}",
            f"{row.seconds_per_epoch:,.2f}" + " (extrapolated)" * row.extrapolated,
            f"{row.seconds_per_epoch / plain:,.2f}x",
        ]
        for row in result.rows
    )
    prefixes = result.refeed_prefixes
    growth = ["", *(f"{b.seconds / a.seconds:.1f}x" for a, b in pairwise(prefixes))]
    measured = (
        [f"{prefix.events:,}", f"{prefix.updates:,}", f"{prefix.seconds:.2f}", factor]
        for prefix, factor in zip(prefixes, growth, strict=True)
    )
    title = (
        f"One epoch on {result.dataset}: {result.train_events:,} events, {result.backend} back end"
    )
    finish(
        as_json,
        asdict(result),
        table(title, ["method", "updates", "seconds", "against plain"], epochs),
        table("Refeed, measured on prefixes", ["events", "updates", "seconds", "growth"], measured),
        "Twice the events are four times the updates, and the time tends to the same factor.",
    )
