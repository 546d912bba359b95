"""A timeline's snapshot as one file. It is mapped, so opening it reads only what is then used."""

import mmap
import os
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from metatgn import _core
from metatgn.memory.state import State
from metatgn.scoring import Snapshot
from metatgn.storage import Contents

NAME = "snapshot.bin"
_ALIGNMENT = 64
_LEAST_ROOM, _MOST_ROOM = 2**12, 2**24


class _OpenFile:
    """It stays readable after a later snapshot has taken its place."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def private_copy(self) -> np.ndarray:
        return np.frombuffer(mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_COPY), np.uint8)


@dataclass(frozen=True)
class _MappedState(State):
    file: _OpenFile
    places: list[slice]

    def rooms(self) -> list[np.ndarray]:
        whole = self.file.private_copy()
        return [whole[place] for place in self.places]


def write_snapshot(contents: Contents, snapshot: Snapshot) -> None:
    """Zeros follow each array, so that it can grow for a while without being copied."""
    pieces: list[bytes | memoryview] = []
    parts, end = {}, 0
    for name, state in snapshot.items():
        places = []
        for array in state.arrays:
            spare = min(_LEAST_ROOM + len(array) // 8, _MOST_ROOM)
            spare += -(len(array) + spare) % _ALIGNMENT
            pieces += [array.data, bytes(spare)]
            start, end = end, end + len(array) + spare
            places.append([start, end])
        parts[name] = {"facts": state.facts, "sizes": state.sizes, "places": places}
    contents.write(NAME, *pieces)
    contents.meta["snapshot"] = {"layout": _core.STATE_LAYOUT, "parts": parts}


def read_snapshot(contents: Contents) -> Snapshot | None:
    """None if there is none that this version can use. The events then give the same state."""
    if NAME not in contents or contents.meta["snapshot"]["layout"] != _core.STATE_LAYOUT:
        return None
    file, snapshot = _OpenFile(contents.path(NAME)), dict[str, State]()
    whole = file.private_copy()
    for name, part in contents.meta["snapshot"]["parts"].items():
        places = [slice(*place) for place in part["places"]]
        arrays = [whole[place][:size] for place, size in zip(places, part["sizes"], strict=True)]
        snapshot[name] = _MappedState(part["facts"], arrays, file, places)
    return snapshot
