"""A whole evaluation: the model and the baselines, on all events and on the inductive ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa

from metatgn.config import Negatives, SplitName
from metatgn.data import Dataset
from metatgn.errors import InputError
from metatgn.evaluation.exam import Exam, Scores
from metatgn.evaluation.metrics import Metrics
from metatgn.evaluation.negatives import NONE
from metatgn.evaluation.scorers import EdgeBank, Popularity, Scorer
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.task import Task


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
    dataset: Dataset
    events: np.ndarray
    """The positions of the scored events in `dataset`."""
    scores: dict[str, Scores]
    """Their scores, from the "model" and from each baseline."""

    def table(self) -> pa.Table:
        """`src`, `dst`, `time` and `score` of each true event, in the user's terms."""
        return pa.table(
            {
                "src": self.dataset.nodes.ids(self.dataset.src[self.events]),
                "dst": self.dataset.nodes.ids(self.dataset.dst[self.events]),
                "time": self.dataset.schema.format_times(self.dataset.time[self.events]),
                "score": self.scores["model"].positive,
            }
        )

    def to_json(self) -> dict[str, Any]:
        names = ("split", "test", "inductive", "baselines", "negatives")
        return {name: getattr(self, name) for name in names} | {"events": len(self.events)}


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
    main = Exam.of(task, protocol, split, negatives)
    own_pass = main.inductive_pass() if protocol == "published" and main.inductive.any() else None
    edgebank, popularity = EdgeBank(task.dataset), Popularity(task.dataset)
    scorers: dict[str, Callable[[Exam], Scorer]] = {
        "model": lambda exam: exam.scorer(model, batch_size),
        "edgebank": lambda _: edgebank,
        "popularity": lambda _: popularity,
    }

    def sit(name: str, exam: Exam) -> Scores:
        scores = exam.score(scorers[name](exam), progress)
        if candidates is None:
            return scores
        count = None if candidates == "all" else candidates
        return replace(scores, rank=exam.rank(scorers[name](exam), count, progress))

    scores, results = {name: sit(name, main) for name in scorers}, {}
    for name in scorers:
        inductive = sit(name, own_pass) if own_pass else scores[name][main.inductive]
        results[name] = {
            "test": scores[name].metrics(protocol),
            "inductive": inductive.metrics(protocol),
        }
    own = results.pop("model")
    assert own["test"] is not None
    if not model.backbone.inductive:
        own["inductive"] = None
    described = _describe_negatives(main, scores["popularity"])
    return Evaluation(
        split, own["test"], own["inductive"], results, described, task.dataset, main.events, scores
    )


def _describe_negatives(exam: Exam, popularity: Scores) -> dict[str, Any]:
    """Shares of the events. A destination is cold until its first event."""
    _, dst, at_random = exam.negatives
    return {
        "strategy": exam.strategy,
        "filled_at_random": 0.0 if exam.strategy == "random" else float(at_random.mean()),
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
