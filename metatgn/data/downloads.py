"""The public benchmarks: where they are, and how a copy is known to be the real one."""

import hashlib
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from metatgn.data.dataset import Dataset
from metatgn.data.files import File
from metatgn.data.importing import import_table
from metatgn.errors import InputError
from metatgn.progress import Progress

_JODIE = "https://snap.stanford.edu/jodie"
_KUMAR = "Kumar, Zhang and Leskovec, KDD 2019"
_HEADERS = {"User-Agent": "metatgn (benchmark download)"}
"""Zenodo refuses the default User-Agent of requests, and asks that clients name themselves."""


@dataclass(frozen=True)
class Benchmark:
    """A published dataset. `edge_features` and `sha256`, of the unpacked file, may be unknown."""

    url: str
    events: int
    nodes: int
    edge_features: int | None
    credit: str
    sha256: str | None = None

    @property
    def file_name(self) -> str:
        return self.url.partition("?")[0].rpartition("/")[2]


BENCHMARKS = {
    "reddit": Benchmark(f"{_JODIE}/reddit.csv", 672_447, 10_984, 172, _KUMAR),
    "wikipedia": Benchmark(
        f"{_JODIE}/wikipedia.csv",
        157_474,
        9_227,
        172,
        _KUMAR,
        "a6b73e09c0d1e5b9db11e7e7aa416f2e87838a745273e0446a79952cf4cfae09",
    ),
    "mooc": Benchmark(f"{_JODIE}/mooc.csv", 411_749, 7_144, 4, _KUMAR),
    "lastfm": Benchmark(f"{_JODIE}/lastfm.csv", 1_293_103, 1_980, 2, _KUMAR),
    "uci": Benchmark(
        "https://snap.stanford.edu/data/CollegeMsg.txt.gz",
        59_835,
        1_899,
        None,
        "Panzarasa, Opsahl and Carley, 2009",
        "e00ba2415373dee52c00616065bcceaa4750e78de60d1855c76470600f10740f",
    ),
    "enron": Benchmark(
        "https://zenodo.org/records/7213796/files/enron.zip?download=1",
        125_235,
        184,
        None,
        "Shetty and Adibi, 2004; Poursafaei et al., 2022",
    ),
}


def import_copy(name: str, path: Path, progress: Progress) -> Dataset:
    """Import a copy of the benchmark `name`, which must have the published counts."""
    benchmark = BENCHMARKS[name]
    dataset = import_table(path, name, {}, progress)
    if (len(dataset), len(dataset.nodes)) != (benchmark.events, benchmark.nodes):
        raise InputError(
            f"{path} has {len(dataset):,} events and {len(dataset.nodes):,} nodes, but {name} has "
            f"{benchmark.events:,} and {benchmark.nodes:,}. Get a complete copy, or import this "
            "one as a table of your own: metatgn prepare FILE --name NAME."
        )
    width = dataset.features.shape[1]
    if benchmark.edge_features not in (None, width):
        note = (
            f"This copy has {width} edge features; the published one has {benchmark.edge_features}."
        )
        return replace(dataset, notes=(*dataset.notes, note))
    return dataset


def download(name: str, mirror: str | None, scratch: Path, progress: Progress) -> Dataset:
    """Fetch, verify and import the benchmark `name`. The file lives in `scratch` meanwhile."""
    import pooch

    benchmark = BENCHMARKS[name]
    mirror = mirror or os.environ.get("METATGN_MIRROR")
    url = f"{mirror.rstrip('/')}/{benchmark.file_name}" if mirror else benchmark.url
    fix = (
        f"Try again, use --mirror, or fetch it yourself and run: metatgn prepare {name} --from FILE"
    )
    # The name is fixed, so that what a killed download leaves is overwritten by the next.
    path = scratch / f".download-{benchmark.file_name}"
    with ExitStack() as cleanup:
        cleanup.callback(path.unlink, missing_ok=True)
        bar = _Bar(f"Downloading {name}", progress)
        fetch = pooch.HTTPDownloader(
            progressbar=bar, chunk_size=1 << 20, timeout=60, headers=_HEADERS
        )
        try:
            fetch(url, path, None)
        except OSError as error:
            raise InputError(f"The download of {url} failed: {error}. {fix}") from None
        try:
            if benchmark.sha256 and _sha256(path) != benchmark.sha256:
                raise InputError("It does not match its checksum")
            return import_copy(name, path, progress)
        except InputError as error:
            cause = (
                str(error).replace(str(path), benchmark.file_name).partition(". ")[0].rstrip(".")
            )
            raise InputError(f"The download of {url} is corrupt. {cause}. {fix}") from None


def _sha256(path: Path) -> str:
    with File(path).open() as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass
class _Bar:
    """A progress callback in the shape that pooch drives."""

    task: str
    progress: Progress
    total: int = 0
    done: int = 0

    def update(self, count: int) -> None:
        self.done += count
        if self.done < self.total or not self.total:
            self.progress(self.task, self.done, self.total or None)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        self.progress(self.task, self.total, self.total)
