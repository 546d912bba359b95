"""The native profiles against their definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from streams import awkward

from metatgn import _core

SCALES, LAG = [2.0, 5.0, 20.0], 3.0


def expected_means(time, values):
    time, values = time[~np.isnan(values)], values[~np.isnan(values)]
    if not len(values):
        return [np.nan] * 5
    means = [np.average(values, weights=np.exp((time - time[-1]) / scale)) for scale in SCALES]
    return [*means, values.mean(), values.std()]


def expected_labels(time, labels, now):
    features = []
    for window in *SCALES, np.inf:
        some = labels[(time >= now - LAG - window) & ~np.isnan(labels)]
        features += [len(some), some.sum(), some.mean() if len(some) else np.nan]
    positive, negative = time[labels == 1], np.concatenate([[-np.inf] * 4, time[labels == 0]])
    streak = positive[positive > negative[-1]]
    features += [len(streak), (positive > negative[-4]).sum()]
    for times in streak[:1], positive[-1:], time[labels == 0][-1:]:
        features.append(now - times[0] if len(times) else np.nan)
    return features


def test_profiles_follow_events_labels_and_corrections_that_come_in_any_order():
    data, rng = awkward(120, nodes=5), np.random.default_rng(0)
    src, dst, time = data.src, data.dst, data.time.astype(np.int64)
    values = np.where(rng.random((120, 2)) < 0.2, np.nan, rng.normal(size=(120, 2)))
    event = rng.integers(0, 120, 250).astype(np.int32)
    known, rank = time[event] + rng.integers(0, 9, 250), rng.integers(0, 3, 250)
    is_positive = rng.random(250) < 0.5

    profiles, columns = _core.Profiles(SCALES, SCALES, LAG, 2), (src, dst, time, time.astype(float))
    profiles.add_events(np.arange(120, dtype=np.int32), *columns, values.astype(np.float32))
    profiles.add_labels(event, is_positive, known, rank)
    means, rates = profiles.describe(*columns)

    for row, (u, v, now) in enumerate(zip(src, dst, time, strict=True)):
        labels = np.full(120, np.nan)
        for record in np.argsort(rank, stable=True):
            if known[record] < now:
                labels[event[record]] = is_positive[record]
        forth, back = (src == u) & (dst == v), (src == v) & (dst == u)
        for group, members in enumerate([src == u, dst == u, dst == v, src == v, forth, back]):
            past = members & (time < now)
            expected = [expected_means(time[past], column) for column in values[past].T]
            assert_allclose(means[row, group], expected, atol=1e-4)
            assert_allclose(rates[row, group], expected_labels(time[past], labels[past], now), 1e-5)
    with pytest.raises(ValueError, match="future"):
        profiles.describe(*(column[:1] for column in columns))
    with pytest.raises(ValueError, match="no event"):
        profiles.add_labels(np.int32([120]), is_positive[:1], known[:1], rank[:1])
