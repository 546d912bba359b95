"""Small replays, and the inputs that they give the kernels."""

from copy import deepcopy

import numpy as np
import torch
from streams import awkward, clean_feed
from torch import nn
from torch.testing import assert_close

from metatgn.augmentation import augmented_feed
from metatgn.config import Augmentation
from metatgn.memory import EventFeatures, Replay, Tower, ops, reference

TOLERANCE = {"rtol": 2e-4, "atol": 2e-5, "check_device": False}


def start(
    cell=nn.GRUCell, dim=12, features=3, levels=2, batch=16, events=60, device="cpu", **settings
):
    """A replay of an awkward stream, with what it was fed and what to ask it."""
    torch.manual_seed(0)
    data = awkward(events, features=features)
    clean, clock = clean_feed(data)
    augmentation = Augmentation((0.1, 0.5, 0.8)[:levels], **{"period": 3} | settings)
    feed = augmented_feed(clean, augmentation)
    tower = Tower(cell, dim, features, clock.frequencies(5)).to(device)
    replay = Replay(
        tower, clock, 9, EventFeatures(data.features), augmentation, neighbors=4, train_batch=batch
    )
    replay.feed(feed)
    nodes = np.column_stack([data.src, data.dst, np.arange(events) % 9])
    return replay, data, feed, nodes, augmentation


def gradients(values, module):
    weights = torch.randn(values.shape, generator=torch.Generator().manual_seed(1))
    return torch.autograd.grad((values.cpu() * weights).sum(), list(module.parameters()))


def check_tower(batch=16, **options):
    replay, data, feed, nodes, augmentation = start(batch=batch, **options)
    tower, features = deepcopy(replay.tower).cpu(), torch.from_numpy(data.features)
    states = torch.cat([step.states for step in replay.steps(nodes, data.time, batch)])
    inputs = (tower.frequencies, features, feed, nodes, data.time, augmentation, batch)
    expected = torch.stack([*reference.predict(tower.cell, tower.dim, *inputs)])
    assert_close(states, expected, **TOLERANCE)
    assert_close(gradients(states, replay.tower), gradients(expected, tower), **TOLERANCE)


def attention_inputs(step, frequencies, heads=2, dropout=0.0):
    plan, rows = step.plan, step.rows.detach().requires_grad_()
    width = rows.shape[1] + step.features.shape[1] + len(frequencies)
    query = torch.randn(heads, len(plan.neighbor_rows), width).to(rows).requires_grad_()
    factors = nn.functional.dropout(torch.ones(heads, *plan.neighbor_rows.shape), dropout).to(rows)
    neighbors = plan.neighbor_rows, plan.neighbor_events, plan.neighbor_ages
    readers = plan.neighbor_reader_offsets, plan.neighbor_reader_positions
    return (
        query,
        rows,
        step.features,
        frequencies,
        *neighbors,
        factors[: heads * bool(dropout)],
        *readers,
        0,
    )


def kernel_inputs(monkeypatch, device="cpu"):
    """Each operation, with inputs for it."""
    replay, data, _, nodes, _ = start(batch=30, device=device)
    calls, tower = [], ops.tower
    with monkeypatch.context() as patch:
        patch.setattr(ops, "tower", lambda *inputs: calls.append(inputs) or tower(*inputs))
        *_, step = replay.steps(nodes, data.time, 30)
    attention = attention_inputs(step, replay.tower.frequencies, dropout=0.2)
    return [(ops.tower, calls[-1]), (ops.attention, attention)]
