"""`classify`: trains a head for a stored run, tests it, and scores new events with it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from metatgn.classification import Head, fit_head
from metatgn.config import Device
from metatgn.data import Source, check_output, write_table
from metatgn.data.events import Events
from metatgn.data.labels import join_labels, parse_delay
from metatgn.errors import InputError
from metatgn.evaluation.metrics import Metrics
from metatgn.progress import Progress, silent
from metatgn.runs.run import RunLike, run_folder
from metatgn.runs.stream import Stream

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Labelled:
    test: Metrics | None
    """`auc`, `ap` and `positive_share`. None if there are no test labels."""
    labels: dict[str, int]
    """How many labels each part had, how many were 1, and how many went unused and why."""
    stored: bool
    """Whether this head is the run's. Another is replaced only with `replace_head`."""
    rows: int = 0
    """How many new events were scored."""


def classify(
    run: RunLike,
    *,
    labels: Source | None = None,
    unlisted_negative: bool = False,
    label_delay: str | float | None = None,
    source_only: bool = False,
    scores: PathLike | None = None,
    predict: Source | None = None,
    out: PathLike | None = None,
    replace_head: bool = False,
    force: bool = False,
    allow_jump: bool = False,
    device: Device = "auto",
    progress: Progress = silent,
    **reading: Any,
) -> Labelled:
    """Train and test a head on the dataset's labels, or on the table `labels`.

    `scores` names a file for each test event's `label_score`. `predict` is a table of new events to
    write to `out` with theirs; given alone, it uses the head that the run has.
    """
    if (predict is None) != (out is None):
        raise InputError(
            "--predict and --out go together: the new events, and where to write them."
        )
    if unlisted_negative and labels is None:
        raise InputError("--unlisted-negative applies to a table of labels. Pass --labels too.")
    for path in filter(None, (scores, out)):
        check_output(path, force)
    if scores and out and Path(scores).resolve() == Path(out).resolve():
        raise InputError("--scores and --out name one file. Give each its own.")
    stream = Stream.open(run, device)
    trains = labels is not None or label_delay or source_only or scores or replace_head
    if predict is not None and out and not trains:
        rows = stream.label(predict, allow_jump=allow_jump, **reading).write(out, force=force)
        assert stream.head_report is not None
        return Labelled(stream.head_report["test"], stream.head_report["labels"], True, rows)

    events, unmatched = stream.events.without_features().take(stream.timeline["event"]), 0
    if labels is not None:
        unlisted = 0 if unlisted_negative else np.nan
        given, unmatched = join_labels(labels, events, unlisted, **reading)
        events = replace(events, labels=given)
    result = fit_head(
        stream.run.model,
        stream.run.task,
        source_only=source_only,
        timeline=stream.timeline,
        labels=events.labels_or_blanks(),
        delay=parse_delay(label_delay or 0, events.schema, events.time),
        progress=progress,
    )
    settings = {
        "labels": _named(labels),
        "unlisted_negative": unlisted_negative,
        "label_delay": label_delay and str(label_delay),
        "source_only": source_only,
    }
    counts = result.counts | {"unmatched": unmatched}
    old, stream.head = stream.head, result.head
    keeps = old is None or replace_head or _same_weights(old, result.head)

    outputs, rows = {}, 0
    if scores:
        outputs[scores] = _test_table(events.take(result.events), result.scores)
    if predict is not None and out:
        outputs[out] = stream.label(predict, allow_jump=allow_jump, **reading).to_arrow()
        rows = len(outputs[out])
    if not keeps:
        for path, table in outputs.items():
            write_table(path, table, force=force)
        return Labelled(result.test, counts, False, rows)
    with run_folder(run).lock(create=False), stream.commit() as stored:
        stored.put_head(result.head, {"test": result.test, "labels": counts, "settings": settings})
        for path, table in outputs.items():
            write_table(path, table, force=force)
            stored.remove_on_failure(path)
    return Labelled(result.test, counts, True, rows)


def _named(labels: Source | None) -> str | None:
    """How a command would name the table."""
    if isinstance(labels, str | os.PathLike):
        return os.fspath(labels)
    return None if labels is None else "FILE"


def _same_weights(one: Head, other: Head) -> bool:
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


def _test_table(events: Events, scores: np.ndarray) -> pa.Table:
    labels = events.labels_or_blanks()
    columns = {
        "src": events.nodes.ids(events.src),
        "dst": events.nodes.ids(events.dst),
        "time": events.schema.format_times(events.time),
        "label": pa.array(labels, mask=np.isnan(labels)).cast(pa.int8()),
        "label_score": scores,
    }
    return pa.table(({"id": events.event_ids} if events.schema.event_id else {}) | columns)
