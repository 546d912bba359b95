"""The prepared datasets under `METATGN_HOME`: making, extending, finding and listing them."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Unpack

from metatgn.data import downloads
from metatgn.data.dataset import Dataset
from metatgn.data.demo import simulate
from metatgn.data.downloads import BENCHMARKS
from metatgn.data.importing import append_table, import_table
from metatgn.data.layouts import ATTRIBUTE_OPTIONS, READING_OPTIONS, TableOptions
from metatgn.data.sources import Source
from metatgn.errors import InputError, StorageError
from metatgn.progress import Progress, silent
from metatgn.storage import Contents, Folder, home, write_beside

DEMO = "demo"

_NAME = re.compile(r"\w[\w.-]{0,99}")
_EXTENSIONS = re.compile(r"(\.(csv|tsv|txt|parquet|jsonl|ndjson|xlsx|gz|bz2|zst|zip))+$", re.I)
_APPEND_OPTIONS = {*READING_OPTIONS, *ATTRIBUTE_OPTIONS, "allow_jump", "overlap"}


@dataclass(frozen=True)
class Listing:
    """One line of `datasets`. Counts are None where they are not known."""

    name: str
    status: Literal["prepared", "built in", "download", "damaged"]
    events: int | None = None
    nodes: int | None = None
    edge_features: int | None = None
    credit: str | None = None


def prepare(
    source: Source,
    name: str | None = None,
    *,
    from_file: str | os.PathLike[str] | None = None,
    mirror: str | None = None,
    force: bool = False,
    append: bool = False,
    progress: Progress = silent,
    **options: Unpack[TableOptions],
) -> Dataset:
    """Store a dataset under `name`, and return it.

    `source` is "demo", a benchmark's name, or a table, for which `TableOptions` lists the options.
    A benchmark is downloaded, from `mirror` if given, unless `from_file` is a copy of it. With
    `append`, the table's rows join the stored dataset.
    """
    if unknown := options.keys() - TableOptions.__annotations__.keys():
        raise TypeError(f"prepare() got an unexpected keyword argument {unknown.pop()!r}")
    known = source if isinstance(source, str) and source in (DEMO, *BENCHMARKS) else None
    given = {"from": from_file, "mirror": mirror, "append": append or None, **options}
    given |= {
        name: given.get(name) or None for name in ("allow_jump", "skip_incomplete", "undirected")
    }
    _check_options(known, {key for key, value in given.items() if value is not None}, force)
    name = _choose_name(source, name)
    folder = _folder(name)
    with folder.lock():
        if append:
            dataset = append_table(load(name), source, options, progress)
        elif folder.exists() and not force:
            if not known or from_file or folder.read(lambda c: c.meta.get("origin")) != known:
                raise StorageError(
                    f"The dataset {name} exists. Pass --force to replace it, --append to add to "
                    "it, or another --name."
                )
            return _remember(load(name))
        elif known == DEMO:
            dataset = _demo()
        elif known and from_file:
            dataset = downloads.import_copy(known, Path(from_file), progress)
        elif known:
            dataset = downloads.download(known, mirror, folder.root, progress)
        else:
            dataset = import_table(source, name, options, progress)
        dataset = replace(dataset, name=name)
        with folder.commit(fresh=True) as contents:
            dataset.write(contents)
            contents.meta["origin"] = None if from_file else known
    return _remember(dataset)


def load(name: str | os.PathLike[str]) -> Dataset:
    """A prepared dataset, by its name or its folder. "demo" needs no preparing."""
    text = os.fspath(name)
    if not text:
        raise InputError("The dataset's name is empty. `metatgn datasets` lists the names.")
    if isinstance(name, str) and _NAME.fullmatch(name) and _folder(name).exists():
        return _folder(name).read(Dataset.read)
    if name == DEMO:
        return _demo()
    folder = Folder(Path(text), "dataset")
    if folder.exists():
        return folder.read(Dataset.read)
    if text in BENCHMARKS or Path(text).is_file():
        raise StorageError(f"{text} is not a prepared dataset. First run: metatgn prepare {text}")
    raise StorageError(f"There is no dataset {text}. `metatgn datasets` lists those there are.")


def last_prepared() -> str | None:
    """The name of the dataset that was prepared last, if it is still there."""
    with suppress(OSError, ValueError):
        name = (home() / "last-prepared").read_text(encoding="utf-8")
        if _NAME.fullmatch(name) and _folder(name).exists():
            return name
    return None


def datasets() -> list[Listing]:
    """What is prepared, then what can be."""
    folders = (_folder(path.name) for path in sorted((home() / "datasets").glob("*")))
    listings = {folder.root.name: _listing(folder) for folder in folders if folder.exists()}
    if DEMO not in listings:
        demo = _demo()
        listings[DEMO] = Listing(
            DEMO, "built in", len(demo), len(demo.nodes), demo.features.shape[1]
        )
    for name, b in BENCHMARKS.items():
        listing = Listing(name, "download", b.events, b.nodes, b.edge_features, b.credit)
        listings.setdefault(name, listing)
    return list(listings.values())


def _folder(name: str) -> Folder:
    return Folder(home() / "datasets" / name, "dataset")


def _demo() -> Dataset:
    return import_table(simulate(), DEMO, {"features": "amount,stay"})


def _remember(dataset: Dataset) -> Dataset:
    write_beside(home() / "last-prepared", dataset.name)
    return dataset


def _listing(folder: Folder) -> Listing:
    def describe(contents: Contents) -> Listing:
        meta, origin = contents.meta["dataset"], contents.meta["origin"]
        credit = BENCHMARKS[origin].credit if origin in BENCHMARKS else None
        counts = meta["events"], meta["nodes"], len(meta["schema"]["features"])
        return Listing(folder.root.name, "prepared", *counts, credit)

    try:
        return folder.read(describe)
    except StorageError:
        return Listing(folder.root.name, "damaged")


def _check_options(known: str | None, given: set[str], force: bool) -> None:
    if known:
        allowed = set() if known == DEMO else {"from"} if "from" in given else {"mirror"}
        context = f"to {known}, whose source and layout are fixed"
    elif "append" in given:
        allowed, context = {"append", *_APPEND_OPTIONS}, "with --append, which keeps the dataset"
        given = given | {"force"} if force else given
    else:
        allowed, context = given - {"from", "mirror", "overlap"}, "to a new table of your own"
    if refused := sorted(given - allowed):
        raise InputError(f"--{refused[0].replace('_', '-')} does not apply {context}. Remove it.")


def _choose_name(source: Source, name: str | None) -> str:
    if name is None:
        if not isinstance(source, str | os.PathLike) or re.search(r"^-$|[*?]", str(source)):
            raise InputError("Give the dataset a name, with --name.")
        path = Path(source)
        if source not in (DEMO, *BENCHMARKS) and not path.exists():
            raise InputError(
                f"{source} is neither a file nor one of {', '.join((DEMO, *BENCHMARKS))}."
            )
        stem = _EXTENSIONS.sub("", path.absolute().name)
        name = re.sub(r"[^\w.-]+", "-", stem).strip(".-")
    if not _NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a dataset. Give --name up to 100 letters, digits, _ . and -."
        )
    return name
