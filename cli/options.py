"""Arguments and flags that several commands share. Those of `Config` are made from its fields."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, cast, get_args, get_origin

import typer

from metatgn.config import PRESETS, Augmentation, Config, Device, Negatives, Preset

ALL_OPTIONS = frozenset(declared.name for declared in fields(Config))

DatasetArgument = Annotated[
    str | None,
    typer.Argument(help="A prepared dataset.", show_default="the one prepared last, else demo"),
]
RunArgument = Annotated[str, typer.Argument(help="A run's folder, as `train` printed it.")]
Out = Annotated[Path, typer.Option(help="The file to write: .csv or .parquet.")]
DeviceOption = Annotated[Device, typer.Option(help="auto takes a GPU if there is one.")]
PresetOption = Annotated[
    Preset | None, typer.Option(help="The paper's method and protocol. Flags override it.")
]
Jobs = Annotated[
    int | None, typer.Option(help="Trials at once.", show_default="1; with --ray, all that fit")
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster.")]
Horizon = Annotated[
    str | None,
    typer.Option(metavar="7d", help="Back-test lists on what follows them within this time."),
]
NegativesOption = Annotated[Negatives, typer.Option(help="How false events are drawn.")]
Candidates = Annotated[
    str | None, typer.Option(metavar="K|all", help="Rank among this many, for MRR and the like.")
]


def count_or_word(candidates: str | None) -> Any:
    return int(candidates) if candidates and candidates.isdecimal() else candidates


def with_options[Command: Callable[..., None]](
    names: Collection[str], preset: Preset | None = None
) -> Callable[[Command], Command]:
    """Gives a command's `**options` a flag for each of these fields of `Config`.

    A flag is None unless it is given. Its help shows the default, under `preset` if there is one.
    """

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        flags = [_flag(declared, preset) for declared in fields(Config) if declared.name in names]
        command.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
        return command

    return decorate


def with_threads[Command: Callable[..., None]](command: Command) -> Command:
    """Gives --threads to a command that computes with a stored run."""

    @wraps(command)
    def limited(*, threads: int | None, **arguments: Any) -> None:
        from metatgn.machine.devices import torch_threads

        with torch_threads(Config(threads=threads).threads):
            command(**arguments)

    return cast(Command, with_options({"threads"})(limited))


def _flag(declared: Field[Any], preset: Preset | None) -> inspect.Parameter:
    described = typer.Option(
        help=declared.metadata["text"],
        rich_help_panel=declared.metadata["group"],
        show_default=_shown_default(declared, preset) or False,
    )
    annotation = Annotated[_flag_type(declared.type) | None, described]  # type: ignore[valid-type]
    return inspect.Parameter(
        declared.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _flag_type(kind: Any) -> Any:
    """Lists and pairs come as text, which `Config` parses."""
    if isinstance(kind, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    return kind if kind in (bool, int, float) or get_origin(kind) is Literal else str


def _shown_default(declared: Field[Any], preset: Preset | None) -> str:
    default = PRESETS.get(preset or "", {}).get(declared.name, declared.default)
    if default is None:
        default = getattr(Augmentation(), declared.name, declared.metadata["shown"])
    if isinstance(default, bool):
        return "on" if default else "off"
    return ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
