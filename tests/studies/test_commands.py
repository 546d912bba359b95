"""The commands that `reproduce` and `tune` print run, and mean what the call in Python meant."""

import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from streams import SMALL, frame

import metatgn
from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.studies import trials
from metatgn.studies.design import Design
from metatgn.studies.targets import TARGETS

OPTIONS = {
    "model": "tgn",
    "model_options": None,
    "objective": "bce",
    "negatives_per_event": 2,
    "cell": "rnn",
    "as_published": False,
    "target": None,
    "dim": np.int64(8),
    "heads": 1,
    "neighbors": 3,
    "dropout": 0,
    "updates": "batched",
    "history": True,
    "augment": np.True_,
    "levels": 2,
    "magnitudes": np.array([0.2, 0.4]),
    "period": 3,
    "strategies": ["remove", "add"],
    "cross_level": 0,
    "alternate": False,
    "protocol": "published",
    "val_from": 1500,
    "test_from": "none",
    "epochs": 1,
    "patience": 2,
    "min_gain": 0.01,
    "lr_decay": 0.8,
    "batch_size": 100,
    "lr": np.float32(0.003),
    "average": True,
    "hard_negatives": 0.2,
    "select": "mrr",
    "seed": 5,
    "device": "cpu",
    "threads": 1,
}
"""Some are spelled as a script might spell them, and the command line would not."""


def run_printed(cli, command):
    return cli.json(*shlex.split(command)[1:])


def test_every_option_is_tried_here():
    assert OPTIONS.keys() == {field.name for field in fields(Config)}


def test_the_command_of_a_study_names_the_same_trials_whatever_the_options(cli, dataset):
    metatgn.prepare(frame(dataset), "shop")
    accepted = {}
    for name, value in OPTIONS.items():
        try:
            Design.make(
                {"table5": TARGETS["table5"].methods}, [dataset], 1, {name: value}, trials.Testing()
            )
        except InputError as error:
            assert "itself" in str(error)
        else:
            accepted[name] = value
    assert "history" in accepted
    study = metatgn.reproduce("table5", "shop", models="tgn", seeds=1, **accepted)
    again = run_printed(cli, f"{study.command} --no-train")
    assert again["complete"] and again["rows"] == study.to_json()["rows"]


@pytest.mark.parametrize("changes", [{"lr": None}, {"period": None, "preset": "paper"}], ids=str)
def test_the_command_of_a_search_trains_its_best_trial_whatever_the_options(cli, dataset, changes):
    metatgn.prepare(frame(dataset), "shop")
    options = OPTIONS | changes
    result = metatgn.tune("shop", trials=1, **options)
    run = run_printed(cli, result.command)
    expected = Config.of(**options | result.best | {"device": None, "threads": None})
    assert metatgn.Run.open(run["run"]).config == expected


@pytest.mark.parametrize("folder", ["./shop", Path("shop")], ids=repr)
def test_a_dataset_that_was_given_as_a_folder_is_printed_as_one(
    cli, dataset, home, tmp_path, monkeypatch, folder
):
    metatgn.prepare(frame(dataset), "shop")
    shutil.move(home / "datasets" / "shop", tmp_path / "shop")
    metatgn.prepare(frame(dataset, slice(300)), "shop")
    monkeypatch.chdir(tmp_path)

    study = metatgn.reproduce("table5", folder, models="tgn", seeds=1, **SMALL)
    assert run_printed(cli, f"{study.command} --no-train")["complete"]
    search = metatgn.tune(folder, trials=1, **SMALL)
    assert run_printed(cli, search.command)["epochs"][0][search.metric] == search.value


def test_a_switch_takes_only_true_or_false():
    with pytest.raises(InputError, match="--history is True or False, not 'no'"):
        metatgn.reproduce("table5", history="no", train=False)
