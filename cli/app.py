"""The `metatgn` program: its list of commands, and how a failure ends it."""

import atexit
import gc
import json
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from metatgn.errors import MetaTGNError

from . import (
    bench,
    classification,
    data,
    doctor,
    evaluation,
    inference,
    reports,
    reproduce,
    serving,
    training,
    tuning,
)
from .command import Command
from .options import with_threads
from .output import note

_OUT_OF_MEMORY = re.compile("can't allocate memory|out of memory|bad_alloc|can't start new thread")

app = typer.Typer(
    help="Train temporal graph networks with Memory Tower Augmentation, and get predictions.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    data.prepare,
    data.datasets,
    training.augment,
    training.train,
    with_threads(evaluation.evaluate),
    with_threads(classification.classify),
    with_threads(inference.score),
    with_threads(inference.recommend),
    with_threads(inference.similar),
    with_threads(inference.embed),
    with_threads(inference.update),
    inference.export,
    with_threads(serving.serve),
    bench.bench,
    tuning.tune,
    reproduce.reproduce,
    with_threads(reports.report),
    doctor.doctor,
):
    app.command(cls=Command)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"metatgn {metadata.version('metatgn')}")
        raise typer.Exit


@app.callback()
def _before_commands(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def program() -> int:
    # Searching torch's many objects for garbage, on import and at exit, takes a third of a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_: note(f"Warning: {message}", "yellow")
    return main(sys.argv[1:])


def main(arguments: Sequence[str]) -> int:
    """Run a command. A user's mistake gives one message and status 2."""
    try:
        return app(arguments or ["--help"], prog_name="metatgn", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = f"{error.format_message()} See --help."
    except MetaTGNError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.strerror}: {error.filename}" if error.filename else str(error)
    except (MemoryError, RuntimeError) as error:
        # torch reports a failed allocation as a RuntimeError.
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        message = (
            "There is not enough memory for this command. Use less data, a smaller --dim or "
            "--batch-size, or a machine with more."
        )
    if "--json" in arguments:
        print(json.dumps({"error": message}))
    note(f"Error: {message}", "red")
    return 2
