"""How each metric is named and written."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unit:
    heading: str
    scale: float = 100
    digits: int = 2

    def format(self, value: float, sign: str = "") -> str:
        return f"{value * self.scale:{sign}z,.{self.digits}f}"


UNITS = {
    "ap": Unit("AP (%)"),
    "auc": Unit("AUC (%)"),
    "accuracy": Unit("accuracy (%)"),
    "mrr": Unit("MRR", 1, 4),
    "hits_at_10": Unit("Hits@10 (%)"),
    "ndcg_at_10": Unit("NDCG@10", 1, 4),
    "inductive_ap": Unit("AP (%)"),
    "inductive_accuracy": Unit("accuracy (%)"),
    "inductive_mrr": Unit("MRR", 1, 4),
    "node_auc": Unit("node AUC (%)"),
    "updates_per_epoch": Unit("updates per epoch", 1, 0),
    "seconds_to_best": Unit("seconds to best epoch", 1, 1),
}
