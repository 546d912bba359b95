import numpy as np
import torch
from numpy.testing import assert_allclose
from streams import awkward, clean_feed

from metatgn.memory import EventFeatures, Replay, Tower


def by_definition(data, stamps, scales, u, v, event):
    earlier = np.flatnonzero(data.time < data.time[event])
    src, dst, ages = data.src[earlier], data.dst[earlier], stamps[event] - stamps[earlier]

    def tally(chosen):
        if not chosen.any():
            return [0] * 6
        decayed = [np.log1p(np.exp(-ages[chosen] / scale).sum()) / 2 for scale in scales]
        return [1, np.log1p(chosen.sum()) / 2, np.log(0.01 + ages[chosen].min()) / 4 - 1, *decayed]

    def recent(node):
        return [*dict.fromkeys((src + dst - node)[(src == node) | (dst == node)][::-1])][:32]

    def nearness(node, among):
        return (among.index(node) + 1) ** -0.5 if node in among else 0

    of_u, of_v = recent(u), recent(v)
    pairs = {frozenset(pair) for pair in zip(src, dst, strict=True)}
    links = sum({a, b} in pairs for a in of_u[:8] for b in of_v[:8] if a != v and b != u)
    shared = len(set(of_u[:8]) & set(of_v[:8])), len(set(of_u) & set(of_v)), links
    return [
        *tally((src == u) & (dst == v)),
        *tally((src == v) & (dst == u)),
        *tally((src == u) | (dst == u)),
        *tally((src == v) | (dst == v)),
        *(nearness(v, of_u), nearness(u, of_v), *np.log1p(shared) / 2),
    ]


def test_history_features_equal_their_definition_over_strictly_earlier_events():
    data = awkward(400, nodes=45, features=0)
    feed, clock = clean_feed(data)
    nodes = np.column_stack([data.src, data.dst, np.arange(400) % 46])

    def replay():
        tower = Tower(None, 1, 0, clock.frequencies(1))
        replay = Replay(tower, clock, 46, EventFeatures(data.features), history=True)
        replay.feed(feed)
        return replay

    planned = torch.cat([plan.history for plan in replay().plans(nodes, data.time, 64)])
    expected = [
        [by_definition(data, feed.stamp, clock.decay_scales, u, v, event) for v in others]
        for event, (u, *others) in enumerate(nodes)
    ]
    assert_allclose(planned, expected, atol=1e-5)
    assert torch.equal(replay().history(nodes, data.time), planned)
    assert (planned.flatten(0, 1).std(0) > 0).all()
