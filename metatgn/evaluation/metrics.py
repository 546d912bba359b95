"""From scores to metrics. A negative's score is NaN where there was none to draw."""

import numpy as np

PUBLISHED_GROUP = 200

Metrics = dict[str, float]


def classification(positive: np.ndarray, negative: np.ndarray, group: int | None = None) -> Metrics:
    """AP, AUC and accuracy: pooled, or with AP and AUC averaged over consecutive groups."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    def labelled(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        scores = np.concatenate([positive[rows], negative[rows][~np.isnan(negative[rows])]])
        return np.arange(len(scores)) < len(positive[rows]), scores

    size = group or len(positive)
    groups = [labelled(slice(first, first + size)) for first in range(0, len(positive), size)]
    truth, scores = labelled(slice(None))
    return {
        "ap": float(np.mean([average_precision_score(*pair) for pair in groups])),
        "auc": float(np.mean([roc_auc_score(*pair) for pair in groups])),
        "accuracy": float(np.mean((scores > 0.5) == truth)),
    }


def ranks(positive: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """The rank of each positive among its row of negatives. A tie counts as half above."""
    above = (negatives > positive[:, None]).sum(1)
    at_or_above = (negatives >= positive[:, None]).sum(1)
    return 1 + (above + at_or_above) / 2


def ranking(rank: np.ndarray) -> Metrics:
    return {"mrr": float(np.mean(1 / rank)), "hits_at_10": float(np.mean(rank <= 10))}
