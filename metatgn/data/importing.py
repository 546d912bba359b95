"""From a user's table to a dataset."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.data import cells, decimals, jumps, layouts, names
from metatgn.data.dataset import Dataset
from metatgn.data.delimited import DelimitedTable
from metatgn.data.event_log import EventLog
from metatgn.data.events import Events
from metatgn.data.id_spaces import is_bipartite
from metatgn.data.layouts import ATTRIBUTE_OPTIONS, READING_OPTIONS, TableOptions
from metatgn.data.limits import check_limit
from metatgn.data.names import name_key
from metatgn.data.node_features import with_attributes
from metatgn.data.nodes import Nodes
from metatgn.data.rows import Rows, parse_rows
from metatgn.data.schema import numbered_columns
from metatgn.data.sources import Source, is_temporal_data, open_table
from metatgn.data.tables import Table
from metatgn.data.times import looks_like_dates
from metatgn.data.views import CompleteRows
from metatgn.errors import InputError
from metatgn.progress import Progress, silent


def import_table(
    source: Source, name: str, options: TableOptions, progress: Progress = silent
) -> Dataset:
    """Read a table of events. Nothing is stored."""
    table = open_table(
        source, _header_names(options), options.get("encoding"), progress, options.get("sep")
    )
    layout = layouts.recognise(table)
    rows = _read_events(table, options, layout == "jodie" or is_temporal_data(source))

    node_array = None
    if layout == "dyglib" and isinstance(table, DelimitedTable):
        node_array = _dyglib_array(table, "_node.npy")
        if options.get("features") is None and (array := _dyglib_array(table, ".npy")) is not None:
            index = table.read([layouts.resolve(table, "idx", "idx")]).column(0)
            schema = replace(rows.schema, features=numbered_columns(array.shape[1]))
            rows = replace(rows, features=_array_rows(table, array, index), schema=schema)
    log = EventLog(Events.none(rows.nodes, rows.schema))
    events, intake = log.take_in(rows if rows.order is None else rows.take(rows.order))
    if not options.get("allow_jump"):
        jumps.check_within(rows.time, events.time, rows.schema)
    notes = intake.notes
    if table.preamble:
        notes += (
            f"Skipped {len(table.preamble)} line(s) above the table: {table.preamble[0][:60]!r}.",
        )
    dataset = replace(
        Dataset.of(log.everything(), name),
        skipped=intake.duplicates,
        skipped_incomplete=rows.incomplete,
        notes=notes,
    )

    if any(options.get(option) is not None for option in ATTRIBUTE_OPTIONS):
        dataset = with_attributes(dataset, options)
    elif node_array is not None:
        schema = replace(dataset.schema, node_features=numbered_columns(node_array.shape[1]))
        features = _array_rows(table, node_array, dataset.nodes.to_table()["id"])
        dataset = replace(dataset, node_features=features, schema=schema)

    described = (*dataset.schema.features, *dataset.schema.node_features)
    categorical = {name_key(c.name) for c in described if c.categories is not None}
    if unused := layouts.declared_categorical(table, options) - categorical:
        raise InputError(f"--categorical {unused.pop()} is not a feature. Add it to --features.")
    return dataset


def append_table(
    dataset: Dataset, source: Source, options: TableOptions, progress: Progress = silent
) -> Dataset:
    """The dataset with a table's new events. They follow stored events of the same time."""
    reading: dict[str, Any] = {name: options.get(name) for name in READING_OPTIONS}
    rows = dataset.read_rows(source, features=True, progress=progress, **reading)
    log = EventLog(dataset)
    _, intake = log.take_in(
        rows, overlap=options.get("overlap"), allow_jump=bool(options.get("allow_jump"))
    )
    notes = [f"Appended {intake.events:,} event(s).", *intake.notes]
    if intake.labels:
        notes.append(f"Filled in {intake.labels:,} blank label(s) of known events.")
    longer = Dataset.of(log.everything(), dataset.name, dataset.node_features)
    longer = replace(
        longer, skipped=intake.duplicates, skipped_incomplete=rows.incomplete, notes=tuple(notes)
    )
    return with_attributes(longer, options)


def _header_names(options: TableOptions) -> frozenset[str]:
    """The keys of the names by which a header is told from a title or a row."""
    time = options.get("time")
    given = [options.get("src"), options.get("dst")]
    given += [time] if isinstance(time, int) else layouts.listed(time)
    named = (name for name in given if isinstance(name, str) and not name.isdigit())
    return names.EVENT_NAMES | set(map(name_key, named))


def _read_events(table: Table, options: TableOptions, numbered: bool) -> Rows:
    head = table.head()
    schema = layouts.choose_roles(table, head, options)
    if schema.undirected and options.get("bipartite"):
        raise InputError("--undirected needs one id space for both ends. Drop --bipartite.")
    if options.get("skip_incomplete"):
        table = CompleteRows(table, schema.ends_and_time)
    features = layouts.choose_features(table, schema, options, numbered)
    labels = [schema.label] if schema.label else []

    def numeric(sample: pa.Table) -> list[str]:
        described = layouts.describe(table, sample, features, options)
        return [column.name for column in described if column.is_one_number] + labels

    # Numbers are parsed as they are read, unless their decimal mark is a comma or is in doubt.
    as_floats = numeric(head)
    times = [] if looks_like_dates(head[schema.time]) else [schema.time]
    decimal = decimals.given_or_proved(options.get("decimal"), [head[n] for n in times + as_floats])
    if decimal != ".":
        as_floats = [
            n for n in as_floats if not (decimal or decimals.may_group_by_points(table, head[n]))
        ]
    columns = table.read([*schema.role_columns, *features], as_floats)
    if not len(columns):
        raise InputError(f"{table.title} has no rows of events.")
    schema = replace(
        schema,
        decimal=decimals.find_mark(table, columns, times + numeric(columns), decimal),
        features=layouts.describe(table, columns, features, options),
    )

    def choose_nodes(src: cells.Coded, dst: cells.Coded) -> Nodes:
        given = False if schema.undirected else options.get("bipartite")
        return Nodes(is_bipartite(table, schema, src, dst) if given is None else given)

    rows = parse_rows(table, columns, schema, choose_nodes)
    # The cells are let go before sorting copies the features.
    return replace(rows, make_table=lambda: pa.table({}))


def _dyglib_array(table: DelimitedTable, ending: str) -> np.ndarray | None:
    """DyGLib stands zeros in for features that a dataset does not have."""
    array = table.file.array_beside(ending)
    if array is None or not array.any():
        return None
    check_limit("feature columns", array.shape[1], f"The {ending} file of {table.title}")
    return array


def _array_rows(table: Table, array: np.ndarray, index: pa.ChunkedArray) -> np.ndarray:
    with suppress(pa.ArrowInvalid, IndexError):
        positions = index.cast(pa.float64()).cast(pa.uint32()).fill_null(len(array)).to_numpy()
        return array.astype(np.float32, copy=False)[positions]
    raise InputError(
        f"{table.title} names rows that the .npy file beside it, of {len(array):,} rows, does not "
        "have. Use files of the same dataset."
    )
