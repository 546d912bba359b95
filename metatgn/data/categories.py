"""Categorical features. A cell is stored as its category's position in a list that only grows."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from metatgn.data.cells import TEXT, coded
from metatgn.data.ids import canonical


def read_categories(
    column: pa.ChunkedArray, known: tuple[str, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Positions in `known` extended by the new categories, NaN where blank; and that list."""
    codes, values = coded(column)
    cells = [unicodedata.normalize("NFKC", value).casefold() for value in values.to_pylist()]
    new = [cell for cell, found in zip(cells, positions(cells, known), strict=True) if found < 0]
    known = (*known, *sorted(set(_canonical(new)) - {""}))
    found = positions(cells, known)
    return np.where(found < 0, np.nan, found).astype(np.float32)[codes], known


def positions(wanted: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Where each category is in `known`, under any spelling of it, or -1."""
    exact = {category: position for position, category in enumerate(known)}
    if all(category in exact for category in wanted):
        return np.array([exact[category] for category in wanted], np.int64)
    loose = {category: position for position, category in enumerate(_canonical(known))}
    spellings = zip(wanted, _canonical(wanted), strict=True)
    return np.array([exact.get(typed, loose.get(plain, -1)) for typed, plain in spellings])


def _canonical(categories: Sequence[str]) -> list[str]:
    return canonical(pa.array(categories, TEXT)).to_pylist()
