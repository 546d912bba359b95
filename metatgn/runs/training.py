"""`train`: fits a model and keeps it in a run folder, with a checkpoint after every epoch."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from metatgn.config import Config, chosen_options
from metatgn.data import Dataset
from metatgn.errors import InputError, StorageError, TrainingError, WriteError
from metatgn.evaluation import Evaluator
from metatgn.machine.devices import torch_threads
from metatgn.progress import Progress, silent
from metatgn.runs import starts
from metatgn.runs.folder import RunFolder
from metatgn.runs.journal import Journal
from metatgn.runs.labelling import renew_head
from metatgn.runs.run import Run, RunLike, run_folder
from metatgn.runs.stream import Stream
from metatgn.runs.succession import Inheritance, Predecessor
from metatgn.storage import home
from metatgn.task import DatasetLike, dataset_or_default
from metatgn.training import Fit
from metatgn.training.workers import Workers, check_workers, leading


def train(
    dataset: DatasetLike = None,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    init: "RunLike | None" = None,
    force: bool = False,
    workers: Workers = 1,
    progress: Progress = silent,
    on_start: Callable[[Fit, Path], None] | None = None,
    on_epoch: Callable[[dict[str, float]], None] | None = None,
    **options: Any,
) -> Run:
    """Train, validate after each epoch, and test the best. `options` are those of `Config.of`.

    With no `dataset`, the one prepared last, or else "demo". With `resume`, the run in `out`, or
    else the latest unfinished one, goes on from its last epoch. With `init`, training starts from
    another run's weights. `on_epoch` is given each entry of `Run.epochs` once it is stored.
    `workers` is how many processes share each epoch.
    """
    request = _Request(dataset, chosen_options(**options), init)
    Config.of(**request.options)
    check_workers(workers)
    folder = _resumable(request, out) if resume else None
    if folder is None:
        resume, data = False, dataset_or_default(dataset)
        request = replace(request, loaded=data)
        folder = RunFolder(Path(out) if out else _new_path(data.name))

    with folder.lock(wait=1):
        if resume and (stopped := folder.replacement()):
            request = (
                request if force and dataset is not None else request.restart_of(stopped, folder)
            )
            resume, force = False, True
        try:
            inheritance = None  # What is still to be stored with the first epoch.
            if resume:
                fit = _resume(folder, request, force)
            else:
                fit, inheritance = _start(folder, request, force)
            if on_start:
                on_start(fit, folder.path)
            with leading(fit, workers) as team:
                for entry in fit.epochs(progress, team):
                    _store_epoch(folder, fit, inheritance)
                    inheritance = None
                    if on_epoch:
                        on_epoch(dict(entry))
            with torch_threads(fit.config.threads):
                if inheritance:  # a model with nothing to learn
                    _store_epoch(folder, fit, inheritance)
                return _store_end(folder, fit, team.size, progress)
        except (InputError, StorageError, TrainingError) as error:
            if force and not isinstance(error, WriteError):
                folder.end_replacement()  # It was refused, not stopped: there is nothing to resume.
            raise


@dataclass(frozen=True)
class _Request:
    """What the user asked to train."""

    dataset: DatasetLike
    options: dict[str, Any]
    init: "RunLike | None"
    loaded: Dataset | None = None

    @property
    def dataset_name(self) -> str | None:
        if isinstance(self.dataset, Dataset):
            return self.dataset.name
        return None if self.dataset is None else Path(self.dataset).name

    def to_json(self, data: Dataset) -> dict[str, Any]:
        config = asdict(Config.of(**self.options))
        source = None if isinstance(self.dataset, Dataset) else os.fspath(self.dataset or data.name)
        return {
            "name": self.dataset_name or data.name,
            "dataset": source,
            "options": {name: config[name] for name in self.options},
            "init": None if self.init is None else str(run_folder(self.init).path.resolve()),
        }

    def restart_of(self, stopped: dict[str, Any], folder: RunFolder) -> "_Request":
        """The request that was stopped, if this one agrees with it.

        Otherwise the user may mean the old run, which starting again would delete.
        """
        options = stopped["options"] | self.options
        machine = {name: options[name] for name in ("device", "threads") if name in options}
        dataset = stopped["dataset"] if self.dataset is None else self.dataset
        same_options = Config.of(**options) == Config.of(**stopped["options"] | machine)
        if dataset is None or self.dataset_name not in (None, stopped["name"]) or not same_options:
            raise StorageError(
                f"A run on {stopped['name']} that was to replace {folder.path} was stopped in its "
                "first epoch. To start it again, name its dataset and pass --force. To go on with "
                f"the old run instead, delete {folder.replacement_path}."
            )
        return _Request(dataset, options, stopped["init"] if self.init is None else self.init)


def _resumable(request: _Request, out: str | os.PathLike[str] | None) -> RunFolder | None:
    """None for a run that was stopped in its first epoch. It left nothing, and starts again."""
    folder = RunFolder.find(out) if out else RunFolder.latest_unfinished(request.dataset_name)
    if folder and folder.exists():
        return folder
    if request.dataset is None:
        raise StorageError(
            f"There is no run to resume{f' at {out}' if out else ''}. One that was stopped in its "
            "first epoch left nothing: name its dataset, or drop --resume."
        )
    return None


def _resume(folder: RunFolder, request: _Request, force: bool) -> Fit:
    name, options = request.dataset_name, request.options
    fit = folder.read(lambda stored: starts.from_checkpoint(stored, name, options))
    if not (fit.done or force) and folder.read(lambda stored: stored.has_head):
        raise StorageError(
            "More epochs would outdate this run's head. Pass --force to let it go, and run "
            "classify again afterwards."
        )
    return fit


def _start(folder: RunFolder, request: _Request, force: bool) -> tuple[Fit, Inheritance]:
    if folder.occupied() and not force:
        raise StorageError(
            f"{folder.path} is not empty. Choose another --out, or pass --resume to go on with "
            "the run in it or --force to replace it."
        )
    data = request.loaded or dataset_or_default(request.dataset)
    inheritance, replaced = Inheritance(data), None
    with closing(Journal(folder.path)) as journal:
        inheritance.holdings.position = journal.last_position()
    if folder.exists():
        folder.begin_replacement(request.to_json(data))
        with suppress(StorageError):  # A damaged run has nothing to hand on.
            replaced = folder.read(Predecessor.read)
    if replaced:
        inheritance.take_from(replaced, replacing=True)
    if request.init is None:
        return starts.from_nothing(data, request.options), inheritance
    source = run_folder(request.init)
    if replaced and source.path.resolve() == folder.path.resolve():
        earlier = replaced
    else:
        earlier = source.read(Predecessor.read)
        inheritance.take_from(earlier, replacing=False)
    inheritance.join_dataset()
    if earlier.head_report and earlier.head_report["settings"]:
        inheritance.head_report = earlier.head_report | {"renew": True}
    weights, same_stream = Run.open(request.init, "cpu"), earlier.continues_in(data)
    fit = starts.from_weights(inheritance.dataset, request.options, weights, same_stream)
    return fit, inheritance


def _store_epoch(folder: RunFolder, fit: Fit, inheritance: Inheritance | None) -> None:
    """With an `inheritance`, this is the first epoch, which replaces whatever the folder held."""
    try:
        with folder.commit(fresh=inheritance is not None) as stored:
            if inheritance:
                stored.put_task(fit.task, inheritance.all_notes())
                stored.put_holdings(inheritance.holdings, fit.task)
                stored.put_given_labels(inheritance.holdings.labels.given)
                stored.put_parent(inheritance.parent)
                stored.put_inherited(inheritance.inherited)
                if inheritance.head_report:
                    stored.put_head(None, inheritance.head_report)
            if fit.best_epoch == len(fit.log):
                stored.put_weights(fit.best_weights)
            stored.put_epochs(fit.config, fit.log, fit.best_epoch, fit.checkpoint())
    except WriteError as error:
        raise _resumable_error(error, len(fit.log) - 1) from error
    folder.end_replacement()
    folder.write_log(fit.log)


def _store_end(folder: RunFolder, fit: Fit, workers: int, progress: Progress) -> Run:
    """Test the best weights, renew a head, and store the snapshot that queries start from."""
    fit.finish()
    results = {}
    if len(fit.task.split.events("test")):
        evaluator = Evaluator(fit.model, fit.task)
        results = evaluator.evaluate(progress=progress).to_json()
        results["ranked"] = evaluator.rank_sample(progress)
    try:
        Journal(folder.path).create()
        with folder.commit() as stored:
            stored.put_results(results, workers)
            stream = Stream(Run.of(stored, fit.task, fit.model), stored)
            if stream.head_report and stream.head_report.get("renew"):
                renew_head(stream, stored, progress)
            stream.put_snapshot(stored)
            run = Run.of(stored, fit.task, fit.model)
    except WriteError as error:
        raise _resumable_error(error, len(fit.log)) from error
    folder.write_log(fit.log)
    return run


def _resumable_error(error: WriteError, epochs: int) -> WriteError:
    held = f"It holds {epochs} epoch(s) of this training" if epochs > 0 else "No epoch is stored"
    return WriteError(f"{error} {held}: once there is room, run the same command with --resume.")


def _new_path(dataset: str) -> Path:
    return home() / "runs" / f"{dataset}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
