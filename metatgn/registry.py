"""Parts that are chosen by name: built in, registered in code, or found by an entry point."""

from collections.abc import Callable
from importlib.metadata import entry_points

from metatgn.errors import InputError


class Registry[T]:
    def __init__(self, kind: str, group: str, built_in: dict[str, T]) -> None:
        self._kind, self._group, self._parts = kind, group, dict(built_in)

    def register(self, name: str) -> Callable[[T], T]:
        """A decorator that makes a part available under `name` in this process."""

        def add(part: T) -> T:
            self._parts[name] = part
            return part

        return add

    def __getitem__(self, name: str) -> T:
        if name not in self._parts:
            installed = entry_points(group=self._group)
            if name not in installed.names:
                known = ", ".join(sorted({*self._parts, *installed.names}))
                raise InputError(
                    f"There is no {self._kind} named {name!r}. Choose from {known}, or install "
                    f"the package that offers it as a {self._group} entry point."
                )
            self._parts[name] = installed[name].load()
        return self._parts[name]
