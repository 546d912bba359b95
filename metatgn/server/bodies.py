"""What requests and replies hold, and how much of it."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

MOST_BYTES = 2**23
MOST_ROWS = 10_000
MOST_TOP = 1000
MOST_SOURCES = 100
MOST_CANDIDATES = 100_000

type Text = Annotated[str, StringConstraints(max_length=10_000)]
type Real = Annotated[float, Field(allow_inf_nan=False)]
type Id = Text | int
type Cell = Text | int | Real | bool | list[Real] | list[Text] | None
type Row = Annotated[dict[Text, Cell], Field(min_length=1)]

Sources = Annotated[list[Id], Field(min_length=1, max_length=MOST_SOURCES)]
Candidates = Annotated[list[Id] | None, Field(min_length=1, max_length=MOST_CANDIDATES)]
Top = Annotated[int, Field(ge=1, le=MOST_TOP)]


class Request(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)


class Table(Request):
    rows: Annotated[list[Row], Field(min_length=1, max_length=MOST_ROWS)]
    """Each has the columns that the run was prepared with, or `src`, `dst` and `time`."""


class Events(Table):
    overlap: Literal["skip", "keep"] | None = None
    """What becomes of rows without an id that repeat known events exactly."""
    allow_jump: bool = False
    """Accept a time that is absurdly far from the run's events."""


class Pairs(Table):
    explain: bool = False
    """Add the `reasons` for each `label_score`."""
    allow_jump: bool = False
    """Accept a time that is absurdly far from the run's events."""


class Recommend(Request):
    sources: Sources
    top: Top = 10
    exclude_seen: bool = False
    candidates: Candidates = None
    """By default, every destination."""
    exclude: Annotated[list[Id] | None, Field(max_length=MOST_CANDIDATES)] = None
    """Destinations to leave out."""


class Similar(Request):
    to: Sources | Id
    top: Top = 10
    candidates: Candidates = None


class Health(BaseModel):
    events: int
    run: str
    """The folder that is being served."""
    warning: str | None


class Taken(BaseModel):
    events: int
    new_nodes: int
    duplicates: int
    late: int
    notes: list[str]


class TakenLabels(BaseModel):
    labels: int
    corrections: int
    unmatched: int


class Rows(BaseModel):
    rows: list[dict[str, object]]
    unknown: list[str]
    """The ids that the run has never met."""


class Failure(BaseModel):
    error: str
