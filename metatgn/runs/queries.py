"""One query or one update on a stored run. For many, open a `Stream` once."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from metatgn.config import Device
from metatgn.data import Source, check_output
from metatgn.data.event_log import Intake, Overlap
from metatgn.runs.answer import Answer
from metatgn.runs.run import RunLike, run_folder
from metatgn.runs.stream import Ids, Stream


def score(run: RunLike, pairs: Source, *, device: Device = "auto", **reading: Any) -> Answer:
    """See `Stream.score`."""
    return Stream.open(run, device).score(pairs, **reading)


def recommend(
    run: RunLike, sources: Ids | None = None, *, device: Device = "auto", **options: Any
) -> Answer:
    """See `Stream.recommend`."""
    return Stream.open(run, device).recommend(sources, **options)


def embed(run: RunLike, *, device: Device = "auto", **options: Any) -> Answer:
    """See `Stream.embed`."""
    return Stream.open(run, device).embed(**options)


def update(
    run: RunLike,
    events: Source,
    *,
    scores: str | os.PathLike[str] | None = None,
    force: bool = False,
    allow_jump: bool = False,
    overlap: Overlap | None = None,
    device: Device = "auto",
    **reading: Any,
) -> Intake:
    """Take new events into a stored run, all or none. Safe to retry.

    `scores` names a file for each event's score from the events before it, and `force` lets it
    replace one. `overlap` is as for `Stream.observe`.
    """
    with run_folder(run).lock(create=False):
        stream = Stream.open(run, device)
        intake = stream.observe(
            events, allow_jump=allow_jump, skip_retry=True, overlap=overlap, **reading
        )
        # A retry finds the scores that the first try wrote.
        is_retry = intake.duplicates and not intake.events
        if scores is not None and is_retry and not force and Path(scores).is_file():
            scores = None
        if scores is not None:
            check_output(scores, force)
            query = stream.label if stream.head else stream.score
            query(events, allow_jump=True, **reading).write(scores, force=force)
            if stream.outdated_head:
                intake = replace(intake, notes=(*intake.notes, stream.outdated_head))
        if intake.events or intake.labels:
            with stream.commit() as stored:
                if scores is not None:
                    stored.remove_on_failure(scores)
                stream.put(stored)
    return intake
