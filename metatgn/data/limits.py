"""The largest inputs that are accepted. Each is far above real use and keeps indices in 32 bits."""

from metatgn.errors import InputError
from metatgn.resources import require_memory

LIMITS = {
    "events": 500_000_000,
    "nodes": 100_000_000,
    "feature columns": 4_096,
    "categories": 100_000,
}

_WORK_PER_ROW, _WORK_PER_CELL = 48, 12
"""The bytes that an import takes at its peak, beyond the cells that it has read."""
_SMALL_WORK = 2**24


def check_limit(what: str, count: int, holder: str, fix: str = "Use a part of the data.") -> None:
    if count > LIMITS[what]:
        raise InputError(f"{holder} has more than the limit of {LIMITS[what]:,} {what}. {fix}")


def check_table_size(rows: int, columns: int, title: str) -> None:
    """Refuse a table with too many rows for the format, or for the memory that is left."""
    check_limit("events", rows, title)
    needed = rows * (_WORK_PER_ROW + _WORK_PER_CELL * columns)
    if needed > _SMALL_WORK:
        advice = "Use a part of the data, or a machine with more memory."
        require_memory(needed, f"Importing {rows:,} rows of {title}", advice)
