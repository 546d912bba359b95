"""The default division of a stream into training, validation and test events."""

import numpy as np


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
