from collections import Counter, defaultdict

import numpy as np
import torch
from numpy.testing import assert_allclose
from streams import awkward, clean_feed

from metatgn.machine.devices import torch_threads
from metatgn.memory import EventFeatures, Replay, Tower


def by_definition(data, stamps, scales, u, v, event):
    earlier = np.flatnonzero(data.time < data.time[event])
    src, dst, ages = data.src[earlier], data.dst[earlier], stamps[event] - stamps[earlier]

    def tally(chosen):
        if not chosen.any():
            return [0] * 7
        decayed = [np.log1p(np.exp(-ages[chosen] / scale).sum()) / 2 for scale in scales]
        last_and_first = np.log(0.01 + ages[chosen][[-1, 0]]) / 4 - 1
        return [1, np.log1p(chosen.sum()) / 2, *last_and_first, *decayed]

    def of(node):
        pairs = np.minimum(src, dst) * 1000 + np.maximum(src, dst)
        first = np.isin(np.arange(len(src)), np.unique(pairs, return_index=True)[1])
        sent, received = src == node, dst == node
        return [*tally(sent), *tally(received), *tally((sent | received) & first)]

    def recent(node):
        others = dict.fromkeys((src + dst - node)[(src == node) | (dst == node)][::-1])
        return Counter({other: (1 + place) ** -0.5 for place, other in enumerate([*others][:32])})

    of_u, of_v, two_hops = recent(u), recent(v), Counter()
    for a in [*of_u][:8]:
        two_hops.update({b: of_u[a] * weight for b, weight in recent(a).items() if b != u})
    paths = two_hops[v], *(sum(near[b] * of_v[b] for b in of_v) for near in (of_u, two_hops))

    last, successors = {}, defaultdict(list)
    for a, b in zip(src, dst, strict=True):
        if a in last:
            known = successors[last[a]] = [[node, 0.98 * w] for node, w in successors[last[a]]]
            if b not in dict(known) and len(known) < 16:
                known.append([b, 0])
            entry = next((e for e in known if e[0] == b), None) or min(known, key=lambda e: e[1])
            entry[:] = b, 1 + entry[1] * (entry[0] == b)
        last[a] = b
    trail = [*[*dict.fromkeys(dst[src == u][::-1])], None, None][:2]
    follows = [Counter(dict(successors[visited])) for visited in trail]
    return [
        *tally((src == u) & (dst == v)),
        *tally((src == v) & (dst == u)),
        *of(u),
        *of(v),
        *(u == v, of_u[v], of_v[u], *np.log1p(8 * np.array(paths)) / 2),
        *(x for f in follows for x in (np.log1p(f[v]) / 2, (f[v] / (1 + f.total())) ** 0.5)),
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
    assert torch.equal(replay().history_features(nodes, data.time), planned)
    assert (planned.flatten(0, 1).std(0) > 0).all()


def test_a_second_thread_for_history_changes_no_plan():
    data = awkward(400, nodes=45, features=0)
    (feed, clock), plans = clean_feed(data), []
    tower = Tower(torch.nn.GRUCell, 4, 0, clock.frequencies(4))
    for threads in 1, 2:
        replay = Replay(tower, clock, 45, EventFeatures(data.features), neighbors=3, history=True)
        replay.feed(feed)
        with torch_threads(threads):
            plans.append([*replay.plans(np.column_stack([data.src, data.dst]), data.time, 50)])
    assert plans[0][-1].history.any()
    torch.testing.assert_close(*plans, rtol=0, atol=0)
