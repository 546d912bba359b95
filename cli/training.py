"""The commands that train, and that show what training is fed."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

import metatgn
from metatgn.errors import InputError

from .classification import head_figures
from .evaluation import results_tables, scorers_tables
from .options import ALL_OPTIONS, DatasetArgument, Out, PresetOption, with_options
from .output import Force, Json, finish, note, progress_bars, table

if TYPE_CHECKING:
    from metatgn.training import Fit


@with_options(ALL_OPTIONS)
def train(
    dataset: DatasetArgument = None,
    *,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: a new one.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last epoch.")] = False,
    init: Annotated[str | None, typer.Option(metavar="RUN", help="Start from its weights.")] = None,
    workers: Annotated[int, typer.Option(metavar="N", help="Processes that share each epoch.")] = 1,
    force: Force = False,
    preset: PresetOption = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a model, validate it after each epoch, and test the best."""
    launched = int(os.environ["WORLD_SIZE"]) if "TORCHELASTIC_RUN_ID" in os.environ else 1
    if launched > 1 and workers not in (1, launched):
        raise InputError(f"torchrun has started {launched} workers. Drop --workers.")
    if launched > 1 and os.environ["RANK"] != "0":
        from metatgn.training.workers import follow

        follow()
        return
    try:
        with progress_bars() as progress:
            run = metatgn.train(
                dataset,
                out=out,
                resume=resume,
                init=init,
                force=force,
                workers="torchrun" if launched > 1 else workers,
                preset=preset,
                progress=progress,
                on_start=_start,
                on_epoch=_epoch,
                **options,
            )
    except KeyboardInterrupt:
        note("Stopped. Finished epochs are kept: run the same command with --resume to go on.")
        raise typer.Exit(130) from None
    title = (
        f"Test events, with the weights of epoch {run.best_epoch}" if run.epochs else "Test events"
    )
    shown: list[Table | str] = []
    if run.results:
        shown += results_tables(title, run.results, ["test", "inductive"])
    if ranked := (run.results or {}).get("ranked"):
        from metatgn.evaluation import verdict

        title = "{events:,} of them, ranked among {candidates:,} others"
        shown += [*scorers_tables(title.format(**ranked), ranked["metrics"]), verdict(ranked)]
    if run.head:
        shown += head_figures(run.head)
    finish(as_json, run.to_json(), *shown, *run.notes, f"Run: {run.path}")


def _start(fit: "Fit", path: Path) -> None:
    config, task = fit.config, fit.task
    tower = f"MeTA on {config.augmentation.levels} level(s)"
    if config.alternate:
        tower += " while it helps" if config.history else " once clean epochs stall"
    note(
        f"Training {config.model} with {tower if config.augment else 'no augmentation'} on "
        f"{task.dataset.name}: {len(task.training):,} events, {fit.model.backend} back end, "
        f"into {path}"
    )


def _epoch(entry: dict[str, float]) -> None:
    parts = ["epoch {epoch:3}  loss {loss:.4f}  validation AP {val_ap:.4f}".format(**entry)]
    if "val_mrr" in entry:
        parts.append(f"MRR {entry['val_mrr']:.4f}")
    parts.append(f"{entry['train_seconds']:.1f} s")
    if entry["augmented"]:
        parts.append("MeTA")
    note("  ".join(parts))


@with_options({"levels", "magnitudes", "strategies", "protocol", "seed"})
def augment(
    dataset: DatasetArgument = None,
    *,
    out: Out,
    force: Force = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write the augmented graphs that MeTA draws for the first epoch."""
    from metatgn.data import write_table

    augmented = metatgn.augment(dataset, **options)
    write_table(out, augmented.tables(), force=force)
    counts = [
        {
            "level": number,
            "events": len(level.copies),
            "removed": level.removed,
            "added": level.added,
        }
        for number, level in enumerate(augmented.levels, 1)
    ]
    rows = ([f"{count:,}" for count in level.values()] for level in counts)
    shown = table(f"Augmented {augmented.task.dataset.name}", list(counts[0]), rows)
    finish(as_json, {"path": str(out), "levels": counts}, shown, f"Wrote {out}")
