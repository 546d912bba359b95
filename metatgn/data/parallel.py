"""Works on several long columns at once. NumPy and pyarrow release the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

_ROWS_WORTH_THREADS = 50_000


def run_all[T](tasks: Iterable[Callable[[], T]], rows: int) -> list[T]:
    """The tasks' results, in order. If several fail, the first one's error is raised."""
    if rows < _ROWS_WORTH_THREADS:
        return [task() for task in tasks]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(lambda task: task(), tasks))
