"""A pass's negatives as a table, so that another tool, or a later run, can face the same ones."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data import Source
from metatgn.data.cells import coded, refuse
from metatgn.data.ids import canonical
from metatgn.data.nodes import Side
from metatgn.data.sources import open_table
from metatgn.errors import InputError
from metatgn.evaluation.candidates import FixedNegatives
from metatgn.evaluation.passes import EvaluationPass
from metatgn.task.negatives import NONE, pair_keys, tie_numbers

_COLUMNS = "event", "dst", "src", "true_dst", "use"
_OTHER_DATA = "The file seems to be made for other data, or for another --split."


def negatives_tables(
    one_pass: EvaluationPass, candidates: int | Literal["all"] | None
) -> Iterator[pa.Table]:
    """Each event's one negative for AP, and then any that it is ranked among."""
    data = one_pass.task.dataset
    negative_src, negative_dst, _ = one_pass.negatives
    has_other_sources = one_pass.has_other_sources

    def table(events: np.ndarray, src: np.ndarray, dst: np.ndarray, use: str) -> pa.Table:
        ids = data.nodes.ids
        columns = {"event": events, "dst": data.nodes.ids_or_blanks(dst)}
        if has_other_sources:
            columns["src"] = ids(src)
        columns["true_dst"] = ids(data.dst[events])
        if candidates is not None:
            columns["use"] = pa.repeat(use, len(events))
        return pa.table(columns)

    yield table(one_pass.events, negative_src, negative_dst, "pair")
    if candidates is not None:
        draw = one_pass.false_destinations(None if candidates == "all" else candidates)
        for rows, events in one_pass.blocks(draw.width):
            false, _ = draw(rows)
            row, column = np.nonzero(false != NONE)
            yield table(events[row], data.src[events[row]], false[row, column], "rank")


def with_negatives_from(source: Source, one_pass: EvaluationPass) -> EvaluationPass:
    """The same pass, against the negatives of a table."""
    table, data = _NegativesTable(source, one_pass), one_pass.task.dataset
    rows = table.rows_of_pass()
    events = one_pass.events[rows]
    own_src, dst = data.src[events], table.nodes("dst", "dst")
    src = table.nodes("src", "src")
    src = np.where(src == NONE, own_src, src)
    true_dst = table.nodes("true_dst", "dst")
    is_wrong = (true_dst != NONE) & (true_dst != data.dst[events])
    table.refuse("true_dst", is_wrong, f"is not where that event went. {_OTHER_DATA}")

    is_pair, is_ranked = table.uses(rows)
    is_ranked &= dst != NONE
    table.refuse("src", is_ranked & (src != own_src), "is another source, so it cannot be ranked.")
    # The published protocol does not keep an event's one negative from being true.
    must_be_false = is_ranked | (one_pass.protocol == "strict")
    is_true = must_be_false & _occur(one_pass, rows, src, dst)
    table.refuse("dst", is_true, f"is a true destination at that event's time. {_OTHER_DATA}")

    found = np.bincount(rows[is_pair], minlength=len(one_pass.events))
    for row in np.flatnonzero(found != 1)[:1]:
        raise InputError(
            f"{table.title} must give each event one negative for AP, and gives {found[row]} for "
            f"event {one_pass.events[row]}. An event that has none needs a row with a blank dst."
        )
    if (dst[is_pair] == NONE).all():
        raise InputError(f"{table.title} lists no negative.")
    by_event = np.flatnonzero(is_pair)[np.argsort(rows[is_pair])]
    ranked, counts = np.unique(pair_keys(rows[is_ranked], dst[is_ranked]), return_counts=True)
    for key in ranked[counts > 1][:1]:
        event = one_pass.events[key >> 32]
        raise InputError(f"{table.title} lists a negative of event {event} twice. Remove one.")
    return replace(one_pass, fixed=FixedNegatives(src[by_event], dst[by_event], ranked))


def _occur(
    one_pass: EvaluationPass, rows: np.ndarray, src: np.ndarray, dst: np.ndarray
) -> np.ndarray:
    """Whether each pair is a true event at the time of its row of the pass."""
    data, events = one_pass.task.dataset, one_pass.events
    ties = tie_numbers(data.time[events])
    baskets, basket_of = np.unique(pair_keys(ties, data.src[events]), return_inverse=True)
    wanted = pair_keys(ties[rows], src)
    basket = np.searchsorted(baskets, wanted).clip(max=len(baskets) - 1)
    true_pairs, pairs = np.sort(pair_keys(basket_of, data.dst[events])), pair_keys(basket, dst)
    is_true = true_pairs.take(np.searchsorted(true_pairs, pairs), mode="clip") == pairs
    return is_true & (baskets[basket] == wanted)


class _NegativesTable:
    """The columns as numbers. An error names the row and the column."""

    def __init__(self, source: Source, one_pass: EvaluationPass) -> None:
        self._pass, self._table = one_pass, open_table(source, {"event", "dst"})
        self.title = self._table.title
        self._names = {name: found for name in _COLUMNS if (found := self._table.find(name))}
        for name in sorted({"event", "dst"} - self._names.keys()):
            fix = "It needs event and dst, as --save-negatives writes them."
            raise self._table.missing(f"column {name}", fix)
        self._cells = self._table.read([*self._names.values()])

    def refuse(self, name: str, bad: np.ndarray, problem: str) -> None:
        if bad.any():
            with self._table.locating_errors(self._names[name]):
                refuse(bad, self._column(name), problem)

    def rows_of_pass(self) -> np.ndarray:
        events = self._pass.events
        codes, values = coded(self._column("event"))
        listed = pa.array(events).cast(values.type)
        rows = pc.index_in(canonical(values), listed).fill_null(-1).to_numpy()[codes]
        span = f"{events[0]} to {events[-1]}"
        self.refuse("event", rows < 0, f"is not among this split's events, {span}. {_OTHER_DATA}")
        return rows

    def nodes(self, name: str, side: Side) -> np.ndarray:
        """`NONE` where the cell is blank, or there is no such column."""
        if name not in self._names:
            return np.full(len(self._cells), NONE, np.int32)
        codes, values = coded(self._column(name))
        is_filled = pc.binary_length(values).to_numpy() > 0
        known = self._pass.task.dataset.nodes
        of_values = np.full(len(values), NONE, np.int32)
        of_values[is_filled], _ = known.number(values.filter(is_filled), side)
        numbers = of_values[codes]
        self.refuse(name, numbers >= len(known), f"is not a {side} of this run. {_OTHER_DATA}")
        return numbers

    def uses(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which rows are an event's one negative for AP, and which are to be ranked."""
        if "use" not in self._names:
            is_first = np.zeros(len(rows), bool)
            is_first[np.unique(rows, return_index=True)[1]] = True
            return is_first, np.full(len(rows), not is_first.all())
        codes, values = coded(self._column("use"))
        uses = pc.index_in(pc.utf8_lower(values), pa.array(["pair", "rank"], values.type))
        use = uses.fill_null(-1).to_numpy()[codes]
        self.refuse("use", use < 0, "is neither pair nor rank.")
        return use == 0, use == 1

    def _column(self, name: str) -> pa.ChunkedArray:
        return self._cells[self._names[name]]
