"""`classify`: trains a head for a stored run, tests it, and scores new events with it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from metatgn.classification import Head, fit_head
from metatgn.config import Device
from metatgn.data import Source, check_output, write_table
from metatgn.data.labels import join_labels, parse_delay
from metatgn.errors import InputError
from metatgn.evaluation.metrics import Metrics
from metatgn.inference.stream import Stream
from metatgn.progress import Progress, silent
from metatgn.run import HEAD, RunLike, run_folder, write_tensors

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Labelled:
    test: Metrics | None
    """`auc` and `ap`. None if there are no test labels."""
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
    scores: Path | None = None,
    predict: Source | None = None,
    out: Path | None = None,
    replace_head: bool = False,
    force: bool = False,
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
    stream = Stream.open(run, device)
    old = stream.head
    if old is None or predict is None or labels is not None or label_delay or source_only or scores:
        given, unmatched = _labels(stream, labels, unlisted_negative, reading)
        stream.head, report, tested = _fit(stream, given, label_delay, source_only, progress)
        report["labels"]["unmatched"] = unmatched
    else:
        report = run_folder(run).read(lambda contents: contents.meta["head"])
    answer = None if predict is None else stream.label(predict, **reading)

    assert stream.head is not None
    state = stream.head.state_dict()
    same = old is not None and all(map(torch.equal, old.state_dict().values(), state.values()))
    if (stored := same or replace_head or old is None) and not same:
        with stream.committing() as contents:
            write_tensors(contents, HEAD, state)
            contents.meta["head"] = report
    if scores:
        write_table(scores, tested, force=force)
    rows = answer.write(out, force=force) if answer and out else 0
    return Labelled(report["test"], report["labels"], stored, rows)


def _events(stream: Stream) -> dict[str, Any]:
    """The ends, time, label and id of each event, in the timeline's order."""
    (labels, ids), order = stream.added.labels_and_ids(), stream.timeline["event"]
    events = {name: stream.timeline[name] for name in ("src", "dst", "time")}
    return events | {"label": labels[order], "id": ids.take(order)}


def _labels(
    stream: Stream, source: Source | None, unlisted_negative: bool, reading: dict[str, Any]
) -> tuple[dict[str, Any], int]:
    """The events with the labels to use, and how many rows of `source` matched no event."""
    events, added = _events(stream), stream.added
    if source is None:
        return events, 0
    unlisted = 0 if unlisted_negative else np.nan
    labels, unmatched = join_labels(source, events, added.schema, added.nodes, unlisted, **reading)
    return events | {"label": labels}, unmatched


def _fit(
    stream: Stream,
    events: dict[str, Any],
    delay: str | float | None,
    source_only: bool,
    progress: Progress,
) -> tuple[Head, dict[str, Any], pa.Table]:
    timeline, added, labels = stream.timeline, stream.added, events["label"]
    result = fit_head(
        stream.run.model,
        stream.run.task,
        source_only=source_only,
        timeline=timeline,
        labels=labels,
        delay=parse_delay(delay or 0, added.schema, events["time"]),
        progress=progress,
    )
    test = result.events
    columns = {
        "src": added.nodes.ids(events["src"][test]),
        "dst": added.nodes.ids(events["dst"][test]),
        "time": added.schema.format_times(events["time"][test]),
        "label": pa.array(labels[test], mask=np.isnan(labels[test])).cast(pa.int8()),
        "label_score": result.scores,
    }
    if added.schema.event_id:
        columns = {"id": events["id"].take(test)} | columns
    report = {"test": result.test, "labels": result.counts}
    return result.head, report, pa.table(columns)
