"""What the journal's entries hold. They speak in the user's ids, category names and times, not in
a run's numbers, so a retrained run reads those of the run before it."""

import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from metatgn.data.cells import TEXT, coded
from metatgn.data.event_log import EventLog
from metatgn.data.events import Events, features_in_terms_of
from metatgn.data.nodes import Nodes
from metatgn.data.repeats import NEW, signatures
from metatgn.data.schema import Column, Schema


def events_table(events: Events) -> pa.Table:
    columns = _ends_and_times(events)
    metadata = {"label": events.schema.label or ""}
    if events.labels is not None:
        columns["label"] = events.labels
    if events.event_ids is not None:
        columns["id"] = events.event_ids
    return with_features(columns, events.features, events.schema.features, metadata)


def events_of(table: pa.Table, nodes: Nodes, schema: Schema) -> Events:
    """Under this id table and this schema, both extended. A feature that it lacks is blank."""
    src, dst, nodes = nodes.number_events(coded(table["src"]), coded(table["dst"]), None)
    time, names = np.array(table["time"]), table.column_names
    features, columns = features_in_terms_of(*features_of(table), schema.features)
    schema = replace(schema, features=columns)
    if time.dtype.kind == "f":
        schema = replace(schema, time_style=replace(schema.time_style, kind="real"))
    labels = np.array(table["label"], np.float32) if "label" in names else None
    if labels is not None and not schema.label:
        schema = replace(schema, label=table.schema.metadata[b"label"].decode() or "label")
    ids = table["id"].combine_chunks().cast(TEXT) if "id" in names else None
    return Events(src, dst, time, features, labels, ids, nodes, schema)


def with_features(
    columns: dict[str, object],
    values: np.ndarray,
    described: Sequence[Column],
    metadata: dict[str, str] | None = None,
) -> pa.Table:
    """Those columns, a row of raw `features`, and the names of each categorical one's values."""
    if described:
        columns["features"] = pa.FixedSizeListArray.from_arrays(values.ravel(), len(described))
    for place, column in enumerate(described):
        if column.categories is not None:
            codes, rows = np.unique(values[:, place], return_inverse=True)
            names = [None if np.isnan(code) else column.categories[int(code)] for code in codes]
            columns[str(place)] = pa.array(names, TEXT).take(rows)
    titles = json.dumps([column.title for column in described])
    return pa.table(columns, metadata={"titles": titles, **(metadata or {})})


def features_of(table: pa.Table) -> tuple[np.ndarray, list[Column]]:
    """The inverse of `with_features`. Each column has a title for its name."""
    described = [Column(title) for title in json.loads(table.schema.metadata[b"titles"])]
    if not described:
        return np.empty((len(table), 0), np.float32), described
    values = np.array(table["features"].combine_chunks().flatten()).reshape(len(table), -1)
    for place in (int(name) for name in table.column_names if name.isdigit()):
        names = table[str(place)].combine_chunks().dictionary_encode()
        values[:, place] = names.indices.to_numpy(zero_copy_only=False)
        described[place] = replace(described[place], categories=(*names.dictionary.to_pylist(),))
    return values, described


def naming(log: EventLog, positions: np.ndarray, **columns: np.ndarray) -> pa.Table:
    """Names events by their ends and time, and by how many earlier ones share those."""
    events = log.take(positions)
    near, marks = _by_signature(log, events.time)
    place = np.argsort(near)[np.searchsorted(np.sort(near), positions)]
    twins_before = place - np.searchsorted(marks, marks[place])
    return pa.table(_ends_and_times(events) | {"twins_before": twins_before} | columns)


def named(table: pa.Table, log: EventLog) -> np.ndarray:
    """The inverse of `naming`, with `NEW` for an event that the log lacks."""
    src, dst, _ = log.nodes.number_events(coded(table["src"]), coded(table["dst"]), None)
    time = table["time"].to_numpy()
    wanted, (near, marks) = signatures(src, dst, time), _by_signature(log, time)
    place = np.searchsorted(marks, wanted) + table["twins_before"].to_numpy()
    is_held = place < np.searchsorted(marks, wanted, "right")
    return np.append(near, NEW)[np.where(is_held, place, -1)]


def _by_signature(log: EventLog, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The events at these times and the signatures of their ends and times, by signature."""
    near = log.at_times(time)
    events = log.take(near)
    marks = signatures(events.src, events.dst, events.time)
    order = np.argsort(marks, stable=True)
    return near[order], marks[order]


def _ends_and_times(events: Events) -> dict[str, object]:
    ids = events.nodes.ids
    return {"src": ids(events.src), "dst": ids(events.dst), "time": events.time}
