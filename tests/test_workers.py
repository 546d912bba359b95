"""One run over several workers."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import torch
from streams import SMALL, awkward, communities, flags, frame, uniform

import metatgn
from metatgn.config import Config
from metatgn.errors import WorkerError
from metatgn.models import build_model
from metatgn.task import Task
from metatgn.training import Trainer
from metatgn.training.team import Team

OPTIONS = SMALL | {"epochs": 2, "threads": 1}


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return metatgn.prepare(frame(communities(2000)), "shop")


def assert_same_weights(one, other):
    torch.testing.assert_close(one.model.state_dict(), other.model.state_dict(), rtol=0, atol=0)


def test_a_dead_worker_ends_the_run_and_resuming_gives_the_result_of_an_unbroken_one(cli):
    def kill_follower(_):
        (follower,) = (c for c in psutil.Process().children() if "-P" in c.cmdline())
        follower.kill()

    with pytest.raises(WorkerError, match="--resume"):
        metatgn.train("shop", out="broken", workers=2, on_epoch=kill_follower, **OPTIONS)
    resumed = metatgn.train(out="broken", resume=True, workers=2)
    whole = cli.json("train", "shop", "--out", "whole", "--workers", 2, *flags(**OPTIONS))
    assert whole["workers"] == 2
    assert [entry["loss"] for entry in resumed.epochs] == [e["loss"] for e in whole["epochs"]]
    assert_same_weights(resumed, metatgn.Run.open("whole"))

    validated = metatgn.evaluate(resumed, split="val").test["ap"]
    assert resumed.epochs[resumed.best_epoch - 1]["val_ap"] == pytest.approx(validated, abs=1e-4)
    alone = metatgn.train("shop", **OPTIONS)
    assert resumed.test["ap"] == pytest.approx(alone.test["ap"], abs=0.03)
    assert resumed.epochs[1]["loss"] != alone.epochs[1]["loss"]


@pytest.mark.parametrize("model", ["tgn", "dyrep"])
def test_slices_cover_each_event_once_and_read_no_event_at_or_after_its_time(model):
    data, predicted = awkward(900), []
    config = Config.of(model=model, dim=4, batch_size=1)
    task = Task.make(data, config)
    trainer = Trainer(build_model(config, task), task)
    for rank in range(7):
        targets = task.training[Team(rank, 7).part(len(task.training))]
        replay = trainer.model.train().replay(task.clock, 7, SimpleNamespace(), config.augmentation)
        upcoming = list(targets)
        for plan in trainer._plans(replay, config.augmentation, 1, targets):
            assert (data.time[plan.events.numpy()] < data.time[upcoming[0]]).all()
            if plan.predictions:
                predicted.append(upcoming.pop(0))
                assert plan.query_nodes[0, 0] == data.src[predicted[-1]]
    assert predicted == [*task.training]


def test_workers_learn_nothing_from_noise_with_repeated_events():
    run = metatgn.train(uniform(1500, 300, 300, repeat=2), model="tgn", workers=3, **OPTIONS)
    assert run.test["auc"] < 0.56
    assert run.epochs[-1]["loss"] > 0.9 * np.log(2)


TWO_HOSTS = """
ip link set lo up
unshare --net sleep 300 & other=$!
trap 'kill $other' EXIT
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
ip link add wire type veth peer name wire netns $other
host() {
  ip link set lo up; ip address add 10.0.0.$(($1 + 1))/24 dev wire; ip link set wire up
  tc qdisc add dev wire root tbf rate 20mbit burst 4kb latency 400ms
  GLOO_SOCKET_IFNAME=wire $PYTHON -m torch.distributed.run --nnodes 2 --node-rank $1 \\
    --master-addr 10.0.0.1 -m metatgn train $ARGUMENTS
}
export -f host
METATGN_HOME=empty nsenter --target $other --net bash -ec 'host 1' >/dev/null & second=$!
host 0
wait $second
"""


def test_two_hosts_with_a_slow_link_give_the_run_of_two_workers_on_one(monkeypatch):
    isolated = ["unshare", "--user", "--map-root-user", "--net", "bash", "-ec"]
    probe = "ip link add one type veth; tc qdisc add dev one root tbf rate 1mbit burst 4kb limit 9k"
    if not shutil.which("unshare") or subprocess.run([*isolated, probe]).returncode:
        pytest.skip("no network namespaces with a slow link here")
    options = OPTIONS | {"model": "tgn"}
    monkeypatch.setenv("PYTHON", sys.executable)
    arguments = ["shop", "--out", "hosts", "--json", *flags(**options)]
    monkeypatch.setenv("ARGUMENTS", " ".join(map(str, arguments)))
    output = subprocess.check_output([*isolated, TWO_HOSTS], timeout=250)
    assert json.loads(output)["workers"] == 2
    assert not Path("empty/runs").exists()
    assert_same_weights(metatgn.Run.open("hosts"), metatgn.train("shop", workers=2, **options))
