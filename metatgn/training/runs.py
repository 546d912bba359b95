"""`train`: fits a model and keeps it in a run folder, with a checkpoint after every epoch."""

import json
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from metatgn.config import Config, chosen_options
from metatgn.data import Dataset
from metatgn.devices import torch_threads
from metatgn.errors import StorageError
from metatgn.evaluation import evaluate_model
from metatgn.inference import Stream
from metatgn.progress import Progress, silent
from metatgn.run import HEAD, MEMORY, WEIGHTS, Run, RunLike, run_folder, write_tensors
from metatgn.storage import MANIFEST, Folder, home, replacing
from metatgn.task import DatasetLike, dataset_or_default
from metatgn.training import starts
from metatgn.training.fitting import Fit


def train(
    dataset: DatasetLike = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    init: "RunLike | None" = None,
    force: bool = False,
    progress: Progress = silent,
    on_start: Callable[[Fit, Path], None] | None = None,
    on_epoch: Callable[[dict[str, float]], None] | None = None,
    **options: Any,
) -> Run:
    """Train, validate after each epoch, and test the best. `options` are those of `Config.of`.

    With no `dataset`, the one prepared last, or else "demo". With `resume`, the run in `out`, or
    else the latest unfinished one, goes on from its last epoch. With `init`, training starts from
    another run's weights.
    """
    options = chosen_options(**options)
    Config.of(**options)
    name = _name(dataset)
    found = (run_folder(out) if out else _latest_unfinished(name)) if resume else None
    # A run that was stopped in its first epoch left nothing, so to resume it is to start it.
    if found and found.exists():
        folder = found
    elif resume and dataset is None:
        raise StorageError(
            f"There is no run to resume{f' at {out}' if out else ''}. One that was stopped in its "
            "first epoch left nothing: name its dataset, or drop --resume."
        )
    else:
        resume, data = False, dataset_or_default(dataset)
        folder = Folder(Path(out) if out else _new_path(data.name), "run")

    with folder.lock(wait=1):
        if resume:
            fit = folder.read(lambda contents: starts.from_checkpoint(contents, name, options))
            if not (fit.done or force) and folder.read(lambda contents: HEAD in contents):
                raise StorageError(
                    "More epochs would outdate this run's head. Pass --force to let it go, and run "
                    "classify again afterwards."
                )
        elif folder.occupied() and not force:
            raise StorageError(
                f"{folder.root} is not empty. Choose another --out, or pass --resume to go on with "
                "the run in it or --force to replace it."
            )
        elif init is None:
            fit = starts.from_nothing(data, options)
        else:
            fit = starts.from_weights(data, options, Run.open(init, "cpu"))
        if on_start:
            on_start(fit, folder.root)
        with torch_threads(fit.config.threads):
            for entry in fit.epochs(progress):
                _store_epoch(folder, fit)
                if on_epoch:
                    on_epoch(entry)
            if not (fit.log or resume):  # a model with nothing to learn
                _store_epoch(folder, fit)
            return _store_end(folder, fit, progress)


def _store_epoch(folder: Folder, fit: Fit) -> None:
    first = len(fit.log) <= 1
    with folder.commit(fresh=first) as contents:
        if first:
            fit.task.write(contents)
        if fit.best_epoch == len(fit.log):
            write_tensors(contents, WEIGHTS, fit.best_weights)
            for outdated in MEMORY, HEAD:
                contents.files.pop(outdated, None)
        write_tensors(contents, starts.CHECKPOINT, fit.checkpoint())
        contents.meta |= {
            "config": asdict(fit.config),
            "epochs": fit.log,
            "best_epoch": fit.best_epoch,
            "results": None,
        }
    _write_log(folder, fit)


def _store_end(folder: Folder, fit: Fit, progress: Progress) -> Run:
    """Test the best weights, and store the memory that queries at the present start from."""
    fit.finish()
    results = {}
    if len(fit.task.split.events("test")):
        results = evaluate_model(fit.model, fit.task, progress=progress).to_json()
    run = Run(folder.root, fit.task, fit.model, fit.log, fit.best_epoch, results)
    with folder.commit() as contents:
        contents.meta["results"] = results
        Stream(run, contents).write(contents)
    _write_log(folder, fit)
    return run


def _write_log(folder: Folder, fit: Fit) -> None:
    with replacing(folder.root / "log.jsonl") as scratch:
        scratch.write_text("".join(json.dumps(entry) + "\n" for entry in fit.log), encoding="utf-8")


def _new_path(dataset: str) -> Path:
    return home() / "runs" / f"{dataset}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def _name(dataset: DatasetLike) -> str | None:
    if isinstance(dataset, Dataset):
        return dataset.name
    return None if dataset is None else Path(dataset).name


def _latest_unfinished(dataset: str | None) -> Folder | None:
    manifests = sorted(home().glob(f"runs/*/{MANIFEST}"), key=lambda path: -path.stat().st_mtime)
    for folder in (Folder(manifest.parent, "run") for manifest in manifests):
        with suppress(StorageError):
            results, name = folder.read(lambda c: (c.meta["results"], c.meta["dataset"]["name"]))
            if results is None and dataset in (None, name):
                return folder
    return None
