"""From scores to metrics. A negative's score is NaN where there was none to draw."""

import numpy as np

PUBLISHED_GROUP = 200

Metrics = dict[str, float]


def areas(truth: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """AP and ROC AUC, as scikit-learn defines them. Importing that takes as long as an epoch."""
    order = np.argsort(-scores)
    ends = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)  # of equal scores
    true = np.cumsum(truth[order])[ends]
    false, found = ends + 1 - true, np.diff(true, prepend=0)
    ap = found @ (true / (ends + 1)) / true[-1]
    pairs = float(true[-1] * false[-1])
    return ap, np.diff(false, prepend=0) @ (true - found / 2) / pairs if pairs else np.nan


def classification(positive: np.ndarray, negative: np.ndarray, group: int | None = None) -> Metrics:
    """AP, AUC and accuracy: pooled, or with AP and AUC averaged over consecutive groups."""

    def labelled(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        scores = np.concatenate([positive[rows], negative[rows][~np.isnan(negative[rows])]])
        return np.arange(len(scores)) < len(positive[rows]), scores

    size = group or len(positive)
    groups = [labelled(slice(first, first + size)) for first in range(0, len(positive), size)]
    ap, auc = np.mean([areas(*pair) for pair in groups], 0).tolist()
    truth, scores = labelled(slice(None))
    return {"ap": ap, "auc": auc, "accuracy": float(np.mean((scores > 0.5) == truth))}


def ranks(positive: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """The rank of each positive among its row of negatives. A tie counts as half above."""
    above = (negatives > positive[:, None]).sum(1)
    at_or_above = (negatives >= positive[:, None]).sum(1)
    return 1 + (above + at_or_above) / 2


def ranking(rank: np.ndarray) -> Metrics:
    return {"mrr": float(np.mean(1 / rank)), "hits_at_10": float(np.mean(rank <= 10))}
