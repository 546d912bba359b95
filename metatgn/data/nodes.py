"""The table between the user's ids and node numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import repeat
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data.cells import TEXT, BadCell, Coded
from metatgn.data.ids import canonical, read_id_column, without_decimals
from metatgn.data.limits import check_limit
from metatgn.data.parallel import run_all
from metatgn.data.tables import to_arrow
from metatgn.errors import InputError

Side = Literal["src", "dst"]

_SCANS = 8
"""So many ids are searched for in a block before it gets an index."""
_FEW = 64
"""So many ids are looked up sooner one by one, as a table that keeps growing must be joined."""


@dataclass(frozen=True, eq=False)
class _Block:
    """Consecutive nodes from `start` on. A key is a side mark followed by the id."""

    start: int
    keys: pa.Array
    _scanned: list[str] = field(default_factory=list)

    def find(self, key: str) -> int | None:
        """A few searches are quickest as scans. A stream makes many, and they repay the index."""
        if len(self._scanned) >= _SCANS:
            return self.index.get(key)
        self._scanned.append(key)
        place = pc.index(self.keys, key).as_py()
        return None if place < 0 else self.start + place

    @cached_property
    def index(self) -> dict[str, int]:
        numbers = range(self.start, self.start + len(self.keys))
        index = dict(zip(self.keys.to_numpy(zero_copy_only=False), numbers, strict=True))
        # Format 1 stored ids as typed, and 14,0 may be a code. Their plain forms find them too.
        plain = _canonical_keys(self.keys)
        if plain is not self.keys:
            for position in np.flatnonzero(pc.not_equal(plain, self.keys)):
                index.setdefault(plain[position].as_py(), self.start + int(position))
        return index


@dataclass(frozen=True, eq=False)
class Nodes:
    """An immutable id table. When `bipartite`, sources and destinations are separate id spaces.

    An extended table shares its blocks, and their indices, with the one it came from. Each block
    is at least twice the size of the next, so a new node is cheap however many there are.
    """

    bipartite: bool = False
    _blocks: tuple[_Block, ...] = ()

    def __len__(self) -> int:
        return sum(len(block.keys) for block in self._blocks)

    @classmethod
    def from_table(cls, table: pa.Table, bipartite: bool) -> "Nodes":
        """The inverse of `to_table`."""
        keys = _keys(table["id"].combine_chunks(), table["is_destination"].to_numpy())
        return cls(bipartite, (_Block(0, keys),))

    @classmethod
    def numbered(cls, count: int) -> "Nodes":
        """Nodes whose ids are their own numbers."""
        table = pa.table({"id": np.arange(count), "is_destination": np.zeros(count, bool)})
        return cls.from_table(table, bipartite=False)

    def to_table(self) -> pa.Table:
        ids = pc.utf8_slice_codeunits(self._all_keys, 1)
        return pa.table({"id": ids, "is_destination": self.is_destination})

    @cached_property
    def is_destination(self) -> np.ndarray:
        """For each node, whether it is in the destinations' id space. All False in one space."""
        return pc.starts_with(self._all_keys, "d").to_numpy(zero_copy_only=False)

    def ids(self, numbers: np.ndarray | Sequence[int]) -> pa.Array:
        """The ids of these nodes, as they were typed."""
        numbers = np.asarray(numbers, np.int64)
        if len(numbers) <= _FEW:
            return pa.array([self._key(number)[1:] for number in numbers.tolist()], pa.string())
        return pc.utf8_slice_codeunits(self._all_keys.take(numbers), 1).cast(pa.string())

    def ids_or_blanks(self, numbers: np.ndarray) -> pa.Array:
        """The same, with a null for each -1."""
        return pc.if_else(numbers < 0, None, self.ids(numbers.clip(min=0)))

    def number(self, ids: Any, side: Side) -> tuple[np.ndarray, "Nodes"]:
        """The numbers of `ids`, a list or an array, and the table extended by the unknown ones."""
        try:
            codes, values = read_id_column(to_arrow(ids))
        except BadCell as error:
            raise InputError(f"Id number {error.index + 1}: {error}") from None
        numbers, nodes = self._number(values, np.full(len(values), side == "dst"))
        return numbers[codes], nodes

    def known(self, ids: Sequence[str], side: Side) -> np.ndarray | None:
        """The numbers of a few ids, if the table has all of them just as they are written."""
        mark, numbers = "d" if side == "dst" and self.bipartite else "s", []
        for key in (mark + name for name in ids):
            found = (block.find(key) for block in self._blocks)
            numbers.append(next((number for number in found if number is not None), None))
        if None in numbers:
            return None
        return np.array(numbers, np.int32)

    def find(self, other: "Nodes", numbers: np.ndarray) -> np.ndarray:
        """The numbers here of some nodes of another table, by id and side, or -1."""
        found, _ = self.number_like(other, numbers)
        return np.where(found < len(self), found, -1)

    def number_like(self, other: "Nodes", numbers: np.ndarray) -> tuple[np.ndarray, "Nodes"]:
        """The same, with this table extended by those that it lacks."""
        return self._number(other.ids(numbers), other.is_destination[numbers])

    def number_events(
        self, src: Coded, dst: Coded, order: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, "Nodes"]:
        """Number both ends of events. New nodes follow their first appearance along `order`."""
        count = len(src.codes)
        positions = np.arange(count, dtype=np.int32)

        def first_positions(end: Coded) -> np.ndarray:
            first = np.full(len(end.values), count, np.int32)
            np.minimum.at(first, end.codes if order is None else end.codes.take(order), positions)
            return first

        firsts = run_all([partial(first_positions, end) for end in (src, dst)], count)
        arrival = np.argsort(np.concatenate([2 * firsts[0], 2 * firsts[1] + 1]))
        ids = pa.concat_arrays([src.values, dst.values]).take(arrival)
        numbers = np.empty(len(arrival), np.int32)
        numbers[arrival], nodes = self._number(ids, arrival >= len(src.values))
        ends = (numbers, src.codes), (numbers[len(src.values) :], dst.codes)
        taken: list[Any] = run_all([partial(np.take, *end) for end in ends], count)
        return taken[0], taken[1], nodes

    @cached_property
    def _all_keys(self) -> pa.Array:
        keys = [block.keys for block in self._blocks] or [pa.array([], TEXT)]
        return keys[0] if len(keys) == 1 else pa.concat_arrays(keys)

    def _key(self, number: int) -> str:
        block = next(block for block in reversed(self._blocks) if block.start <= number)
        return block.keys[number - block.start].as_py()

    def _number(self, ids: pa.Array, is_destination: np.ndarray) -> tuple[np.ndarray, "Nodes"]:
        keys = _keys(ids, is_destination & self.bipartite)
        numbers = self._find(keys)
        unknown = np.flatnonzero(numbers < 0)
        if len(unknown) and (plain := canonical(ids)) is not ids:
            keys = _keys(plain, is_destination & self.bipartite)
            numbers[unknown] = self._find(keys.take(unknown))
            unknown = np.flatnonzero(numbers < 0)
        if not len(unknown):
            return numbers, self

        new = keys.take(unknown).dictionary_encode()
        check_limit("nodes", len(self) + len(new.dictionary), "The dataset")
        numbers[unknown] = len(self) + new.indices.to_numpy()
        blocks, last = list(self._blocks), _Block(len(self), new.dictionary)
        while blocks and len(blocks[-1].keys) < 2 * len(last.keys):
            before = blocks.pop()
            last = _Block(before.start, pa.concat_arrays([before.keys, last.keys]))
        return numbers, Nodes(self.bipartite, (*blocks, last))

    def _find(self, keys: pa.Array) -> np.ndarray:
        """The number of each key, or -1."""
        numbers = np.full(len(keys), -1, np.int32)
        if self._blocks:
            wanted = keys.to_numpy(zero_copy_only=False)
            for block in self._blocks:
                unknown = np.flatnonzero(numbers < 0)
                found = map(block.index.get, wanted[unknown], repeat(-1))
                numbers[unknown] = np.fromiter(found, np.int32, len(unknown))
        return numbers


def _canonical_keys(keys: pa.Array) -> pa.Array:
    ids = pc.utf8_slice_codeunits(keys, 1)
    plain = without_decimals(canonical(ids))
    if plain is ids:
        return keys
    return _keys(plain, pc.starts_with(keys, "d").to_numpy(zero_copy_only=False))


def _keys(ids: pa.Array, is_destination: np.ndarray) -> pa.Array:
    marks = pa.array(["s", "d"], TEXT).take(is_destination.astype(np.int8))
    return pc.binary_join_element_wise(marks, ids.cast(TEXT), pa.scalar("", TEXT))
