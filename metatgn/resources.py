"""How much more memory this process may take, so that work that cannot fit is refused at once."""

import resource
from contextlib import suppress
from pathlib import Path

import psutil

from metatgn.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """In bytes: the least of what the machine, its container and `ulimit -v` leave."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(_CONTAINER_LIMIT.read_text()))
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        free = min(free, address_space - psutil.Process().memory_info().vms)
    return max(free, 0)


def require_memory(needed: int, work: str, advice: str) -> None:
    free = available_memory()
    if needed > free:
        raise InputError(
            f"{work} would need about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB is "
            f"available. {advice}"
        )
