"""A head's figures as tables, for the terminal and for a report."""

from collections.abc import Mapping
from typing import Any

from metatgn.reporting.document import Section, Table

_RULES = {
    "best_feature": "{column} alone",
    "source_rate": "the source's share of known positives",
    "destination_rate": "the destination's share of known positives",
}
_INPUTS = {
    "features": "the event's features and their means",
    "history": "counts of earlier events",
    "labels": "earlier labels",
    "embeddings": "embeddings",
}


def labels_section(figures: Mapping[str, Any]) -> Section:
    """A head of format 1 has only the counts of its labels."""
    counts = figures["labels"]
    rows = [
        [part, f"{counts[part]:,}", f"{counts[f'{part}_positives']:,}"]
        for part in ("train", "val", "test")
    ]
    tables = [Table("Labels", ["split", "labels", "positive"], rows)]
    unused = "Unused: {blank:,} blank, {not_yet_known:,} not yet known, {unmatched:,} of no event."
    text = [unused.format(**counts)]
    if figures.get("inputs"):
        text.append(f"The head reads {', '.join(map(_INPUTS.__getitem__, figures['inputs']))}.")
    events = "test" if figures["test"] else "validation"
    if own := figures.get(events):
        tables.append(_against_rules(events, own, figures["baselines"]))
    if alerts := figures.get("alerts"):
        text.append(_alerts(alerts, events))
    return Section("Labels", text, tables)


def _against_rules(events: str, own: Mapping[str, float], baselines: Mapping[str, Any]) -> Table:
    rules = {_RULES[name].format(**found): found for name, found in baselines.items()}
    guess = {"a guess: the share of positives": {"ap": own["positive_share"], "auc": 0.5}}
    rows = [
        [name, f"{found['ap']:.4f}", f"{found['auc']:.4f}"]
        for name, found in ({"the head": own} | rules | guess).items()
    ]
    return Table(f"On the {events} events", ["scored by", "AP", "AUC"], rows)


def _alerts(alerts: Mapping[str, Any], events: str) -> str:
    text = "A budget of {budget:.2%} sets the threshold for alerts at {threshold:.4g}.".format(
        **alerts
    )
    if alerts["share"] is None:
        return text
    rates = [
        f"{name} {alerts[name]:.3f}" for name in ("precision", "recall") if alerts[name] is not None
    ]
    reached = f"{alerts['share']:.2%} of the {events} events reach it"
    return f"{text} {', '.join([reached, *rates])}."
