"""The command that writes a report."""

from pathlib import Path
from typing import Annotated

import typer

import metatgn

from .options import DeviceOption, Horizon
from .output import Force, Json, finish, progress_bars


def report(
    subject: Annotated[
        str, typer.Argument(metavar="RUN_OR_STUDY", help="A folder from `train` or `reproduce`.")
    ],
    out: Annotated[Path, typer.Option(help="The .html file to write.")],
    horizon: Horizon = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a run or a study as one self-contained HTML page."""
    with progress_bars() as progress:
        path = metatgn.report(
            subject, out, horizon=horizon, force=force, device=device, progress=progress
        )
    finish(as_json, {"path": str(path)}, f"Wrote {path}")
