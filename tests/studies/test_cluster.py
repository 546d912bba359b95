"""Trials on a real Ray cluster of two nodes, which talks to nothing but loopback."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from streams import SMALL, flags, frame

import metatgn
from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.studies.cluster import _resources

pytest.importorskip("ray")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray joins nodes only on Linux")

# Not 127.0.0.1, which Ray would replace with the address that has a route to the internet.
HOST = "127.0.0.2"
LOOPBACK = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With statistics off, a head node still reports that they are off. This is no URL.
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    # Ray listens on every interface, whatever its address is.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    # By default its workers yield to all else, and starve on a busy machine.
    "RAY_worker_niceness": "0",
    "PYTHONUNBUFFERED": "1",
}


def free_address():
    with socket.create_server((HOST, 0)) as server:
        return f"{HOST}:{server.getsockname()[1]}"


@contextmanager
def node(folder, *arguments):
    """A node with one CPU and a home of its own. Only its own processes are stopped after it."""
    folder.mkdir()
    # A head node that does not find this file asks cloud metadata services where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    environment = os.environ | LOOPBACK | {"HOME": str(folder), "METATGN_HOME": str(folder / "own")}
    command = [Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"]
    command += [f"--node-ip-address={HOST}", "--num-cpus=1", "--num-gpus=0", *arguments]
    command += ["--object-store-memory=80000000", "--min-worker-port=0", "--max-worker-port=0"]
    with (folder / "log").open("w") as log:
        process = psutil.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        while "Ray runtime started" not in (said := (folder / "log").read_text()):
            assert process.poll() is None and time.time() < process.create_time() + 120, said
            time.sleep(0.1)
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            kill([process, *process.children(recursive=True)])
        process.wait()


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def busy_workers(process):
    """Ray names a worker after the task that it is running."""
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "ray::_run" in " ".join(child.cmdline()):
                yield child


@pytest.fixture(scope="module")
def cluster():
    address = free_address()
    with ExitStack() as stack:
        # Not under tmp_path, which is too long for the path of a socket.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        head = ["--head", f"--port={address.partition(':')[2]}", f"--temp-dir={root}"]
        head += ["--include-dashboard=false", "--no-monitor"]
        first = stack.enter_context(node(root / "head", *head))
        second = stack.enter_context(node(root / "second", f"--address={address}"))
        yield address, root, [first, second]


def start(address, *arguments):
    command = [Path(sys.executable).with_name("metatgn"), "reproduce", "table5", "--json"]
    command += map(str, ["--ray", address, *flags(**SMALL), *arguments])
    # With this, the driver does not look for such a route either.
    environment = os.environ | LOOPBACK | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def test_two_nodes_with_no_shared_disk_outlast_a_killed_worker(cluster, dataset, home):
    address, root, nodes = cluster
    metatgn.prepare(frame(dataset), name="small", features=["feature_0"])
    with start(address, "--seeds", 2) as driver:
        while not all(busy := [list(busy_workers(each)) for each in nodes]):
            assert driver.poll() is None, "The trials never ran on both nodes at once."
            time.sleep(0.2)
        kill(busy[1])
        study = json.loads(driver.communicate(timeout=120)[0])

    assert study["complete"] and len(list(home.glob("trials/*.json"))) == 6
    assert not list(root.glob("*/own"))
    next(home.glob(f"trials/{study['trials'][0]['key']}.json")).unlink()
    here = metatgn.reproduce("table5", seeds=2, threads=1, **SMALL)
    assert [trial["ap"] for trial in here.trials] == [trial["ap"] for trial in study["trials"]]


def test_a_trial_reserves_a_gpu_where_there_is_one_and_is_refused_if_it_fits_no_node():
    plain, with_gpu = {"CPU": 8}, {"CPU": 2, "GPU": 1}
    assert _resources(Config(), [plain, with_gpu]) == {"num_cpus": 1, "num_gpus": 1}
    assert _resources(Config(threads=4), [plain]) == {"num_cpus": 4, "num_gpus": 0}
    with pytest.raises(InputError, match="needs 4 CPU"):
        _resources(Config(threads=4, device="cuda"), [plain, with_gpu])


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:port"])
def test_an_address_with_no_port_is_refused(cli, address):
    assert "Cannot join a Ray cluster" in cli.error("reproduce", "table5", "--ray", address)


def test_an_address_that_refuses_connections_fails_at_once(cli):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert "Cannot join a Ray cluster" in cli.error("reproduce", "table5", "--ray", address)
