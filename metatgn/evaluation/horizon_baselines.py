"""What a shop could list without a model, from the events before a cut."""

from functools import cached_property

import numpy as np
from scipy import sparse

_BEST_SELLERS_SPAN, _DECAY = 2, 8
"""In horizons."""


class HorizonBaselines:
    """Scores of `candidates` for some sources. Best-sellers break ties, and so fill each list."""

    def __init__(
        self, src: np.ndarray, dst: np.ndarray, age: np.ndarray, candidates: np.ndarray, nodes: int
    ) -> None:
        """The past events' `age` is in horizons, and `candidates` are their distinct `dst`."""
        column, shape = np.searchsorted(candidates, dst), (nodes, len(candidates))
        weights = np.exp(-age / _DECAY).clip(min=1e-6).astype(np.float32)
        self._decayed = sparse.csr_array((weights, (src, column)), shape)
        recent = np.bincount(column[age <= _BEST_SELLERS_SPAN], minlength=len(candidates))
        ever = np.bincount(column)
        self._best_sellers = recent + ever / (ever.max() + 1)

    def seen(self, sources: np.ndarray) -> np.ndarray:
        return self._decayed[sources].toarray() > 0

    def scores(self, sources: np.ndarray) -> dict[str, np.ndarray]:
        own, tie_break = (
            self._decayed[sources],
            1e-9 * self._best_sellers / self._best_sellers.max(),
        )
        similar = (own @ self._normalised.T).toarray() @ self._normalised
        return {
            "best_sellers": np.broadcast_to(self._best_sellers, own.shape),
            "repeats": own.toarray() + tie_break,
            "item_knn": similar + tie_break,
        }

    @cached_property
    def _normalised(self) -> sparse.csr_array:
        """Who has met what, scaled so that the product of two columns is their cosine."""
        met = self._decayed.sign()
        return (met / np.sqrt(met.sum(0))).tocsr().astype(np.float32)
