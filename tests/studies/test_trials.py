from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from streams import SMALL, communities

import metatgn
from metatgn.studies import trials
from metatgn.studies.runner import run_trials
from metatgn.training import OBJECTIVES


def test_a_trial_measures_what_train_does(trial, dataset):
    run = metatgn.train(dataset, protocol="published", seed=4, **SMALL)
    metrics = trial(protocol="published", seed=4).run().metrics
    assert (metrics["ap"], metrics["inductive_ap"]) == (run.test["ap"], run.inductive["ap"])


def test_the_key_ignores_spelling_threads_and_the_name_of_the_data(trial, dataset):
    tower = {"magnitudes": "0.1,0.8", "period": 10}
    same = [
        trial(**tower),
        trial(**tower, levels=2, strategies="remove,perturb,add"),
        trial(**tower, threads=2),
        trial(replace(dataset, name="other"), **tower),
    ]
    assert len({each.key for each in same}) == 1


def test_the_key_changes_with_configuration_data_and_code(trial, dataset, monkeypatch):
    configured = [{}, {"seed": 1}, {"period": 3}, {"augment": False}, {"lr": 0.5}, {"epochs": 2}]
    keys = [trial(**options).key for options in configured]
    changes = {"features": -dataset.features, "time": dataset.time + 1, "labels": np.ones(600)}
    keys += [trial(replace(dataset, **{name: array})).key for name, array in changes.items()]
    for part in "sources", "core":
        monkeypatch.setitem(trials.code_version(), part, "another")
        keys.append(trial().key)
    assert len(set(keys)) == len(keys)


def test_a_worker_with_other_code_refuses_the_trial(trial):
    assert "another version" in replace(trial(), sources="older").run().error


@pytest.mark.parametrize("damage", ["", "[]", '{"outcome": {"unknown": 1}}'])
def test_a_damaged_record_counts_as_not_run(trial, home, damage):
    trial().store(outcome := trials.Outcome({"ap": 0.5}))
    assert trial().stored() == outcome
    next(home.glob("trials/*.json")).write_text(damage)
    assert trial().stored() is None


def test_a_failure_is_reported_and_not_stored_and_stops_no_other_trial(trial):
    bad, good = trial(strategies="unheard-of"), trial(augment=False)
    outcomes = dict(run_trials([bad, good]))
    assert "unheard-of" in outcomes[bad].error
    assert bad.stored() is None
    assert good.stored() == outcomes[good]


def test_the_longest_trials_start_first(trial):
    short, longer, longest = trial(augment=False), trial(levels=2), trial(communities(1200))
    assert list(dict(run_trials([short, longest, longer]))) == [longest, longer, short]


def test_an_edited_plug_in_makes_a_new_trial(dataset, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    keys = set()
    for body in "pass", "scale = 10":
        code = f"from metatgn.training import Objective\nclass Own(Objective): {body}\n"
        (tmp_path / "own_objective.py").write_text(code)
        monkeypatch.setitem(OBJECTIVES._parts, "own", import_module("own_objective").Own)
        keys.add(trials.Trial(dataset, "digest", metatgn.Config(objective="own")).key)
    assert len(keys) == 2
