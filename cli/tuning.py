"""The command that searches for settings."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import metatgn
from metatgn.config import Device, command_line

from . import options
from .options import setting
from .output import Json, finish, note, progress_bars, table

if TYPE_CHECKING:
    from metatgn.studies.tuning import Attempt


def tune(
    dataset: options.DatasetArgument = None,
    *,
    trials: Annotated[int, typer.Option(help="How many to try, stored ones included.")] = 20,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    model: options.Model = None,
    preset: options.PresetOption = None,
    history: options.History = None,
    dim: options.Dim = None,
    neighbors: options.Neighbors = None,
    augment: options.Augment = None,
    alternate: options.Alternate = None,
    levels: options.Levels = None,
    magnitudes: Annotated[str | None, typer.Option(help="Hold them, instead of searching.")] = None,
    period: Annotated[int | None, typer.Option(help="Hold it, instead of searching.")] = None,
    lr: Annotated[float | None, typer.Option(help="Hold it, instead of searching.")] = None,
    protocol: options.ProtocolOption = None,
    val_from: options.ValFrom = None,
    test_from: options.TestFrom = None,
    select: options.Select = None,
    epochs: options.Epochs = None,
    patience: options.Patience = None,
    batch_size: options.BatchSize = None,
    seed: options.Seed = None,
    device: Annotated[Device | None, setting("device", "Where trials run.")] = None,
    threads: options.TrialThreads = None,
    as_json: Json = False,
) -> None:
    """Search magnitudes, period and learning rate on validation data. Stored trials are reused."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    try:
        # Ray prints its notices to stdout, which belongs to the result.
        with redirect_stdout(sys.stderr), progress_bars() as progress:
            result = metatgn.tune(
                **arguments, progress=progress, on_trial=lambda done: note("  ".join(_row(done)))
            )
    except KeyboardInterrupt:
        note("Stopped. Finished trials are kept: run the same command to go on.")
        raise typer.Exit(130) from None
    ranked = sorted(result.trials, key=lambda attempt: -(attempt.value or 0))
    columns = ["options", f"validation {result.metric[4:].upper()}", "training"]
    shown = table(f"The best trials on {result.dataset}", columns, map(_row, ranked[:10]))
    finish(as_json, asdict(result), shown, f"To train the best: {result.command}")


def _row(attempt: "Attempt") -> list[str]:
    flags = " ".join(command_line(attempt.options))
    if attempt.error:
        return [flags, "failed", attempt.error]
    return [
        flags,
        f"{attempt.value:.4f}",
        f"{attempt.epochs} epoch(s)" + ", pruned" * attempt.pruned,
    ]
