"""A file of the user's: plain, compressed, the table inside a zip archive, or held in memory."""

import codecs
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
import pyarrow as pa

from metatgn.errors import InputError
from metatgn.resources import require_memory

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".edges", ".dat", ".jsonl", ".ndjson"}


class File:
    def __init__(self, path: Path, contents: pa.Buffer | None = None) -> None:
        """With `contents`, those are the file's unpacked bytes, and `path` only names it."""
        if contents is None and not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}. Check the path.")
        if path.suffix.lower() in (".npy", ".pkl"):
            raise InputError(f"{path} is in a format that is not read. Save it as CSV or Parquet.")
        self.path, self._contents = path, contents
        packing = path.suffix.lower() if contents is None else ""
        self._zipped, self._compression = packing == ".zip", _COMPRESSIONS.get(packing)

    @property
    def suffix(self) -> str:
        """That of the unpacked file, in lower case."""
        with self._reading():
            unpacked = self.path.with_suffix("") if self._compression else self.path
            return (PurePosixPath(self._member) if self._zipped else unpacked).suffix.lower()

    @property
    def size(self) -> int | None:
        """In bytes, once unpacked. None if that is unknown."""
        if self._compression:
            return None
        return self.path.stat().st_size if self._in_memory is None else len(self._in_memory)

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """The unpacked bytes."""
        with self._reading():
            source = self.path if self._in_memory is None else self._in_memory
            # Not closed here: after an error, pyarrow's reader may still be reading ahead.
            yield pa.input_stream(source, compression=self._compression)

    def array_beside(self, ending: str) -> np.ndarray | None:
        """The NumPy array stored beside the table, under its stem and this `ending`."""
        with self._reading():
            if self._zipped:
                name = f"{PurePosixPath(self._member).with_suffix('')}{ending}"
                with zipfile.ZipFile(self.path) as archive:
                    return _load(archive.open(name), name) if name in archive.namelist() else None
            table = self.path.with_suffix("") if self._compression else self.path
            path = table.with_name(table.stem + ending)
            return _load(path, str(path)) if path.exists() else None

    @property
    def _in_memory(self) -> pa.Buffer | None:
        return self._unzipped if self._zipped else self._contents

    @cached_property
    def _member(self) -> str:
        with zipfile.ZipFile(self.path) as archive:
            paths = [PurePosixPath(i.filename) for i in archive.infolist() if not i.is_dir()]
        paths = [path for path in paths if not path.name.lower().startswith((".", "readme"))]
        tables = [path for path in paths if path.suffix.lower() in _TABLE_SUFFIXES] or paths
        # DyGLib's archives hold the raw table beside the processed one.
        tables = [path for path in tables if path.name.startswith("ml_")] or tables
        if len(tables) != 1:
            raise InputError(f"{self.path} holds {len(tables)} tables. Unpack it and name one.")
        return str(tables[0])

    @cached_property
    def _unzipped(self) -> pa.Buffer:
        with zipfile.ZipFile(self.path) as archive:
            size = archive.getinfo(self._member).file_size
            require_memory(size, f"Unpacking {self.path}", "Unpack it to a file first.")
            return native_copy(archive.open(self._member))

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except PermissionError:
            raise InputError(f"{self.path} cannot be read: permission denied.") from None
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{self.path} is damaged, cut off or not what its extension says ({error}). "
                "Copy or export it again."
            ) from None


def codec(encoding: str) -> str:
    """The plain name of an encoding of text."""
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"--encoding {encoding} is not known. Try utf-16 or cp1252.") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


@contextmanager
def decoding(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Name its encoding with --encoding, such as cp1252 or "
            "utf-16."
        ) from None


def native_copy(stream: IO[bytes]) -> pa.Buffer:
    """The rest of a stream, in memory that pyarrow can free without Python."""
    copy = pa.BufferOutputStream()
    shutil.copyfileobj(stream, copy, 1 << 20)
    return copy.getvalue()


def _load(source: Path | IO[bytes], name: str) -> np.ndarray:
    try:
        array = np.load(source, "r" if isinstance(source, Path) else None, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{name} is not a NumPy array of numbers: {error}") from None
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a two-dimensional array of numbers.")
    return array
