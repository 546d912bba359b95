"""A stream's replies to requests. Requests of the same form are answered together where they can
be, and each gets what it would have got alone."""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from metatgn.data.names import name_key
from metatgn.errors import InputError
from metatgn.runs import Answer, Stream
from metatgn.server import bodies

_READ_BY_CONTEXT = re.compile(r"(?!\d{4}-\d\d-\d\d)(.*\d[.,/' ]\d|\s*\d{1,2}-\w+-\d)", re.DOTALL)
"""Text such as 1,234 or 03/04/25, which a table's other cells would decide how to read."""


def form(request: bodies.Request) -> object:
    """Equal for requests that may be answered together. The types of cells count, because a table
    gives each column one type."""
    if not isinstance(request, bodies.Events | bodies.Pairs):
        return id(request)
    cells = [cell for row in request.rows for cell in row.values()]
    if any(isinstance(cell, str) and _READ_BY_CONTEXT.match(cell) for cell in cells):
        return id(request)
    columns = frozenset((name, type(cell)) for row in request.rows for name, cell in row.items())
    options = tuple(value for name, value in vars(request).items() if name != "rows")
    return type(request), options, columns


def together(stream: Stream, requests: Sequence[bodies.Request]) -> Sequence[object] | None:
    """The replies to requests of one form. None, with nothing changed, if each must go alone."""
    events = [request for request in requests if isinstance(request, bodies.Events)]
    pairs = [request for request in requests if isinstance(request, bodies.Pairs)]
    try:
        return _observed(stream, events) if events else _scored(stream, pairs)
    except InputError:
        return None


def alone(stream: Stream, request: bodies.Request) -> object:
    match request:
        case bodies.Events(rows=rows, overlap=overlap, allow_jump=allow_jump):
            intake = stream.observe(rows, skip_retry=True, overlap=overlap, allow_jump=allow_jump)
            return bodies.Taken(**vars(intake))
        case bodies.Pairs():
            return _scored(stream, [request])[0]
        case bodies.Table(rows=rows):
            return bodies.TakenLabels(**vars(stream.observe_labels(rows)))
        case bodies.Recommend():
            return _rows(stream.recommend(**vars(request)))
        case bodies.Similar():
            return _rows(stream.similar(**vars(request)))
    raise TypeError(request)


def _rows(answer: Answer) -> bodies.Rows:
    return bodies.Rows(rows=answer.to_arrow().to_pylist(), unknown=list(answer.unknown))


def _scored(stream: Stream, requests: Sequence[bodies.Pairs]) -> list[bodies.Rows]:
    rows, first = [row for request in requests for row in request.rows], requests[0]
    features = {name_key(column.name) for column in stream.events.schema.features}
    has_features = not features or any(name_key(name) in features for name in rows[0])
    if first.explain or (stream.head and has_features):
        answer = stream.label(rows, explain=first.explain, allow_jump=first.allow_jump)
    else:
        answer = stream.score(rows, allow_jump=first.allow_jump)
    scored, unknown = [dict[str, object](row) for row in rows], set(answer.unknown)
    for name, column in answer.scores.items():
        for row, value in zip(scored, column.tolist(), strict=True):
            row[name] = value
    return [
        bodies.Rows(rows=scored[part], unknown=_among(unknown, rows[part]))
        for part in _parts(requests)
    ]


def _among(ids: set[str], rows: Sequence[bodies.Row]) -> list[str]:
    return sorted(ids & {str(cell) for row in rows for cell in row.values()}) if ids else []


def _observed(stream: Stream, requests: Sequence[bodies.Events]) -> list[bodies.Taken] | None:
    log, first = stream.events, requests[0]
    rows = stream.read_events([row for request in requests for row in request.rows])
    if log.may_repeat(rows) or rows.schema.features != log.schema.features:
        return None
    assert log.span
    newest, known, met, replies = log.span[1], len(log.nodes), set[int](), []
    for part in _parts(requests):
        time, ends = rows.time[part], np.append(rows.src[part], rows.dst[part])
        new_nodes, late = set(ends[ends >= known].tolist()) - met, int((time < newest).sum())
        replies.append(
            bodies.Taken(
                events=len(time), new_nodes=len(new_nodes), duplicates=0, late=late, notes=[]
            )
        )
        newest, met = max(newest, time.max()), met | new_nodes
    stream.observe(rows, overlap=first.overlap, allow_jump=first.allow_jump)
    return replies


def _parts(requests: Sequence[bodies.Table]) -> list[slice]:
    ends = accumulate((len(request.rows) for request in requests), initial=0)
    return [slice(*part) for part in pairwise(ends)]
