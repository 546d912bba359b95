"""Runs that last: interrupted, copied, damaged and contended."""

import errno
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from streams import SMALL, communities, flags, frame

import metatgn
from metatgn import storage
from metatgn.errors import InputError, StorageError

DATA = communities(1000)
FOUR = SMALL | {"epochs": 4}


@pytest.fixture(autouse=True)
def prepared(home):
    metatgn.prepare(frame(DATA), "shop", features="feature_0,feature_1")


def assert_same_run(path):
    run, whole = metatgn.Run.open(path), metatgn.train("shop", **FOUR)
    torch.testing.assert_close(run.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    log = [json.loads(line) for line in (path / "log.jsonl").read_text().splitlines()]
    assert [entry["loss"] for entry in log] == [entry["loss"] for entry in whole.epochs]
    assert run.test == whole.test
    assert len([*path.iterdir()]) == len([*whole.path.iterdir()])


@pytest.mark.parametrize("epoch", [1, 3])
def test_after_ctrl_c_resume_ends_with_the_weights_of_the_run_that_never_stopped(tmp_path, epoch):
    def interrupt(task, done, total):
        if task == f"Epoch {epoch}" and done > 300:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        metatgn.train("shop", out=tmp_path / "run", progress=interrupt, **FOUR)
    metatgn.train("shop", out=tmp_path / "run", resume=True, **FOUR)
    assert_same_run(tmp_path / "run")


def test_after_sigkill_in_the_middle_of_a_checkpoint_resume_needs_no_other_flag(cli, home):
    program = f"""
import os, metatgn, metatgn.storage as storage
def die_at_next_write(entry):
    if entry["epoch"] == 2:
        storage._sync = lambda path: os.kill(os.getpid(), 9)
metatgn.train("shop", on_epoch=die_at_next_write, **{FOUR})
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    (path,) = (home / "runs").iterdir()
    assert cli.json("train", "--resume")["run"] == str(path)
    assert_same_run(path)


def test_a_full_disk_is_a_message_and_the_run_resumes(cli, tmp_path, monkeypatch):
    def full(path):
        if len((tmp_path / "run/log.jsonl").read_text().splitlines()) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    metatgn.train("shop", out=tmp_path / "run", **SMALL)
    resume = ("train", "--out", tmp_path / "run", "--resume", "--epochs", 4)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "_sync", full)
        assert "No space left" in cli.error(*resume)
    cli.json(*resume)
    assert_same_run(tmp_path / "run")


def test_resume_refuses_other_options_and_other_data(cli):
    resume = ("--out", metatgn.train("shop", **SMALL, period=10).path, "--resume")
    assert cli.error("train", *resume, "--lr", 0.5).startswith("--resume keeps the run's --lr")
    assert "not on demo" in cli.error("train", "demo", *resume)
    assert len(cli.json("train", "shop", *resume, "--levels", 2)["epochs"]) == 1


def test_a_run_is_replaced_only_with_force_and_not_by_one_that_fails(cli, tmp_path):
    train = ("train", *flags(**SMALL), "--out", tmp_path / "run")
    first = cli.json(*train)["test"]
    assert "--force" in cli.error(*train, "--seed", 1)
    assert "NaN" in cli.error(*train, "--force", "--lr", 1e30)
    assert cli.json("evaluate", tmp_path / "run")["test"] == first
    assert cli.json(*train, "--force", "--seed", 1)["test"] != first


def test_a_copied_run_answers_after_its_dataset_is_gone(tmp_path, home):
    run = metatgn.train("shop", **SMALL)
    expected = metatgn.recommend(run).to_arrow()
    shutil.copytree(run.path, tmp_path / "elsewhere")
    shutil.rmtree(home)
    assert metatgn.recommend(tmp_path / "elsewhere").to_arrow() == expected
    assert metatgn.evaluate(tmp_path / "elsewhere").test == run.test


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b[:-9] + bytes([b[-9] ^ 0x80]) + b[-8:]]
)
def test_each_damaged_file_is_refused_by_the_runs_name(cli, tmp_path, damage):
    run = metatgn.train("shop", **SMALL).path
    # The journal is empty, so these bytes of it hold nothing. test_live.py damages an entry.
    unread = "", "log", "checkpoint", "journal"
    files = [p for p in run.glob("*.*") if p.stem.split(".")[0] not in unread]
    assert len(files) >= 10
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(damage(whole))
        assert f"{run} is damaged" in cli.error("embed", run, "--out", tmp_path / "e.csv")
        path.write_bytes(whole)


def test_a_newer_format_is_refused(cli):
    manifest = metatgn.train("shop", **SMALL).path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "format version 99" in cli.error("evaluate", manifest.parent)


def test_a_second_trainer_is_refused_while_the_first_runs(tmp_path):
    refusals = []

    def intrude(entry):
        with pytest.raises(StorageError, match="Another process") as refusal:
            metatgn.train("shop", out=tmp_path / "run", force=True, **SMALL)
        refusals.append(refusal)

    assert metatgn.train("shop", out=tmp_path / "run", on_epoch=intrude, **SMALL).test
    assert refusals


def test_retraining_starts_from_the_old_weights_on_appended_events():
    old = metatgn.train("shop", **SMALL | {"epochs": 5, "lr": 0.01}, model="tgn")
    more = frame(communities(500, users=80, seed=1))
    more["time"] += DATA.time[-1] + 1
    metatgn.prepare(more, "shop", append=True)
    cuts = {"val_from": int(more.time[300]), "test_from": "none", "epochs": 1}
    new = metatgn.train("shop", init=old.path, lr=1e-9, **cuts)
    torch.testing.assert_close(new.model.state_dict(), old.model.state_dict())
    assert new.test is None
    assert len(new.task.training) == 1000 + np.sum(more.time < more.time[300])
    assert len(metatgn.recommend(new.path, top=1).to_arrow()) == len(set(DATA.src) | set(more.src))

    with pytest.raises(InputError, match="has seen this validation period"):
        metatgn.train("shop", init=old.path, val_from=int(DATA.time[500]))
    metatgn.prepare(frame(DATA)[::-1], "renamed", features="feature_0,feature_1")
    with pytest.raises(InputError, match="has seen this validation period"):
        metatgn.train("renamed", init=old.path, val_from=int(DATA.time[500]))
    with pytest.raises(InputError, match="--history"):
        metatgn.train("shop", init=old.path, preset="paper")
    with pytest.raises(InputError, match="--dim"):
        metatgn.train("shop", init=old.path, dim=16)


def test_retraining_keeps_the_old_runs_options_unless_told_otherwise():
    old = metatgn.train("shop", **SMALL, neighbors=3, augment=False)
    kept = metatgn.train("shop", init=old, epochs=1).config
    changed = metatgn.train("shop", init=old, epochs=1, levels=3).config
    assert (kept.neighbors, kept.augment, changed.neighbors, changed.augmentation.levels) == (
        3,
        False,
        3,
        3,
    )


def test_a_run_that_names_a_gpu_opens_on_the_cpu():
    run = metatgn.train("shop", **SMALL)
    manifest = run.path / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"device": "auto"', '"device": "cuda"'))
    assert metatgn.Run.open(run.path, "cpu").config.device == "cuda"
    assert metatgn.evaluate(run.path, device="cpu").test == pytest.approx(run.test, abs=1e-3)


def test_help_imports_neither_torch_nor_pandas():
    program = "from metatgn.cli.app import main, sys; main(['--help']); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True
    ).stdout.split()
    assert "typer" in modules
    assert not {"torch", "pandas", "numpy"} & set(modules)
