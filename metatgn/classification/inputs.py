"""What the trees read of an event. Fitting and serving both get it here."""

from dataclasses import dataclass, replace

import numpy as np

from metatgn import _core
from metatgn.data.durations import after
from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook, Labels
from metatgn.scoring.timeline import Timeline

Parts = dict[str, np.ndarray]
"""The inputs of some events by kind, each with a row for every event:

- "own": [columns], the event's raw features;
- "means": [groups, averaged columns, 10], see `_against_means`;
- "labels": [groups, 17], or nothing, see `KnownLabels` in csrc/counts/profiles.cpp;
- "source" and "destination": the count features of links;
- "embeddings": of both ends, or nothing.
"""

_LOWEST_RANK = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Recipe:
    """Which inputs a head has. Times are in the dataset's unit."""

    averaged: list[int]
    """The columns of features whose means are kept."""
    delay: float | None
    """After which an undated label is known. With None, such labels are no input."""
    lag: float | None
    """How long a label usually takes. With None, no label is an input."""
    embeddings: bool = False


class Inputs:
    """Those of an event at time t come from the events before t and the labels known before t.

    Queries share the counting. It goes back for an earlier query or a late event, or if that is too
    far it starts again.
    """

    def __init__(self, recipe: Recipe, timeline: Timeline, book: LabelBook) -> None:
        self.recipe, self._timeline, self._book = recipe, timeline, book
        self._clock = timeline.clock
        self._profiles: _core.Profiles | None = None

    def of(self, events: Events) -> Parts:
        """For events in time order."""
        timeline, recipe = self._timeline, self.recipe
        src, dst, time = events.src, events.dst, events.time
        means, labels = self.profiles(events)
        of_source, of_destination = timeline.plain_counts(src, dst[:, None], time)
        nothing = np.empty((len(events), 0), np.float32)
        return {
            "own": events.features,
            "means": _against_means(events.features[:, recipe.averaged], means),
            "labels": nothing if recipe.lag is None else labels,
            "source": of_source,
            "destination": of_destination[:, 0],
            "embeddings": self.embeddings(events) if recipe.embeddings else nothing,
        }

    def profiles(self, events: Events) -> tuple[np.ndarray, np.ndarray]:
        """The means and the labels, as `Profiles` describes them."""
        ticks, stamps = self._clock.ticks(events.time), self._clock.stamps(events.time)
        return self._profiles_before(ticks[0]).describe(events.src, events.dst, ticks, stamps)

    def embeddings(self, events: Events) -> np.ndarray:
        return self._timeline.embeddings_of_ends(events.src, events.dst, events.time).numpy()

    def add_events(self, new: Events, first: int) -> None:
        """Those that the log holds from the position `first` on."""
        if self._profiles and not self._profiles.rewind(self._clock.ticks(new.time).min() + 1):
            self._profiles = None
        if self._profiles:
            self._add_events(replace(new, features=new.features[:, self.recipe.averaged]), first)
            own = Labels.of(new, first).filled()
            self._add_labels(own, own.time)

    def add_labels(self, records: Labels) -> None:
        if self._profiles:
            self._add_labels(records, self._book.log.times_of(records.event))

    def _profiles_before(self, tick: int) -> _core.Profiles:
        if self._profiles is None or not self._profiles.rewind(tick):
            clock, recipe = self._clock, self.recipe
            scales, lag = clock.profile_scales, (recipe.lag or 0) / clock.mean_gap
            self._profiles = _core.Profiles(scales, scales, lag, len(recipe.averaged))
            try:
                self._add_events(self._book.log.with_features(recipe.averaged), 0)
                self.add_labels(self._book.records())
            except BaseException:
                self._profiles = None
                raise
        return self._profiles

    def _add_events(self, events: Events, first: int) -> None:
        assert self._profiles
        order, clock = np.argsort(events.time, stable=True), self._clock
        if len(removed := self._book.log.removed):
            order = order[~np.isin(first + order, removed)]
        numbers, time = (first + order).astype(np.int32), events.time[order]
        ends, values = (events.src[order], events.dst[order]), events.features[order]
        self._profiles.add_events(numbers, *ends, clock.ticks(time), clock.stamps(time), values)
        if self.recipe.delay is not None:
            # Once its delay has passed, an event counts as negative until a label says otherwise.
            # Were it left out, the lack of a label could tell of a positive that is on its way.
            known = clock.ticks(after(time, self.recipe.delay))
            ranks = np.full(len(time), _LOWEST_RANK)
            self._profiles.add_labels(numbers, np.zeros(len(time), bool), known, ranks)

    def _add_labels(self, records: Labels, event_time: np.ndarray) -> None:
        assert self._profiles
        known = records.known_at(event_time, self.recipe.delay or 0)
        if self.recipe.delay is None:
            records, known = records[records.dated], known[records.dated]
        ticks = self._clock.ticks
        self._profiles.add_labels(
            records.event, records.value == 1, ticks(known), ticks(records.time)
        )


def _against_means(values: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Four means and a deviation; then the event's value over each mean, and its z-score."""
    value, overall, deviation = values[:, None, :, None], means[..., 3:4], means[..., 4:]
    with np.errstate(all="ignore"):
        compared = np.concatenate([value / means[..., :4], (value - overall) / deviation], -1)
    return np.concatenate([means, np.where(np.isfinite(compared), compared, np.nan)], -1)


def as_matrix(parts: Parts) -> np.ndarray:
    return np.hstack([part.reshape(len(part), part[0].size) for part in parts.values()])
