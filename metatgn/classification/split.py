"""Which labels fit a head, which say when to stop, and which test it."""

from dataclasses import dataclass

import numpy as np

from metatgn.data.durations import after
from metatgn.data.label_book import LabelBook, Labels, check_values
from metatgn.errors import InputError
from metatgn.scoring.timeline import Timeline
from metatgn.task import Task

_MOST_FOR_TRAINING = 0.85


@dataclass(frozen=True)
class LabelSplit:
    """Events are positions in the timeline, and so in time order."""

    labels: np.ndarray
    """For each event 0, 1 or NaN: before the test events, as was known when those began."""
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray
    """Unlike the others, with the events that have no label."""
    lag: float | None
    """How long a label usually takes. None if nothing says when labels became known."""
    counts: dict[str, int]
    """Of labels: `train`, `val` and `test`, the positives of each, `blank` and `not_yet_known`."""

    @property
    def known(self) -> np.ndarray:
        return np.concatenate([self.train, self.val])

    @classmethod
    def make(
        cls,
        task: Task,
        timeline: Timeline,
        book: LabelBook,
        delay: float | None,
        unlisted_negative: bool,
    ) -> "LabelSplit":
        records, time = book.records(), timeline["time"]
        if not len(records):
            raise InputError(
                "There are no labels. Pass --labels FILE, or prepare the data with --label."
            )
        check_values(records.value)
        # Late events may have moved the cuts' positions, but not their times.
        cuts = task.dataset.time[[task.split.train_end - 1, task.split.val_end - 1]]
        train_end, test_start = np.searchsorted(time, cuts, "right")
        now = time[test_start] if test_start < len(time) else timeline.present

        event_time = book.log.times()[records.event]
        is_known = records.known_at(event_time, delay or 0) < now
        lag = _usual_lag(records[is_known], event_time[is_known]) if delay is None else delay
        labels, known_then = (
            some.by_event(len(book.log))[timeline["event"]] for some in (records, records[is_known])
        )
        if unlisted_negative:
            labels, known_then = np.nan_to_num(labels), np.nan_to_num(known_then)
        # Among younger events, the class that is reported sooner would seem the commoner.
        known = np.flatnonzero(~np.isnan(known_then) & (after(time, lag or 0) < now))
        # Where the delay or blanks leave validation short of labels, it takes the latest known.
        cut = min(np.searchsorted(known, train_end), int(_MOST_FOR_TRAINING * len(known)))
        train, val, test = known[:cut], known[cut:], np.arange(test_start, len(time))

        is_blank = np.isnan(labels)
        labels[:test_start] = np.nan
        labels[known] = known_then[known]
        parts = {"train": train, "val": val, "test": test[~is_blank[test]]}
        counts = _counted(parts, labels, tested=task.split.val_end < task.split.end)
        counts["blank"] = int(is_blank.sum())
        counts["not_yet_known"] = int((~is_blank[:test_start]).sum()) - len(known)
        return cls(labels, train, val, test, lag, counts)


def _usual_lag(records: Labels, event_time: np.ndarray) -> float | None:
    """The median of the class that takes longer, among the dated records."""
    lags = (records.time - event_time)[records.dated]
    values = records.value[records.dated]
    return max((float(np.median(lags[values == value])) for value in set(values)), default=None)


def _counted(parts: dict[str, np.ndarray], labels: np.ndarray, tested: bool) -> dict[str, int]:
    counts: dict[str, int] = {}
    for name, events in parts.items():
        positives = int(labels[events].sum())
        counts |= {name: len(events), f"{name}_positives": positives}
        if not 0 < positives < len(events) and (name == "train" or (name == "test" and tested)):
            raise InputError(
                f"The {name} split has only one class: {positives:,} of its {len(events):,} usable "
                "labels are 1. Add labels, shorten --label-delay, or train the run with other "
                "cuts. If --labels lists only positives, pass --unlisted-negative."
            )
    return counts
