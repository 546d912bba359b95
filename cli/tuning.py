"""The command that searches for settings."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

import metatgn
from metatgn.config import command_line

from .options import ALL_OPTIONS, DatasetArgument, Jobs, PresetOption, Ray, with_options
from .output import Json, finish, note, progress_bars, table

if TYPE_CHECKING:
    from metatgn.studies.tuning import Attempt


@with_options(ALL_OPTIONS)
def tune(
    dataset: DatasetArgument = None,
    *,
    trials: Annotated[int, typer.Option(help="How many to try, stored ones included.")] = 20,
    jobs: Jobs = None,
    ray: Ray = None,
    preset: PresetOption = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Search magnitudes, period and learning rate on validation data, less those that you give.

    Stored trials are reused.
    """
    try:
        # Ray prints its notices to stdout, which belongs to the result.
        with redirect_stdout(sys.stderr), progress_bars() as progress:
            result = metatgn.tune(
                dataset,
                trials=trials,
                jobs=jobs,
                ray=ray,
                preset=preset,
                progress=progress,
                on_trial=lambda done: note("  ".join(_row(done))),
                **options,
            )
    except KeyboardInterrupt:
        note("Stopped. Finished trials are kept: run the same command to go on.")
        raise typer.Exit(130) from None
    ranked = sorted(result.trials, key=lambda attempt: -(attempt.value or 0))
    columns = ["options", f"validation {result.metric.removeprefix('val_').upper()}", "training"]
    shown = table(f"The best trials on {result.dataset}", columns, map(_row, ranked[:10]))
    finish(as_json, asdict(result), shown, f"To train the best: {result.command}")


def _row(attempt: "Attempt") -> list[str]:
    flags = " ".join(command_line(attempt.options))
    if attempt.error:
        return [flags, "failed", attempt.error]
    ending = ", pruned" if attempt.pruned else ""
    return [flags, f"{attempt.value:.4f}", f"{attempt.epochs} epoch(s){ending}"]
