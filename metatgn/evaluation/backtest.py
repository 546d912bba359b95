"""The back-test: lists are frozen at a cut, and scored on what their sources then did."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from metatgn.config import SplitName
from metatgn.data import Dataset
from metatgn.data.durations import after, parse_duration
from metatgn.data.writing import readable_times
from metatgn.errors import InputError
from metatgn.evaluation.horizon_baselines import HorizonBaselines
from metatgn.models import Model
from metatgn.progress import Progress, silent
from metatgn.scoring.ranking import Ranking
from metatgn.scoring.timeline import Timeline
from metatgn.task import Task
from metatgn.task.negatives import pair_keys, uniform

MOST_CUTS = 6
PAIRS_AT_A_CUT, _FEWEST_SOURCES = 20_000_000, 200
_PAIRS_AT_ONCE = 2**21
_METRICS = ("precision", "recall", "ndcg")

Figures = dict[str, float]


@dataclass(frozen=True, repr=False)
class BackTest:
    dataset: Dataset
    horizon: str
    top: int
    exclude_seen: bool
    cuts: np.ndarray
    lists: pd.DataFrame
    """A row for each entry of each list: `items` ("all" or "new"), `method`, `cut`, `src`, `rank`,
    `dst` and `hit`, with how many destinations were `relevant`, and how many `candidates` the cut
    had."""

    @property
    def test(self) -> Figures | None:
        """The model's `precision`, `recall` and `ndcg`, each with its standard `_error`; its
        `coverage`, and the distinct `items` behind that; and how many `lists` were scored."""
        return self.figures("new" if self.exclude_seen else "all").get("model")

    @property
    def baselines(self) -> dict[str, Figures]:
        return _rivals(self.figures("new" if self.exclude_seen else "all"))

    @property
    def new(self) -> dict[str, Any] | None:
        """`test` and `baselines` for lists of what is new to each source."""
        found = self.figures("new")
        return {"test": found["model"], "baselines": _rivals(found)} if found else None

    def figures(self, items: str, cut: int | None = None) -> dict[str, Figures]:
        """By method, over all cuts or at the one with that number."""
        rows = self.lists[self.lists["items"] == items]
        rows = rows if cut is None else rows[rows.cut == cut]
        return {
            str(name): _figures(own, self.top) for name, own in rows.groupby("method", sort=False)
        }

    def details(self) -> pa.Table:
        """`lists` in the user's ids and times."""
        lists, data = self.lists, self.dataset
        columns = {name: pa.array(lists[name]) for name in lists}
        columns["cut"] = data.schema.format_times(self.cuts[lists.cut])
        return pa.table(
            columns | {end: data.nodes.ids(lists[end].to_numpy()) for end in ("src", "dst")}
        )

    def to_json(self) -> dict[str, Any]:
        schema = self.dataset.schema
        cuts = readable_times(schema.format_times(self.cuts))
        names = "horizon", "top", "exclude_seen", "test", "baselines", "new"
        return {name: getattr(self, name) for name in names} | {
            "cuts": (cuts.cast(pa.string()) if schema.time_unit else cuts).to_pylist()
        }


def back_test(
    model: Model,
    task: Task,
    horizon: str,
    top: int = 10,
    split: SplitName = "test",
    exclude_seen: bool = False,
    progress: Progress = silent,
    pairs_at_a_cut: int = PAIRS_AT_A_CUT,
) -> BackTest:
    """`horizon` is a duration such as 7d. Sources are sampled to stay within `pairs_at_a_cut`."""
    span = parse_duration(horizon, "--horizon", task.dataset.schema, task.dataset.time)
    if not isinstance(top, int) or top < 1:
        raise InputError(f"--top must be at least 1, not {top}.")
    cuts, timeline = _cuts(task, split, horizon, span), Timeline(model, task)
    frames: list[pd.DataFrame] = []
    for number, (cut, end) in enumerate(zip(cuts, after(cuts, span), strict=True)):
        progress("Back-testing", number, len(cuts))
        frames += (
            lists.assign(cut=number)
            for lists in _lists(task, timeline, cut, end, top, pairs_at_a_cut)
        )
    progress("Back-testing", len(cuts), len(cuts))
    if not frames:
        raise InputError(
            "No known source has an event within the horizon. Pass a longer --horizon."
        )
    return BackTest(task.dataset, horizon, top, exclude_seen, cuts, pd.concat(frames))


