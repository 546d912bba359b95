"""Small replays, and the inputs that they give the kernels."""

from copy import deepcopy

import numpy as np
import torch
from streams import awkward, clean_feed
from torch import nn
from torch.testing import assert_close

from metatgn.augmentation import augmented_feed
from metatgn.config import Augmentation
from metatgn.memory import EventFeatures, Replay, Tower, reference
from metatgn.memory.attention import Attention, Neighborhood
from metatgn.memory.recurrence import Recurrence, cell_weights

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


def neighborhood(step, frequencies, constant_rows=0):
    plan = step.plan
    return Neighborhood(
        plan.query_rows.flatten(), plan.neighbors, step.features, frequencies, constant_rows
    )


def attention_inputs(step, frequencies, heads=2, dropout=0.0):
    """A random query, the step's rows as a leaf, and a dropout mask, which may be empty."""
    lists, rows = step.plan.neighbors, step.rows.detach().requires_grad_()
    width = rows.shape[1] + step.features.shape[1] + len(frequencies)
    query = torch.randn(heads, len(lists.rows), width).to(rows).requires_grad_()
    mask = nn.functional.dropout(torch.ones(heads, *lists.rows.shape), dropout).to(rows)
    return query, rows, mask if dropout else mask[:0]


def kernel_calls():
    """The tower and the attention, each as a function with valid tensors to call it on, by name."""
    replay, data, _, nodes, _ = start(batch=30)
    *_, step = replay.steps(nodes, data.time, 30)
    plan, frequencies = step.plan, replay.tower.frequencies
    constants = {"features": step.features, "frequencies": frequencies}
    weights = cell_weights(replay.tower.cell)
    members = "loads", "update_inputs", "update_event", "gaps", "order", "waves", "live_waves"
    members += "update_reader_offsets", "update_reader_positions"

    def tower(table, features, frequencies, **tensors):
        changed = plan._replace(**{name: tensors.pop(name) for name in members})
        return Recurrence(table, features, frequencies, changed)(**tensors)

    def attention(query, states, mask, features, frequencies, **lists):
        around = Neighborhood(None, type(plan.neighbors)(**lists), features, frequencies, 0)
        return Attention(around, mask)(query=query, states=states)

    of_tower = {"table": replay.table} | weights | {name: getattr(plan, name) for name in members}
    query, states, mask = attention_inputs(step, frequencies, dropout=0.2)
    of_attention = {"query": query, "states": states, "mask": mask} | plan.neighbors._asdict()
    return [(tower, constants | of_tower), (attention, constants | of_attention)]
