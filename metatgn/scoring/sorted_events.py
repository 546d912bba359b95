"""The events of a timeline, in time order. Late ones move into their places."""

from typing import Literal

import numpy as np

from metatgn.feed import as_slice
from metatgn.memory.counting import CountedEvents
from metatgn.memory.state import State, as_rows
from metatgn.task import Task


class SortedEvents:
    """The columns are `src`, `dst`, `time`, `kind`, and `event`, the number in order of arrival."""

    def __init__(
        self, task: Task, columns: dict[str, np.ndarray], size: int, forgotten: np.ndarray
    ) -> None:
        self._kinds, self._undirected = task.kinds, task.dataset.schema.undirected
        self._columns, self._size = columns, size
        self.nodes = len(task.dataset.nodes)
        """Every end is a lower number."""
        self._forgotten = forgotten
        """The positions of the events that update no state."""
        self._first: dict[str, np.ndarray] = {}
        self._self_loops: int | None = None

    @classmethod
    def of(
        cls, task: Task, end: int | None, only: np.ndarray | None, excluded: np.ndarray | None
    ) -> "SortedEvents":
        """The arguments are those of `Timeline`."""
        data, rows = task.dataset, slice(end) if only is None else as_slice(only)
        forgotten = np.arange(len(data)) < task.split.train_end
        forgotten[task.training] = False
        if excluded is not None:
            forgotten[excluded] = True
        columns = {
            "src": data.src[rows],
            "dst": data.dst[rows],
            "time": data.time[rows],
            "kind": task.event_kinds[rows],
            "event": np.arange(len(data), dtype=np.int32)[rows],
        }
        return cls(task, columns, len(columns["time"]), np.flatnonzero(forgotten[rows]))

    def state(self) -> State:
        return State.of(
            [self._forgotten, *(self[name] for name in self._columns)],
            size=self._size,
            types={name: column.dtype.name for name, column in self._columns.items()},
            nodes=self.nodes,
            self_loops=self.self_loops,
        )

    @classmethod
    def restored(cls, task: Task, state: State) -> "SortedEvents":
        types, (forgotten, *rooms) = state.facts["types"], state.rooms()
        columns = {
            name: as_rows(room, types[name], 1)[:, 0]
            for name, room in zip(types, rooms, strict=True)
        }
        events = cls(task, columns, state.facts["size"], forgotten[: state.sizes[0]].view(np.int64))
        events.nodes, events._self_loops = state.facts["nodes"], state.facts["self_loops"]
        return events

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, column: str) -> np.ndarray:
        return self._columns[column][: self._size]

    @property
    def counted(self) -> CountedEvents:
        return CountedEvents(self["src"], self["dst"], self["time"], self["kind"])

    @property
    def self_loops(self) -> int:
        if self._self_loops is None:
            self._self_loops = int((self["src"] == self["dst"]).sum())
        return self._self_loops

    def count_before(self, time: float) -> int:
        times = self["time"]
        if times.dtype.kind == "i" and isinstance(time, float):
            time = int(np.clip(np.ceil(time), -9e18, 9e18))  # Or every time would be converted.
        return int(np.searchsorted(times, time))

    def remembered(self, skipped: int, end: int) -> slice | np.ndarray:
        """The positions before `end` of the events that update states, but for the first few."""
        forgotten = self._forgotten
        passed = int(np.searchsorted(forgotten - np.arange(len(forgotten)), skipped, "right"))
        start, gaps = skipped + passed, forgotten[passed : np.searchsorted(forgotten, end)]
        return np.delete(np.arange(start, end), gaps - start) if len(gaps) else slice(start, end)

    def seen(self, side: Literal["src", "dst"], time: float) -> np.ndarray:
        """The sources of any events before `time`, or the destinations of targets."""
        return np.flatnonzero(self._first_times(side) < time).astype(np.int32)

    def have_events(self, nodes: np.ndarray) -> np.ndarray:
        """Of any kind, at either end and at any time."""
        first = self._first_times("any")
        return (nodes < len(first)) & (first.take(nodes, mode="clip") <= self["time"][-1])

    def pairs_before(
        self, time: float, sources: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the targets before `time`, both ways round if undirected: all of them, or
        those of some `sources`."""
        end, found = self.count_before(time), []
        for first, second in [("src", "dst"), ("dst", "src")][: 1 + self._undirected]:
            src = self[first][:end]
            rows = np.arange(end) if sources is None else np.flatnonzero(np.isin(src, sources))
            rows = rows[self._kinds.is_target(self["kind"][rows])]
            found.append((src[rows], self[second][rows]))
        src, dst = map(np.concatenate, zip(*found, strict=True))
        return src, dst

    def make_times_real(self) -> None:
        self._columns["time"], self._first = self["time"].astype(np.float64), {}

    def insert(self, **new: np.ndarray) -> int:
        """Take columns in any order. Each event follows the known ones of its time. Returns the
        first position that has changed."""
        known, time = self._size, new["time"]
        first = int(np.searchsorted(self["time"], time.min(), "right"))
        moved = self._forgotten[np.searchsorted(self._forgotten, first) :]
        moved += np.searchsorted(np.sort(time), self["time"][moved])
        end = known + len(time)
        for name, values in new.items():
            if end > len(self._columns[name]):
                self._columns[name] = np.pad(self[name], (0, len(values) + known // 4))
            self._columns[name][known:end] = values
        self._self_loops = self.self_loops + int((new["src"] == new["dst"]).sum())
        self._size = end
        for side in self._first:
            self._note_first(side, known)
        if end - first > 1:
            order = np.argsort(self["time"][first:], stable=True)
            for name in new:
                self[name][first:] = self[name][first:][order]
        return first

    def delete(self, positions: np.ndarray) -> None:
        kept = np.setdiff1d(self._forgotten, positions)
        self._forgotten = kept - np.searchsorted(positions, kept)
        self._columns = {name: np.delete(self[name], positions) for name in self._columns}
        self._size, self._first, self._self_loops = self._size - len(positions), {}, None

    def _first_times(self, side: str) -> np.ndarray:
        if side not in self._first:
            self._first[side] = self["time"][:0]
            self._note_first(side, 0)
        return self._first[side]

    def _note_first(self, side: str, start: int) -> None:
        """Bring the time of each node's first event up to date with the events from `start` on."""
        is_counted = self._kinds.is_target(self["kind"][start:]) if side == "dst" else slice(None)
        time = self["time"][start:][is_counted]
        never = np.inf if time.dtype.kind == "f" else np.iinfo(time.dtype).max
        for end in ("src", "dst") if self._undirected or side == "any" else (side,):
            nodes, first = self[end][start:][is_counted], self._first[side]
            if (missing := nodes.max(initial=0) + 1 - len(first)) > 0:
                room = np.full(missing + len(first) // 8, never, time.dtype)
                self._first[side] = first = np.concatenate([first, room])
            np.minimum.at(first, nodes, time)
