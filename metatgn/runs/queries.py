"""One query or one update on a stored run. For many, open a `Stream` once."""

import os
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from metatgn.config import Device
from metatgn.data import Source, check_output
from metatgn.data.event_log import Intake, Overlap
from metatgn.data.nodes import Side
from metatgn.errors import InputError
from metatgn.runs.answer import Answer
from metatgn.runs.choosing import Ids
from metatgn.runs.run import RunLike
from metatgn.runs.stream import Stream


def score(run: RunLike, pairs: Source, *, device: Device = "auto", **reading: Any) -> Answer:
    """See `Stream.score`."""
    return Stream.open(run, device).score(pairs, **reading)


def recommend(
    run: RunLike, sources: Ids | None = None, *, device: Device = "auto", **options: Any
) -> Answer:
    """See `Stream.recommend`."""
    return Stream.open(run, device).recommend(sources, **options)


def similar(
    run: RunLike, to: Ids | None = None, *, device: Device = "auto", **options: Any
) -> Answer:
    """See `Stream.similar`."""
    return Stream.open(run, device).similar(to, **options)


def embed(run: RunLike, *, device: Device = "auto", **options: Any) -> Answer:
    """See `Stream.embed`."""
    return Stream.open(run, device).embed(**options)


def export(run: RunLike) -> Answer:
    """See `Stream.export`."""
    return Stream.open(run, "cpu").export()


def update(
    run: RunLike,
    events: Source | None = None,
    *,
    labels: Source | None = None,
    remove: Source | None = None,
    known_at: str | None = None,
    unlisted_negative: bool = False,
    node_features: Source | None = None,
    src_features: Source | None = None,
    dst_features: Source | None = None,
    skip_incomplete: bool = False,
    scores: str | os.PathLike[str] | None = None,
    explain: bool = False,
    force: bool = False,
    allow_jump: bool = False,
    overlap: Overlap | None = None,
    device: Device = "auto",
    **reading: Any,
) -> Intake:
    """Take new events, labels and attributes into a stored run, all or none. Safe to retry.

    `remove` lists events to take back first. `scores` names a file for each event's score from the
    events before it, and `force` lets it replace one. The other options are those of `Stream`'s
    methods.
    """
    attributes: dict[Side | None, Source | None]
    attributes = {None: node_features, "src": src_features, "dst": dst_features}
    if all(table is None for table in (events, labels, remove, *attributes.values())):
        raise InputError(
            "There is nothing to take in. Give a table of events, --labels, --remove or attributes."
        )
    reading_events = reading | {"skip_incomplete": skip_incomplete}
    needs = {
        "--scores": (scores, events, "a table of events"),
        "--overlap": (overlap, events, "a table of events"),
        "--skip-incomplete": (skip_incomplete, events, "a table of events"),
        "--explain": (explain, scores, "--scores"),
        "--known-at": (known_at, labels, "--labels"),
        "--unlisted-negative": (unlisted_negative, labels, "--labels"),
    }
    for name, (given, needed, what) in needs.items():
        if given and needed is None:
            raise InputError(f"{name} applies only with {what}.")
    stream, intake = Stream.open(run, device, live=True), Intake()
    rows = None if events is None else stream.read_events(events, **reading_events)
    with closing(stream.journal), ExitStack() as on_failure:
        with stream.transaction():
            if remove is not None:
                intake += stream.remove(remove, **reading)
            if rows is not None:
                intake += stream.observe(
                    rows, allow_jump=allow_jump, skip_retry=True, overlap=overlap
                )
            for side, table in attributes.items():
                if table is not None:
                    intake += stream.observe_attributes(table, side, **reading)
            if labels is not None:
                intake += stream.observe_labels(
                    labels, known_at=known_at, unlisted_negative=unlisted_negative, **reading
                )
            # A retry finds the scores that the first try wrote.
            is_retry = intake.duplicates and not intake.events
            if scores is not None and (force or not (is_retry and Path(scores).is_file())):
                assert events is not None
                check_output(scores, force)
                has_head = stream.head or explain
                ask = partial(stream.label, explain=explain) if has_head else stream.score
                ask(events, allow_jump=True, **reading_events).write(scores, force=force)
                on_failure.callback(Path(scores).unlink, missing_ok=True)
                intake += Intake(notes=tuple(filter(None, [stream.outdated_head])))
        on_failure.pop_all()
        stream.save()
    return intake
