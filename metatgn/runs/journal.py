"""A run's journal: every change to what it holds, in SQLite, which several processes can share."""

import os
import sqlite3
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

import pyarrow as pa

from metatgn.errors import StorageError, WriteError

FILE = "journal.sqlite"
_SET_UP = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 16777216;
    CREATE TABLE IF NOT EXISTS entries (
        position INTEGER PRIMARY KEY, training TEXT, kind TEXT, crc32 INTEGER, arrow BLOB
    );
    CREATE TABLE IF NOT EXISTS taken_over (training TEXT PRIMARY KEY, position INTEGER);
"""

type Kind = Literal["events", "filled", "labels", "attributes", "removed"]


class Entry(NamedTuple):
    kind: Kind
    table: pa.Table
    training: str
    """The id of the training whose run wrote it. A folder keeps its journal through several."""


class Journal:
    """Entries have rising positions from 1, and are never changed or deleted."""

    def __init__(self, folder: Path) -> None:
        self.path, self.wait = folder / FILE, 60.0
        """A writer waits so many seconds for another."""
        self._connection: sqlite3.Connection | None = None
        self._file: os.stat_result | None = None

    def create(self) -> None:
        """Make the file, if there is none. Otherwise the first write does."""
        with closing(self), self.writing():
            pass

    def last_position(self) -> int:
        rows = self._select("SELECT max(position) FROM entries")
        return (rows and rows[0][0]) or 0

    def after(self, position: int) -> tuple[list[Entry], int]:
        """The entries that follow this position, and the last one's."""
        entries = []
        for row in self._select("SELECT * FROM entries WHERE position > ? ORDER BY 1", position):
            position, training, kind, checksum, arrow = row
            if zlib.crc32(arrow) != checksum:
                raise self._damaged(f"entry {position} does not match its checksum")
            entries.append(Entry(kind, pa.ipc.open_stream(arrow).read_all(), training))
        return entries, position

    def taken_over(self, training: str) -> int:
        """How far this training's run has taken over the journal of the one that it came from."""
        rows = self._select("SELECT position FROM taken_over WHERE training = ?", training)
        return rows[0][0] if rows else 0

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer. What is written within is on the disk, whole, once this has ended."""
        with self._explained(writing=True):
            connection = self._connected()
            connection.execute("BEGIN IMMEDIATE")
            try:
                yield
                connection.execute("COMMIT")
            finally:
                with suppress(sqlite3.Error):
                    connection.rollback()

    def append(self, entries: Iterable[Entry], position: int) -> int:
        """Within `writing`, put entries after the last position. Returns the new last one."""
        for kind, table, training in entries:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            position, arrow = position + 1, memoryview(sink.getvalue())
            row = position, training, kind, zlib.crc32(arrow), arrow
            self._connected().execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", row)
        return position

    def note_taken_over(self, training: str, position: int) -> None:
        self._connected().execute("REPLACE INTO taken_over VALUES (?, ?)", (training, position))

    def is_same_as(self, other: "Journal") -> bool:
        """Whether both have written to one file, under whatever name."""
        return bool(self._file and other._file and os.path.samestat(self._file, other._file))

    def close(self) -> None:
        """It opens again when it is next used."""
        if self._connection:
            self._close()
        self._connection = None

    def _select(self, query: str, *values: object) -> list[tuple]:
        if not (self._connection or self.path.exists()):
            return []
        with self._explained(writing=False):
            try:
                return self._connected().execute(query, values).fetchall()
            except sqlite3.OperationalError:
                log = Path(f"{self.path}-wal")
                if self._connection or (log.exists() and log.stat().st_size):
                    raise
            # Even a reader makes two files, which a full or read-only disk refuses. But nobody
            # can write there either.
            address = f"{self.path.absolute().as_uri()}?immutable=1"
            with closing(sqlite3.connect(address, uri=True)) as frozen:
                return frozen.execute(query, values).fetchall()

    def _connected(self) -> sqlite3.Connection:
        if self._connection:
            return self._connection
        connection = sqlite3.connect(
            self.path, timeout=self.wait, isolation_level=None, check_same_thread=False
        )
        self._close = weakref.finalize(self, connection.close)
        try:
            connection.executescript(_SET_UP)
        except sqlite3.Error:
            self._close()
            raise
        self._connection, self._file = connection, self.path.stat()
        return connection

    @contextmanager
    def _explained(self, writing: bool) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise StorageError(
                    f"Another process is writing the run {self.path.parent}. Try again later."
                ) from None
            if not writing:
                raise StorageError(f"Cannot read {self.path}: {error}.") from error
            raise WriteError(
                f"Cannot write {self.path}: {error}. The run keeps its earlier contents."
            ) from error
        except sqlite3.DatabaseError as error:
            raise self._damaged(str(error)) from error

    def _damaged(self, cause: str) -> StorageError:
        return StorageError(f"The journal {self.path} is damaged: {cause}. Restore it.")
