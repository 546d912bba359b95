"""Forms a team: of processes that the leader starts on this machine, or of torchrun's."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch
import torch.distributed as dist

from metatgn.errors import InputError, TrainingError, WorkerError
from metatgn.machine.devices import torch_threads
from metatgn.training.fitting import Fit
from metatgn.training.team import ALONE, Team

type Workers = int | Literal["torchrun"]

MOST_WORKERS = 256
_FOLLOWER = (
    "import sys; from metatgn.training.workers import _follow_here; _follow_here(*sys.argv[1:])"
)


def check_workers(workers: Workers) -> None:
    if workers != "torchrun" and not (isinstance(workers, int) and 1 <= workers <= MOST_WORKERS):
        raise InputError(f"--workers is a whole number from 1 to {MOST_WORKERS}, not {workers!r}.")


@contextmanager
def leading(fit: Fit, workers: Workers) -> Iterator[Team]:
    """Within the block, the other workers go through `fit.epochs` in step with this one.

    They get the data and the weights from it, so they need neither the dataset nor the run.
    """
    threads = fit.config.threads
    if workers == 1:
        with torch_threads(threads):
            yield ALONE
        return
    with ExitStack() as stack:
        if workers == "torchrun":
            dist.init_process_group("gloo")
        else:
            threads = threads or max(torch.get_num_threads() // workers, 1)
            stack.enter_context(_followers_here(workers))
        stack.callback(dist.destroy_process_group)
        team = Team(0, dist.get_world_size())
        config = replace(fit.config, threads=threads, device=_device_type(fit))
        task = replace(fit.task, encoded=fit.task.features)
        checkpoint = {name: tensor.cpu() for name, tensor in fit.checkpoint().items()}
        team.from_leader((config, task, checkpoint, fit.log))
        with torch_threads(threads):
            yield _with_gpus(team, fit)


def follow() -> None:
    """Be one of torchrun's workers other than the first, until the training ends."""
    dist.init_process_group("gloo")
    _follow(int(os.environ["LOCAL_RANK"]))


def _follow(local_rank: int) -> None:
    team = Team(dist.get_rank(), dist.get_world_size())
    handed: Any = team.from_leader(None)
    config, task, checkpoint, log = handed
    if config.device == "cuda":
        torch.cuda.set_device(local_rank % torch.cuda.device_count())
    with torch_threads(config.threads):
        fit = Fit(config, task)
        fit.restore(checkpoint)
        fit.log = log
        for _ in fit.epochs(team=_with_gpus(team, fit)):
            pass
    dist.destroy_process_group()


def _device_type(fit: Fit) -> Literal["cpu", "cuda"]:
    return "cuda" if fit.model.node_features.is_cuda else "cpu"


def _with_gpus(team: Team, fit: Fit) -> Team:
    """NCCL cannot serve two workers on one GPU."""
    if _device_type(fit) == "cpu":
        return team
    gpus = team.from_all(str(torch.cuda.get_device_properties().uuid))
    has_own = len(set(gpus)) == team.size
    return replace(team, for_weights=dist.new_group(backend="nccl")) if has_own else team


@contextmanager
def _followers_here(size: int) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        store, followers = Path(folder) / "store", []
        for rank in range(1, size):
            command = [sys.executable, "-P", "-c", _FOLLOWER, str(store), str(rank), str(size)]
            # In a session of its own, so that Ctrl-C reaches only the leader.
            follower = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
            followers.append(stack.enter_context(follower))
            stack.callback(follower.kill)
        # Joining would wait for ever for one that could not even start.
        if not all(follower.stdout and follower.stdout.readline() for follower in followers):
            raise WorkerError("A worker could not start. Its message is above.")
        _join_on_loopback(str(store), 0, size)
        yield


def _follow_here(store: str, rank: str, size: str) -> None:
    print("ready", flush=True)
    _join_on_loopback(store, int(rank), int(size))
    with suppress(WorkerError, TrainingError):  # The leader reports these.
        _follow(int(rank))


def _join_on_loopback(store: str, rank: int, size: int) -> None:
    for library in "GLOO", "NCCL":
        os.environ.setdefault(f"{library}_SOCKET_IFNAME", socket.if_indextoname(1))
    dist.init_process_group("gloo", store=dist.FileStore(store, size), rank=rank, world_size=size)
