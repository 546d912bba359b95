"""One query or one update on a stored run. For many, open a `Stream` once."""

import os
from pathlib import Path
from typing import Any

from metatgn.config import Device
from metatgn.data import Source, check_output
from metatgn.inference.answer import Answer
from metatgn.inference.intake import Intake
from metatgn.inference.stream import Ids, Stream
from metatgn.run import RunLike, run_folder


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
    device: Device = "auto",
    **reading: Any,
) -> Intake:
    """Take new events into a stored run, all or none. Safe to retry.

    `scores` names a file for each event's score from the events before it, and `force` lets it
    replace one.
    """
    folder = run_folder(run)
    with folder.lock(create=False):
        stream = Stream.open(run, device)
        intake = stream.observe(events, allow_jump=allow_jump, skip_retry=True, **reading)
        # A retry finds the scores that the first try wrote, or writes them if that one failed to.
        if (
            scores is not None
            and intake.duplicates
            and not (intake.events or force)
            and Path(scores).is_file()
        ):
            scores = None
        if scores is not None:
            check_output(scores, force)
            scored = (stream.label if stream.head else stream.score)(events, **reading)
        if intake.events:
            with folder.commit() as contents:
                stream.write(contents)
    if scores is not None:
        scored.write(scores, force=force)
    return intake
