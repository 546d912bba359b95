"""The figures of Wang et al., "Adaptive Data Augmentation on Temporal Graphs" (NeurIPS 2021)."""

from metatgn.data import Dataset
from metatgn.data.downloads import BENCHMARKS
from metatgn.studies.targets import BATCHED, REFEED

_DATASETS = ("mooc", "reddit", "wikipedia")

# Tables 2 to 4, in percent: a mean and a deviation on each of those datasets.
_COMPARISONS: dict[str, dict[str, tuple[tuple[float, float], ...]]] = {
    "accuracy": {
        "CTDNE": ((65.34, 0.7), (73.76, 0.5), (79.42, 0.4)),
        "JODIE": ((76.45, 0.6), (90.91, 0.3), (87.04, 0.4)),
        "TGAT": ((75.20, 0.5), (92.92, 0.3), (88.14, 0.2)),
        "DyRep": ((73.36, 0.4), (92.11, 0.2), (87.77, 0.2)),
        "TGN": ((81.38, 0.6), (92.56, 0.2), (89.51, 0.4)),
        "DyRep + MeTA": ((76.21, 0.4), (93.04, 0.3), (88.92, 0.2)),
        "TGN + MeTA": ((83.84, 0.5), (94.19, 0.2), (91.34, 0.3)),
    },
    "ap": {
        "CTDNE": ((74.29, 0.6), (91.41, 0.3), (92.17, 0.5)),
        "JODIE": ((83.87, 0.4), (97.11, 0.3), (94.62, 0.5)),
        "TGAT": ((82.66, 0.4), (98.12, 0.2), (95.34, 0.1)),
        "DyRep": ((81.75, 0.3), (97.98, 0.1), (94.59, 0.2)),
        "TGN": ((89.79, 0.5), (98.70, 0.1), (98.46, 0.1)),
        "DyRep + MeTA": ((84.18, 0.3), (98.62, 0.1), (95.63, 0.2)),
        "TGN + MeTA": ((92.03, 0.3), (99.08, 0.1), (98.87, 0.1)),
    },
    "inductive_accuracy": {
        "JODIE": ((75.79, 0.5), (88.34, 0.9), (84.32, 0.4)),
        "TGAT": ((74.02, 0.3), (90.73, 0.2), (85.35, 0.2)),
        "DyRep": ((72.92, 0.4), (89.60, 0.2), (83.46, 0.3)),
        "TGN": ((80.73, 0.2), (91.62, 0.1), (88.60, 0.2)),
        "DyRep + MeTA": ((75.89, 0.4), (90.52, 0.2), (85.67, 0.3)),
        "TGN + MeTA": ((83.47, 0.2), (92.96, 0.1), (90.82, 0.2)),
    },
    "inductive_ap": {
        "JODIE": ((83.44, 0.6), (94.36, 1.1), (93.11, 0.4)),
        "TGAT": ((80.84, 0.5), (96.62, 0.3), (93.99, 0.3)),
        "DyRep": ((80.36, 0.4), (95.68, 0.2), (92.05, 0.3)),
        "TGN": ((89.21, 0.3), (97.55, 0.1), (97.81, 0.1)),
        "DyRep + MeTA": ((82.56, 0.3), (96.59, 0.2), (94.13, 0.2)),
        "TGN + MeTA": ((90.85, 0.2), (98.17, 0.1), (98.26, 0.1)),
    },
    "node_auc": {
        "CTDNE": ((67.54, 0.7), (59.43, 0.6), (75.89, 0.5)),
        "JODIE": ((76.31, 1.6), (61.83, 2.7), (84.84, 1.2)),
        "TGAT": ((74.25, 0.9), (65.56, 0.7), (83.69, 0.7)),
        "DyRep": ((75.32, 1.3), (62.91, 2.4), (84.59, 2.2)),
        "TGN": ((77.73, 0.7), (67.06, 0.9), (87.81, 0.3)),
        "DyRep + MeTA": ((76.88, 1.1), (64.36, 2.0), (86.65, 1.9)),
        "TGN + MeTA": ((79.41, 0.8), (68.37, 0.9), (90.03, 0.3)),
    },
}

# Tables 5 to 7, which give no deviations. The seconds are those of a GTX 1080 Ti.
_MEANS: dict[tuple[str, str], dict[str, float]] = {
    ("reddit", "updates_per_epoch"): {
        "TGN": 4.7e5,
        "TGN + MeTA, L = 1": 4.7e5,
        "TGN + MeTA, L = 2": 9.4e5,
        REFEED: 1.1e11,
    },
    ("reddit", "seconds_to_best"): {
        "TGN": 4625,
        "TGN + MeTA, L = 1": 4513,
        "TGN + MeTA, L = 2": 7241,
    },
    ("reddit", "accuracy"): {"TGN + MeTA, L = 1": 0.9307, "TGN + MeTA, L = 2": 0.9419},
    ("mooc", "inductive_accuracy"): {
        "+ remove edges": 0.7364,
        "+ perturb time": 0.7468,
        "+ add edges": 0.7589,
    },
    ("mooc", "accuracy"): {
        "+ augmentation": 0.7367,
        "+ cross-level propagation": 0.7476,
        "+ memory transition": 0.7621,
    },
}


def is_papers(dataset: Dataset) -> bool:
    """Whether it was prepared as one of the paper's datasets, and has all events and features."""
    if dataset.name not in _DATASETS:
        return False
    known = BENCHMARKS[dataset.name]
    counts = len(dataset), len(dataset.nodes), dataset.features.shape[1]
    return counts == (known.events, known.nodes, known.edge_features)


def figure(dataset: Dataset, method: str, metric: str) -> tuple[float | None, float | None]:
    """The mean and deviation that the paper reports for this very dataset. Rates are fractions."""
    if not is_papers(dataset):
        return None, None
    if figures := _COMPARISONS.get(metric, {}).get(method.removesuffix(BATCHED)):
        mean, deviation = figures[_DATASETS.index(dataset.name)]
        return round(mean / 100, 4), round(deviation / 100, 4)
    return _MEANS.get((dataset.name, metric), {}).get(method), None
