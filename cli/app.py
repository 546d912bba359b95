"""The `metatgn` program: its list of commands, and how a failure ends it."""

import atexit
import gc
import json
import re
import sys
import warnings
from collections.abc import Sequence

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
    training,
    tuning,
)
from .command import Command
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
    evaluation.evaluate,
    classification.classify,
    inference.score,
    inference.recommend,
    inference.embed,
    inference.update,
    bench.bench,
    tuning.tune,
    reproduce.reproduce,
    reports.report,
    doctor.doctor,
):
    app.command(cls=Command)(command)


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
