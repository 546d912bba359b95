"""Each write, sync and rename fails in turn. The folder then holds the old contents or the new,
and the status says which. SQLite's own writes fail only at the real limit on a file's size."""

import errno
import io
import json
import os
import resource
import shutil
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest
from streams import flags, shop

import metatgn

EVENTS = shop(400)
TINY = {"dim": 4, "epochs": 1, "batch_size": 200}
COMMANDS = {
    "append": ("prepare", "more.csv", "--name", "shop", "--append"),
    "update": ("update", "run", "more.csv", "--scores", "scores.csv"),
    "snapshot": ("update", "run", "more.csv"),
    "classify": ("classify", "run", "--scores", "scores.csv"),
    "train": (
        "train",
        "shop",
        "--out",
        "run",
        "--force",
        *flags(**TINY | {"epochs": 2, "seed": 1}),
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore:.*(stored|power cut)")


class Disk:
    """Calls `hook` before each sync and rename, and in the middle of each write."""

    def __init__(self, patch, hook):
        class File(io.FileIO):
            def write(self, data):
                if getattr(self, "halfway", False) or len(data) < 2:
                    hook()
                    self.halfway = False
                    return super().write(data)
                self.halfway = True
                return super().write(data[: len(data) // 2])

        def open_file(path, mode="r", *arguments, encoding=None, **keywords):
            if not mode.startswith("w"):
                return real_open(path, mode, *arguments, encoding=encoding, **keywords)
            file = io.BufferedWriter(File(path, "w"))
            return file if "b" in mode else io.TextIOWrapper(file, encoding)

        real_open, fsync, rename = Path.open, os.fsync, os.replace
        patch.setattr(Path, "open", open_file)
        patch.setattr(os, "fsync", lambda descriptor: hook() or fsync(descriptor))
        patch.setattr(os, "replace", lambda *paths: hook() or rename(*paths))


class Site:
    """A dataset and an updated run, which can be put back as they were."""

    def __init__(self, cli, root, command):
        self.cli, self.root, self.command = cli, root, COMMANDS[command]
        self.folder = Path("home/datasets/shop" if command == "append" else "run")
        metatgn.prepare(EVENTS[:300], "shop", features="amount")
        metatgn.update(metatgn.train("shop", out="run", **TINY), EVENTS[300:350])
        EVENTS[350:].to_csv("more.csv", index=False)
        self.saved = shutil.copytree(self.folder, root / "saved")
        self.old = self.state()
        cli.json(*self.command)
        self.new = self.state()
        assert self.new != self.old

    def reset(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self.saved, self.folder)
        Path("scores.csv").unlink(missing_ok=True)

    def state(self, folder=None):
        """Opens the folder, which checks its files. Gives their checksums, but for a run's events
        and snapshot the answers that come of those."""
        folder = folder or self.folder
        manifest = json.loads((folder / "manifest.json").read_text())
        checksums = {name: entry["crc32"] for name, entry in manifest["files"].items()}
        if manifest["kind"] == "dataset":
            return len(metatgn.load(folder)), checksums
        stream = metatgn.Stream.open(folder)
        scores = stream.score(EVENTS[-9:]).to_pandas().score.round(4).tolist()
        kept = {n: c for n, c in checksums.items() if not n.startswith(("added", "snapshot"))}
        return stream.export().to_pandas().to_json(), scores, kept, stream.run.results is None

    def check(self, status, output):
        if status == 0:
            assert self.state() == self.new
            assert Path("scores.csv").exists() == ("scores.csv" in self.command)
            return
        message = json.loads(output)["error"]
        assert status == 2
        assert message.startswith("Cannot write ")
        assert not Path("scores.csv").exists()
        if "It holds" in message:
            assert f"It holds {len(metatgn.Run.open('run').epochs)} epoch(s)" in message
            assert self.state() != self.old
            self.cli.json(*self.command, "--resume")
            assert self.state() == self.new
        else:
            assert self.state() == self.old


@pytest.fixture(params=COMMANDS)
def site(request, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("metatgn.classification.trees._MOST_TREES", 1)
    if request.param == "snapshot":
        monkeypatch.setattr("metatgn.runs.open_run.LONGEST_TAIL", 0)
    return Site(cli, tmp_path, request.param)


@pytest.mark.parametrize("lasting", [False, True], ids=["once", "from then on"])
def test_each_write_sync_and_rename_fails_in_turn(site, lasting, monkeypatch):
    statuses = []
    for failing in count():
        calls = []

        def fail(calls=calls, failing=failing):
            calls.append(None)
            if len(calls) - 1 == failing or (lasting and len(calls) > failing):
                raise OSError(errno.EIO, "Input/output error")

        site.reset()
        with monkeypatch.context() as patch:
            Disk(patch, fail)
            status, output, _ = site.cli.run(*site.command, "--json")
        site.check(status, output)
        statuses.append(status)
        if len(calls) <= failing:
            break
    assert len(statuses) > 3
    # By the time of a snapshot, the journal has the change.
    assert (2 in statuses) == (site.command != COMMANDS["snapshot"])


def test_a_crash_at_any_of_those_points_leaves_a_whole_folder(site, monkeypatch):
    copies = []

    def copy():
        copies.append(shutil.copytree(site.folder, site.root / f"crash-{len(copies)}"))

    site.reset()
    with monkeypatch.context() as patch:
        Disk(patch, copy)
        site.cli.json(*site.command)
    states = [site.old, *map(site.state, copies), site.state()]
    assert states[-1] == site.new
    # Between the two, only the epochs of a training are stored.
    assert len({json.dumps(state) for state in states}) == (4 if "train" in site.command else 2)


@contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_real_limit_just_below_the_size_of_each_file_is_noticed(site):
    sizes = {path.stat().st_size for path in site.folder.iterdir()} - {0}
    statuses = []
    for size in [*sorted(sizes), 10**6]:
        site.reset()
        with file_size_limit(size - 1):
            status, output, _ = site.cli.run(*site.command, "--json")
        site.check(status, output)
        statuses.append(status)
    assert (statuses[0], statuses[-1]) == (2, 0)
