"""DyRep's fused kernel against the same tower run wave by wave in plain torch."""

import numpy as np
import pytest
import torch
from replays import TOLERANCE, gradients
from streams import awkward, clean_feed
from torch import nn
from torch.testing import assert_close

from metatgn.augmentation import augmented_feed
from metatgn.config import Augmentation
from metatgn.memory import EventFeatures, Replay, Tower


@pytest.mark.parametrize(
    ("cell", "levels", "dim", "heads", "features", "batched"),
    [
        (nn.RNNCell, 1, 1, 2, 0, 0),
        (nn.RNNCell, 2, 100, 2, 3, 0),
        (nn.RNNCell, 3, 31, 3, 19, 0),
        (nn.RNNCell, 2, 8, 2, 0, 16),
        (nn.GRUCell, 2, 12, 1, 2, 0),
    ],
)
def test_attention_in_the_recurrence_equals_plain_torch(
    device, cell, levels, dim, heads, features, batched
):
    data = awkward(65, features=features)
    clean, clock = clean_feed(data)
    augmentation = Augmentation((0.1, 0.5, 0.8)[:levels], period=3)
    nodes = np.column_stack([data.src, data.dst, np.arange(65) % 9])

    def run(cell, device):
        torch.manual_seed(0)
        tower = Tower(cell, dim, features, clock.frequencies(5), heads).to(device)
        options = {
            "neighbors": 4,
            "neighbor_mode": "updates",
            "train_batch": 16,
            "batched": batched,
        }
        replay = Replay(tower, clock, 9, EventFeatures(data.features), augmentation, **options)
        replay.feed(augmented_feed(clean, augmentation))
        states = torch.cat([step.states for step in replay.steps(nodes, data.time, 16)])
        return states, replay.table, gradients(states, tower)

    assert_close(run(cell, device), run(type("Unfused", (cell,), {}), "cpu"), **TOLERANCE)
