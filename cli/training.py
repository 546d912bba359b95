"""The commands that train, and that show what training is fed."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import metatgn
from metatgn.config import HARD_NEGATIVES, Device, Updates

from .evaluation import results_table
from .options import (
    Alternate,
    Augment,
    BatchSize,
    DatasetArgument,
    Dim,
    Epochs,
    History,
    Levels,
    Magnitudes,
    Model,
    Neighbors,
    Out,
    Patience,
    PresetOption,
    ProtocolOption,
    Seed,
    Select,
    Strategies,
    TestFrom,
    Threads,
    ValFrom,
    setting,
)
from .output import Force, Json, finish, note, progress_bars, table

if TYPE_CHECKING:
    from metatgn.training import Fit


def train(
    dataset: DatasetArgument = None,
    *,
    out: Annotated[Path | None, typer.Option(help="The run's folder. Default: a new one.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from the last epoch.")] = False,
    init: Annotated[str | None, typer.Option(metavar="RUN", help="Start from its weights.")] = None,
    force: Force = False,
    model: Model = None,
    preset: PresetOption = None,
    history: History = None,
    cell: Annotated[
        str | None, setting("cell", "gru, rnn or a plug-in. Default: the model's.", "Model")
    ] = None,
    dim: Dim = None,
    heads: Annotated[int | None, setting("heads", "Attention heads.", "Model")] = None,
    neighbors: Neighbors = None,
    dropout: Annotated[float | None, setting("dropout", "On attention weights.", "Model")] = None,
    updates: Annotated[
        Updates | None, setting("updates", "batched is the published TGN's rule.", "Model")
    ] = None,
    augment: Augment = None,
    alternate: Alternate = None,
    levels: Levels = None,
    magnitudes: Magnitudes = None,
    period: Annotated[
        int | None, setting("period", "Predictions between a node's transitions; 0: none.", "Tower")
    ] = None,
    strategies: Strategies = None,
    cross_level: Annotated[
        bool | None, setting("cross_level", "Read the other end from the level above.", "Tower")
    ] = None,
    protocol: ProtocolOption = None,
    val_from: ValFrom = None,
    test_from: TestFrom = None,
    select: Select = None,
    epochs: Epochs = None,
    patience: Patience = None,
    batch_size: BatchSize = None,
    lr: Annotated[float | None, setting("lr", "Adam's learning rate.", "Schedule")] = None,
    average: Annotated[
        bool | None, setting("average", "Keep a moving average of the weights.", "Schedule")
    ] = None,
    hard_negatives: Annotated[
        float | None,
        setting(
            "hard_negatives",
            f"The share from the source's past. Default: {HARD_NEGATIVES} with history features.",
            "Schedule",
        ),
    ] = None,
    seed: Seed = None,
    device: Annotated[Device | None, setting("device", "auto takes a GPU if there is one.")] = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Train a model, validate it after each epoch, and test the best."""
    arguments = {name: value for name, value in locals().items() if name != "as_json"}
    try:
        with progress_bars() as progress:
            run = metatgn.train(**arguments, progress=progress, on_start=_start, on_epoch=_epoch)
    except KeyboardInterrupt:
        note("Stopped. Finished epochs are kept: run the same command with --resume to go on.")
        raise typer.Exit(130) from None
    title = (
        f"Test events, with the weights of epoch {run.best_epoch}" if run.epochs else "Test events"
    )
    shown = [results_table(title, run.results)] if run.results else []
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
    mrr = "  MRR {val_mrr:.4f}" * ("val_mrr" in entry)
    line = "epoch {epoch:3}  loss {loss:.4f}  validation AP {val_ap:.4f}" + mrr
    note(
        f"{line.format(**entry)}  {entry['train_seconds']:.1f} s"
        + "  MeTA" * bool(entry["augmented"])
    )


def augment(
    dataset: DatasetArgument = None,
    *,
    out: Out,
    levels: Levels = None,
    magnitudes: Magnitudes = None,
    strategies: Strategies = None,
    protocol: ProtocolOption = None,
    seed: Seed = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write the augmented graphs that MeTA draws for the first epoch."""
    from metatgn.data import write_table

    augmented = metatgn.augment(
        dataset,
        levels=levels,
        magnitudes=magnitudes,
        strategies=strategies,
        protocol=protocol,
        seed=seed,
    )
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
