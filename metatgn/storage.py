"""Folders that change atomically: the form in which datasets and runs are stored.

A folder holds `manifest.json` and the files that it lists. A listed file never changes. A writer
adds new files under new names and then replaces the manifest, so a crash at any point leaves
either the old contents or the new.
"""

import errno
import json
import os
import re
import secrets
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import filelock

from metatgn.errors import MetaTGNError, StorageError, WriteError

Kind = Literal["dataset", "run"]

FORMAT_VERSIONS: dict[Kind, int] = {"dataset": 2, "run": 2}
MANIFEST = "manifest.json"
_LOCK = ".lock"
_LARGE_FILE = 2**21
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
        with _writing(path):
            yield scratch
            _sync(scratch)
            scratch.replace(path)
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_beside(path: Path, text: str) -> None:
    """Write a convenience file after a commit. The change is stored, so a failure only warns."""
    try:
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    except WriteError as error:
        warnings.warn(f"{error} Everything else was stored.", stacklevel=2)


@dataclass
class Contents:
    """One version of a folder: its JSON metadata, and its files by logical name."""

    root: Path
    meta: dict[str, Any] = field(default_factory=dict)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    undo: ExitStack = field(default_factory=ExitStack)
    """What to do outside the folder if the commit of these contents fails."""

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def path(self, name: str) -> Path:
        """Where the file is, once it has matched its checksum. A large one is spared that while it
        has the size and the time of change that it was written with."""
        entry = self.files[name]
        path = self.root / entry["file"]
        if not _OWN_FILE.fullmatch(entry["file"]):
            raise ValueError(f"{path} is not one of its files")
        if not _is_untouched(path, entry) and _checksum(path) != entry["crc32"]:
            raise ValueError(f"{path.name} does not match its checksum")
        return path

    def write(self, name: str, *parts: bytes | memoryview) -> None:
        """Write these bytes, which become the file `name` at the next commit.

        Every stored file is written here, through a Python file, which raises on a short write.
        """
        path, checksum = self.root / _unique(name), 0
        with _writing(path):
            with path.open("wb") as file:
                for part in parts:
                    file.write(part)
                    checksum = zlib.crc32(part, checksum)
            _sync(path)
        self.files[name] = {"file": path.name, "crc32": checksum, "written": _size_and_time(path)}

    def remove(self, name: str) -> None:
        self.files.pop(name, None)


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

    def read[T](self, load: Callable[[Contents], T]) -> T:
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
        with contents.undo:
            try:
                yield contents
                self._write_manifest(contents)
            except WriteError as error:
                raise WriteError(f"{error} The {self.kind} keeps its earlier contents.") from error
            contents.undo.pop_all()
        try:
            _sync_folder(self.root)
        except OSError as error:
            warnings.warn(
                f"The change to {self.root} is stored, but a power cut could still undo it: "
                f"{error.strerror}.",
                stacklevel=1,
            )
        self._sweep()

    def _write_manifest(self, contents: Contents) -> None:
        manifest = {
            "kind": self.kind,
            "format_version": FORMAT_VERSIONS[self.kind],
            "meta": contents.meta,
            "files": contents.files,
        }
        with replacing(self.root / MANIFEST) as scratch:
            scratch.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
            _sync_folder(self.root)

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
        with suppress(OSError):
            own = (path for path in self.root.iterdir() if _OWN_FILE.fullmatch(path.name))
            if unlisted := [path for path in own if path.name not in keep]:
                # Until the disk has the new manifest, the old one must keep its files.
                _sync_folder(self.root)
                for path in unlisted:
                    path.unlink()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


def _unique(name: str) -> str:
    return f"{Path(name).stem}.mtgn-{secrets.token_hex(4)}{Path(name).suffix}"


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    """Make the names of new and renamed files last through a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _size_and_time(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]


def _is_untouched(path: Path, entry: dict[str, Any]) -> bool:
    now = _size_and_time(path)
    return now[0] > _LARGE_FILE and now == entry.get("written")


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value