def _cuts(task: Task, split: SplitName, horizon: str, span: float) -> np.ndarray:
    """From the split's start on, spread evenly, and each with a whole horizon of its own."""
    time = task.dataset.time[task.split.events(split)]
    if not len(time):
        raise InputError("This run has no test events. Pass --split val.")
    if span <= 0:
        raise InputError(f"--horizon must be above 0, not {horizon}.")
    span = span if time.dtype.kind == "f" else math.ceil(span)
    count = int((time[-1] - time[0]) // span)
    if not count:
        first, last = task.dataset.schema.format_times(time[[0, -1]]).to_pylist()
        raise InputError(
            f"The {split} events, from {first} to {last}, span less than --horizon {horizon}. "
            f"Shorten it, or train with an earlier --{split}-from."
        )
    return time[0] + span * np.linspace(0, count - 1, min(count, MOST_CUTS)).round().astype(int)


def _lists(
    task: Task, timeline: Timeline, cut: float, end: float, top: int, most_pairs: int
) -> Iterator[pd.DataFrame]:
    """For each source that is known at the cut and has a target before the end."""
    pairs, candidates = task.pairs, timeline.events.seen("dst", cut)
    start, stop = np.searchsorted(pairs.time, [cut, end])
    sources = np.intersect1d(pairs.src[start:stop], timeline.events.seen("src", cut))
    if not len(candidates):
        return
    most = max(most_pairs // len(candidates), _FEWEST_SOURCES)
    sources = np.sort(sources[np.argsort(uniform(sources, 0))[:most]])
    past_src, past_dst = pairs.src[:start], pairs.dst[:start]
    age = (cut - pairs.time[:start]) / (end - cut)
    baselines = HorizonBaselines(past_src, past_dst, age, candidates, timeline.events.nodes)
    followed = np.unique(pair_keys(pairs.src[start:stop], pairs.dst[start:stop]))
    relevant = {"all": followed, "new": followed[~np.isin(followed, pair_keys(past_src, past_dst))]}

    size = max(_PAIRS_AT_ONCE // len(candidates), 1)
    for first in range(0, len(sources), size):
        block = sources[first : first + size]
        ranking = Ranking(timeline, block, candidates, cut)
        one_way, rivals = ranking.logits(0, len(block)), baselines.scores(block)
        is_self = (block[:, None] == candidates) & (not timeline.events.self_loops)
        for items, left_out in ("all", is_self), ("new", is_self | baselines.seen(block)):
            mask = torch.from_numpy(left_out)
            scores = {"model": ranking.finished(one_way.masked_fill(mask, -torch.inf), block, top)}
            for name, found in rivals.items():
                if (items, name) != ("new", "repeats"):
                    scores[name] = torch.from_numpy(np.where(left_out, -np.inf, found))
            for name, matrix in scores.items():
                lists = _scored(matrix, block, candidates, relevant[items], top)
                yield lists.assign(items=items, method=name)


def _scored(
    scores: torch.Tensor,
    sources: np.ndarray,
    candidates: np.ndarray,
    relevant: np.ndarray,
    top: int,
) -> pd.DataFrame:
    """The lists of the sources that have any `relevant` pair, which are sorted keys."""
    best, chosen = scores.topk(min(top, len(candidates)))
    counts = np.diff(np.searchsorted(relevant >> 32, [sources, sources + 1]), axis=0)[0]
    row, place = np.nonzero((best.numpy() != -np.inf) & (counts[:, None] > 0))
    src, dst = sources[row], candidates[chosen.numpy()[row, place]]
    columns = {
        "src": src,
        "rank": place + 1,
        "dst": dst,
        "hit": np.isin(pair_keys(src, dst), relevant),
    }
    return pd.DataFrame(columns | {"relevant": counts[row], "candidates": len(candidates)})


def _figures(rows: pd.DataFrame, top: int) -> Figures:
    gains = rows.assign(gain=rows.hit / np.log2(1 + rows["rank"]))
    lists = gains.groupby(["cut", "src"]).agg(
        hits=("hit", "sum"), gain=("gain", "sum"), relevant=("relevant", "first")
    )
    longest = min(top, lists.relevant.max())
    ideal = np.cumsum(1 / np.log2(2 + np.arange(longest)))[lists.relevant.clip(upper=top) - 1]
    values = lists.hits / top, lists.hits / lists.relevant, lists.gain / ideal
    figures = {}
    for name, value in zip(_METRICS, values, strict=True):
        # One source's lists are not independent.
        by_source = (value - value.mean()).groupby("src").sum()
        figures[name] = float(value.mean())
        figures[f"{name}_error"] = float(np.sqrt(by_source @ by_source) / len(value))
    by_cut = rows.groupby("cut").agg(items=("dst", "nunique"), candidates=("candidates", "first"))
    return figures | {
        "coverage": float((by_cut["items"] / by_cut.candidates).mean()),
        "items": float(by_cut["items"].mean()),
        "lists": len(lists),
    }


def _rivals(found: dict[str, Figures]) -> dict[str, Figures]:
    return {name: figures for name, figures in found.items() if name != "model"}
