"""The usual names of columns, and the form in which names are compared."""

import re
from functools import lru_cache

_SUFFIXES = ("", "id", "node", "nodeid")


@lru_cache(maxsize=8192)
def name_key(name: str) -> str:
    """A column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def _spellings(stems: str) -> frozenset[str]:
    return frozenset(stem + suffix for stem in stems.split() for suffix in _SUFFIXES)


SENDERS = _spellings("src source from sender origin")
RECEIVERS = _spellings("dst dest destination target to receiver recipient")
USERS = _spellings("user customer")
ITEMS = _spellings("item product movie")

# For each role, groups of names. The groups of src and dst go in pairs.
USUAL = {
    "src": (SENDERS, USERS, frozenset({"u"})),
    "dst": (RECEIVERS, ITEMS, frozenset({"i", "v"})),
    "time": (
        frozenset({"time", "timestamp", "ts", "datetime", "eventtime"}),
        frozenset({"t", "date", "when", "createdat"}),
    ),
    "label": (frozenset({"label", "statelabel"}),),
}
DATE_NAMES = frozenset({"date", "day"})
EVENT_NAMES = frozenset(name for groups in USUAL.values() for group in groups for name in group)
ID_NAMES = SENDERS | RECEIVERS | USERS | ITEMS | {"id", "ids", "node", "nodeid"}
