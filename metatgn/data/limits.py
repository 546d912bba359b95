"""The largest inputs that are accepted. Each is far above real use and keeps indices in 32 bits."""

from metatgn.errors import InputError

LIMITS = {
    "events": 500_000_000,
    "nodes": 100_000_000,
    "feature columns": 4_096,
    "categories": 100_000,
}


def check_limit(what: str, count: int, holder: str, fix: str = "Use a part of the data.") -> None:
    if count > LIMITS[what]:
        raise InputError(f"{holder} has more than the limit of {LIMITS[what]:,} {what}. {fix}")
