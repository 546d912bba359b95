"""A whole evaluation: the model and the baselines, on all events and on some kinds of them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa

from metatgn.config import Negatives, SplitName, check_testing
from metatgn.data import Dataset, Source
from metatgn.errors import InputError
from metatgn.evaluation import metrics
from metatgn.evaluation.baselines import Baselines
from metatgn.evaluation.metrics import Metrics
from metatgn.evaluation.negatives_file import negatives_tables, with_negatives_from
from metatgn.evaluation.passes import EvaluationPass, Ranks, Scorer, Scores
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.task import Task
from metatgn.task.negatives import NONE

_SAMPLE_OF_BLEND, _SAMPLE_OF_OTHERS = (6_000_000, 12_000), (400_000, 200)
"""For `rank_sample`: the most pairs, and the most false destinations of an event."""
_MOST_SAMPLED_EVENTS, _FEWEST_TO_JUDGE = 4000, 30


@dataclass(frozen=True)
class Evaluation:
    split: SplitName
    test: Metrics
    """The model's metrics on all events of `split`."""
    inductive: Metrics | None
    """The same on the events with an end that training never saw, if there are any."""
    repeat: Metrics | None
    """The same on the events whose pair has occurred before."""
    new: Metrics | None
    """And on the others."""
    baselines: dict[str, dict[str, Metrics | None]]
    """Those four, for "edgebank", "popularity", "recent_popularity" and "item_knn". For a blend
    with a network, also for its "counts" alone."""
    negatives: dict[str, Any]
    ranking: dict[str, Any] | None
    """With `candidates`: the `most` and the `mean` number of false destinations that an event was
    ranked among, the share of them `filled_at_random`, and the share of events `unranked`."""
    passes: list[tuple[EvaluationPass, dict[str, Scores]]]
    """The pass over all events, and under the published protocol the one over the inductive."""
    candidates: int | Literal["all"] | None
    """As they were asked for."""

    @property
    def dataset(self) -> Dataset:
        return self.passes[0][0].task.dataset

    @property
    def events(self) -> np.ndarray:
        """The positions of the scored events in `dataset`."""
        return self.passes[0][0].events

    @property
    def scores(self) -> dict[str, Scores]:
        """Their scores, from the "model" and from each baseline."""
        return self.passes[0][1]

    def table(self) -> pa.Table:
        """`src`, `dst`, `time` and `score` of each true event, in the user's terms."""
        return pa.table(self._described(self.events) | {"score": self.scores["model"].positive})

    def details(self) -> pa.Table:
        """All that the figures are computed from, with a row for each event of each pass."""
        tables = []
        for name, (one_pass, scores) in zip(("all", "inductive"), self.passes, strict=False):
            negative_src, negative_dst, _ = one_pass.negatives
            missing = negative_dst == NONE
            columns = {"pass": [name] * len(one_pass.events), **self._described(one_pass.events)}
            columns["repeat"] = scores["edgebank"].positive == 1
            columns["inductive"] = one_pass.inductive
            for end, nodes in ("src", negative_src), ("dst", negative_dst):
                present = np.where(missing, NONE, nodes)
                columns[f"negative_{end}"] = self.dataset.nodes.ids_or_blanks(present)
            for scorer, found in scores.items():
                values = {"score": found.positive, "negative": found.negative, "rank": found.rank}
                for what, column in values.items():
                    if column is not None:
                        columns[f"{scorer}_{what}"] = pa.array(column, from_pandas=True)
            tables.append(pa.table(columns))
        return pa.concat_tables(tables)

    def negatives_tables(self) -> Iterator[pa.Table]:
        """The negatives of the pass over all events, in pieces, as `negatives_file` takes them."""
        return negatives_tables(self.passes[0][0], self.candidates)

    def to_json(self) -> dict[str, Any]:
        names = ("split", "test", "inductive", "repeat", "new", "baselines", "negatives", "ranking")
        return {name: getattr(self, name) for name in names} | {
            "events": len(self.events),
            "candidates": self.ranking and self.ranking["most"],
            "data_digest": self.dataset.digest(),
        }

    def _described(self, events: np.ndarray) -> dict[str, Any]:
        data = self.dataset
        return {
            "src": data.nodes.ids(data.src[events]),
            "dst": data.nodes.ids(data.dst[events]),
            "time": data.schema.format_times(data.time[events]),
        }


