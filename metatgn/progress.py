"""How the library reports on long work. It never prints."""

from typing import Protocol


class Progress(Protocol):
    """A callback told that `done` of `total` units of `task` are finished.

    `total` is None while it is unknown. A task ends with a call in which `done == total`.
    """

    def __call__(self, task: str, done: int, total: int | None) -> None: ...


def silent(task: str, done: int, total: int | None) -> None:
    """The default callback, which ignores every report."""
