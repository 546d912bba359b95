"""The `metatgn` program: its list of commands, and how a failure ends it."""

import atexit
import gc
import json
import sys
from collections.abc import Sequence

import typer

from metatgn.errors import MetaTGNError

from . import (
    classification,
    data,
    doctor,
    evaluation,
    inference,
    reports,
    reproduce,
    studies,
    training,
    tuning,
)
from .output import note

app = typer.Typer(
    help="Train temporal graph networks with Memory Tower Augmentation, and get predictions.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(data.prepare)
app.command()(data.datasets)
app.command()(training.augment)
app.command()(training.train)
app.command()(evaluation.evaluate)
app.command()(classification.classify)
app.command()(inference.score)
app.command()(inference.recommend)
app.command()(inference.embed)
app.command()(inference.update)
app.command()(studies.bench)
app.command()(tuning.tune)
app.command()(reproduce.reproduce)
app.command()(reports.report)
app.command()(doctor.doctor)


def program() -> int:
    # Searching torch's many objects for garbage, on import and at exit, takes a third of a second.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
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
    if "--json" in arguments:
        print(json.dumps({"error": message}))
    note(f"Error: {message}", "red")
    return 2
