"""What a dataset remembers of its table, so that later input and output speak the user's terms."""

from dataclasses import asdict, dataclass, field, replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.data.cells import BadCell
from metatgn.data.times import TimeStyle
from metatgn.errors import InputError


@dataclass(frozen=True)
class Column:
    """A feature column. A categorical one holds positions in `categories`, which only grows."""

    name: str
    categories: tuple[str, ...] | None = None
    part: str | int | None = None
    """Of a cell with several values: a tag, which it has or lacks, or a place in a vector."""
    side: str | None = None
    """For an attribute that only one end has: "src" or "dst"."""

    @property
    def title(self) -> str:
        """Unlike the name, it is different for each feature."""
        side = "" if self.side is None else f"{self.side}."
        return side + self.name + ("" if self.part is None else f"[{self.part}]")

    @property
    def is_one_number(self) -> bool:
        return self.categories is None and self.part is None


def numbered_columns(count: int) -> tuple[Column, ...]:
    """Columns for features that came without names."""
    return tuple(Column(f"feature_{position}") for position in range(count))


@dataclass(frozen=True)
class Schema:
    """The roles and spellings of a table's columns.

    `header` lists all of them, used or not. A table with no header has the names "0", "1", ...
    With `time_of_day`, the column `time` holds only the date. `kind` names the feature that says
    what kind of event each is. If events are `undirected`, their ends may come in either order.
    """

    src: str = "src"
    dst: str = "dst"
    time: str = "time"
    label: str | None = None
    event_id: str | None = None
    features: tuple[Column, ...] = ()
    node_features: tuple[Column, ...] = ()
    header: tuple[str, ...] = ("src", "dst", "time")
    time_style: TimeStyle = field(default_factory=TimeStyle)
    decimal: str | None = None
    time_of_day: str | None = None
    kind: str | None = None
    undirected: bool = False

    @property
    def ends_and_time(self) -> list[str]:
        return [name for name in (self.src, self.dst, self.time, self.time_of_day) if name]

    @property
    def role_columns(self) -> list[str]:
        """The columns that are an end, the time, the label or the id of an event."""
        return [*self.ends_and_time, *filter(None, [self.label, self.event_id])]

    @property
    def kind_column(self) -> int | None:
        """The position of the kind among the features."""
        return None if self.kind is None else [c.name for c in self.features].index(self.kind)

    @property
    def time_unit(self) -> str | None:
        """The unit of the dataset's times: "ns" for dates, and None, unknown, for numbers."""
        return "ns" if self.time_style.kind == "date" else None

    def parse_time(self, value: str | float | date | np.generic) -> int | float:
        """One time in the dataset's units. A fraction stays a fraction."""
        if isinstance(value, str) and self.decimal == "," and self.time_style.kind != "date":
            value = value.replace(",", ".")
        # As text, a pandas Timestamp keeps its nanoseconds and a large integer its digits.
        style = (
            self.time_style
            if isinstance(value, str | int)
            else replace(self.time_style, date_format=None)
        )
        try:
            time, _ = style.read(pa.chunked_array([[str(value)]]), None)
        except BadCell as error:
            raise InputError(f"Cannot read the time: {error}") from None
        return time[0].item()

    def format_times(self, time: np.ndarray) -> pa.Array:
        """Times in the user's terms: timestamps where the table had dates, otherwise numbers."""
        if self.time_style.kind == "date":
            return pa.array(time, pa.timestamp("ns", "UTC" if self.time_style.zoned else None))
        return pa.array(time)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        rebuilt: dict[str, Any] = {
            key: tuple(
                Column(
                    **c
                    | {"categories": None if c["categories"] is None else tuple(c["categories"])}
                )
                for c in saved[key]
            )
            for key in ("features", "node_features")
        }
        rebuilt |= {
            "header": tuple(saved["header"]),
            "time_style": TimeStyle(**saved["time_style"]),
        }
        return cls(**saved | rebuilt)
