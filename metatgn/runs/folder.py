"""A run's folder. Nothing else knows what its manifest holds, or which files it lists.

Format 1 kept only encoded features, of the run's own events and of those added later. Reading
decodes them into approximate raw ones and renames two layers, so such a folder opens as it is.
"""

import json
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor

from metatgn.classification import Head
from metatgn.classification.inputs import Recipe
from metatgn.classification.network import Network
from metatgn.classification.trees import Trees
from metatgn.clock import Clock
from metatgn.config import Config
from metatgn.data import Dataset, FeatureEncoder
from metatgn.data.arrays import read_array, write_array
from metatgn.data.event_log import EventLog, Rounded
from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook, Labels
from metatgn.data.node_features import NewAttributes
from metatgn.errors import StorageError
from metatgn.runs import snapshot_file
from metatgn.runs.holdings import Holdings
from metatgn.scoring.timeline import Snapshot
from metatgn.storage import MANIFEST, Contents, Folder, home, replacing, write_beside
from metatgn.task.kinds import Kinds
from metatgn.task.split import Split
from metatgn.task.task import Task, map_rows

Tensors = dict[str, Tensor]

_WEIGHTS, _CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
_REMOVED, _FORMAT_1_MEMORY = "removed.npy", "memory.safetensors"
_NETWORK, _TREES, _VALIDATION_SCORES = "head.safetensors", "head.txt", "head-validation.npy"
_ADDED, _FILLED_LABELS, _INHERITED = "added-", "filled-labels.npy", "inherited.npy"
_DESCRIBED, _ATTRIBUTES = "described-nodes.npy", "described-attributes.npy"
_REPORTED, _GIVEN = "reported-labels-", "head-labels-"
_LOG, _REPLACEMENT = "log.jsonl", "replacement.json"
_FORMAT_1_LAYERS = {
    "tower.summary.": "tower.neighbor_message.",
    "decoder.summary.": "decoder.history_output.",
}


@dataclass(frozen=True)
class Parent:
    """The run that `--init` named, and how far into its journal the new run took its events."""

    path: str
    training: str
    position: int


