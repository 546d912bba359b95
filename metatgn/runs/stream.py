"""A run held in memory: load it once, then take in events and answer queries."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import wraps
from typing import Any, Concatenate, Unpack

import numpy as np
import pyarrow as pa
import torch

from metatgn.classification import Head, Labeller
from metatgn.config import Device
from metatgn.data import Rows, Source, TableOptions, read_rows
from metatgn.data.event_log import Intake, Overlap
from metatgn.data.events import Events
from metatgn.data.exclusions import read_exclusions
from metatgn.data.exporting import exported
from metatgn.data.label_book import LabelBook, check_values
from metatgn.data.labels import read_labels
from metatgn.data.node_features import Attributes, NewAttributes
from metatgn.data.nodes import Nodes, Side
from metatgn.errors import InputError, StorageError
from metatgn.runs.answer import Answer
from metatgn.runs.choosing import Ids, listed, only_described, seen, seen_pairs, self_pairs
from metatgn.runs.folder import StoredRun
from metatgn.runs.run import Run, RunLike, outdated_head, run_folder
from metatgn.scoring.ranking import Ranking
from metatgn.scoring.similarity import most_similar
from metatgn.scoring.timeline import Timeline
from metatgn.task.negatives import pair_keys

Time = str | float | date

ROWS_IN_MEMORY = 2**22
"""A longer list of recommendations is computed as it is read."""
_PAIRS_AT_ONCE = 2**16


def _in_turn[**P, T](
    method: Callable[Concatenate["Stream", P], T],
) -> Callable[Concatenate["Stream", P], T]:
    """Makes calls from several threads take turns. Even a query moves the memory forward."""

    @wraps(method)
    def locked(stream: "Stream", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        with stream._turn:
            return method(stream, *arguments, **keywords)

    return locked


class Stream:
    """A score at time t uses exactly the events before t. Only `save` changes what is stored.

    Tables are files, DataFrames, dicts of columns or records. Where a method takes `**reading`,
    those are `encoding`, `decimal` and `time_format`, as for `prepare`. A time absurdly far from
    the run's events is refused without `allow_jump`. Calls from several threads take turns.
    """

    def __init__(self, run: Run, stored: StoredRun) -> None:
        """Use `Stream.open`."""
        self.run, self._version, self._turn = run, stored.version, threading.RLock()
        self.events, self.timeline = stored.events(run.task), Timeline(run.model, run.task)
        self.labels = stored.labels(self.events)
        self._labeller: Labeller | None = None
        self._remember(self.events.later)
        self._use_attributes(stored.attributes())
        self.timeline.snapshot = stored.snapshot()
        self.head, self.head_report = stored.head(), stored.head_report
        self.outdated_head = outdated_head(stored)

    @classmethod
    def open(cls, run: RunLike, device: Device = "auto") -> "Stream":
        return run_folder(run).read(lambda stored: cls(Run.read(stored, device), stored))

    @_in_turn
    def score(self, pairs: Source, *, allow_jump: bool = False, **reading: Any) -> Answer:
        """The table of `src`, `dst` and `time`, in its own order, with a `score` for each row."""
        rows = self._read(pairs, False, allow_jump, reading)
        return self._answer(rows, {"score": self._link_scores(rows)})

    @_in_turn
    def label(
        self, events: Source, *, explain: bool = False, allow_jump: bool = False, **reading: Any
    ) -> Answer:
        """Like `score`, for whole events with their features, and with a `label_score` too.

        A head with an alert budget adds `alert`, and `explain` adds `reasons`.
        """
        if self.head is None:
            raise InputError(
                self.outdated_head or "This run has no head yet. Train one with classify."
            )
        rows = self._read(events, True, allow_jump, reading)
        if self._labeller is None:
            self._labeller = Labeller(self.head, self.run.task, self.timeline, self.labels)
        columns = self._labeller.columns(self.head, rows, explain)
        return self._answer(rows, {"score": self._link_scores(rows), **columns})

    @_in_turn
    def use_head(self, head: Head, labels: LabelBook) -> None:
        """Score labels with this head from now on, and with the book that it was fitted to."""
        self.head, self.labels, self._labeller = head, labels, None

    @_in_turn
    def recommend(
        self,
        sources: Ids | None = None,
        *,
        top: int = 10,
        at: Time | None = None,
        candidates: Ids | None = None,
        exclude_seen: bool = False,
        exclude: Ids | Source | None = None,
        allow_jump: bool = False,
    ) -> Answer:
        """`src`, `rank`, `dst` and `score` of each source's best candidates.

        By default the time is just after the last event, and the sources and candidates are the
        nodes seen at that end of an event before then; so are those with attributes and no event
        yet. Unknown candidates are left out, and so is the source itself, unless the run has met
        self-loops. `exclude` is a list of destinations to leave out, or a table of them or of
        pairs.
        """
        if top < 1:
            raise InputError(f"--top must be at least 1, not {top}.")
        time, known = self._time(at, allow_jump), len(self.events.nodes)
        src, with_sources = self._nodes(sources, "src", time, self.events.nodes)
        dst, nodes = self._nodes(candidates, "dst", time, with_sources)
        left_out, dst = self._ids(nodes, dst[dst >= known]), dst[dst < known]
        excluded, unmatched = [self_pairs(self.timeline, src, dst)], []
        if exclude_seen:
            excluded.append(seen_pairs(self.timeline, src, time))
        if exclude is not None:
            unwanted = read_exclusions(exclude, self.events.schema, nodes)
            dst = dst[~np.isin(dst, unwanted.for_all)]
            excluded.append(pair_keys(unwanted.src, unwanted.dst))
            unmatched = self._ids(unwanted.nodes, np.arange(len(nodes), len(unwanted.nodes)))
        src_ids, dst_ids = nodes.ids(src), nodes.ids(dst)
        ranking = Ranking(self.timeline, src, dst, time)
        blocks = ranking.best(top, np.sort(np.concatenate(excluded)))
        events_at_start = len(self.events)

        def pieces() -> Iterator[pa.Table]:
            for block in blocks:
                with self._turn:
                    if len(self.events) != events_at_start:
                        raise InputError(
                            "The stream changed while this result was being read. Finish reading "
                            "it before you call observe."
                        )
                    best = block()
                yield pa.table(
                    {
                        "src": src_ids.take(best.source),
                        "rank": best.rank,
                        "dst": dst_ids.take(best.candidate),
                        "score": best.score,
                    }
                )

        answer = Answer(pieces, [*self._unknown(nodes), *unmatched], left_out, unmatched)
        if len(src) * min(top, len(dst)) > ROWS_IN_MEMORY:
            return answer
        tables = [*pieces()]
        return replace(answer, pieces=lambda: tables)

    @_in_turn
    def similar(
        self,
        to: Ids | None = None,
        *,
        top: int = 10,
        candidates: Ids | None = None,
        at: Time | None = None,
        allow_jump: bool = False,
    ) -> Answer:
        """`id`, `rank`, `similar` and `score` of the destinations most like each given one.

        The score is the cosine of their embeddings. The defaults are those of `recommend`.
        """
        if top < 1:
            raise InputError(f"--top must be at least 1, not {top}.")
        time, known = self._time(at, allow_jump), len(self.events.nodes)
        asked, nodes = self._nodes(to, "dst", time, self.events.nodes)
        if unknown := self._unknown(nodes):
            raise InputError(f"The run knows no destination {unknown[0]!r}, so nothing is like it.")
        others, nodes = self._nodes(candidates, "dst", time, nodes)
        left_out, others = self._unknown(nodes), others[others < known]
        best = most_similar(self.timeline, asked, others, time, top)
        columns = {
            "id": nodes.ids(asked[best.source]),
            "rank": best.rank,
            "similar": nodes.ids(others[best.candidate]),
            "score": best.score,
        }
        table = pa.table(columns)
        return Answer(lambda: [table], left_out, left_out)

    @_in_turn
    def embed(self, *, at: Time | None = None, allow_jump: bool = False) -> Answer:
        """Each node's `id` and vector, `e0` onward. With two id spaces, also its `side`."""
        nodes, time = self.events.nodes, self._time(at, allow_jump)
        numbers, times = np.arange(len(nodes)), np.full(len(nodes), time)
        vectors = self.timeline.embeddings(numbers, times).cpu().numpy()
        if not vectors.size:
            raise InputError(f"The model {self.run.config.model} has no embeddings.")
        columns = {"id": nodes.ids(numbers)}
        if nodes.bipartite:
            columns["side"] = pa.array(["src", "dst"]).take(nodes.is_destination.astype(np.int8))
        table = pa.table(columns | {f"e{i}": column for i, column in enumerate(vectors.T)})
        return Answer(lambda: [table])

    @_in_turn
    def export(self) -> Answer:
        """Every event with the label that holds for it, as a table that `prepare` takes."""
        table = exported(self.labels)
        return Answer(lambda: [table])

    @_in_turn
    def observe(
        self,
        events: Source,
        *,
        allow_jump: bool = False,
        skip_retry: bool = False,
        overlap: Overlap | None = None,
        **reading: Any,
    ) -> Intake:
        """Take in new events and nodes. Rows with a known event id are skipped.

        With `skip_retry`, so is a table without event ids whose every row is a known event.
        `overlap` says whether to "skip" or "keep" each row that repeats a known event.
        """
        rows = read_rows(events, self.events.schema, self.events.nodes, features=True, **reading)
        if self.head:
            check_values(rows.labels_or_blanks())
        first, clock, schema = len(self.events), self.timeline.clock, self.events.schema
        new, intake = self.events.take_in(
            rows, overlap=overlap, skip_retry=skip_retry, allow_jump=allow_jump
        )
        self._remember(new)
        if intake.late or intake.labels or self.timeline.clock is not clock:
            self._labeller = None
        elif self._labeller and self._labeller.inputs:
            self._labeller.inputs.add_events(new, first)
        notes = (*intake.notes, *self.run.task.kinds.notes_on_new(schema, self.events.schema))
        return replace(intake, skipped_incomplete=rows.incomplete, notes=notes)

    @_in_turn
    def observe_attributes(
        self, table: Source, side: Side | None = None, **reading: Unpack[TableOptions]
    ) -> Intake:
        """Take in new and changed attributes: a table as `prepare` took for `src_features` or
        `dst_features`, or with no `side` for `node_features`. They hold at every time."""
        log, flag = self.events, f"--{side or 'node'}-features"
        if not any(column.side == side for column in log.schema.node_features):
            raise InputError(
                f"The run's dataset was prepared without {flag}, so its model cannot read them."
            )
        before = self._attributes()
        after = before.with_table(table, side, reading)
        changed, new_nodes = after.changed_since(before), len(after.nodes) - len(log.nodes)
        described = np.union1d(self._new_attributes.nodes, changed)
        log.extend(after.nodes, after.schema)
        self._use_attributes(NewAttributes(described, after.values[described]))
        return Intake(new_nodes=new_nodes, attributes=len(changed))

    @_in_turn
    def observe_labels(
        self,
        labels: Source,
        *,
        known_at: str | None = None,
        unlisted_negative: bool = False,
        **reading: Any,
    ) -> Intake:
        """Take in labels of known events, corrections included, or a list of positive ids.

        `known_at` names the column that says when each became known. With `unlisted_negative`,
        every event that still has no label gets a 0.
        """
        table = read_labels(labels, self.events, known_at, **reading)
        new, corrections = self.labels.report(table.labels, table.only_positives, unlisted_negative)
        if self._labeller and self._labeller.inputs:
            self._labeller.inputs.add_labels(new)
        return Intake(labels=len(new), corrections=corrections, unmatched=table.unmatched)

    @_in_turn
    def save(self) -> None:
        """Store what was observed, and the memory, in the run's folder, as one change."""
        with run_folder(self.run).lock(create=False), self.commit() as stored:
            self.put(stored)

    @contextmanager
    def commit(self) -> Iterator[StoredRun]:
        """One change to the run's folder, unless another has come since this stream read it.

        The caller holds the folder's lock.
        """
        with run_folder(self.run).commit() as stored:
            if stored.version != self._version:
                raise StorageError(
                    f"The run {self.run.path} has changed since it was opened, so nothing was "
                    "stored. Open it again, and repeat this."
                )
            yield stored
        self._version = stored.version

    def put(self, stored: StoredRun) -> None:
        """Add the events, the labels and the memory to a commit."""
        stored.put_events(self.events, self.run.task)
        stored.put_labels(self.labels)
        stored.put_attributes(self._new_attributes)
        stored.put_snapshot(self.timeline.take_snapshot())

    def _attributes(self) -> Attributes:
        log, prepared = self.events, self.run.task.dataset.node_features
        return self._new_attributes.applied(Attributes(log.nodes, log.schema, prepared))

    def _use_attributes(self, new: NewAttributes) -> None:
        self._new_attributes, model = new, self.run.model
        self.timeline.grow(len(self.events.nodes))
        if len(new.nodes):
            encoded = self.run.task.encode_nodes(self._attributes().values)
            model.node_features = torch.from_numpy(encoded).to(model.node_features.device)

    def _remember(self, new: Events) -> None:
        if len(new):
            features = self.run.task.edge_encoder.encode(new.features)
            self.timeline.append(new, features)

    def _read(
        self, source: Source, features: bool, allow_jump: bool, reading: dict[str, Any]
    ) -> Rows:
        log = self.events
        rows = read_rows(source, log.schema, log.nodes, features=features, **reading)
        if not allow_jump:
            log.check_times(rows.time)
        return rows

    def _link_scores(self, rows: Rows) -> np.ndarray:
        scores = np.empty(len(rows))
        for block in _in_time_order(rows):
            src, dst, time = rows.src[block], rows.dst[block], rows.time[block]
            scores[block] = self.timeline.scores(src, dst[:, None], time)["model"][:, 0]
        return scores

    def _answer(self, rows: Rows, scores: dict[str, np.ndarray]) -> Answer:
        """The user's table with these columns added. Its own of the same names are renamed."""
        names = rows.table.column_names
        for name in scores.keys() & names:
            spare = f"input_{name}"
            while spare in names:
                spare = f"input_{spare}"
            names[names.index(name)] = spare
        table = pa.table([*rows.table.columns, *scores.values()], names=[*names, *scores])
        return Answer(lambda: [table], self._unknown(rows.nodes))

    def _unknown(self, nodes: Nodes) -> list[str]:
        return self._ids(nodes, np.arange(len(self.events.nodes), len(nodes)))

    @staticmethod
    def _ids(nodes: Nodes, numbers: np.ndarray) -> list[str]:
        return nodes.ids(numbers).to_pylist() if len(numbers) else []

    def _time(self, at: Time | None, allow_jump: bool) -> int | float:
        if at is None:
            return self.timeline.present
        time = self.events.schema.parse_time(at)
        if not allow_jump:
            self.events.check_times(np.array([time]), "--at")
        return time

    def _nodes(
        self, ids: Ids | None, side: Side, time: float, nodes: Nodes
    ) -> tuple[np.ndarray, Nodes]:
        """Distinct numbers, and `nodes` with any unknown ids added."""
        if ids is not None:
            return listed(ids, side, nodes)
        numbers = seen(self.timeline, side, time)
        if side == "dst" and self.events.schema.node_features:
            described = only_described(self._attributes(), self.timeline)
            numbers = np.concatenate([numbers, described])
        return numbers, nodes


def _in_time_order(rows: Rows) -> Iterator[np.ndarray]:
    order = np.arange(len(rows)) if rows.order is None else rows.order
    for first in range(0, len(rows), _PAIRS_AT_ONCE):
        yield order[first : first + _PAIRS_AT_ONCE]
