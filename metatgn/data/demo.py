"""The built-in stream: simulated visits of users to items."""

import numpy as np

_EVENTS, _USERS, _ITEMS, _COMMUNITIES = 20_000, 600, 240, 8
_START, _SPAN = 1_700_000_000, 30 * 86_400


def simulate(seed: int = 0) -> dict[str, np.ndarray]:
    """The columns of a stream with something for each part of a model to learn.

    Users come in bursts. A visit returns to one of the user's recent items, or finds a popular
    item of the user's community, or strays. Some users turn bad for two days: those events
    have the label 1, and larger amounts and shorter stays.
    """
    rng = np.random.default_rng(seed)
    activity = rng.lognormal(0, 0.9, _USERS)
    # Some users join late, so that validation and test have nodes that training never saw.
    joins = np.where(rng.random(_USERS) < 0.25, rng.random(_USERS), 0)
    weight = activity * (1 - joins)
    burst = np.repeat(np.arange(_EVENTS), rng.geometric(0.3, _EVENTS))[:_EVENTS]
    visitor = rng.choice(_USERS, burst[-1] + 1, p=weight / weight.sum())
    opens = _SPAN * rng.uniform(joins[visitor], 1)
    time = (opens[burst] + rng.exponential(300, _EVENTS)).astype(np.int64)
    order = np.argsort(time, kind="stable")
    user, time = visitor[burst][order], time[order]

    popularity = 1 / np.arange(2, 2 + _ITEMS // _COMMUNITIES)
    rank = rng.choice(len(popularity), _EVENTS, p=popularity / popularity.sum())
    item = rank * _COMMUNITIES + user % _COMMUNITIES
    item = np.where(rng.random(_EVENTS) < 0.08, rng.integers(_ITEMS, size=_EVENTS), item)
    returns, back = rng.random(_EVENTS) < 0.6, rng.geometric(0.4, _EVENTS)
    visited: list[list[int]] = [[] for _ in range(_USERS)]
    for event, who in enumerate(user):
        if returns[event] and back[event] <= len(visited[who]):
            item[event] = visited[who][-back[event]]
        visited[who].append(item[event])

    turns = np.where(rng.random(_USERS) < 0.3, _SPAN * rng.random(_USERS), np.inf)
    bad = (time >= turns[user]) & (time < turns[user] + 2 * 86_400)
    price = rng.normal(3, 0.5, _ITEMS)
    return {
        "user": np.char.add("u", user.astype(str)),
        "item": np.char.add("i", item.astype(str)),
        "time": _START + time,
        "label": bad.astype(np.int8),
        "amount": rng.lognormal(price[item] + 1.5 * bad, 0.4).round(2),
        "stay": rng.lognormal(4 - 1.2 * bad, 0.6).round(1),
    }
