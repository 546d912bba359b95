import numpy as np
import torch
from replays import TOLERANCE, gradients
from streams import awkward
from torch.testing import assert_close

from metatgn.config import Config
from metatgn.evaluation import EvaluationPass
from metatgn.memory import EventFeatures, reference
from metatgn.models import build_model
from metatgn.task import Task


def test_tgat_equals_two_recursive_layers_of_attention(device):
    data, config = awkward(80), Config(model="tgat", dim=6, neighbors=3, dropout=0)
    task = Task.make(data, config)
    model, stamps = build_model(config, task), task.clock.stamps(data.time)
    embedding, features = model.embedding, torch.from_numpy(task.features)

    def embed(node, event, depth):
        if not depth:
            return embedding.blank
        own, layer = embed(node, event, depth - 1), (embedding.first, embedding.layer)[depth - 1]
        touching = (data.src == node) | (data.dst == node)
        summary = torch.zeros(6)
        if len(earlier := np.flatnonzero(touching & (data.time < data.time[event]))[-3:]):
            states = torch.stack(
                [embed(data.src[e] + data.dst[e] - node, e, depth - 1) for e in earlier]
            )
            ages = reference.encode(
                torch.tensor(stamps[event] - stamps[earlier]), embedding.frequencies
            )
            raw = torch.cat([states, features[earlier], ages], 1)
            parts = layer.query(own[None]), layer.key(raw), layer.value(raw)
            heads = (part.view(-1, 2, 3).transpose(0, 1) for part in parts)
            summary = torch.nn.functional.scaled_dot_product_attention(*heads).flatten()
        return layer.output(layer.merge(torch.cat([summary, own])).relu())

    exam = EvaluationPass.of(task, "strict", "test")
    expected = torch.stack([embed(data.src[e], e, 2) for e in exam.events])
    wanted = gradients(expected, embedding)

    replay = model.to(device).replay(task.clock, 7, EventFeatures(task.features))
    replay.feed(task.feed(np.arange(len(data))))
    steps = replay.steps(data.src[exam.events, None], data.time[exam.events], len(exam.events) - 1)
    actual = torch.cat([model.embed(step)[:, 0] for step in steps])
    assert_close((actual, gradients(actual, embedding)), (expected, wanted), **TOLERANCE)
