"""One thread owns the stream, and takes all waiting requests as one step."""

import threading
from collections import defaultdict
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, Self

import torch

from metatgn.config import Device
from metatgn.errors import InputError, StorageError
from metatgn.runs import Stream
from metatgn.server import answers, bodies
from metatgn.server.metrics import Metrics
from metatgn.server.renewal import Renewal

MOST_WAITING_REQUESTS, MOST_WAITING_ROWS = 1000, 50_000
_ROWS_WORTH_THREADS = 500
_SECONDS_BETWEEN_CHECKS = 0.5


class Job(NamedTuple):
    request: bodies.Request
    reply: Future[object]


class Service:
    def __init__(self, path: Path, device: Device = "auto") -> None:
        self.metrics, self._renewal = Metrics(), Renewal(path, device)
        self._waiting, self._waiting_rows = list[Job](), 0
        self._arrival, self._closing = threading.Condition(), threading.Event()
        self._threads = torch.get_num_threads()
        self._owner = threading.Thread(target=self._own)
        self._watcher = threading.Thread(target=self._watch)
        self.metrics.waiting.set_function(lambda: self._waiting_rows)
        self.metrics.events.set_function(lambda: len(self._stream.timeline.events))

    @property
    def _stream(self) -> Stream:
        return self._renewal.stream

    def __enter__(self) -> Self:
        self._owner.start()
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Answer what is waiting, and leave a snapshot if one is due."""
        with self._arrival:
            self._closing.set()
            self._arrival.notify()
        self._watcher.join()
        self._owner.join()
        torch.set_num_threads(self._threads)
        self._stream.save()
        self._stream.journal.close()

    def submit(self, request: bodies.Request) -> Future[object]:
        job = Job(request, Future())
        with self._arrival:
            is_full = len(self._waiting) >= MOST_WAITING_REQUESTS
            if is_full or self._waiting_rows >= MOST_WAITING_ROWS or self._closing.is_set():
                raise StorageError("The server is too busy, and took nothing. Try again shortly.")
            self._waiting.append(job)
            self._waiting_rows += len(request.rows) if isinstance(request, bodies.Table) else 1
            self._arrival.notify()
        return job.reply

    def _own(self) -> None:
        while True:
            with self._arrival:
                self._arrival.wait_for(lambda: self._waiting or self._closing.is_set())
                jobs, rows = self._waiting, self._waiting_rows
                self._waiting, self._waiting_rows = [], 0
            if not jobs:
                return
            # After a small step, more threads would only spin on the cores that requests need.
            is_large = rows > _ROWS_WORTH_THREADS or any(map(_ranks, jobs))
            if torch.get_num_threads() != (wanted := self._threads if is_large else 1):
                torch.set_num_threads(wanted)
            with self._renewal.no_switch:
                self._step([job for job in jobs if job.reply.set_running_or_notify_cancel()])

    def _watch(self) -> None:
        while not self._closing.wait(_SECONDS_BETWEEN_CHECKS):
            self._renewal.check()

    def _step(self, jobs: list[Job]) -> None:
        """None of them has been answered, so any order is fair. Queries go first, as a client
        scores an event before it sends it. The changes share one write to the disk."""
        for alike in _by_form([job for job in jobs if not _is_change(job)]):
            try:
                _settle(alike, self._outcomes(alike))
            except Exception as error:
                _settle(alike, [error] * len(alike))

        groups = _by_form([job for job in jobs if _is_change(job)])
        if changes := [job for alike in groups for job in alike]:
            try:
                with self._stream.transaction():
                    outcomes = [outcome for alike in groups for outcome in self._outcomes(alike)]
            except Exception as error:
                outcomes = [error] * len(changes)
            self._count(outcomes)
            _settle(changes, outcomes)

    def _outcomes(self, alike: list[Job]) -> list[object]:
        """For each job its reply, or its own mistake."""
        requests = [job.request for job in alike]
        if len(requests) > 1 and (replies := answers.together(self._stream, requests)):
            return list(replies)
        outcomes: list[object] = []
        for request in requests:
            try:
                is_health = type(request) is bodies.Request
                outcomes.append(
                    self._health() if is_health else answers.alone(self._stream, request)
                )
            except InputError as error:
                outcomes.append(error)
        return outcomes

    def _health(self) -> bodies.Health:
        stream = self._stream
        stream.catch_up()
        return bodies.Health(
            events=len(stream.timeline.events),
            run=str(stream.run.path),
            warning=self._renewal.warning,
        )

    def _count(self, outcomes: list[object]) -> None:
        taken = [outcome for outcome in outcomes if isinstance(outcome, bodies.Taken)]
        self.metrics.taken.inc(sum(reply.events for reply in taken))
        self.metrics.late.inc(sum(reply.late for reply in taken))
        self.metrics.duplicates.inc(sum(reply.duplicates for reply in taken))


def _is_change(job: Job) -> bool:
    return type(job.request) in (bodies.Events, bodies.Table)


def _ranks(job: Job) -> bool:
    return isinstance(job.request, bodies.Recommend | bodies.Similar)


def _by_form(jobs: list[Job]) -> list[list[Job]]:
    groups = defaultdict[object, list[Job]](list)
    for job in jobs:
        groups[answers.form(job.request) if len(jobs) > 1 else None].append(job)
    return list(groups.values())


def _settle(jobs: list[Job], outcomes: list[object]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if isinstance(outcome, Exception):
            job.reply.set_exception(outcome)
        else:
            job.reply.set_result(outcome)
