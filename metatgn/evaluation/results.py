"""A whole evaluation: the model and the baselines, on all events and on the inductive ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metatgn.config import Negatives, SplitName
from metatgn.data import Dataset
from metatgn.errors import InputError
from metatgn.evaluation.baselines import EdgeBank, Popularity
from metatgn.evaluation.metrics import Metrics
from metatgn.evaluation.passes import EvaluationPass, Ranks, Scorer, Scores
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.task import Task
from metatgn.task.negatives import NONE


@dataclass(frozen=True)
class Evaluation:
    split: SplitName
    test: Metrics
    """The model's metrics on all events of `split`."""
    inductive: Metrics | None
    """The same on the events with an end that training never saw, if there are any."""
    baselines: dict[str, dict[str, Metrics | None]]
    """`test` and `inductive` for "edgebank" and for "popularity"."""
    negatives: dict[str, Any]
    ranking: dict[str, Any] | None
    """With `candidates`: the `most` and the `mean` number of false destinations that an event was
    ranked among, the share of them `filled_at_random`, and the share of events `unranked`."""
    passes: list[tuple[EvaluationPass, dict[str, Scores]]]
    """The pass over all events, and under the published protocol the one over the inductive."""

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
            columns["inductive"] = one_pass.inductive
            for end, nodes in ("src", negative_src), ("dst", negative_dst):
                ids = self.dataset.nodes.ids(nodes.clip(min=0))
                columns[f"negative_{end}"] = pc.if_else(missing, None, ids)
            for scorer, found in scores.items():
                values = {"score": found.positive, "negative": found.negative, "rank": found.rank}
                for what, column in values.items():
                    if column is not None:
                        columns[f"{scorer}_{what}"] = pa.array(column, from_pandas=True)
            tables.append(pa.table(columns))
        return pa.concat_tables(tables)

    def to_json(self) -> dict[str, Any]:
        names = ("split", "test", "inductive", "baselines", "negatives", "ranking")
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


def evaluate_model(
    model: Model,
    task: Task,
    split: SplitName = "test",
    negatives: Negatives = "random",
    candidates: int | Literal["all"] | None = None,
    batch_size: int | None = None,
    progress: Progress = silent,
) -> Evaluation:
    _check(split, negatives, candidates, batch_size)
    protocol = model.config.protocol
    main = EvaluationPass.of(task, protocol, split, negatives)
    inductive_pass = (
        main.inductive_pass() if protocol == "published" and main.inductive.any() else None
    )
    edgebank, popularity = EdgeBank(task.dataset), Popularity(task.dataset)
    scorers: dict[str, Callable[[EvaluationPass], Scorer]] = {
        "model": lambda one_pass: one_pass.scorer(model, batch_size),
        "edgebank": lambda _: edgebank,
        "popularity": lambda _: popularity,
    }

    passes, ranking = [], None
    for one_pass in filter(None, (main, inductive_pass)):
        scores = {}
        for name, scorer in scorers.items():
            scores[name] = one_pass.score(scorer(one_pass), progress)
            if candidates is not None:
                ranks = one_pass.rank(
                    scorer(one_pass), None if candidates == "all" else candidates, progress
                )
                scores[name] = replace(scores[name], rank=ranks.rank)
                ranking = ranking or _describe_ranking(ranks)
        passes.append((one_pass, scores))

    results = {}
    for name, found in passes[0][1].items():
        inductive = passes[1][1][name] if inductive_pass else found[main.inductive]
        results[name] = {"test": found.metrics(protocol), "inductive": inductive.metrics(protocol)}
    own = results.pop("model")
    assert own["test"] is not None
    if not model.backbone.inductive:
        own["inductive"] = None
    described = _describe_negatives(main, passes[0][1]["popularity"])
    return Evaluation(split, own["test"], own["inductive"], results, described, ranking, passes)


def _describe_ranking(ranks: Ranks) -> dict[str, Any]:
    ranked = ranks.candidates > 0
    if not ranked.any():
        raise InputError(
            "No event has a false destination of this kind to be ranked against. Give "
            "--candidates a number, which fills in random ones."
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
        "strategy": one_pass.strategy,
        "filled_at_random": 0.0 if one_pass.strategy == "random" else float(at_random.mean()),
        "missing": float(np.mean(dst == NONE)),
        "cold_positives": float(np.mean(popularity.positive == 0)),
        "cold_negatives": float(np.mean(popularity.negative == 0)),
    }


def _check(
    split: str, negatives: str, candidates: int | str | None, batch_size: int | None
) -> None:
    for name, value, kind in ("--split", split, SplitName), ("--negatives", negatives, Negatives):
        if value not in get_args(kind):
            raise InputError(f"{name} is one of {', '.join(get_args(kind))}, not {value!r}.")
    if candidates not in (None, "all") and not (isinstance(candidates, int) and candidates >= 1):
        raise InputError(f"--candidates is a whole number from 1, or all, not {candidates!r}.")
    if batch_size is not None and batch_size < 1:
        raise InputError(f"--batch-size must be at least 1, not {batch_size}.")
