"""What commands show: results on stdout, progress and notes on stderr."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from metatgn.progress import Progress

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Force = Annotated[bool, typer.Option("--force", help="Replace what is already there.")]

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_stdout = Console(highlight=False)
_stderr = Console(highlight=False, stderr=True)


def text(value: object, style: str = "") -> Text:
    """A value as literal text: neither markup nor a control code in it takes effect."""
    return Text(_CONTROL.sub(lambda code: f"\\x{ord(code[0]):02x}", str(value)), style)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A table of literal text. With no `columns` it has no header."""
    result = Table(
        title=text(title, "bold") if title else None,
        title_justify="left",
        box=box.SIMPLE,
        show_header=bool(columns),
    )
    for column in columns:
        result.add_column(text(column), overflow="fold")
    for row in rows:
        result.add_row(*map(text, row))
    return result


def note(message: str, style: str = "") -> None:
    _stderr.print(text(message, style), soft_wrap=True)


def finish(as_json: bool, result: Mapping[str, Any], *shown: Table | str) -> None:
    """End a command with `result` as JSON, or else with the tables and lines in `shown`."""
    if as_json:
        print(json.dumps(result, allow_nan=False))
        return
    for item in shown:
        if isinstance(item, str):
            _stdout.print(text(item), soft_wrap=True)
        else:
            _stdout.print(item)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A progress callback that draws a bar for each running task, on a terminal only."""
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=_stderr,
        transient=True,
        refresh_per_second=4,
        disable=not _stderr.is_terminal,
    )
    running: dict[str, progress.TaskID] = {}

    def report(task: str, done: int, total: int | None) -> None:
        if task not in running:
            running[task] = bars.add_task(text(task).plain, total=total)
        bars.update(running[task], completed=done, total=total)
        if done == total:
            bars.remove_task(running.pop(task))

    with bars:
        yield report
