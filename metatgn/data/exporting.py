"""Events and their labels as the table that they could have come from."""

from itertools import groupby
from operator import attrgetter

import numpy as np
import pyarrow as pa

from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook, Labels
from metatgn.data.labels import KNOWN_AT
from metatgn.data.schema import Column
from metatgn.data.tables import distinct_names


def exported(book: LabelBook) -> pa.Table:
    """In time order, under the names that the dataset's table had."""
    events = book.log.everything()
    schema, nodes = events.schema, events.nodes

    def named(name: str | None, role: str) -> str:
        return role if name is None or name.isdigit() else name

    columns = [(named(schema.event_id, "id"), events.event_ids)] if schema.event_id else []
    columns += [
        (named(schema.src, "src"), nodes.ids(events.src)),
        (named(schema.dst, "dst"), nodes.ids(events.dst)),
        (
            "time" if schema.time_of_day else named(schema.time, "time"),
            schema.format_times(events.time),
        ),
        *_features(events),
    ]
    holding = book.records().holding()
    if len(holding):
        labels = pa.array(holding.by_event(len(events)), from_pandas=True)
        columns.append((named(schema.label, "label"), labels))
    if holding.dated.any():
        columns.append((KNOWN_AT, _known_at(holding[holding.dated], events)))
    names, arrays = zip(*columns, strict=True)
    living = book.log.living
    order = living[np.argsort(events.time[living], stable=True)]
    return pa.table(list(arrays), distinct_names(names)).take(order)


def _features(events: Events) -> list[tuple[str, pa.Array]]:
    """Tags are joined again. Each place of a vector has a column, which CSV can hold too."""
    columns: list[tuple[str, pa.Array]] = []
    start = 0
    for name, same_cells in groupby(events.schema.features, attrgetter("name")):
        parts = list(same_cells)
        values, start = events.features[:, start : start + len(parts)], start + len(parts)
        if isinstance(parts[0].part, str):
            tags = np.array([part.part for part in parts])
            columns.append((name, pa.array(["|".join(tags[row == 1]) for row in values])))
        else:
            columns += [
                (part.title, _cells(part, v)) for part, v in zip(parts, values.T, strict=True)
            ]
    return columns


def _cells(column: Column, values: np.ndarray) -> pa.Array:
    cells = pa.array(values, from_pandas=True)
    if column.categories is None:
        return cells
    return pa.array(column.categories, pa.string()).take(cells.cast(pa.int64()))


def _known_at(dated: Labels, events: Events) -> pa.Array:
    row = np.full(len(events), -1)
    row[dated.event] = np.arange(len(dated))
    return events.schema.format_times(dated.time).take(pa.array(row, mask=row < 0))
