"""What can be read off a plan. States here are symbols: a state is the tree of its updates."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from streams import awkward, clean_feed

from metatgn import _core
from metatgn.augmentation import augmented_feed
from metatgn.config import Augmentation
from metatgn.data import Dataset

NODES = 7
RULES = {
    "levels": 1,
    "period": 0,
    "cross_level": True,
    "neighbors": 3,
    "neighbor_mode": "queries",
    "batch": 0,
    "max_copies": 1000,
    "gradient": True,
    "history": None,
}


@dataclass(frozen=True, eq=False)
class Update:
    own: "Update | None"
    other: "Update | None"
    copy: int
    gap: float


def interned():
    """Makes equal updates the same object, so that whole trees compare at once."""
    known = {}
    return lambda *parts: known.setdefault(parts, Update(*parts))


def listed(plan, prefix, number, rows):
    columns = (plan[prefix + name][number] for name in ("rows", "events", "ages"))
    return tuple(
        (rows[r], plan["events"][e], age) for r, e, age in zip(*columns, strict=True) if r >= 0
    )


def message(other, neighbors):
    return ("summary", other, neighbors) if neighbors else other


def planned(update, feed, nodes, time, size, **rules):
    """Executes plans on symbols. Returns each query's (state, neighbours), and the plans."""
    planner = _core.Planner(**RULES | rules)
    planner.grow(NODES)
    copies = np.arange(len(feed), dtype=np.int32)
    for target in "memory", "neighbors":
        planner.feed(**vars(feed) | {"event": copies}, target=target)
    table, reads, plans, done = [None] * planner.slots, [], [], 0
    while done < len(nodes):
        now = time[done : done + size]
        plan = planner.step(nodes[done : done + size], now, now.astype(float))
        rows, loaded = dict(enumerate(table[slot] for slot in plan["loads"])), len(plan["loads"])
        for first, end in pairwise(plan["waves"]):
            earlier = rows.copy()  # A wave sees only the rows of earlier waves.
            for u in plan["order"][first:end]:
                own, other = (earlier[row] for row in plan["update_inputs"][u])
                sent = message(other, listed(plan, "update_neighbor_", u, earlier))
                event = plan["events"][plan["update_event"][u]]
                rows[loaded + u] = update(own, sent, event, plan["gaps"][u])
                rows[loaded + len(plan["gaps"]) + u] = sent
        for query, row in enumerate(plan["query_rows"].ravel()):
            reads.append((rows[row], listed(plan, "neighbor_", query, rows)))
        for slot, row in zip(plan["commit_slots"], plan["commit_rows"], strict=True):
            table[slot] = rows[row]
        done += len(plan["query_rows"])
        plans.append(plan)
    return reads, plans


def brute_force(update, feed, nodes, time, levels, period, cross_level, batch, neighbor_mode):
    states, stamps, counters, reads, fed = defaultdict(lambda: None), {}, Counter(), [], 0
    group = batch * levels or 1

    def neighbors(reader, states, node, level, tick, stamp):
        touches = ((feed.src == node) | (feed.dst == node)) & (reader == neighbor_mode)
        latest = np.flatnonzero(touches & (feed.level == level) & (feed.release < tick))[::-1][:3]
        others, ages = feed.src + feed.dst - node, np.maximum(stamp - feed.stamp, 0)
        return tuple((states[others[c], level], c, ages[c]) for c in latest)

    for now in np.unique(time):
        while fed + group <= len(feed) and feed.release[fed + group - 1] < now:
            last = {}
            for c in range(fed, fed + group):
                last[feed.src[c], feed.level[c]] = c, feed.dst[c]
                last[feed.dst[c], feed.level[c]] = c, feed.src[c]
            before = states.copy()
            for (node, level), (c, other) in last.items():
                stamp = stamps.get((node, level), feed.stamp[c])
                upper = other, min(level + cross_level, levels - 1)
                around = neighbors("updates", before, *upper, feed.release[c], feed.stamp[c])
                gap = max(feed.stamp[c] - stamp, 0)
                states[node, level] = update(
                    before[node, level], message(before[upper], around), c, gap
                )
                stamps[node, level] = max(stamp, feed.stamp[c])
            fed += group
        for node in nodes[time == now].ravel():
            reads.append((states[node, 0], neighbors("queries", states, node, 0, now, now)))
        for node in (end for row in nodes[time == now] for end in set(row[:2])):
            counters[node] += 1
            if counters[node] == period:
                counters[node] = 0
                for level in range(levels - 1):
                    states[node, level] = states[node, level + 1]
                    stamps.pop((node, level), None)
                    if (node, level + 1) in stamps:
                        stamps[node, level] = stamps[node, level + 1]
    return reads


def ends(data):
    return np.column_stack([data.src, data.dst])


node = st.integers(0, NODES - 1)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    events=st.lists(
        st.tuples(node, node, node, st.sampled_from([0, 0, 1, 9])), min_size=2, max_size=40
    ),
    magnitudes=st.lists(st.sampled_from([0.0, 0.3, 1.0]), min_size=1, max_size=3),
    period=st.integers(0, 4),
    cross_level=st.booleans(),
    batch=st.sampled_from([0, 0, 1, 2]),
    neighbor_mode=st.sampled_from(["queries", "updates"]),
    size=st.integers(1, 12),
    max_copies=st.sampled_from([6, 1000]),
    gradient=st.booleans(),
)
def test_plans_equal_brute_force(
    events, magnitudes, period, cross_level, batch, neighbor_mode, size, max_copies, gradient
):
    *columns, gaps = np.array(events, np.int32).T
    gaps[-1] += 1
    nodes, time = np.column_stack(columns), np.cumsum(gaps)
    clean, _ = clean_feed(Dataset.from_arrays(*columns[:2], time))
    feed, update = augmented_feed(clean, Augmentation(tuple(magnitudes))), interned()
    tower = {
        "levels": len(magnitudes),
        "period": period,
        "cross_level": cross_level,
        "batch": batch,
        "neighbor_mode": neighbor_mode,
    }
    reads, _ = planned(
        update, feed, nodes, time, size, **tower, max_copies=max_copies, gradient=gradient
    )
    assert reads == brute_force(update, feed, nodes, time, **tower)


