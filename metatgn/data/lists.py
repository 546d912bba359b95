"""Cells with several values: tags such as Comedy|Romance, and vectors. Each becomes a feature."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data import cells
from metatgn.data.categories import positions, read_categories
from metatgn.data.schema import Column

MOST_TAGS = 256


def parts_of(name: str, column: pa.ChunkedArray) -> list[Column] | None:
    """A feature for each place of a vector, or each of the commonest tags. None for plain cells."""
    if _is_list(column) and not cells.is_text(pc.list_flatten(column)):
        width = pc.max(pc.list_value_length(column)).as_py() or 0
        return [Column(name, part=place) for place in range(width)]
    if not (
        _is_list(column)
        or (cells.is_text(column) and pc.any(pc.match_substring(column, "|")).as_py())
    ):
        return None
    _, codes, tags = _tags(column)
    commonest = np.argsort(-np.bincount(codes, minlength=len(tags)), stable=True)[:MOST_TAGS]
    return [Column(name, part=tags[code]) for code in np.sort(commonest)]


def read_parts(column: pa.ChunkedArray, parts: list[str | int]) -> np.ndarray:
    """[rows, parts]. A blank cell has no tag, and blanks for a vector."""
    if isinstance(parts[0], int):
        return _vectors(column, len(parts))
    rows, codes, tags = _tags(column)
    place = positions(tags, [str(part) for part in parts])[codes]
    flags = np.zeros((len(column), len(parts)), np.float32)
    flags[rows[place >= 0], place[place >= 0]] = 1
    return flags


def _is_list(column: pa.ChunkedArray) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _tags(column: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """For each tag of each cell, its row and its position among the distinct tags; and those."""
    lists = column if _is_list(column) else pc.split_pattern(column.cast(cells.TEXT), "|")
    codes, tags = read_categories(pc.list_flatten(lists), ())
    rows, filled = pc.list_parent_indices(lists).to_numpy(), ~np.isnan(codes)
    return rows[filled], codes[filled].astype(np.intp), tags


def _vectors(column: pa.ChunkedArray, width: int) -> np.ndarray:
    vectors = np.full((len(column), width), np.nan, np.float32)
    if column.null_count == len(column):
        return vectors
    if not _is_list(column):
        raise cells.BadCell(0, f"it must hold lists of {width} numbers, as Parquet and JSON can.")
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    for row in np.flatnonzero((lengths != 0) & (lengths != width))[:1].tolist():
        raise cells.BadCell(row, f"the list has {lengths[row]} number(s), not {width}.")
    try:
        values = cells.read_numbers(pc.list_flatten(column), None)
    except cells.BadCell as error:
        row = int(np.flatnonzero(lengths)[error.index // width])
        raise cells.BadCell(row, str(error)) from None
    vectors[lengths > 0] = values.reshape(-1, width)
    return vectors
