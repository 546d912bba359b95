"""Folders that change atomically: the form in which datasets and runs are stored.

A folder holds `manifest.json` and the files that it lists. A listed file never changes. A writer
adds new files under new names and then replaces the manifest, so a crash at any point leaves
either the old contents or the new.
"""

import json
import os
import re
import secrets
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

import filelock

from metatgn.errors import MetaTGNError, StorageError

Kind = Literal["dataset", "run"]
T = TypeVar("T")

FORMAT_VERSIONS: dict[Kind, int] = {"dataset": 1, "run": 1}
MANIFEST = "manifest.json"
_LOCK = ".lock"
_OWN_FILE = re.compile(r"[\w-]+\.mtgn-[0-9a-f]{8}\.\w+")


def home() -> Path:
    """The folder of prepared datasets and default runs."""
    if folder := os.environ.get("METATGN_HOME"):
        return Path(folder)
    import platformdirs  # Late, so that a machine without it can still run benchmarks/gpu_check.sh.

    return Path(platformdirs.user_data_dir("metatgn"))


def check_writable(path: Path, force: bool) -> None:
    if path.is_dir():
        raise StorageError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not force:
        raise StorageError(f"{path} exists. Choose another name, or pass --force to replace it.")
    if not path.parent.is_dir():
        raise StorageError(f"Cannot write {path}: the folder {path.parent} does not exist.")


@contextmanager
def replacing(path: Path, *, force: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends without an error."""
    check_writable(path, force)
    scratch = path.with_name(_unique(f"partial{path.suffix or '.tmp'}"))
    try:
        yield scratch
        _sync(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@dataclass
class Contents:
    """One version of a folder: its JSON metadata, and its files by logical name."""

    root: Path
    meta: dict[str, Any] = field(default_factory=dict)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def path(self, name: str) -> Path:
        """Where the file is, once it has matched its checksum."""
        path = self.root / self.files[name]["file"]
        if not _OWN_FILE.fullmatch(self.files[name]["file"]):
            raise ValueError(f"{path} is not one of its files")
        if _checksum(path) != self.files[name]["crc32"]:
            raise ValueError(f"{path.name} does not match its checksum")
        return path

    def create(self, name: str) -> Path:
        """A fresh path to write, which becomes the file `name` at the next commit."""
        self.files[name] = {"file": _unique(name)}
        return self.root / self.files[name]["file"]


@dataclass(frozen=True)
class Folder:
    """A dataset or a run on disk."""

    root: Path
    kind: Kind

    def exists(self) -> bool:
        return (self.root / MANIFEST).exists()

    def occupied(self) -> bool:
        """Whether anything is at this path, other than what an interrupted writer left."""
        if not self.root.is_dir():
            return self.root.exists()
        names = (path.name for path in self.root.iterdir())
        return any(name != _LOCK and not _OWN_FILE.fullmatch(name) for name in names)

    def read(self, load: Callable[[Contents], T]) -> T:
        """Apply `load` to the current contents. Takes no lock and writes nothing."""
        while True:
            contents = self._contents()
            try:
                return load(contents)
            except MetaTGNError:
                raise
            except (FileNotFoundError, KeyError, ValueError) as error:
                # A writer may have committed and removed the files in the meantime.
                if self._contents().files == contents.files:
                    raise self._damaged(error) from error

    @contextmanager
    def lock(self, *, wait: float = 60, create: bool = True) -> Iterator[None]:
        """Be the only writer. On the way out, remove whatever no commit accounts for."""
        if not create:
            self._contents()
        created = not self.root.exists()
        self.root.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.root / _LOCK, timeout=wait)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise StorageError(
                f"Another process is writing the {self.kind} {self.root}. Wait for it to end."
            ) from None
        try:
            yield
        finally:
            self._sweep()
            if created and not self.exists():
                with suppress(OSError):
                    (self.root / _LOCK).unlink(missing_ok=True)
                    self.root.rmdir()
            lock.release()

    @contextmanager
    def commit(self, *, fresh: bool = False) -> Iterator[Contents]:
        """Edit the contents, or with `fresh` start them anew, as one change. Needs the lock."""
        contents = Contents(self.root) if fresh else self._contents()
        yield contents
        for entry in contents.files.values():
            if "crc32" not in entry:
                _sync(self.root / entry["file"])
                entry["crc32"] = _checksum(self.root / entry["file"])
        manifest = {
            "kind": self.kind,
            "format_version": FORMAT_VERSIONS[self.kind],
            "meta": contents.meta,
            "files": contents.files,
        }
        with replacing(self.root / MANIFEST) as scratch:
            scratch.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        self._sweep()

    def _contents(self) -> Contents:
        if not self.exists():
            raise StorageError(f"There is no {self.kind} at {self.root}: it has no {MANIFEST}.")
        try:
            manifest = json.loads((self.root / MANIFEST).read_text(encoding="utf-8"))
            kind, version = manifest["kind"], manifest["format_version"]
            if kind != self.kind:
                raise StorageError(f"{self.root} holds a {kind}, not a {self.kind}.")
            if version > FORMAT_VERSIONS[self.kind]:
                raise StorageError(
                    f"The {kind} {self.root} has format version {version}, newer than this "
                    f"release reads ({FORMAT_VERSIONS[self.kind]}). Upgrade metatgn."
                )
            return Contents(self.root, dict(manifest["meta"]), dict(manifest["files"]))
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged(f"{MANIFEST} cannot be read") from error

    def _damaged(self, cause: object) -> StorageError:
        return StorageError(
            f"The {self.kind} {self.root} is damaged: {cause}. Restore it or make it again."
        )

    def _sweep(self) -> None:
        try:
            listed = self._contents().files.values() if self.exists() else []
        except StorageError:
            return
        keep = {entry["file"] for entry in listed}
        for path in self.root.iterdir():
            if _OWN_FILE.fullmatch(path.name) and path.name not in keep:
                with suppress(OSError):
                    path.unlink()


def _unique(name: str) -> str:
    return f"{Path(name).stem}.mtgn-{secrets.token_hex(4)}{Path(name).suffix}"


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value
