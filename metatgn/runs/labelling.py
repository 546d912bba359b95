"""`classify`: trains a head for a stored run, tests it, and scores new events with it."""

import os
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.classification import Classification, Figures, fit_head
from metatgn.config import Device
from metatgn.data import Source, check_output, write_table
from metatgn.data.durations import parse_duration
from metatgn.data.label_book import LabelBook, Labels
from metatgn.data.labels import read_labels
from metatgn.errors import InputError
from metatgn.progress import Progress, silent
from metatgn.runs.folder import StoredRun
from metatgn.runs.run import RunLike, run_folder
from metatgn.runs.stream import Stream

PathLike = str | os.PathLike[str]

_NO_EARLIER_LABELS = (
    "Nothing says when labels became known, so the head reads no earlier ones: a confirmed "
    "positive does not raise the next score of either end. Pass --label-delay, or --labels with a "
    "column known_at."
)


@dataclass(frozen=True)
class Labelled(Figures):
    stored: bool
    """Whether this head is the run's. Another is replaced only with `replace_head`."""
    rows: int = 0
    """How many new events were scored."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Settings:
    """The flags that a head was fitted with."""

    labels: str | None = None
    known_at: str | None = None
    unlisted_negative: bool = False
    label_delay: str | None = None
    source_only: bool = False
    alerts: float | None = None


def classify(
    run: RunLike,
    *,
    labels: Source | None = None,
    known_at: str | None = None,
    unlisted_negative: bool = False,
    label_delay: str | float | None = None,
    source_only: bool = False,
    alerts: float | None = None,
    explain: bool = False,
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
    """Train and test a head on the run's labels, or on the table `labels`.

    `scores` names a file for each test event's `label_score`. `predict` is a table of new events to
    write to `out` with theirs; given alone, it uses the head that the run has. Both get `alert`
    with a budget of `alerts`, and `reasons` with `explain`.
    """
    delay = None if label_delay is None else str(label_delay)
    settings = Settings(_named(labels), known_at, unlisted_negative, delay, source_only, alerts)
    _check(settings, explain, scores, predict, out)
    for path in filter(None, (scores, out)):
        check_output(path, force)
    stream = Stream.open(run, device)
    reading_new = {"explain": explain, "allow_jump": allow_jump, **reading}
    trains = (
        labels is not None or delay or unlisted_negative or source_only or scores or replace_head
    )
    if predict is not None and out and not trains:
        figures = _use_stored_head(stream, alerts)
        rows = stream.label(predict, **reading_new).write(out, force=force)
        return Labelled(**figures, stored=True, rows=rows)

    book, unmatched = stream.labels, 0
    stored_settings = stream.head and stream.head_report and stream.head_report["settings"]
    if alerts and stored_settings and settings == Settings(alerts=alerts):
        settings = Settings(**stored_settings | {"alerts": alerts})
    elif labels is not None:
        table = read_labels(labels, stream.events, known_at, **reading)
        book, unmatched = book.with_table(table.labels), table.unmatched
        settings = replace(settings, unlisted_negative=unlisted_negative or table.only_positives)
    elif not np.isnan(stream.events.first.labels_or_blanks()).all():
        book = replace(book, given=Labels.none())
    old, result = stream.head, _fitted(stream, book, settings, explain and bool(scores), progress)
    figures = asdict(result.figures)
    figures["labels"]["unmatched"] = unmatched
    keeps = old is None or replace_head or old.has_model_of(result.head)
    stream.use_head(result.head, book)

    outputs, rows = {}, 0
    if scores:
        outputs[scores] = _test_table(result)
    if predict is not None and out:
        outputs[out] = stream.label(predict, **reading_new).to_arrow()
        rows = len(outputs[out])
    if keeps:
        folder = run_folder(run)
        with folder.lock(create=False), folder.commit() as stored:
            versions = stored.weights_version, stored.head_version
            stream.check_unchanged(versions == (stream.weights_version, stream.head_version))
            stored.put_head(result.head, figures | {"settings": asdict(settings)})
            stored.put_given_labels(book.given)
            for path, output in outputs.items():
                write_table(path, output, force=force)
                stored.remove_on_failure(path)
    else:
        for path, output in outputs.items():
            write_table(path, output, force=force)
    lacks_labels = not settings.source_only and "labels" not in figures["inputs"]
    return Labelled(**figures, stored=keeps, rows=rows, notes=[_NO_EARLIER_LABELS] * lacks_labels)


def renew_head(stream: Stream, stored: StoredRun, progress: Progress) -> None:
    """Within a commit, fit a head with the settings of the one that the run was started from."""
    assert stream.head_report is not None
    settings = Settings(**stream.head_report["settings"])
    try:
        result = _fitted(stream, stream.labels, settings, False, progress)
    except InputError as error:
        stored.add_note(f"The head could not be fitted again. {error}")
        return
    figures = asdict(result.figures)
    figures["labels"]["unmatched"] = 0
    stored.put_head(result.head, figures | {"settings": asdict(settings)})


def _check(
    settings: Settings,
    explain: bool,
    scores: PathLike | None,
    predict: Source | None,
    out: PathLike | None,
) -> None:
    if (predict is None) != (out is None):
        raise InputError(
            "--predict and --out go together: the new events, and where to write them."
        )
    if scores and out and Path(scores).resolve() == Path(out).resolve():
        raise InputError("--scores and --out name one file. Give each its own.")
    if settings.known_at and settings.labels is None:
        raise InputError("--known-at names a column of a table of labels. Pass --labels too.")
    if settings.alerts is not None and not 0 < settings.alerts < 1:
        raise InputError(f"--alerts is a share of events, such as 0.01, not {settings.alerts}.")
    if explain and not (scores or out):
        raise InputError("--explain adds reasons to a file. Pass --scores, or --predict and --out.")


def _fitted(
    stream: Stream, book: LabelBook, settings: Settings, explain: bool, progress: Progress
) -> Classification:
    delay, time = settings.label_delay, stream.timeline["time"]
    return fit_head(
        stream.run.task,
        stream.timeline,
        book,
        delay=None
        if delay is None
        else parse_duration(delay, "--label-delay", stream.events.schema, time),
        unlisted_negative=settings.unlisted_negative,
        source_only=settings.source_only,
        alerts=settings.alerts,
        explain=explain,
        progress=progress,
    )


def _use_stored_head(stream: Stream, alerts: float | None) -> dict[str, Any]:
    """With another alert budget, if one is given. Returns the figures that then hold."""
    figures = {entry.name: (stream.head_report or {}).get(entry.name) for entry in fields(Figures)}
    if stream.head and alerts not in (None, stream.head.alerts):
        head = replace(stream.head, alerts=alerts)
        if head.threshold is None:
            raise InputError("This head has no validation scores for --alerts. Train a new one.")
        stream.use_head(head, stream.labels)
        unmeasured = dict.fromkeys(["share", "precision", "recall"])
        figures["alerts"] = {"budget": alerts, "threshold": head.threshold, **unmeasured}
    return figures


def _named(labels: Source | None) -> str | None:
    """How a command would name the table."""
    if isinstance(labels, str | os.PathLike):
        return os.fspath(labels)
    return None if labels is None else "FILE"


def _test_table(result: Classification) -> pa.Table:
    events, labels = result.tested, result.tested.labels_or_blanks()
    columns = {
        "src": events.nodes.ids(events.src),
        "dst": events.nodes.ids(events.dst),
        "time": events.schema.format_times(events.time),
        "label": pa.array(labels, mask=np.isnan(labels)).cast(pa.int8()),
    }
    ids = {"id": events.event_ids} if events.schema.event_id else {}
    return pa.table(ids | columns | result.columns)
