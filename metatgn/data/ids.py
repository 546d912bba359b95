"""Ids of nodes and events: which spellings are the same id, and which have lost digits."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.data.cells import FORMULA, Coded, coded, refuse, text_bytes

_WHOLE_FLOAT = r"^(0|-?[1-9][0-9]*)\.0$"
_WHOLE_WITH_DECIMALS = r"^(0|-?[1-9][0-9]*)[.,]0+$"
_ROUNDED = r"^-?([0-9]([.,][0-9]+)?[eE]\+[0-9]+|([0-9]{17,}|9[0-9]{15})[.,]0+)$"
_LOST_DIGITS = (
    "is an id that was saved as a floating-point number, so it may have lost digits and merged "
    "with others. Export the column again as text or as integers."
)
# Text with none of these bytes is canonical already, and is no rounded number.
_NEEDS_A_LOOK = np.zeros(256, bool)
_NEEDS_A_LOOK[[*b".,+'", *range(128, 256)]] = True


def read_id_column(column: pa.ChunkedArray) -> Coded:
    """The ids as they were typed. None may be blank, or be a number that was rounded.

    A column of nothing but 14,0 or 14.00 and their like holds whole numbers. Beside other ids,
    such a cell may be a code.
    """
    if pa.types.is_floating(column.type) and len(column):
        numbers = column.to_numpy()
        refuse(np.isnan(numbers), column, "is not an id.")
        exact_below = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        refuse(np.abs(numbers) >= exact_below, column, _LOST_DIGITS)
    codes, values = coded(column)
    blank = pc.binary_length(values).to_numpy() == 0
    if blank.any():
        refuse(blank[codes], column)
    if _needs_a_look(values):
        rounded = pc.match_substring_regex(values, _ROUNDED).to_numpy(zero_copy_only=False)
        refuse(rounded[codes], column, _LOST_DIGITS)
        whole = pc.all(pc.match_substring_regex(values, _WHOLE_WITH_DECIMALS)).as_py()
        if whole and not pc.all(pc.ends_with(values, ".0")).as_py():  # `canonical` reads those
            values = without_decimals(values)
    return Coded(codes, values)


def without_decimals(ids: pa.Array) -> pa.Array:
    if not _needs_a_look(ids):
        return ids
    return pc.replace_substring_regex(ids, _WHOLE_WITH_DECIMALS, r"\1")


def canonical(ids: pa.Array) -> pa.Array:
    """One spelling for each id, whichever program saved it.

    pandas writes 14 as 14.0 once its column has a blank. Our own CSV files put an apostrophe before
    text that a spreadsheet would run. An accent may be part of its letter, or follow it.
    """
    if not _needs_a_look(ids):
        return ids
    ids = pc.replace_substring_regex(ids, _WHOLE_FLOAT, r"\1")
    ids = pc.replace_substring_regex(ids, f"^'+({FORMULA})", r"\1")
    return pc.utf8_normalize(ids, "NFC")


def _needs_a_look(ids: pa.Array) -> bool:
    return bool(_NEEDS_A_LOOK[text_bytes(ids)].any())
