"""A run held in memory: load it once, then take in events and answer queries."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch

from metatgn.classification import Head
from metatgn.classification.head import head_inputs
from metatgn.config import Device
from metatgn.data import Rows, Source, read_rows
from metatgn.data.nodes import Nodes
from metatgn.errors import InputError, StorageError
from metatgn.evaluation.negatives import pair_keys
from metatgn.evaluation.timeline import Snapshot, Timeline
from metatgn.inference.answer import Answer
from metatgn.inference.intake import Added, Intake, check_jumps, is_retry
from metatgn.inference.ranking import Ranking
from metatgn.run import HEAD, MEMORY, Run, RunLike, read_tensors, run_folder, write_tensors
from metatgn.storage import Contents

Time = str | float | date
Ids = Iterable[str | int] | str | int | np.integer

ROWS_IN_MEMORY = 2**22
"""A longer list of recommendations is computed as it is read."""
_PAIRS_AT_ONCE = 2**16


class Stream:
    """A score at time t uses exactly the events before t. Only `save` changes what is stored.

    Tables are files, DataFrames or dicts of columns. Where a method takes `**reading`, those are
    `encoding`, `decimal` and `time_format`, as for `prepare`. A stream serves one thread at a time.
    """

    def __init__(self, run: Run, contents: Contents) -> None:
        """Use `Stream.open`."""
        self.run, self._files = run, contents.files
        self.added, self.timeline = Added(run.task, contents), Timeline(run.model, run.task)
        if len(added := self.added.stored):
            self.timeline.append(added.src, added.dst, added.time, added.features, len(added.nodes))
        if MEMORY in contents:
            self.timeline.snapshot = Snapshot(**read_tensors(contents, MEMORY))
        self.head = Head.from_state(read_tensors(contents, HEAD)) if HEAD in contents else None

    @classmethod
    def open(cls, run: RunLike, device: Device = "auto") -> "Stream":
        return run_folder(run).read(lambda contents: cls(Run.read(contents, device), contents))

    def score(self, pairs: Source, **reading: Any) -> Answer:
        """The table of `src`, `dst` and `time`, in its own order, with a `score` for each row."""
        return self._scored(self._read(pairs, False, reading), labelled=False)

    def label(self, events: Source, **reading: Any) -> Answer:
        """Like `score`, for whole events with their features, and with a `label_score` too."""
        if self.head is None:
            raise InputError("This run has no head yet. Train one with classify.")
        return self._scored(self._read(events, True, reading), labelled=True)

    def recommend(
        self,
        sources: Ids | None = None,
        *,
        top: int = 10,
        at: Time | None = None,
        candidates: Ids | None = None,
        exclude_seen: bool = False,
    ) -> Answer:
        """`src`, `rank`, `dst` and `score` of each source's best candidates.

        By default the time is just after the last event, and the sources and candidates are the
        nodes seen at that end of an event before then.
        """
        if top < 1:
            raise InputError(f"--top must be at least 1, not {top}.")
        timeline, time = self.timeline, self._time(at)
        src, nodes = self._nodes(sources, "src", time, self.added.nodes)
        dst, nodes = self._nodes(candidates, "dst", time, nodes)
        src_ids, dst_ids = nodes.ids(src), nodes.ids(dst)
        scorer = timeline.scorer(np.array([time]), len(nodes))
        ranking = Ranking(scorer, src, dst, time)
        moment = timeline.size, scorer.replay.planner.horizon
        seen = np.empty(0, np.int64)
        if exclude_seen:
            before = timeline["src"][: timeline.count_before(time)]
            events = np.flatnonzero(np.isin(before, src))
            seen = np.sort(pair_keys(timeline["src"][events], timeline["dst"][events]))

        def check_moment() -> None:
            if moment != (timeline.size, scorer.replay.planner.horizon):
                raise InputError("The stream has moved on. Read so long an answer before that.")

        def pieces() -> Iterator[pa.Table]:
            check_moment()
            for best in ranking.best(top, seen):
                columns = (
                    src_ids.take(best.source),
                    best.rank,
                    dst_ids.take(best.candidate),
                    best.score,
                )
                yield pa.table(list(columns), names=["src", "rank", "dst", "score"])
                check_moment()

        unknown = self._unknown(nodes)
        if len(src) * min(top, len(dst)) > ROWS_IN_MEMORY:
            return Answer(pieces, unknown)
        tables = [*pieces()]
        return Answer(lambda: tables, unknown)

    def embed(self, *, at: Time | None = None) -> Answer:
        """Each node's `id` and vector, `e0` onward. In two id spaces, `side` says which is its."""
        nodes, time = self.added.nodes, self._time(at)
        numbers, times = np.arange(len(nodes)), np.full(len(nodes), time)
        vectors = self.timeline.scorer(times).embeddings(numbers, times).cpu().numpy()
        if not vectors.size:
            raise InputError(f"The model {self.run.config.model} has no embeddings.")
        columns = {"id": nodes.ids(numbers)}
        if nodes.bipartite:
            columns["side"] = pa.array(["src", "dst"]).take(nodes.is_destination.astype(np.int8))
        table = pa.table(columns | {f"e{i}": column for i, column in enumerate(vectors.T)})
        return Answer(lambda: [table])

    def observe(
        self, events: Source, *, allow_jump: bool = False, skip_retry: bool = False, **reading: Any
    ) -> Intake:
        """Take in new events and nodes. Rows with a known event id are skipped.

        With `skip_retry`, so is a table without event ids whose every row is a known event.
        """
        added, timeline = self.added, self.timeline
        rows = self._read(events, True, reading)
        if not allow_jump:
            check_jumps(rows, self.run.task.dataset.time[0], timeline["time"][-1])
        new = added.unknown(rows)
        if not len(new) or (skip_retry and is_retry(rows, timeline)):
            return Intake(duplicates=len(rows))
        late = int((new.time < timeline["time"][-1]).sum())
        intake = Intake(len(new), len(new.nodes) - len(added.nodes), len(rows) - len(new), late)
        added.append(new)
        timeline.append(new.src, new.dst, new.time, new.features, len(new.nodes))
        return intake

    def save(self) -> None:
        """Store the observed events and the memory in the run's folder, as one change."""
        with self.committing() as contents:
            self.write(contents)

    @contextmanager
    def committing(self) -> Iterator[Contents]:
        """One change to the run's folder, unless another has come since this stream read it."""
        folder = run_folder(self.run)
        with folder.lock(create=False), folder.commit() as contents:
            if contents.files != self._files:
                raise StorageError(
                    f"The run {folder.root} has changed since it was opened, so nothing was "
                    "stored. Open it again, and repeat this."
                )
            yield contents
        self._files = contents.files

    def write(self, contents: Contents) -> None:
        """The part of `save` for a caller that already holds the folder."""
        self.added.write(contents)
        write_tensors(contents, MEMORY, vars(self.timeline.take_snapshot()))

    def _read(self, source: Source, features: bool, reading: dict[str, Any]) -> Rows:
        rows = read_rows(source, self.added.schema, self.added.nodes, features=features, **reading)
        if not features:
            return rows
        return replace(rows, features=self.run.task.edge_encoder.encode(rows.features))

    def _scored(self, rows: Rows, labelled: bool) -> Answer:
        order, scores = np.argsort(rows.time, kind="stable"), np.empty((1 + labelled, len(rows)))
        ends = np.column_stack([rows.src, rows.dst])
        scorer = partial(self.timeline.scorer, nodes=len(rows.nodes))
        blocks = [order[i : i + _PAIRS_AT_ONCE] for i in range(0, len(rows), _PAIRS_AT_ONCE)]
        for block in blocks:
            (src, dst), time = ends[block].T, rows.time[block]
            scores[0, block] = scorer(time)(src, dst[:, None], time)[:, 0]
        if labelled and self.head:
            source_only = bool(self.head.source_only)
            for block in blocks:
                time, features = rows.time[block], torch.from_numpy(rows.features[block])
                scores[1, block] = self.head.scores(
                    head_inputs(scorer(time), ends[block], time, features, source_only)
                )
        added, names = ["score", "label_score"][: len(scores)], rows.table.column_names
        for name in set(added) & set(names):
            spare = f"input_{name}"
            while spare in names:
                spare = f"input_{spare}"
            names[names.index(name)] = spare
        table = pa.table([*rows.table.columns, *scores], names=names + added)
        return Answer(lambda: [table], self._unknown(rows.nodes))

    def _unknown(self, nodes: Nodes) -> list[str]:
        numbers = np.arange(self.timeline.nodes, len(nodes))
        return nodes.ids(numbers).to_pylist() if len(numbers) else []

    def _time(self, at: Time | None) -> int | float:
        return self.timeline.present if at is None else self.added.schema.parse_time(at)

    def _nodes(
        self, ids: Ids | None, side: Literal["src", "dst"], time: float, nodes: Nodes
    ) -> tuple[np.ndarray, Nodes]:
        """Distinct numbers, and `nodes` with any unknown ids added."""
        if ids is None:
            numbers = self.timeline.seen(side, time)
            if not len(numbers):
                raise InputError("No event comes before that time. Pass a later --at.")
        else:
            numbers, nodes = nodes.number([ids] if np.isscalar(ids) else ids, side)
            if not len(numbers):
                raise InputError("The list of ids is empty.")
            numbers = numbers[np.sort(np.unique(numbers, return_index=True)[1])]
        return numbers, nodes
