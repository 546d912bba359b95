"""Pads a plan to one of a few shapes, so that a captured step can serve many plans.

A padded plan is a plan like any other, and the kernels know nothing of padding:

- Spare loads come first, and read slot 0. All other row numbers move up behind them.
- Spare updates read row 0, in a last wave of their own. Nothing reads them.
- All updates count as live. Those that are not form a last live wave, whose gradient is zero.
- Spare predictions ask about no node, and spare commits repeat the last.
"""

from typing import Literal, NamedTuple

import numpy as np

from metatgn.memory.plan import Plan

_SMALLEST = 256


class Capacity(NamedTuple):
    predictions: int
    queries: int
    updates: int
    loads: int
    """Also of commits and of events."""

    @classmethod
    def of(cls, plan: Plan, predictions: int) -> "Capacity":
        """The capacity for this plan, whatever plans came before it.

        Shapes decide the order of torch's sums, so a resumed run must choose the same ones.
        """
        updates = _round_up(plan.gaps.shape[0])
        needs = plan.loads.shape[0] + 1, plan.commit_slots.shape[0], plan.events.shape[0], updates
        queries = predictions * plan.query_rows.shape[1]
        return cls(predictions, queries, updates, _round_up(max(needs)))


def _round_up(size: int) -> int:
    return 1 << (max(size, _SMALLEST) - 1).bit_length()


class _Rule(NamedTuple):
    """How one member of a plan is padded."""

    length: int
    fill: int | Literal["last", "position"] = 0
    holds_rows: bool = False
    """Its values are row numbers, which move up behind the spare loads."""
    by_row: bool = False
    """It has an entry for each row, so its entries move up too."""


def _rules(plan: Plan, capacity: Capacity) -> dict[str, _Rule]:
    predictions, queries, updates, loads = capacity

    def lists(prefix: str, count: int, width: int) -> dict[str, _Rule]:
        return {
            f"{prefix}rows": _Rule(count, -1, holds_rows=True),
            f"{prefix}events": _Rule(count),
            f"{prefix}ages": _Rule(count),
            f"{prefix}reader_offsets": _Rule(loads + updates + 1, "last", by_row=True),
            f"{prefix}reader_positions": _Rule(count * width),
        }

    return {
        "loads": _Rule(loads, by_row=True),
        "row_nodes": _Rule(loads + updates, by_row=True),
        # With no commit to repeat, row 0 goes back to slot 0, from which it came.
        "commit_slots": _Rule(loads, "last"),
        "commit_rows": _Rule(loads, "last", holds_rows=True),
        "events": _Rule(loads),
        "update_inputs": _Rule(updates, holds_rows=True),
        "update_event": _Rule(updates),
        "gaps": _Rule(updates),
        "order": _Rule(updates, "position"),
        "waves": _Rule(updates + 1, updates),
        "live_waves": _Rule(updates + 1, updates),
        "update_reader_offsets": _Rule(updates + 1, "last"),
        "update_reader_positions": _Rule(2 * updates),
        "query_nodes": _Rule(predictions, -1),
        "query_rows": _Rule(predictions, holds_rows=True),
        "query_ages": _Rule(predictions),
        "history": _Rule(predictions),
        "terms": _Rule(predictions),
        **lists("neighbor_", queries, plan.neighbor_rows.shape[1]),
        **lists("update_neighbor_", updates, plan.update_neighbor_rows.shape[1]),
    }


def pad(plan: Plan, capacity: Capacity) -> Plan:
    """A plan with the same results, whose shapes and counts depend on `capacity` alone."""
    shift = capacity.loads - plan.loads.shape[0]
    rules = _rules(plan, capacity)
    members: dict[str, object] = {"update_events": capacity.updates}
    for name in Plan._fields:
        if name not in members:
            members[name] = _pad(getattr(plan, name).numpy(), rules[name], shift)
    return Plan.from_arrays(members)


def _pad(values: np.ndarray, rule: _Rule, shift: int) -> np.ndarray:
    padded = np.zeros((rule.length, *values.shape[1:]), values.dtype)
    first = shift if rule.by_row else 0
    end = first + len(values)
    padded[first:end] = np.where(values >= 0, values + shift, values) if rule.holds_rows else values
    if rule.fill == "position":
        padded[end:] = np.arange(end, rule.length)
    elif rule.fill:
        padded[end:] = padded[end - 1] if rule.fill == "last" else rule.fill
    return padded
