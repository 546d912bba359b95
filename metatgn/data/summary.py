"""What a dataset holds, and what became of each column of its table."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data.dataset import Dataset
from metatgn.data.encoder import ONE_HOT_CATEGORIES
from metatgn.data.ordering import quantile_cuts
from metatgn.data.schema import Column
from metatgn.data.writing import readable_times

_KINDS_SHOWN = 12
_MOST_RANGES = 64
"""More features than these are a vector, and get one line together."""


@dataclass(frozen=True)
class Summary:
    """`ties` counts events at the time of the one before, `repeats` those whose pair came before,
    and `shared_ids` the ids that occur both as a source and as a destination."""

    name: str
    events: int
    nodes: int
    edge_features: int
    node_features: int
    bipartite: bool
    sources: int
    destinations: int
    shared_ids: int
    first_time: str | float
    last_time: str | float
    ties: int
    repeats: int
    self_loops: int
    splits: dict[str, int]
    skipped: int
    skipped_incomplete: int
    columns: dict[str, str]
    node_columns: dict[str, str]
    notes: list[str]


def summarize(dataset: Dataset) -> Summary:
    nodes, schema, time = dataset.nodes, dataset.schema, dataset.time
    sources, destinations = (
        nodes.ids(np.flatnonzero(np.bincount(end))) for end in (dataset.src, dataset.dst)
    )
    pairs = np.sort(dataset.src.astype(np.int64) * len(nodes) + dataset.dst)
    span = readable_times(schema.format_times(time[[0, -1]]))
    first, last = (span.cast(pa.string()) if schema.time_unit else span).to_pylist()
    train_end, val_end = quantile_cuts(time)
    splits = {"train": train_end, "val": val_end - train_end, "test": len(time) - val_end}
    notes = list(dataset.notes)
    if dataset.skipped:
        notes.append(f"Skipped {dataset.skipped:,} row(s) whose events were already known.")
    if dataset.skipped_incomplete:
        notes.append(f"Skipped {dataset.skipped_incomplete:,} row(s) with a blank end or time.")
    if not all(splits.values()):
        notes.append("There are too few distinct times to split the events for training.")
    return Summary(
        name=dataset.name,
        events=len(dataset),
        nodes=len(nodes),
        edge_features=len(schema.features),
        node_features=len(schema.node_features),
        bipartite=nodes.bipartite,
        sources=len(sources),
        destinations=len(destinations),
        shared_ids=pc.is_in(sources, destinations).true_count,
        first_time=first,
        last_time=last,
        ties=int((time[1:] == time[:-1]).sum()),
        repeats=int((pairs[1:] == pairs[:-1]).sum()),
        self_loops=int((dataset.src == dataset.dst).sum()),
        splits=splits,
        skipped=dataset.skipped,
        skipped_incomplete=dataset.skipped_incomplete,
        columns=_columns(dataset),
        node_columns=_attributes(dataset),
        notes=notes,
    )


def _columns(dataset: Dataset) -> dict[str, str]:
    schema, style = dataset.schema, dataset.schema.time_style
    times = f"dates ({style.date_format or 'ISO 8601'})" if schema.time_unit else "numbers"
    columns = dict.fromkeys(schema.header, "not used")
    columns |= {schema.src: "source", schema.dst: "destination", schema.time: f"time: {times}"}
    if schema.time_of_day:
        columns[schema.time_of_day] = "time of day"
    if schema.event_id:
        columns[schema.event_id] = "event id"
    if schema.label and dataset.labels is not None:
        positive, blank = (dataset.labels > 0).sum(), np.isnan(dataset.labels).sum()
        columns[schema.label] = f"label: {positive:,} positive, {blank:,} blank"
    columns |= _features(schema.features, dataset.features)
    if schema.kind and (position := schema.kind_column) is not None:
        kinds, codes = schema.features[position].categories or (), dataset.features[:, position]
        counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(kinds))
        commonest = np.argsort(-counts, stable=True)[:_KINDS_SHOWN]
        columns[schema.kind] = "kind: " + ", ".join(f"{counts[k]:,} {kinds[k]}" for k in commonest)
    return columns


def _attributes(dataset: Dataset) -> dict[str, str]:
    """A table for one end of two id spaces leaves no blanks at the other."""
    described: dict[str, str] = {}
    nodes, columns = dataset.nodes, dataset.schema.node_features
    for side in dict.fromkeys(column.side for column in columns):
        places = [place for place, column in enumerate(columns) if column.side == side]
        rows = nodes.is_destination == (side == "dst") if side and nodes.bipartite else slice(None)
        described |= _features(
            tuple(columns[p] for p in places), dataset.node_features[rows][:, places]
        )
    return described


def _features(columns: tuple[Column, ...], raw: np.ndarray) -> dict[str, str]:
    described, lows, highs = {}, np.fmin.reduce(raw), np.fmax.reduce(raw)
    for position, (column, blanks) in enumerate(zip(columns, np.isnan(raw).sum(0), strict=True)):
        whole = replace(column, part=None)
        if column.part is not None:
            if whole.title in described:
                continue
            count = sum((c.name, c.side) == (column.name, column.side) for c in columns)
            kind = f"vectors of {count:,}" if isinstance(column.part, int) else f"{count:,} tags"
        elif column.categories is None:
            kind = "numbers"
            if len(columns) <= _MOST_RANGES and blanks < len(raw):
                kind += f" from {_plain(lows[position])} to {_plain(highs[position])}"
            kind += ", scaled from training rows"
        else:
            kind = f"{len(column.categories):,} categories, one-hot from training rows"
            if len(column.categories) > ONE_HOT_CATEGORIES:
                kind += f" (the {ONE_HOT_CATEGORIES} commonest)"
        described[whole.title] = f"feature: {kind}" + (f", {blanks:,} blank" if blanks else "")
    return described


def _plain(number: np.float32) -> str:
    """With the digits that single precision has, and with an exponent only if it is huge."""
    return f"{float(str(number)):,.15g}"