@dataclass(frozen=True)
class StoredRun:
    """One version of a run's folder. Within a commit, the `put` methods make the next."""

    contents: Contents

    @property
    def path(self) -> Path:
        return self.contents.root

    @property
    def training(self) -> str:
        """The id of the training that made it. Format 1 has none."""
        return self.contents.meta.get("training", "")

    @property
    def weights_version(self) -> str:
        return self.contents.files[_WEIGHTS]["file"]

    @property
    def head_version(self) -> list[str]:
        files = self.contents.files
        return [files[name]["file"] for name in (_NETWORK, _TREES) if name in files]

    @property
    def position(self) -> int:
        """How far into the journal the files reach."""
        return self.contents.meta.get("journal_position", 0)

    @property
    def parent(self) -> Parent | None:
        saved = self.contents.meta.get("parent")
        return saved and Parent(**saved)

    @property
    def config(self) -> Config:
        return Config.of(**self.contents.meta["config"])

    @property
    def dataset_name(self) -> str:
        return self.contents.meta["dataset"]["name"]

    @property
    def epochs(self) -> list[dict[str, float]]:
        return list(self.contents.meta["epochs"])

    @property
    def best_epoch(self) -> int:
        return self.contents.meta["best_epoch"]

    @property
    def results(self) -> dict[str, Any] | None:
        return self.contents.meta["results"]

    @property
    def workers(self) -> int:
        return self.contents.meta.get("workers", 1)

    @property
    def notes(self) -> list[str]:
        return list(self.contents.meta.get("notes", []))

    @property
    def has_head(self) -> bool:
        return _NETWORK in self.contents or _TREES in self.contents

    @property
    def head_report(self) -> dict[str, Any] | None:
        """The head's `settings` and figures. It outlasts a head that became outdated."""
        report = self.contents.meta.get("head")
        if report and "settings" not in report:
            # Format 1 holds figures that were computed from too few of the negative labels.
            return report | {"test": None, "settings": None}
        return report

    def task(self) -> Task:
        meta, dataset = self.contents.meta["task"], Dataset.read(self.contents)
        encoded = read_array(self.contents, "encoded.npy")
        edge_encoder = FeatureEncoder.from_json(meta["edge_encoder"])
        width = len(dataset.schema.features)
        if dataset.features.shape[1] < width:  # format 1
            dataset = replace(dataset, features=map_rows(edge_encoder.decode, encoded, width))
        train_end, val_end, end = meta["cuts"]
        split = Split(train_end, val_end, end, read_array(self.contents, "hidden.npy"))
        node_encoder = FeatureEncoder.from_json(meta["node_encoder"])
        saved = meta.get("kinds", {"names": [], "targets": 0})
        kinds = Kinds(tuple(saved["names"]), saved["targets"])
        return Task(
            dataset, split, Clock(**meta["clock"]), edge_encoder, node_encoder, encoded, kinds
        )

    def holdings(self, task: Task) -> Holdings:
        """As the files have them, without the journal's later entries."""
        contents, log, attributes = self.contents, self._events(task), NewAttributes()
        book = LabelBook(log, *(Labels.read(contents, kind) for kind in (_REPORTED, _GIVEN)))
        if _DESCRIBED in contents:
            attributes = NewAttributes(
                *(read_array(contents, n) for n in (_DESCRIBED, _ATTRIBUTES))
            )
        return Holdings(book, task.dataset.node_features, attributes, self.training, self.position)

    def _events(self, task: Task) -> EventLog:
        """The task's events with any labels that came later, and then the added events."""
        first, later, encoder = task.dataset, None, task.edge_encoder
        if _FILLED_LABELS in self.contents:
            first = replace(first, labels=read_array(self.contents, _FILLED_LABELS))
        if f"{_ADDED}dataset" in self.contents.meta:
            later = Events.read(self.contents, _ADDED)
        rounded = self.contents.meta.get("rounded_events")
        if rounded is None:  # format 1
            later = later and replace(later, features=encoder.decode(later.features))
            rounded = len(first) + len(later or ())
        log = EventLog(
            first, later, Rounded(rounded, lambda raw: encoder.decode(encoder.encode(raw)))
        )
        if _REMOVED in self.contents:
            log.remove(read_array(self.contents, _REMOVED))
        return log

    def inherited(self) -> np.ndarray:
        """Where in the task's dataset the events lie that came to an earlier run by update."""
        has_any = _INHERITED in self.contents
        return read_array(self.contents, _INHERITED) if has_any else np.empty(0, int)

    def weights(self) -> Tensors:
        return self._tensors(_WEIGHTS)

    def checkpoint(self) -> Tensors:
        return self._tensors(_CHECKPOINT)

    def snapshot(self) -> Snapshot | None:
        return snapshot_file.read_snapshot(self.contents)

    def head(self) -> Head | None:
        contents, report = self.contents, self.head_report
        if not (self.has_head and report):
            return None
        model: Trees | Network
        if _TREES in contents:
            text, trees = contents.path(_TREES).read_text("utf-8"), contents.meta["trees"]
            model = Trees(text, Recipe(**trees["recipe"]), trees["offset"])
        else:
            model = Network.from_state(self._tensors(_NETWORK))
        if _VALIDATION_SCORES not in contents:  # format 1
            return Head(model)
        return Head(model, read_array(contents, _VALIDATION_SCORES), report["settings"]["alerts"])

    def put_task(self, task: Task, notes: list[str]) -> None:
        task.dataset.write(self.contents)
        write_array(self.contents, "encoded.npy", task.features)
        write_array(self.contents, "hidden.npy", task.split.hidden)
        self.contents.meta |= {"notes": notes, "training": secrets.token_hex(8)}
        self.contents.meta["task"] = {
            "cuts": [task.split.train_end, task.split.val_end, task.split.end],
            "clock": asdict(task.clock),
            "kinds": asdict(task.kinds),
            "edge_encoder": task.edge_encoder.to_json(),
            "node_encoder": task.node_encoder.to_json(),
        }

    def put_holdings(self, holdings: Holdings, task: Task) -> None:
        """What they have beyond the task's own dataset. The snapshot no longer fits, and goes."""
        contents, log, attributes = self.contents, holdings.events, holdings.new_attributes
        contents.meta |= {
            "rounded_events": log.rounded.events,
            "journal_position": holdings.position,
        }
        data = task.dataset
        if len(log) > len(data) or log.nodes is not data.nodes or log.schema != data.schema:
            log.later.write(contents, _ADDED)
        if log.first.labels is not data.labels:
            write_array(contents, _FILLED_LABELS, log.first.labels_or_blanks())
        if len(log.removed):
            write_array(contents, _REMOVED, log.removed)
        holdings.labels.reported.write(contents, _REPORTED)
        if len(attributes.nodes):
            write_array(contents, _DESCRIBED, attributes.nodes)
            write_array(contents, _ATTRIBUTES, attributes.values)
        self._remove_snapshot()

    def put_given_labels(self, given: Labels) -> None:
        given.write(self.contents, _GIVEN)

    def put_parent(self, parent: Parent | None) -> None:
        self.contents.meta["parent"] = parent and asdict(parent)

    def put_inherited(self, positions: np.ndarray) -> None:
        if len(positions):
            write_array(self.contents, _INHERITED, positions)

    def put_weights(self, weights: Tensors) -> None:
        """The snapshot and the head were computed with the old weights, so they go."""
        self._put_tensors(_WEIGHTS, weights)
        self._remove_snapshot()
        self._remove_head()

    def put_epochs(
        self, config: Config, epochs: list[dict[str, float]], best_epoch: int, checkpoint: Tensors
    ) -> None:
        self._put_tensors(_CHECKPOINT, checkpoint)
        self.contents.meta |= {
            "config": asdict(config),
            "epochs": epochs,
            "best_epoch": best_epoch,
            "results": None,
        }

    def put_results(self, results: dict[str, Any], workers: int) -> None:
        self.contents.meta |= {"results": results, "workers": workers}

    def put_snapshot(self, snapshot: Snapshot) -> None:
        snapshot_file.write_snapshot(self.contents, snapshot)

    def put_head(self, head: Head | None, report: dict[str, Any]) -> None:
        self._remove_head()
        self.contents.meta["head"] = report
        if head is None:
            return
        if isinstance(model := head.model, Trees):
            self.contents.write(_TREES, model.text.encode())
            self.contents.meta["trees"] = {"recipe": asdict(model.recipe), "offset": model.offset}
        else:
            self._put_tensors(_NETWORK, model.state_dict())
        if head.validation_scores is not None:
            write_array(self.contents, _VALIDATION_SCORES, head.validation_scores)

    def add_note(self, note: str) -> None:
        self.contents.meta["notes"] = [*self.notes, note]

    def remove_on_failure(self, output: str | os.PathLike[str]) -> None:
        """Tie a file that was just written for the user to this commit: both, or neither."""
        self.contents.undo.callback(Path(output).unlink, missing_ok=True)

    def _remove_snapshot(self) -> None:
        for name in snapshot_file.NAME, _FORMAT_1_MEMORY:
            self.contents.remove(name)

    def _remove_head(self) -> None:
        for name in _NETWORK, _TREES, _VALIDATION_SCORES:
            self.contents.remove(name)

    def _tensors(self, name: str) -> Tensors:
        path = self.contents.path(name)
        tensors = safetensors.torch.load_file(path)
        # A resumed run of format 1 has files of both formats, so each file says which it is.
        with safetensors.safe_open(path, "pt") as file:
            is_format_1 = not file.metadata()
        for old, new in _FORMAT_1_LAYERS.items() if is_format_1 else ():
            tensors = {key.replace(old, new): tensor for key, tensor in tensors.items()}
        return tensors

    def _put_tensors(self, name: str, tensors: Tensors) -> None:
        # Copies, because safetensors refuses tied weights.
        copies = {key: value.detach().to("cpu", copy=True) for key, value in tensors.items()}
        contiguous = {key: value.contiguous() for key, value in copies.items()}
        self.contents.write(name, safetensors.torch.save(contiguous, {"format_version": "2"}))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._folder = path, Folder(path, "run")
        self.exists, self.occupied = self._folder.exists, self._folder.occupied
        self.lock = self._folder.lock

    @classmethod
    def find(cls, run: str | os.PathLike[str]) -> "RunFolder":
        """By its path, or by its name among the default run folders."""
        if not os.fspath(run):
            raise StorageError("The run's name is empty. Give the folder that `train` printed.")
        path, named = Path(run), home() / "runs" / run
        return cls(named if not path.exists() and named.exists() else path)

    @classmethod
    def latest_unfinished(cls, dataset: str | None) -> "RunFolder | None":
        """Among the default run folders, of any dataset or of the one named."""
        manifests = home().glob(f"runs/*/{MANIFEST}")
        for manifest in sorted(manifests, key=lambda path: -path.stat().st_mtime):
            folder = cls(manifest.parent)
            with suppress(StorageError):
                if folder.read(lambda s: s.results is None and dataset in (None, s.dataset_name)):
                    return folder
        return None

    def read[T](self, load: Callable[[StoredRun], T]) -> T:
        return self._folder.read(lambda contents: load(StoredRun(contents)))

    @contextmanager
    def commit(self, *, fresh: bool = False) -> Iterator[StoredRun]:
        """One change, or with `fresh` a new run in place of any other. Needs the lock."""
        with self._folder.commit(fresh=fresh) as contents:
            yield StoredRun(contents)

    def write_log(self, epochs: list[dict[str, float]]) -> None:
        write_beside(self.path / _LOG, "".join(json.dumps(entry) + "\n" for entry in epochs))

    @property
    def replacement_path(self) -> Path:
        return self.path / _REPLACEMENT

    def begin_replacement(self, request: dict[str, Any]) -> None:
        """Record that a new run is about to take this one's place, for `--resume` to find."""
        record = {"replaces": self._checkpoint_file(), "request": request}
        with replacing(self.replacement_path) as scratch:
            scratch.write_text(json.dumps(record, indent=1), encoding="utf-8")

    def replacement(self) -> dict[str, Any] | None:
        """The request of a new run that was stopped before it could take this one's place."""
        with suppress(FileNotFoundError):
            record = json.loads(self.replacement_path.read_bytes())
            if record["replaces"] == self._checkpoint_file():
                return record["request"]
        return None

    def end_replacement(self) -> None:
        with suppress(OSError):
            self.replacement_path.unlink()

    def _checkpoint_file(self) -> str | None:
        """What changes with each epoch. None if the run cannot be read."""
        with suppress(StorageError):
            return self._folder.read(lambda contents: contents.files[_CHECKPOINT]["file"])
        return None
