"""Count features and the baselines' counts, against brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from streams import awkward

from metatgn import _core
from metatgn.clock import Clock
from metatgn.machine.devices import torch_threads
from metatgn.memory.counting import CountedEvents, Counter

NODES, SCALES = 14, [3.0, 10.0, 40.0, 200.0]
DATA = awkward(300, nodes=12)
EVENTS, CLOCK = CountedEvents(DATA.src, DATA.dst, DATA.time), Clock.fit(DATA.time)
STAMPS, ALL = CLOCK.stamps(DATA.time), np.arange(NODES)[None]


def counts():
    return _core.Counts(SCALES)


def describe(new=counts, candidates=ALL, **options):
    return Counter(new, CLOCK, **options).describe(EVENTS, DATA.src, candidates, DATA.time)


def tally(stamps, now):
    if not len(stamps):
        return np.zeros(8)
    ages = now - stamps
    sizes = np.log2([2, len(ages), 0.01 + ages.min(), 0.01 + ages.max()])
    decayed = np.log2([max(np.exp(-ages / scale).sum(), 2**-6) for scale in SCALES])
    return [*sizes * [1, 0.3, 0.2, 0.2] - [0, 0, 1, 2], *0.2 * (decayed + 6)]


def test_tallies_count_strictly_earlier_events():
    of_sources, of_candidates = describe()
    for event in range(0, 300, 7):
        u, now, earlier = DATA.src[event], STAMPS[event], DATA.time < DATA.time[event]
        sent = earlier & (DATA.src == u)
        assert_allclose(of_sources[event, :8], tally(STAMPS[sent], now), atol=0.004)
        assert_allclose(of_sources[event, 24:32], tally(np.unique(STAMPS[sent]), now), atol=0.004)
        for v in range(NODES):
            to_v, from_v = earlier & (DATA.dst == v), earlier & (DATA.src == v)
            kinds = sent & to_v, from_v & (DATA.dst == u) & (u != v), from_v, to_v
            expected = np.concatenate([tally(STAMPS[kind], now) for kind in kinds])
            assert_allclose(of_candidates[event, v, :32], expected, atol=0.004)


def test_paths_are_weighted_by_degree_and_follow_what_peers_did_next():
    """Source 0 met 10 and then 11. So did peer 1, which went on to 12. Peer 2 met 13, then 11."""
    src, dst = np.int32([1, 1, 1, 2, 2, 0, 0]), np.int32([10, 11, 12, 13, 11, 10, 11])
    events = CountedEvents(src, dst, np.arange(7))
    _, features = Counter(counts, CLOCK).describe(events, [0], np.arange(15)[None], np.array([7]))
    peer, window, matched, similar = (2 ** (features[0, :, -16:] / 0.3) - 1).T.reshape(4, 4, 15)

    of_1, of_2 = 1 / np.sqrt(3) + 0.6 / np.sqrt(2), 1 / np.sqrt(3)
    assert_allclose(peer[0, :3] / 50, [0, of_1, of_2], rtol=0.01)
    assert_allclose(similar[0, 12:] / 50, [of_1 / np.sqrt(3), of_2 / np.sqrt(2), 0], rtol=0.01)
    assert np.flatnonzero(window[0]).tolist() == np.flatnonzero(matched[0]).tolist() == [12]
    assert window[2, 13] > 0 == window[2, 12] == window[1, 13]


@pytest.mark.parametrize("new", [counts, _core.Baselines])
def test_a_candidate_gets_the_same_features_alone_or_among_all_in_any_order_of_queries(new):
    _, among_all = describe(new)
    _, alone = describe(new, candidates=DATA.dst[:, None])
    assert_array_equal(alone[:, 0], among_all[np.arange(300), DATA.dst])
    counter = Counter(new, CLOCK)
    for event in 250, 40, 41, 299, 0:
        _, found = counter.describe(EVENTS, DATA.src[[event]], ALL, DATA.time[[event]])
        assert_array_equal(found[0], among_all[event])
    assert not describe(new, candidates=np.array([[-1, 13]]))[1].any()


@pytest.mark.parametrize("new", [counts, _core.Baselines])
def test_threads_that_share_a_long_list_of_candidates_give_the_same_features(new):
    with torch_threads(3):
        _, found = describe(new, candidates=np.tile(ALL, 71))
    assert_array_equal(found, np.tile(describe(new)[1], (1, 71, 1)))


def test_an_interrupted_query_counts_no_event_twice():
    interruptions = [KeyboardInterrupt]

    class Interrupted(_core.Counts):
        def describe(self, **arguments):
            features = super().describe(**arguments)
            if interruptions:
                raise interruptions.pop()
            return features

    counter = Counter(lambda: Interrupted(SCALES), CLOCK)
    with pytest.raises(KeyboardInterrupt):
        counter.describe(EVENTS, DATA.src, ALL, DATA.time)
    assert_array_equal(counter.describe(EVENTS, DATA.src, ALL, DATA.time)[1], describe()[1])


def test_features_do_not_depend_on_how_nodes_are_numbered():
    number = np.random.default_rng(0).permutation(NODES).astype(np.int32)
    renumbered = CountedEvents(number[DATA.src], number[DATA.dst], DATA.time)
    _, found = Counter(counts, CLOCK).describe(renumbered, renumbered.src, number[None], DATA.time)
    assert_array_equal(found, describe()[1])


def test_batched_counts_take_whole_batches_only():
    exact, lagged = describe()[1], describe(batched=50)[1]
    before = np.searchsorted(DATA.time, DATA.time)
    assert_array_equal(lagged[before % 50 == 0], exact[before % 50 == 0])
    assert not lagged[before < 50, :, :40].any()


def test_a_hub_whose_old_events_are_dropped_still_leads_to_what_comes_next():
    src, dst = np.repeat(np.arange(2000), 2)[:-1], np.tile([5000, 5001], 2000)[:-1]
    events = CountedEvents(src.astype(np.int32), dst.astype(np.int32), np.arange(3999))
    query = [1999], np.array([[5001, 5002]]), np.array([3999])
    right_after = Counter(counts, CLOCK).describe(events, *query)[1][0, :, -12]
    assert right_after[0] > 2 and right_after[1] == 0


def test_item_knn_is_the_product_of_degree_weighted_matrices():
    _, counted = describe(_core.Baselines)

    def own(past, scale):
        return np.bincount(past, np.exp(-np.arange(len(past)) / scale), NODES)

    for event in range(5, 300, 13):
        earlier = DATA.time < DATA.time[event]
        met = np.zeros((NODES, NODES))
        met[DATA.src[earlier], DATA.dst[earlier]] = 1
        by_source, by_item = (met.sum(axis).clip(min=1) ** -0.5 for axis in (1, 0))
        past = DATA.dst[earlier & (DATA.src == DATA.src[event])][::-1]
        paths = [(met @ (own(past[:50], k) * by_item) * by_source) @ met * by_item for k in (2, 10)]
        popularity = np.bincount(DATA.dst[earlier], minlength=NODES)
        expected = np.column_stack([*paths, own(past, 300), own(past, np.inf), *[popularity] * 4])
        assert_allclose(counted[event], expected, rtol=1e-4, atol=1e-6)


def test_recent_popularity_forgets():
    dst = np.repeat(np.int32([1, 2]), [11_000, 300])
    events = CountedEvents(0 * dst, dst, np.arange(len(dst)))
    query = [0], np.array([[1]]), np.array([len(dst)])
    _, counted = Counter(_core.Baselines, CLOCK).describe(events, *query)
    assert counted[0, 0, 4:].tolist() == [200, 1700, 9700, 11_000]


@pytest.mark.parametrize(
    "change",
    [
        {"src": np.int32([-1, 0])},
        {"sources": np.int32([0, 2**31 - 1])},
        {"candidates": np.int32([[-2]])},
        {"candidates": np.zeros((3, 1), np.int32)},
        {"before": np.array([1, 0])},
        {"before": np.array([0, 3])},
        {"stamps": np.zeros(1)},
    ],
)
def test_mistaken_arguments_are_refused(change):
    two = np.int32([0, 1])
    arguments = {"src": two, "dst": two, "sources": two, "candidates": two[None]}
    arguments |= {"stamps": np.zeros(2), "query_stamps": np.ones(2), "before": np.array([0, 2])}
    arguments["kinds"] = np.empty(0, np.int8)
    counts().describe(**arguments)
    with pytest.raises(ValueError):
        counts().describe(**arguments | change)


def test_each_kind_has_the_tallies_that_its_events_alone_would_give():
    kind = (np.arange(len(DATA)) % 3 - 1).astype(np.int8)
    query = DATA.src, DATA.dst[:, None], DATA.time

    def described(events, kinds):
        return Counter(lambda: _core.Counts(CLOCK.count_scales, kinds), CLOCK).describe(
            events, *query
        )

    sources, candidates = described(EVENTS._replace(kind=kind), 2)
    for number in 0, 1:
        own = CountedEvents(*(column[kind == number] for column in EVENTS[:3]))
        of_source, of_candidate = described(own, 0)
        assert np.array_equal(sources[:, 36 + 8 * number :][:, :8], of_source[:, :8])
        expected = of_candidate[..., np.r_[:16, 24:32]]
        assert np.array_equal(candidates[..., 60 + 24 * number :][..., :24], expected)
