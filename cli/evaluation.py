"""The command that evaluates a run, and the table of results."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

import metatgn
from metatgn.config import SplitName
from metatgn.errors import InputError

from .options import Candidates, DeviceOption, Horizon, NegativesOption, RunArgument, count_or_word
from .output import Force, Json, finish, progress_bars, table

_HEADINGS = {
    "ap": "AP",
    "auc": "AUC",
    "accuracy": "accuracy",
    "mrr": "MRR",
    "hits_at_10": "Hits@10",
    "ndcg_at_10": "NDCG@10",
}
_KINDS = {"test": "all", "repeat": "repeat pairs", "new": "new pairs", "inductive": "inductive"}


def evaluate(
    run: RunArgument,
    split: Annotated[SplitName, typer.Option(help="The events to score.")] = "test",
    negatives: NegativesOption = "random",
    candidates: Candidates = None,
    exclude_seen: Annotated[
        bool, typer.Option("--exclude-seen", help="Rank new pairs only, against new pairs.")
    ] = False,
    negatives_file: Annotated[
        Path | None, typer.Option(help="Take the negatives from here: rows of event and dst.")
    ] = None,
    save_negatives: Annotated[Path | None, typer.Option(help="Write the negatives here.")] = None,
    horizon: Horizon = None,
    top: Annotated[
        int | None, typer.Option(metavar="K", help="The length of its lists.", show_default="10")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(help="Changes speed, not scores.")] = None,
    scores: Annotated[Path | None, typer.Option(help="Write each true event's score here.")] = None,
    details: Annotated[
        Path | None, typer.Option(help="Write all that the figures are computed from here.")
    ] = None,
    device: DeviceOption = "auto",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Score a run's test or validation events, beside the baselines."""
    from metatgn.data import check_output, write_table

    if horizon is not None and (scores or save_negatives):
        raise InputError("A back-test has no --scores or negatives. --details writes its lists.")
    for path in filter(None, (scores, details, save_negatives)):
        check_output(path, force)
    with progress_bars() as progress:
        result = metatgn.evaluate(
            run,
            split=split,
            negatives=negatives,
            candidates=count_or_word(candidates),
            exclude_seen=exclude_seen,
            negatives_file=negatives_file,
            horizon=horizon,
            top=top,
            batch_size=batch_size,
            device=device,
            progress=progress,
        )
    if scores:
        write_table(scores, result.table(), force=force)
    if details:
        write_table(details, result.details(), force=force)
    if save_negatives:
        write_table(save_negatives, result.negatives_tables(), force=force)
    if horizon is not None:
        from metatgn.reporting import backtests

        shown = (table(t.caption, t.columns, t.rows) for t in backtests.tables(result))
        finish(as_json, result.to_json(), *shown, backtests.summary(result))
        return
    kind = "fixed" if negatives_file else negatives
    title = f"{len(result.events):,} {split} events, {kind} negatives"
    shares = (
        "Destinations never seen before: {cold_positives:.1%} of true events, {cold_negatives:.1%} "
        "of negatives. Negatives filled at random: {filled_at_random:.1%}; missing: {missing:.1%}."
    )
    summary = result.to_json()
    # A file does not say how its negatives were drawn.
    lines = [] if negatives_file else [shares.format(**result.negatives)]
    if result.ranking:
        ranking = (
            "Ranked among at most {most:,} false destinations, {mean:,.1f} on average. Of those, "
            "filled at random: {filled_at_random:.1%}. Events with none: {unranked:.1%}."
        )
        if not negatives_file:
            lines.append(ranking.format(**result.ranking))
        lines.append(
            "Ranks leave out all pairs that have occurred before. AP, AUC and accuracy do not."
            if exclude_seen
            else "New pairs compete with those already met, unless you pass --exclude-seen."
        )
    lines.append(f"Digest of the data: {summary['data_digest']}")
    finish(as_json, summary, *results_tables(title, summary), *lines)


def results_tables(
    title: str, results: dict[str, Any], kinds: Iterable[str] = _KINDS
) -> list[Table]:
    return scorers_tables(title, {"model": results, **results["baselines"]}, kinds)


def scorers_tables(
    title: str, scorers: dict[str, Any], kinds: Iterable[str] = _KINDS
) -> list[Table]:
    """One for each kind of event, unless that kind holds every event."""
    own, tables = scorers["model"], list[Table]()
    for kind in kinds:
        if own.get(kind) and (kind == "test" or own[kind] != own["test"]):
            rows = [
                [name, *(f"{value:.4f}" for value in scorer[kind].values())]
                for name, scorer in scorers.items()
            ]
            headings = [_KINDS[kind], *map(_HEADINGS.__getitem__, own[kind])]
            tables.append(table("" if tables else title, headings, rows))
            tables[-1].pad_edge = False
    return tables
