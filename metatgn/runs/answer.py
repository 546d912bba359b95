"""The result of a query: a table that is made in pieces, so that it can outgrow memory."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from metatgn.data import write_table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Answer:
    pieces: Callable[[], Iterable[pa.Table]]
    unknown: Sequence[str] = ()
    """The ids in the query that the run has never met. They count as nodes with no history."""
    left_out: Sequence[str] = ()
    """Those of them that were candidates, and so were not ranked."""
    unmatched: Sequence[str] = ()
    """Those of them that were to be excluded, and so excluded nothing."""
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    """Of an answer for each row of a table, the columns that it adds."""

    @property
    def unknown_ids(self) -> int:
        return len(self.unknown)

    def to_arrow(self) -> pa.Table:
        return pa.concat_tables(self.pieces())

    def to_pandas(self) -> "pd.DataFrame":
        return self.to_arrow().to_pandas(use_threads=False)

    def write(self, path: str | os.PathLike[str], *, force: bool = False) -> int:
        """Write it as .csv or .parquet. Returns the number of rows."""
        return write_table(path, self.pieces(), force=force)