class Evaluator:
    """A model and the baselines, on one split of a task."""

    def __init__(
        self,
        model: Model,
        task: Task,
        split: SplitName = "test",
        negatives: Negatives = "random",
        batch_size: int | None = None,
        negatives_file: Source | None = None,
    ) -> None:
        _check_pass(split, negatives, batch_size)
        self._model, self._split, self._batch_size = model, split, batch_size
        self._main = EvaluationPass.of(task, model.config.protocol, split, negatives)
        if negatives_file is not None:
            if negatives != "random":
                raise InputError("--negatives-file gives the negatives. Drop --negatives.")
            self._main = with_negatives_from(negatives_file, self._main)
        self._baselines = Baselines(task)
        self._main_scorer = self._scorer(self._main)

    def evaluate(
        self,
        candidates: int | Literal["all"] | None = None,
        exclude_seen: bool = False,
        progress: Progress = silent,
    ) -> Evaluation:
        main, protocol = self._main, self._main.protocol
        if main.fixed:
            if candidates is not None:
                raise InputError("--negatives-file gives the candidates. Drop --candidates.")
            if exclude_seen and not main.fixed.width:
                raise InputError(
                    "--exclude-seen applies to ranking, and the file has none to rank."
                )
            candidates = "all" if main.fixed.width else None
        _check_ranking(candidates, exclude_seen, main.strategy)
        scorers = [(main, self._main_scorer)]
        if protocol == "published" and main.inductive.any() and not main.fixed:
            inductive_pass = main.inductive_pass()
            scorers.append((inductive_pass, self._scorer(inductive_pass)))

        passes, ranking = [], None
        for one_pass, scorer in scorers:
            scores = one_pass.score(scorer, progress)
            if candidates is not None:
                count = None if candidates == "all" else candidates
                ranks = one_pass.rank(scorer, count, progress, exclude_seen=exclude_seen)
                scores = {name: replace(scores[name], rank=ranks.rank[name]) for name in scores}
                ranking = ranking or _describe_ranking(ranks)
            passes.append((one_pass, scores))

        results, is_repeat = {}, passes[0][1]["edgebank"].positive == 1
        for name, found in passes[0][1].items():
            inductive = passes[1][1][name] if len(passes) > 1 else found[main.inductive]
            kinds = {
                "test": found,
                "inductive": inductive,
                "repeat": found[is_repeat],
                "new": found[~is_repeat],
            }
            results[name] = {kind: some.metrics(protocol) for kind, some in kinds.items()}
        own = results.pop("model")
        assert own["test"] is not None
        return Evaluation(
            split=self._split,
            test=own["test"],
            inductive=own["inductive"] if self._model.backbone.inductive else None,
            repeat=own["repeat"],
            new=own["new"],
            baselines=results,
            negatives=_describe_negatives(main, passes[0][1]["popularity"]),
            ranking=ranking,
            passes=passes,
            candidates=candidates,
        )

    def rank_sample(self, progress: Progress = silent) -> dict[str, Any] | None:
        """Ranking metrics at a bounded cost: `events` evenly spaced ones, each among at most
        `candidates` false destinations. `metrics` has them by scorer and by kind of event.
        `lead` compares the model's MRR with that of the best baseline that needs no training.
        """
        main = self._main
        is_quick = self._model.config.blended and not main.task.dataset.schema.undirected
        pairs, most = _SAMPLE_OF_BLEND if is_quick else _SAMPLE_OF_OTHERS
        among = min(most, len(main.pool))
        every = math.ceil(len(main.events) / min(pairs // among, _MOST_SAMPLED_EVENTS))
        ranks = main.rank(self._main_scorer, among, progress, every)
        if not ranks.candidates.any():
            return None
        is_repeat = ranks.true_scores["edgebank"] == 1
        kinds: dict[str, Any] = {"test": slice(None), "repeat": is_repeat, "new": ~is_repeat}
        rivals = [name for name in ranks.rank if name not in ("model", "counts")]
        rival = max(rivals, key=lambda name: metrics.ranking(ranks.rank[name])["mrr"])
        sources = main.task.dataset.src[main.events[::every]]
        lead = metrics.mrr_lead(ranks.rank["model"], ranks.rank[rival], sources)
        return {
            "lead": {"over": rival, **lead},
            "events": len(ranks.candidates),
            "candidates": int(ranks.candidates.max()),
            "metrics": {
                name: {kind: metrics.ranking(rank[rows]) or None for kind, rows in kinds.items()}
                for name, rank in ranks.rank.items()
            },
        }

    def _scorer(self, one_pass: EvaluationPass) -> Scorer:
        own = one_pass.scorer(self._model, self._batch_size)
        return lambda *query: own(*query) | self._baselines(*query)


def verdict(ranked: dict[str, Any]) -> str:
    """What `Evaluator.rank_sample` found, in a sentence."""
    lead, own = ranked["lead"], ranked["metrics"]["model"]["test"]["mrr"]
    difference, margin = lead["difference"], 2 * lead["error"]
    if ranked["events"] < _FEWEST_TO_JUDGE:
        return f"{ranked['events']} event(s) are too few to judge the model by."
    standing = "level with" if abs(difference) <= margin else "above" if difference > 0 else "below"
    return (
        f"The model's MRR of {own:.4f} is {standing} that of {lead['over']}, the best baseline "
        f"that needs no training: {difference:+.4f}, give or take {margin:.4f}."
    )


def _describe_ranking(ranks: Ranks) -> dict[str, Any]:
    ranked = ranks.candidates > 0
    if not ranked.any():
        raise InputError(
            "No event has a false destination of this kind to be ranked against. Give "
            "--candidates a number, which fills in random ones, and no --exclude-seen."
        )
    return {
        "most": int(ranks.candidates.max()),
        "mean": float(ranks.candidates[ranked].mean()),
        "filled_at_random": float(ranks.filled.sum() / ranks.candidates.sum()),
        "unranked": float(np.mean(~ranked)),
    }


def _describe_negatives(one_pass: EvaluationPass, popularity: Scores) -> dict[str, Any]:
    """Shares of the events. A destination is cold until its first event."""
    _, dst, at_random = one_pass.negatives
    return {
        "strategy": "file" if one_pass.fixed else one_pass.strategy,
        "filled_at_random": 0.0 if one_pass.strategy == "random" else float(at_random.mean()),
        "missing": float(np.mean(dst == NONE)),
        "cold_positives": float(np.mean(popularity.positive == 0)),
        "cold_negatives": float(np.mean(popularity.negative == 0)),
    }


def _check_pass(split: str, negatives: str, batch_size: int | None) -> None:
    if split not in get_args(SplitName):
        raise InputError(f"--split is one of {', '.join(get_args(SplitName))}, not {split!r}.")
    check_testing(negatives)
    if batch_size is not None and batch_size < 1:
        raise InputError(f"--batch-size must be at least 1, not {batch_size}.")


def _check_ranking(candidates: int | str | None, exclude_seen: bool, negatives: str) -> None:
    check_testing(negatives, candidates)
    if exclude_seen and candidates is None:
        raise InputError("--exclude-seen applies to ranking. Add --candidates all.")
    if exclude_seen and negatives != "random":
        raise InputError(f"--exclude-seen would leave out all {negatives} negatives. Drop one.")
