"""The command that runs the HTTP service."""

import sys
from typing import Annotated

import typer

import metatgn

from .options import DeviceOption, RunArgument
from .output import Json, finish


def serve(
    run: RunArgument,
    host: Annotated[
        str, typer.Option(help="Any address but loopback needs a token.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 chooses a free one.")] = 8000,
    token: Annotated[
        str | None,
        typer.Option(envvar="METATGN_TOKEN", help="What each request must carry, as a bearer."),
    ] = None,
    device: DeviceOption = "auto",
    as_json: Json = False,
) -> None:
    """Answer queries and take in events over HTTP, until it is stopped."""

    def announce(address: str) -> None:
        finish(as_json, {"url": address}, f"Serving {run} at {address}. See {address}/docs.")
        sys.stdout.flush()

    metatgn.serve(run, host=host, port=port, token=token, device=device, on_start=announce)
