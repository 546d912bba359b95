"""Turns a dataset's times into the two forms that the core uses.

A *tick* is an int64 that orders times exactly. A *stamp* is a float64 that counts mean gaps from
the first training event, so that neither the unit nor the origin of time reaches the model.
"""

from dataclasses import dataclass, replace

import numpy as np

from metatgn.errors import InputError


@dataclass(frozen=True)
class Clock:
    origin: int | float
    span: int | float
    events: int
    integer: bool

    @classmethod
    def fit(cls, time: np.ndarray) -> "Clock":
        """The clock of these training times, which are sorted."""
        if len(time) == 0 or time[0] == time[-1]:
            raise InputError("Training needs events at two or more distinct times.")
        first, last = time[0].item(), time[-1].item()
        return cls(first, last - first, len(time), isinstance(first, int))

    def with_scales_of(self, other: "Clock") -> "Clock":
        """This origin and unit of time, with the other clock's frequencies and decay scales."""
        return replace(self, span=self.mean_gap * (other.events - 1), events=other.events)

    @property
    def mean_gap(self) -> float:
        """One unit of stamps, in the dataset's unit of time."""
        return self.span / (self.events - 1)

    @property
    def decay_scales(self) -> list[float]:
        """For history features, in stamps: evenly spread between a mean gap and the whole span."""
        return [self.events**power for power in (0.25, 0.5, 0.75)]

    @property
    def count_scales(self) -> list[float]:
        """The same for count features."""
        return [self.events**power for power in (0.3, 0.5, 0.7, 0.85)]

    @property
    def profile_scales(self) -> list[float]:
        """The same for the means of features and the rates of labels, which change more slowly."""
        return [self.events**power for power in (0.6, 0.75, 0.9)]

    def stamps(self, time: np.ndarray) -> np.ndarray:
        # Dividing first gives the very same bits for seconds as for nanoseconds.
        elapsed = time.astype(np.result_type(time, np.int64), copy=False) - self.origin
        return elapsed / self.span * (self.events - 1)

    def ticks(self, time: np.ndarray) -> np.ndarray:
        if not self.integer:
            bits = (time.astype(np.float64) + 0.0).view(np.int64)  # -0.0 becomes 0.0
            return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
        if time.dtype.kind == "f":  # Whole times before 2.5 are those before 3.
            time = np.ceil(time).clip(-9e18, 9e18)
        return time.astype(np.int64, copy=False)

    def frequencies(self, count: int) -> np.ndarray:
        """For the time encoding, in turns per stamp: from a mean gap to 100 training spans."""
        return np.geomspace(1, 0.01 / self.events, count) / (2 * np.pi)


def short_frequencies(count: int) -> np.ndarray:
    """A time encoding that tells only short gaps apart, up to some 200 mean gaps. Longer ones
    shift when a stream's pace changes, which misleads a model that has nothing but its states."""
    return np.geomspace(10, 0.03, count) / (2 * np.pi)
