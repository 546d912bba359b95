"""The questions that an open run answers."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.classification import Head, Labeller
from metatgn.data import Rows, Source, read_rows
from metatgn.data.events import Events
from metatgn.data.exclusions import read_exclusions
from metatgn.data.exporting import exported
from metatgn.data.nodes import Nodes, Side
from metatgn.errors import InputError
from metatgn.runs.answer import Answer
from metatgn.runs.choosing import Ids, listed, only_described, seen, seen_pairs, self_pairs
from metatgn.runs.open_run import OpenRun, query
from metatgn.scoring.ranking import Ranking
from metatgn.scoring.similarity import most_similar
from metatgn.task.negatives import pair_keys

Time = str | float | date

ROWS_IN_MEMORY = 2**22
"""A longer list of recommendations is computed as it is read."""
_PAIRS_AT_ONCE = 2**16


class Stream(OpenRun):
    """A score at time t uses exactly the events before t.

    Tables are files, DataFrames, dicts of columns or records. Where a method takes `**reading`,
    those are `encoding`, `decimal` and `time_format`, as for `prepare`. A time absurdly far from
    the run's events is refused without `allow_jump`. Calls from several threads take turns.
    """

    @query
    def score(self, pairs: Source, *, allow_jump: bool = False, **reading: Any) -> Answer:
        """The table of `src`, `dst` and `time`, in its own order, with a `score` for each row."""
        rows = self._read(pairs, False, allow_jump, reading)
        return self._answer(rows, {"score": self._link_scores(rows)})

    @query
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
        columns = self._label_columns(self.head, rows, explain)
        return self._answer(rows, {"score": self._link_scores(rows), **columns})

    @query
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
        time = self._time(at, allow_jump)
        src, with_sources = self._nodes(sources, "src", time, self.events.nodes)
        asked, nodes = self._nodes(candidates, "dst", time, with_sources)
        is_known = self._are_known(asked)
        left_out, dst = self._ids(nodes, asked[~is_known]), asked[is_known]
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
        revision = self.revision

        def pieces() -> Iterator[pa.Table]:
            for block in blocks:
                with self.turn:
                    if self.revision != revision:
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

        unknown = self._unknown(nodes, np.append(src, asked))
        answer = Answer(pieces, [*unknown, *unmatched], left_out, unmatched)
        if len(src) * min(top, len(dst)) > ROWS_IN_MEMORY:
            return answer
        tables = [*pieces()]
        return replace(answer, pieces=lambda: tables)

    @query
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
        time = self._time(at, allow_jump)
        asked, nodes = self._nodes(to, "dst", time, self.events.nodes)
        if unknown := self._unknown(nodes, asked):
            raise InputError(f"The run knows no destination {unknown[0]!r}, so nothing is like it.")
        others, nodes = self._nodes(candidates, "dst", time, nodes)
        left_out, others = self._unknown(nodes, others), others[self._are_known(others)]
        best = most_similar(self.timeline, asked, others, time, top)
        columns = {
            "id": nodes.ids(asked[best.source]),
            "rank": best.rank,
            "similar": nodes.ids(others[best.candidate]),
            "score": best.score,
        }
        table = pa.table(columns)
        return Answer(lambda: [table], left_out, left_out)

    @query
    def embed(self, *, at: Time | None = None, allow_jump: bool = False) -> Answer:
        """Each node's `id` and vector, `e0` onward. With two id spaces, also its `side`."""
        nodes, time = self.events.nodes, self._time(at, allow_jump)
        numbers = np.flatnonzero(self._are_known(np.arange(len(nodes))))
        vectors = self.timeline.embeddings(numbers, np.full(len(numbers), time)).cpu().numpy()
        if not vectors.size:
            raise InputError(f"The model {self.run.config.model} has no embeddings.")
        columns = {"id": nodes.ids(numbers)}
        if nodes.bipartite:
            sides = nodes.is_destination[numbers].astype(np.int8)
            columns["side"] = pa.array(["src", "dst"]).take(sides)
        table = pa.table(columns | {f"e{i}": column for i, column in enumerate(vectors.T)})
        return Answer(lambda: [table])

    @query
    def export(self) -> Answer:
        """Every event with the label that holds for it, as a table that `prepare` takes."""
        table = exported(self.labels)
        return Answer(lambda: [table])

    @query
    def warm_up(self) -> None:
        """Do now what the first queries and changes would otherwise wait for."""
        log = self.events
        newest = log.take(self.timeline["event"][-1:])
        log.index_ids()
        log.at_times(newest.time)
        self.recommend(log.nodes.ids(newest.src).to_pylist(), candidates=log.nodes.ids(newest.dst))
        self.timeline.events.seen("dst", self.timeline.present)
        if self.head:
            self._label_columns(self.head, newest, explain=False)

    def _label_columns(self, head: Head, events: Events, explain: bool) -> dict[str, np.ndarray]:
        if self._labeller is None:
            self._labeller = Labeller(head, self.run.task, self.timeline, self.labels)
        return self._labeller.columns(head, events, explain)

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
        unknown = self._unknown(rows.nodes, np.append(rows.src, rows.dst))
        return Answer(lambda: [_with_columns(rows.table, scores)], unknown, scores=scores)

    def _are_known(self, numbers: np.ndarray) -> np.ndarray:
        is_known = numbers < len(self.events.nodes)
        if len(self.events.removed):
            is_known &= ~np.isin(numbers, self._removed_nodes())
        return is_known

    def _removed_nodes(self) -> np.ndarray:
        """Those that were known only by events that have been taken back."""
        ends = self.events.take(self.events.removed)
        nodes = np.union1d(ends.src, ends.dst)
        nodes = nodes[~self.timeline.events.have_events(nodes)]
        if not len(nodes):  # Gathering the attributes copies those of all nodes.
            return nodes
        return nodes[np.isnan(self.holdings.attributes.values[nodes]).all(1)]

    def _unknown(self, nodes: Nodes, numbers: np.ndarray) -> list[str]:
        unknown = numbers[~self._are_known(numbers)]
        return self._ids(nodes, np.unique(unknown)) if len(unknown) else []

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
            described = only_described(self.holdings.attributes, self.timeline)
            numbers = np.concatenate([numbers, described[self._are_known(described)]])
        return numbers, nodes


def _with_columns(table: pa.Table, added: dict[str, np.ndarray]) -> pa.Table:
    """The table's own columns of the same names are renamed."""
    names = table.column_names
    for name in added.keys() & names:
        spare = f"input_{name}"
        while spare in names:
            spare = f"input_{spare}"
        names[names.index(name)] = spare
    return pa.table([*table.columns, *added.values()], names=[*names, *added])


def _in_time_order(rows: Rows) -> Iterator[np.ndarray]:
    order = np.arange(len(rows)) if rows.order is None else rows.order
    for first in range(0, len(rows), _PAIRS_AT_ONCE):
        yield order[first : first + _PAIRS_AT_ONCE]
