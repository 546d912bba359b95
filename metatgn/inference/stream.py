"""A run held in memory: load it once, then take in events and answer queries."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from metatgn.config import Device
from metatgn.data import Source, read_rows
from metatgn.errors import InputError, StorageError
from metatgn.evaluation.negatives import pair_keys
from metatgn.inference.answer import Answer
from metatgn.inference.intake import Added, Intake, check_jumps
from metatgn.inference.ranking import Ranking
from metatgn.inference.timeline import Snapshot, Timeline
from metatgn.run import MEMORY, Run, RunLike, read_tensors, run_folder, write_tensors
from metatgn.storage import Contents

Time = str | float | date
Ids = Iterable[str | int] | str | int

_PAIRS_AT_ONCE = 2**16


class Stream:
    """A score at time t uses exactly the events before t. Only `save` changes what is stored.

    Tables are files, DataFrames or dicts of columns. Where a method takes `**reading`, those are
    `encoding`, `decimal` and `time_format`, as for `prepare`. A stream serves one thread at a time.
    """

    def __init__(self, run: Run, contents: Contents) -> None:
        """Use `Stream.open`."""
        self.run, self._files = run, contents.files
        self._added, self._timeline = Added(run.task, contents), Timeline(run)
        if len(added := self._added.stored):
            self._timeline.append(
                added.src, added.dst, added.time, added.features, len(added.nodes)
            )
        if MEMORY in contents:
            self._timeline.snapshot = Snapshot(**read_tensors(contents, MEMORY))

    @classmethod
    def open(cls, run: RunLike, device: Device = "auto") -> "Stream":
        return run_folder(run).read(lambda contents: cls(Run.read(contents, device), contents))

    def score(self, pairs: Source, **reading: Any) -> Answer:
        """The table of `src`, `dst` and `time`, in its own order, with a `score` for each row."""
        added = self._added
        rows = read_rows(pairs, added.schema, added.nodes, features=False, **reading)
        order, scores = np.argsort(rows.time, kind="stable"), np.empty(len(rows))
        src, dst = (np.minimum(end, len(added.nodes)) for end in (rows.src, rows.dst))
        for first in range(0, len(rows), _PAIRS_AT_ONCE):
            block = order[first : first + _PAIRS_AT_ONCE]
            scorer = self._timeline.scorer(rows.time[block])
            scores[block] = scorer(src[block], dst[block, None], rows.time[block])[:, 0]
        names = [f"input_{name}" if name == "score" else name for name in rows.table.column_names]
        table = rows.table.rename_columns(names).append_column("score", pa.array(scores))
        return Answer(lambda: [table], len(rows.nodes) - len(added.nodes))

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
        timeline, time = self._timeline, self._time(at)
        src, src_ids = self._nodes(sources, "src", time)
        dst, dst_ids = self._nodes(candidates, "dst", time)
        ranking = Ranking(timeline.scorer(np.array([time])), src, dst, time)
        seen = np.empty(0, np.int64)
        if exclude_seen:
            before = timeline["src"][: timeline.count_before(time)]
            events = np.flatnonzero(np.isin(before, src))
            seen = np.sort(pair_keys(timeline["src"][events], timeline["dst"][events]))

        def pieces() -> Iterator[pa.Table]:
            for best in ranking.best(top, seen):
                columns = (
                    src_ids.take(best.source),
                    best.rank,
                    dst_ids.take(best.candidate),
                    best.score,
                )
                yield pa.table(list(columns), names=["src", "rank", "dst", "score"])

        return Answer(pieces, int((src == timeline.nodes).sum() + (dst == timeline.nodes).sum()))

    def embed(self, *, at: Time | None = None) -> Answer:
        """Each node's `id` and vector, `e0` onward. In two id spaces, `side` says which is its."""
        nodes, time = self._added.nodes, self._time(at)
        numbers, times = np.arange(len(nodes)), np.full(len(nodes), time)
        vectors = self._timeline.scorer(times).embeddings(numbers, times).cpu().numpy()
        columns = {"id": nodes.ids(numbers)}
        if nodes.bipartite:
            columns["side"] = pa.array(["src", "dst"]).take(nodes.is_destination.astype(np.int8))
        table = pa.table(columns | {f"e{i}": column for i, column in enumerate(vectors.T)})
        return Answer(lambda: [table])

    def observe(
        self, events: Source, *, allow_jump: bool = False, skip_retry: bool = False, **reading: Any
    ) -> Intake:
        """Take in new events and nodes. Rows with a known event id are skipped.

        With `skip_retry`, so is a whole table without event ids that was taken in before.
        """
        added, timeline = self._added, self._timeline
        rows = read_rows(events, added.schema, added.nodes, features=True, **reading)
        rows = replace(rows, features=self.run.task.edge_encoder.encode(rows.features))
        if not allow_jump:
            check_jumps(rows, timeline["time"])
        new = added.unknown(rows)
        if not len(new) or (skip_retry and added.is_retry(rows)):
            return Intake(duplicates=len(rows))
        if skip_retry:
            added.note_table(rows)
        late = int((new.time < timeline["time"][-1]).sum())
        intake = Intake(len(new), len(new.nodes) - len(added.nodes), len(rows) - len(new), late)
        added.append(new)
        timeline.append(new.src, new.dst, new.time, new.features, len(new.nodes))
        return intake

    def save(self) -> None:
        """Store the observed events and the memory in the run's folder, as one change."""
        folder = run_folder(self.run)
        with folder.lock(), folder.commit() as contents:
            if contents.files != self._files:
                raise StorageError(
                    f"The run {folder.root} has changed since this stream was opened. Open it "
                    "again, and observe the events there."
                )
            self.write(contents)
        self._files = contents.files

    def write(self, contents: Contents) -> None:
        """The part of `save` for a caller that already holds the folder."""
        self._added.write(contents)
        write_tensors(contents, MEMORY, vars(self._timeline.take_snapshot()))

    def _time(self, at: Time | None) -> int | float:
        return self._timeline.present if at is None else self._added.schema.parse_time(at)

    def _nodes(
        self, ids: Ids | None, side: Literal["src", "dst"], time: float
    ) -> tuple[np.ndarray, pa.Array]:
        """Distinct nodes, by number and by id."""
        nodes = self._added.nodes
        if ids is None:
            numbers = self._timeline.seen(side, time)
            if not len(numbers):
                raise InputError("No event comes before that time. Pass a later --at.")
        else:
            numbers, nodes = nodes.number([ids] if isinstance(ids, str | int) else ids, side)
            if not len(numbers):
                raise InputError("The list of ids is empty.")
            numbers = numbers[np.sort(np.unique(numbers, return_index=True)[1])]
        return np.minimum(numbers, self._timeline.nodes), nodes.ids(numbers)
