"""The command that times the methods of the paper's Table 5."""

from dataclasses import asdict
from itertools import pairwise
from typing import Annotated, Any

import typer

import metatgn

from .options import DatasetArgument, with_options
from .output import Json, finish, progress_bars, table


@with_options({"dim", "batch_size", "device", "threads"})
def bench(
    dataset: DatasetArgument = None,
    refeed_events: Annotated[int, typer.Option(help="The longest prefix to refeed.")] = 2000,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Time an epoch without augmentation, with MeTA and by refeed: the paper's Table 5."""
    with progress_bars() as progress:
        result = metatgn.bench(dataset, refeed_events=refeed_events, progress=progress, **options)
    plain = result.rows[0].seconds_per_epoch
    epochs = (
        [
            row.method,
            f"{row.updates_per_epoch:,}",
            f"{row.seconds_per_epoch:,.2f}" + (" (extrapolated)" if row.extrapolated else ""),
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
