"""Trials in worker processes on this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from multiprocessing.connection import Connection

from metatgn.studies.trials import Outcome, Trial


def in_processes(
    trials: Sequence[Trial], jobs: int, retries: int
) -> Generator[tuple[Trial, Outcome], None, None]:
    """Each job has a pool of its own, because one dead worker breaks every trial in its pool."""
    import torch

    threads = max(torch.get_num_threads() // jobs, 1)
    context, job = multiprocessing.get_context("spawn"), threading.local()
    listener, lifeline = context.Pipe(duplex=False)

    def run(trial: Trial) -> Outcome:
        for _ in range(1 + retries):
            if lifeline.closed:
                break
            if not hasattr(job, "pool"):
                pool = ProcessPoolExecutor(1, context, _follow_driver, (listener,))
                job.pool = pools.enter_context(pool)
            try:
                return job.pool.submit(trial.run, threads).result()
            except BrokenProcessPool:
                del job.pool
        return Outcome(
            error=f"Its worker died {1 + retries} times. If memory ran out, lower --jobs."
        )

    with listener, ExitStack() as pools, ThreadPoolExecutor(jobs) as queue, lifeline:
        running = {queue.submit(run, trial): trial for trial in trials}
        for future in as_completed(running):
            yield running[future], future.result()


def _follow_driver(listener: Connection) -> None:
    """End this worker when the driver's end of the pipe closes, as it does even on SIGKILL."""

    def watch() -> None:
        listener.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
