"""Trials on a Ray cluster. Data goes out through its object store, and outcomes come back."""

import logging
import socket
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import islice
from typing import Any
from urllib.parse import urlsplit

from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.errors import InputError
from metatgn.studies.trials import Outcome, Trial


def on_cluster(
    trials: Sequence[Trial], address: str, jobs: int, retries: int
) -> Generator[tuple[Trial, Outcome], None, None]:
    with _connected(address) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        datasets = {trial.data: trial.dataset for trial in trials}
        shared = {data: ray.put(dataset) for data, dataset in datasets.items()}
        task = ray.remote(max_retries=retries)(_run)

        def submit(trial: Trial) -> Any:
            placed = task.options(**_resources(trial.config, nodes))
            return placed.remote(
                shared[trial.data], trial.data, trial.config, trial.sources, trial.floor
            )

        waiting, running = iter(trials), dict[Any, Trial]()
        try:
            for _ in trials:
                running |= {submit(trial): trial for trial in islice(waiting, jobs - len(running))}
                (ended,), _ = ray.wait(list(running))
                try:
                    outcome = ray.get(ended)
                except ray.exceptions.RayError as error:
                    outcome = Outcome.failure(error)
                yield running.pop(ended), outcome
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


def _run(dataset: Dataset, *rest: Any) -> Outcome:
    # Arrays in the object store are read-only, and torch takes only writable ones.
    return Trial(deepcopy(dataset), *rest).run(threads=1)


def _resources(config: Config, nodes: list[dict[str, float]]) -> dict[str, int]:
    """What a trial reserves. Ray would wait for ever on a request that no node can meet."""
    offered = config.device == "auto" and any("GPU" in node for node in nodes)
    cpus, gpus = config.threads or 1, int(config.device == "cuda" or offered)
    if not any(node.get("CPU", 0) >= cpus and node.get("GPU", 0) >= gpus for node in nodes):
        raise InputError(
            f"A trial needs {cpus} CPU(s) and {gpus} GPU(s), and no node of the cluster has them. "
            "Add a node, or change --threads or --device."
        )
    return {"num_cpus": cpus, "num_gpus": gpus}


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """The `ray` module, connected. A connection that the caller made is used and left open."""
    try:
        import ray
    except ImportError:
        raise InputError("--ray needs Ray. Install it: pip install ray") from None
    if ray.is_initialized():
        yield ray
        return
    try:
        if address != "auto":
            _check_reachable(address)
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"Cannot join a Ray cluster at {address!r}: {str(error).rstrip('.')}. Give --ray the "
            "HOST:PORT that `ray start --head` printed."
        ) from None
    try:
        yield ray
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Fail at once on a wrong address, which Ray itself would try for minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("it lacks a host or a port")
    socket.create_connection((parts.hostname, parts.port), timeout=10).close()
