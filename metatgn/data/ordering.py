"""The stable time order of events, and its default cuts into training, validation and test."""

import numpy as np


def time_order(time: np.ndarray) -> np.ndarray | None:
    """The permutation that sorts `time` stably, or None if it is sorted already."""
    if _is_sorted(time):
        return None
    # A plain sort of (coarse time, position) packed in one integer is several times as fast as a
    # stable argsort. It leaves only times that differ below the coarse step out of order.
    bits = len(time).bit_length()
    coarse = np.subtract(time, time.min(), dtype=np.float64)
    coarse *= 2.0 ** (62 - bits) / max(coarse.max(), 1.0)
    order = coarse.astype(np.int64)
    order <<= bits
    order |= np.arange(len(time), dtype=np.int32)
    order.sort()
    order &= (1 << bits) - 1
    nearly = time.take(order)
    return order if _is_sorted(nearly) else order[np.argsort(nearly, kind="stable")]


def quantile_cuts(time: np.ndarray) -> tuple[int, int]:
    """Where training and validation end in the sorted `time`: its 0.70 and 0.85 quantiles.

    An event on a cut goes to the earlier part, so heavy ties can leave a later part empty.
    """
    if not len(time):
        return 0, 0
    # No event lies between a quantile and the event just below it, so nothing is interpolated.
    below = [(len(time) - 1) * percent // 100 for percent in (70, 85)]
    train_end, val_end = np.searchsorted(time, time[below], side="right")
    return int(train_end), int(val_end)


def _is_sorted(time: np.ndarray) -> bool:
    return bool((time[:-1] <= time[1:]).all())
