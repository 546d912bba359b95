"""From scores to metrics. A negative's score is NaN where there was none to draw."""

import numpy as np

PUBLISHED_GROUP = 200

Metrics = dict[str, float]


def areas(truth: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    """AP and ROC AUC, as scikit-learn defines them. Importing that takes as long as an epoch."""
    order = np.argsort(-scores)
    # Each distinct score is a threshold, which admits the rows up to the last with that score.
    last_rows = np.append(np.flatnonzero(np.diff(scores[order])), len(scores) - 1)
    admitted = last_rows + 1
    true = np.cumsum(truth[order])[last_rows]
    false = admitted - true
    new_true, new_false = np.diff(true, prepend=0), np.diff(false, prepend=0)
    ap = new_true @ (true / admitted) / true[-1]
    pairs = float(true[-1] * false[-1])
    ordered_pairs = new_false @ (true - new_true / 2)
    return ap, ordered_pairs / pairs if pairs else np.nan


def against_negatives(
    positive: np.ndarray, negative: np.ndarray, group: int | None = None
) -> Metrics:
    """AP, AUC and accuracy of events that each have one negative.

    They are pooled, or with `group` AP and AUC are averaged over that many consecutive events.
    """

    def labelled(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        scores = np.concatenate([positive[rows], negative[rows][~np.isnan(negative[rows])]])
        return np.arange(len(scores)) < len(positive[rows]), scores

    size = group or len(positive)
    groups = [labelled(slice(first, first + size)) for first in range(0, len(positive), size)]
    ap, auc = np.mean([areas(*pair) for pair in groups], 0).tolist()
    truth, scores = labelled(slice(None))
    return {"ap": ap, "auc": auc, "accuracy": float(np.mean((scores > 0.5) == truth))}


def of_labels(labels: np.ndarray, scores: np.ndarray) -> Metrics:
    """AUC, AP and the share of positives, over the labels that are not blank."""
    known = ~np.isnan(labels)
    truth = labels[known] == 1
    ap, auc = areas(truth, scores[known])
    return {"auc": float(auc), "ap": float(ap), "positive_share": float(truth.mean())}


def ranks(positive: np.ndarray, negatives: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """The rank of each positive among the `valid` of its row of negatives. A tie counts as half
    above. It is NaN for a row with no valid negative."""
    above = np.bitwise_count(np.packbits((negatives > positive[:, None]) & valid, 1)).sum(1)
    at_or_above = np.bitwise_count(np.packbits((negatives >= positive[:, None]) & valid, 1)).sum(1)
    return np.where(valid.any(1), 1 + (above + at_or_above) / 2, np.nan)


def mrr_lead(rank: np.ndarray, rival: np.ndarray, groups: np.ndarray) -> Metrics:
    """How much higher one MRR is than another on the same events, with the standard `error` of that
    `difference`. Events of one group are not taken to be independent."""
    ranked = ~np.isnan(rank)
    differences = (1 / rank - 1 / rival)[ranked]
    deviations = np.bincount(groups[ranked], differences - differences.mean())
    error = np.sqrt(deviations @ deviations) / len(differences)
    return {"difference": float(differences.mean()), "error": float(error)}


def ranking(rank: np.ndarray) -> Metrics:
    """MRR, Hits@10 and NDCG@10 of the events that have a rank. Empty if none has."""
    rank = rank[~np.isnan(rank)]
    if not len(rank):
        return {}
    in_top = rank <= 10
    return {
        "mrr": float(np.mean(1 / rank)),
        "hits_at_10": float(np.mean(in_top)),
        "ndcg_at_10": float(np.mean(in_top / np.log2(1 + rank))),
    }
