import shlex
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import optuna
import pytest
import typer
from streams import SMALL, communities, flags, frame

import metatgn
from metatgn.cli.app import app
from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.studies import trials, tuning

FEW = SMALL | {"epochs": 5, "history": False}


def test_the_printed_command_trains_the_best_trial(cli, dataset):
    metatgn.prepare(frame(dataset), "shop")
    result = cli.json("tune", "shop", "--trials", 3, "--no-history", *flags(**SMALL))
    assert result["best"].keys() == {"magnitudes", "period", "lr"}
    assert result["trials"][0]["options"] == {"magnitudes": [0.1, 0.8], "period": 10, "lr": 0.002}
    assert result["value"] == max(trial["value"] for trial in result["trials"])
    run = cli.json(*shlex.split(result["command"])[1:])
    assert run["epochs"][0]["val_ap"] == result["value"]


def test_a_search_prunes_and_goes_on_where_it_stopped(dataset, monkeypatch, tmp_path):
    whole = metatgn.tune(dataset, trials=12, **FEW)
    assert {(t.pruned, t.epochs < 5) for t in whole.trials} == {(False, False), (True, True)}

    monkeypatch.setenv("METATGN_HOME", str(tmp_path / "other"))
    metatgn.tune(dataset, trials=6, **FEW)
    ran, run = [], trials.Trial.run
    monkeypatch.setattr(trials.Trial, "run", lambda *a, **k: ran.append(a) or run(*a, **k))
    assert metatgn.tune(dataset, trials=12, **FEW) == whole
    assert len(ran) == 6


@pytest.mark.filterwarnings("error::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("setting", ["constant_liar", "multivariate"])
def test_proposals_do_not_depend_on_the_defaults_of_optuna(monkeypatch, setting):
    sampler = optuna.samplers.TPESampler

    def proposals(default):
        monkeypatch.setattr(optuna.samplers, "TPESampler", partial(sampler, **{setting: default}))
        search = tuning._Search(Config(), {})
        for _ in range(2 * tuning.ROUND):
            proposal, options = search.ask()
            search.tell(proposal, options, trials.Outcome(epochs=[{search.metric: options["lr"]}]))
        return [search.ask()[1] for _ in range(tuning.ROUND)]

    assert proposals(False) == proposals(True)


def test_test_events_have_no_say(dataset):
    dst = np.concatenate([dataset.dst[:520], dataset.dst[520:][::-1]])
    same = [metatgn.tune(d, trials=2, **SMALL) for d in (dataset, replace(dataset, dst=dst))]
    assert same[0] == same[1]


@pytest.mark.parametrize(
    ("options", "searched"),
    [
        ({"lr": 0.01, "levels": 3}, ["magnitudes", "period"]),
        ({"levels": 1}, ["lr", "magnitudes"]),
        ({"model": "tgat", "select": "mrr"}, ["lr"]),
    ],
    ids=str,
)
def test_only_what_is_left_open_is_searched(options, searched):
    assert sorted(metatgn.tune(communities(300), trials=1, **SMALL | options).best) == searched


def test_mistakes_are_named_before_any_trial(dataset, monkeypatch):
    for options, message in [
        ({"trials": 0}, "--trials"),
        ({"jobs": 0}, "--jobs"),
        ({"model": "edgebank"}, "nothing to search"),
        ({"augment": False, "lr": 0.1}, "nothing to search"),
    ]:
        with pytest.raises(InputError, match=message):
            metatgn.tune(dataset, **options)
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match=r"pip install optuna"):
        metatgn.tune(dataset)


def test_tune_takes_every_option_that_train_does():
    commands = typer.main.get_command(app).commands
    train, tune = ({flag.name for flag in commands[name].params} for name in ("train", "tune"))
    assert train - tune == {"out", "resume", "init", "force", "workers"}
