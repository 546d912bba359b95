"""The default model's network and blend, on each back end."""

import numpy as np
import pytest
import torch
from streams import awkward
from torch.testing import assert_close

from metatgn.config import Config
from metatgn.memory import EventFeatures, reference
from metatgn.models import build_model
from metatgn.scoring import Timeline
from metatgn.task import Task
from metatgn.training.blending import BlendTrainer
from metatgn.training.network import shared_softmax

CONFIG = Config(dim=6, neighbors=3, dropout=0, batch_size=16, negatives_per_event=3)
TASK = Task.make(awkward(48), CONFIG)


def plain_embedding(embedding, step):
    """`IdAttention` in evaluation mode, by the reference's attention and plain indexing."""
    lists = step.plan.neighbors
    ids, present = embedding.ids.vectors[step.plan.row_nodes], lists.rows >= 0
    weights = torch.arange(1.0, 4, device=ids.device) ** -ids.new_tensor([[0], [1], [3]])
    weights = weights * present[:, None]
    pools = weights @ ids[lists.rows] / (weights.sum(2, keepdim=True) + 0.5)
    state = step.rows[step.plan.query_rows[:, 0]]
    neighbors = reference.neighbors(step.rows + ids, step.features, embedding.frequencies, lists)
    own, mask = state + embedding.steer(pools.flatten(1)), ids.new_ones(2, *present.shape)
    attended = reference.attention_layer(embedding.layer, own, neighbors, present, mask)
    return attended + (pools * embedding.direct).sum(1) + embedding.running_means(state)


@pytest.mark.parametrize(("shared", "every"), [(400, 1), (4, 4)])
def test_the_networks_gradient_is_autograds_of_the_stated_loss(device, monkeypatch, shared, every):
    monkeypatch.setattr("metatgn.training.network.SHARED_NEGATIVES", shared)
    model = build_model(CONFIG, TASK).to(device)
    network, data = BlendTrainer(model, TASK).network, TASK.dataset
    events = network.clean.event
    nodes, terms = network.nodes_and_terms(events, 1)
    replay = model.train().replay(TASK.clock, len(data.nodes), EventFeatures(TASK.features))
    replay.feed(network.clean)
    *_, step = map(replay.execute, replay.plans(nodes, data.time[events], 16, terms))
    actual = shared_softmax(model.eval(), step).sum()

    table, expected = model.embedding.ids.vectors, 0
    candidates, log_q = step.plan.terms[:, 0].long(), step.plan.terms[:, 1].float()
    for row, source in enumerate(plain_embedding(model.embedding, step)):
        logits = table[candidates] @ source - log_q
        false = logits[::every, 1:][candidates[::every, 1:] != candidates[row, 0]]
        expected += torch.cat([logits[row, :1], false]).logsumexp(0) - logits[row, 0]
    assert_close(actual, expected)
    weights = [table, *network.optimizer.weights]
    (of_ids, *found), (plain, *wanted) = (
        torch.autograd.grad(loss, weights, retain_graph=True) for loss in (actual, expected)
    )
    assert_close([of_ids[:-1], *found], [plain[:-1], *wanted], rtol=1e-3, atol=1e-5)

    # Adagrad's first step, from the dense gradient. The last row stands for new nodes.
    plain[-1] = 0
    squares = plain.square().mean(1)
    stepped = table - 100 * CONFIG.lr * plain / (squares[:, None] + 0.01).sqrt()
    network._learn(step, padded=False)
    assert_close([model.embedding.ids.squares, table], [squares, stepped], rtol=1e-3, atol=1e-5)


def test_a_blend_trains_and_ranks_alike_by_rows_or_by_shared_candidates(device):
    model = build_model(CONFIG, TASK).to(device)
    trainer, data, first = BlendTrainer(model, TASK), TASK.dataset, model.embedding.ids.vectors + 0
    assert np.isfinite(trainer.epoch(1))
    with trainer.finished_weights():
        torch.nn.init.ones_(model.decoder.gate.bias)
        pool, src, time = np.arange(9)[None], data.src[-5:], data.time[-5:]
        shared = Timeline(model, TASK).logits(src, pool, time)
        assert_close(Timeline(model, TASK).logits(src, pool.repeat(5, 0), time), shared)
    assert not torch.allclose(shared["model"], shared["counts"])
    assert (model.embedding.ids.vectors != first).any(1).tolist() == [True] * 7 + [False]
