"""`classify`: trains a head for a stored run, tests it, and scores new events with it."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from metatgn.classification import Head, fit_head
from metatgn.config import Device
from metatgn.data import Source, write_table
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
    """Whether this head is the run's. One trained otherwise is replaced only with `force`."""
    rows: int = 0
    """How many new events were scored."""


def classify(
    run: RunLike,
    *,
    labels: Source | None = None,
    label_delay: str | float | None = None,
    source_only: bool = False,
    scores: Path | None = None,
    predict: Source | None = None,
    out: Path | None = None,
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
    folder = run_folder(run)
    with folder.lock():
        stream = Stream.open(run, device)
        old, asked = stream.head, labels is not None or label_delay or source_only or scores
        if old is None or predict is None or asked:
            stream.head, report, tested = _fit(
                stream, labels, label_delay, source_only, progress, reading
            )
        else:
            report = folder.read(lambda contents: contents.meta["head"])
        answer = None if predict is None else stream.label(predict, **reading)
        if scores:
            write_table(scores, tested, force=force)
        rows = answer.write(out, force=force) if answer and out else 0

        assert stream.head is not None
        state = stream.head.state_dict()
        same = old is not None and all(map(torch.equal, old.state_dict().values(), state.values()))
        if (stored := same or force or old is None) and not same:
            with folder.commit() as contents:
                write_tensors(contents, HEAD, state)
                contents.meta["head"] = report
    return Labelled(report["test"], report["labels"], stored, rows)


def _fit(
    stream: Stream,
    source: Source | None,
    delay: str | float | None,
    source_only: bool,
    progress: Progress,
    reading: dict[str, Any],
) -> tuple[Head, dict[str, Any], pa.Table]:
    timeline, added, unmatched = stream.timeline, stream.added, 0
    events: dict[str, Any] = {name: timeline[name] for name in ("src", "dst", "time")}
    labels, ids = added.labels_and_ids()
    labels, events["id"] = labels[timeline["event"]], ids.take(timeline["event"])
    if source is not None:
        labels, unmatched = join_labels(source, events, added.schema, added.nodes, **reading)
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
    report = {"test": result.test, "labels": result.counts | {"unmatched": unmatched}}
    return result.head, report, pa.table(columns)