def tower_reads(levels=3, seed=0):
    data = awkward(80, seed=seed)
    clean, _ = clean_feed(data)
    feed = augmented_feed(clean, Augmentation((0.2, 0.5, 0.9)[:levels]), seed)
    return (
        data,
        feed,
        planned(interned(), feed, ends(data), data.time, 10, levels=levels, period=3)[0],
    )


def ancestry(*states):
    found, waiting = set(), list(states)
    while waiting:
        if (state := waiting.pop()) is not None and state not in found:
            found.add(state)
            waiting += [state.own, state.other]
    return found


@pytest.mark.parametrize("seed", range(3))
def test_no_copy_of_an_event_or_of_its_future_is_in_the_ancestry_of_its_prediction(seed):
    data, feed, reads = tower_reads(seed=seed)
    for query, (state, neighbors) in enumerate(reads):
        updates = ancestry(state, *(neighbor[0] for neighbor in neighbors))
        copies = [update.copy for update in updates] + [neighbor[1] for neighbor in neighbors]
        assert (data.time[feed.event[copies]] < data.time[query // 2]).all()
    assert len(copies) > 50


def test_proposition_1_an_event_h_hops_away_arrives_from_level_h_plus_1_or_above():
    # On a path, the distance between two nodes is their difference.
    src = np.random.default_rng(0).integers(0, NODES - 1, 150)
    data = Dataset.from_arrays(src, src + 1, np.arange(150))
    feed = augmented_feed(clean_feed(data)[0], Augmentation((0.2, 0.5, 0.9)))
    reads, _ = planned(interned(), feed, ends(data), data.time, 10, levels=3, period=3)
    seen = set()
    for node, (state, _) in zip(ends(data).ravel(), reads, strict=True):
        for update in ancestry(state):
            hops = min(abs(feed.src[update.copy] - node), abs(feed.dst[update.copy] - node))
            assert feed.level[update.copy] + 1 >= min(hops + 1, 3)
            seen.add(hops)
    assert seen >= {0, 1, 2, 3}


def test_proposition_2_earlier_copies_on_a_chain_are_on_the_same_or_a_higher_level():
    _, feed, reads = tower_reads()
    steps = set()
    for state, _ in reads:
        while state and state.own:
            assert feed.release[state.own.copy] <= feed.release[state.copy]
            steps.add(feed.level[state.own.copy] - feed.level[state.copy])
            state = state.own
    assert min(steps) == 0 < max(steps)


def test_every_event_of_a_batch_updates_memory_in_order():
    data = Dataset.from_arrays([0, 1, 2, 1], [1, 2, 2, 2], [1, 2, 3, 4])
    reads, _ = planned(interned(), clean_feed(data)[0], ends(data), data.time, 200)
    (b, _), (c, _) = reads[-2:]
    assert (b.copy, b.own.copy, b.own.own) == (1, 0, None)
    assert (c.copy, c.own.copy, c.own.own) == (2, 1, None)


def test_a_huge_tie_is_fed_in_bounded_steps():
    data = Dataset.from_arrays(np.arange(505) % 3, np.arange(505) % 4 + 3, [0] * 500 + [1] * 5)
    _, plans = planned(interned(), clean_feed(data)[0], ends(data), data.time, 200, max_copies=64)
    assert max(len(plan["gaps"]) for plan in plans) <= 2 * 64 + NODES
    assert [len(plan["query_rows"]) for plan in plans] == [200, 200, 100, *[0] * 7, 5]


@pytest.mark.parametrize(
    "change",
    [
        {"src": [0, NODES]},
        {"dst": [-1, 0]},
        {"level": [0, 1]},
        {"event": [0, -1]},
        {"release": [2, 1]},
        {"stamp": [0, np.nan]},
        {"dst": [0]},
    ],
    ids=str,
)
def test_a_bad_feed_is_refused_whole(change):
    planner = _core.Planner(**RULES)
    planner.grow(NODES)
    columns = dict.fromkeys(["src", "dst", "event", "level", "stamp", "release"], (0, 0))
    with pytest.raises(ValueError):
        planner.feed(**columns | change, target="memory")
    assert planner.pending == 0


@pytest.mark.parametrize(
    ("nodes", "ticks", "message"),
    [
        ([[NODES]], [9], "out of range"),
        ([[-2]], [9], "out of range"),
        ([[0], [0]], [9, 8], "time order"),
        ([[0]], [9, 9], "length"),
        ([[0]], [5], "future"),
    ],
)
def test_bad_predictions_are_refused(nodes, ticks, message):
    planner = _core.Planner(**RULES)
    planner.grow(NODES)
    planner.feed([0], [1], [0], [0], [5.0], [5], target="memory")
    planner.step([[0]], [6], [6.0])
    with pytest.raises(ValueError, match=message):
        planner.step(nodes, ticks, np.array(ticks, float))


def test_a_steps_work_is_the_same_among_a_million_nodes():
    data, sizes = awkward(), []
    for nodes in NODES, 10**6:
        planner = _core.Planner(**RULES)
        planner.grow(nodes)
        planner.feed(**vars(clean_feed(data)[0]), target="memory")
        plan = planner.step(ends(data), data.time, data.time.astype(float))
        sizes.append({name: np.shape(member) for name, member in plan.items()})
    assert sizes[0] == sizes[1]
