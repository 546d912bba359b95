"""What a shop could list without a model, from the events before a cut."""

import numpy as np
from scipy import sparse

_BEST_SELLERS_SPAN, _OWN_DECAY, _SIMILARITY_DECAY = 2, 8, 4
"""In horizons."""
_NEIGHBORS, _MOST_COMPARED = 10, 5000


class HorizonBaselines:
    """Scores of `candidates` for some sources. Best-sellers break ties, and so fill each list."""

    def __init__(
        self, src: np.ndarray, dst: np.ndarray, age: np.ndarray, candidates: np.ndarray, nodes: int
    ) -> None:
        """The past events' `age` is in horizons, and `candidates` are their distinct `dst`."""
        column = np.searchsorted(candidates, dst)

        def decayed(horizons: float) -> sparse.csr_array:
            weights = np.exp(-age / horizons).clip(min=1e-6).astype(np.float32)
            return sparse.csr_array((weights, (src, column)), (nodes, len(candidates)))

        recent = np.bincount(column[age <= _BEST_SELLERS_SPAN], minlength=len(candidates))
        ever = np.bincount(column)
        self._best_sellers = recent + ever / (ever.max() + 1)
        self._own = decayed(_OWN_DECAY)
        self._similar = _nearest(decayed(_SIMILARITY_DECAY).minimum(1))

    def seen(self, sources: np.ndarray) -> np.ndarray:
        return self._own[sources].toarray() > 0

    def scores(self, sources: np.ndarray) -> dict[str, np.ndarray]:
        own, best_sellers = self._own[sources], self._best_sellers
        similar = (own.minimum(1) @ self._similar).toarray() * np.sqrt(best_sellers + 0.5)
        tie_break = 1e-9 * best_sellers / best_sellers.max()
        return {
            "best_sellers": np.broadcast_to(best_sellers, own.shape),
            "repeats": own.toarray() + tie_break,
            "item_knn": similar + tie_break,
        }


def _nearest(met: sparse.csr_array) -> sparse.csr_array:
    """For each of the busiest columns, its cosine with the few others that are most like it."""
    busiest = np.argsort(-met.sum(0), stable=True)[:_MOST_COMPARED]
    columns = met[:, busiest]
    columns = columns / np.sqrt((columns * columns).sum(0))
    cosines = (columns.T @ columns).toarray()
    np.fill_diagonal(cosines, 0)
    count = min(_NEIGHBORS, len(busiest))
    nearest = np.argpartition(cosines, -count, 1)[:, -count:]
    values = np.take_along_axis(cosines, nearest, 1).ravel()
    places = busiest.repeat(count), busiest[nearest.ravel()]
    return sparse.csr_array((values, places), (met.shape[1], met.shape[1]))
