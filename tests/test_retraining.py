"""What a new run keeps of the one that it starts from, or replaces."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from streams import SMALL, communities, flags, shop

import metatgn
from metatgn.data import Dataset

EVENTS = shop(800)
KNOWN, NEW = EVENTS[:600], EVENTS[600:]
FEATURES = "amount,coupon"
STARTS = {
    "force": ("--out", "run", "--force"),
    "init": ("--init", "run", "--out", "next"),
    "both": ("--init", "run", "--out", "run", "--force"),
}


@pytest.fixture(autouse=True)
def prepared(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metatgn.prepare(KNOWN, "shop", features=FEATURES)


def held(run):
    events = metatgn.Stream.open(run).events.everything()
    ends = (events.nodes.ids(end).to_pylist() for end in (events.src, events.dst))
    coupons = np.array(events.schema.features[1].categories)[events.features[:, 1].astype(int)]
    return sorted(
        zip(events.time, *ends, events.features[:, 0], coupons, events.labels, strict=True)
    )


@pytest.mark.parametrize("appended", [0, 120, 200])
@pytest.mark.parametrize("start", STARTS)
def test_events_that_came_by_update_are_kept_once_each(cli, start, appended):
    added = NEW.assign(user=NEW.user + 20, coupon=NEW.coupon.replace("a", "new"))
    metatgn.update(metatgn.train("shop", out="run", **SMALL), added)
    before = held("run")
    metatgn.prepare(added[:appended], "shop", append=True)
    result = cli.json("train", "shop", *STARTS[start], *flags(**SMALL))
    assert held(result["run"]) == before
    assert (f"Kept {200 - appended} event(s)" in str(result["notes"])) == (appended < 200)
    assert metatgn.update(result["run"], added).duplicates == 200


def test_init_trains_on_those_events_and_hands_them_on_again():
    metatgn.update(metatgn.train("shop", out="run", **SMALL), NEW)
    before = held("run")
    for _ in range(2):
        run = metatgn.train("shop", init="run", out="run", force=True, test_from="none", epochs=1)
        assert len(run.task.training) > len(KNOWN) and held("run") == before
    metatgn.train("shop", out="run", force=True, **SMALL)
    assert held("run") == before


def test_kept_events_follow_a_change_of_features_and_say_which_they_lack():
    events = EVENTS.assign(coupon=EVENTS.index % 3, extra=1.0)
    metatgn.prepare(events[:600], "shop", features=FEATURES, categorical="coupon", force=True)
    metatgn.update(metatgn.train("shop", out="run", **SMALL), events[600:])
    metatgn.prepare(events[:600], "shop", features="coupon,extra", force=True)
    run = metatgn.train("shop", out="run", force=True, **SMALL)
    assert run.notes[1] == "Those events have no value for extra."
    assert metatgn.Stream.open(run).events.later.features[:, 0].tolist() == [*events.coupon[600:]]


def test_labels_that_came_by_update_are_kept(cli):
    metatgn.prepare(KNOWN.assign(label=np.nan), "shop", features=FEATURES, force=True)
    assert metatgn.update(metatgn.train("shop", out="run", **SMALL), KNOWN).labels == 600
    before = held("run")
    for _ in range(2):
        cli.json("train", "shop", *STARTS["force"], *flags(**SMALL))
    assert held("run") == before


def test_other_data_replaces_no_run_with_added_events_and_init_says_that_they_stay_behind(cli):
    metatgn.update(metatgn.train("shop", out="run", **SMALL), NEW)
    metatgn.prepare(shop(seed=1, start=0), "shop", features=FEATURES, force=True)
    assert "200 event(s)" in cli.error("train", *STARTS["force"], *flags(**SMALL))
    assert len(held("run")) == 800
    assert "200 event(s)" in cli.json("train", *STARTS["init"], *flags(**SMALL))["notes"][0]
    assert len(held("next")) == 600


def test_the_data_and_not_its_name_decides_the_time_scale_and_there_is_one_encoding():
    data, other = communities(1000), communities(3000, seed=1)
    old = metatgn.train(data, **SMALL)

    def retrained(events, name, scale=1, shift=0):
        time = events.time * scale + shift
        dataset = Dataset.from_arrays(events.src, events.dst, time, events.features, name=name)
        return metatgn.train(dataset, init=old, epochs=1)

    assert retrained(data, "renamed").task.clock == old.task.clock
    runs = [retrained(other, "arrays", 1000, 10**12), retrained(other, "renamed", 1, 10**6)]
    assert runs[0].task.clock.mean_gap == pytest.approx(4000, rel=0.05)
    assert runs[0].test == pytest.approx(runs[1].test, abs=1e-3)
    for run in runs:
        model = metatgn.Run.open(run.path).model
        for frequencies in model.tower.frequencies, model.embedding.frequencies:
            assert torch.equal(frequencies, old.model.tower.frequencies)


@pytest.mark.parametrize(
    ("given", "changed"),
    [
        ({}, {}),
        ({"period": 5}, {"period": 5}),
        ({"augment": True}, {}),
        ({"alternate": True}, {}),
        ({"levels": 3}, {}),
        ({"levels": 2}, {"magnitudes": (0.2, 0.6)}),
        ({"magnitudes": "0.5"}, {"magnitudes": (0.5,)}),
    ],
    ids=str,
)
def test_a_tower_flag_leaves_the_other_tower_options_as_they_were(given, changed):
    tower = {
        "magnitudes": (0.2, 0.3, 0.6),
        "period": 7,
        "strategies": ("add",),
        "cross_level": False,
    }
    old = metatgn.train("shop", **SMALL | tower)
    new = metatgn.train("shop", init=old, epochs=1, **given)
    assert new.config.augmentation == metatgn.Augmentation(**tower | changed)


@pytest.mark.parametrize("start", [STARTS["force"], ("--out", "run", "--resume", "--force")])
def test_an_outdated_head_is_announced_and_a_query_never_trains_one(cli, start):
    metatgn.train("shop", out="run", model="tgn", **SMALL)
    cli.json("classify", "run", "--label-delay", "1h")
    trained = cli.json("train", "shop", *start, *flags(**SMALL | {"epochs": 4}))
    run, (note,) = trained["run"], trained["notes"]
    assert note.endswith(f"metatgn classify {run} --label-delay 1h")

    NEW.to_csv("new.csv", index=False)
    assert cli.error("classify", run, "--predict", "new.csv", "--out", "p.csv") == note
    assert cli.json("update", run, "new.csv", "--scores", "s.csv")["notes"] == [note]
    assert metatgn.Stream.open(run).head is None
    cli.json(*shlex.split(note.partition(": metatgn ")[2]))
    cli.json("classify", run, "--predict", "new.csv", "--out", "p.csv")
    assert "label_score" in pd.read_csv("p.csv")


def stop_a_replacement():
    def interrupt(task, done, total):
        if task == "Epoch 1":
            raise KeyboardInterrupt

    old = metatgn.train("shop", out="run", **SMALL)
    with pytest.raises(KeyboardInterrupt):
        metatgn.train("shop", out="run", force=True, progress=interrupt, **SMALL, seed=1)
    assert metatgn.Run.open("run").test == old.test


@pytest.mark.parametrize(
    "again",
    [
        (),
        ("shop",),
        ("shop", *flags(**SMALL, seed=1)),
        ("shop", "--force", *flags(**SMALL, seed=1)),
    ],
    ids=str,
)
def test_a_replacement_that_was_stopped_in_its_first_epoch_starts_again(cli, again):
    stop_a_replacement()
    assert "not empty" in cli.error("train", "--out", "run")
    resumed = cli.json("train", *again, "--out", "run", "--resume")
    assert resumed["test"] == metatgn.train("shop", **SMALL, seed=1).test
    assert len(cli.json("train", "--out", "run", "--resume", "--epochs", 2)["epochs"]) == 2


def test_a_stopped_replacement_does_not_start_again_for_one_who_may_mean_the_old_run(cli):
    stop_a_replacement()
    longer = "train", "--out", "run", "--resume", "--epochs", 2
    Path(cli.error(*longer).rpartition("delete ")[2].rstrip(".")).unlink()
    cli.json(*longer)
    assert metatgn.Run.open("run").config.seed == 0
