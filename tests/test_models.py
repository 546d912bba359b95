from itertools import pairwise

import numpy as np
import pytest
import torch
from streams import SMALL, awkward, communities, fitted, flags, frame
from torch.testing import assert_close

import metatgn
from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.evaluation import Exam, evaluate_model
from metatgn.memory import reference
from metatgn.models import build_model
from metatgn.models.walks import temporal_walks
from metatgn.task import Task

DATA = communities(1000)
TRAINED = ["tgn", "dyrep", "jodie", "tgat", "ctdne"]


@pytest.mark.parametrize("node_features", [0, 3])
@pytest.mark.parametrize("model", TRAINED)
def test_every_weight_of_every_model_gets_gradient(model, node_features):
    rows = np.random.default_rng(0).random((90, node_features))
    data = Dataset.from_arrays(DATA.src, DATA.dst, DATA.time, DATA.features, None, rows)
    fit = fitted(data, model=model)
    start = build_model(fit.config, fit.task).state_dict()
    assert [name for name, w in fit.model.named_parameters() if (w == start[name]).all()] == []


@pytest.mark.parametrize("model", [*TRAINED, "edgebank"])
def test_every_model_trains_evaluates_and_recommends_from_the_command_line(cli, model, tmp_path):
    metatgn.prepare(frame(communities(1000, users=400)), "shop")
    trained = cli.json("train", "--model", model, "--preset", "paper", *flags(**SMALL))
    assert cli.json("evaluate", trained["run"])["test"] == trained["test"]
    assert (trained["inductive"] is None) == (model == "ctdne")
    assert len(trained["epochs"]) == (model != "edgebank")
    assert (
        cli.json("recommend", trained["run"], "--source", 3, "--out", tmp_path / "r.csv")["rows"]
        == 10
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["tgat", "--levels", "2"],
        ["tgat", "--updates", "batched"],
        ["ctdne", "--augment"],
        ["jodie", "--neighbors", "5"],
        ["dyrep", "--dropout", "0.5"],
        ["edgebank", "--history"],
    ],
    ids=" ".join,
)
def test_a_flag_that_the_model_cannot_obey_is_refused(cli, arguments):
    assert f"{arguments[1]} does not apply" in cli.error("train", "demo", "--model", *arguments)


def test_the_papers_preset_yields_to_explicit_flags():
    paper = Config.of("paper")
    assert (paper.protocol, paper.history, paper.augmentation) == (
        "published",
        False,
        metatgn.Augmentation((0.1, 0.8), 10),
    )
    changed = Config.of("paper", levels=1, protocol="strict")
    assert (changed.protocol, changed.augmentation.magnitudes) == ("strict", (0.1,))


def test_edgebank_equals_the_baseline_and_forgets_the_current_batch_when_batched():
    exact, batched = (fitted(DATA, model="edgebank", updates=u) for u in ("exact", "batched"))
    scores = evaluate_model(exact.model, exact.task).scores
    assert np.array_equal(scores["model"].positive, scores["edgebank"].positive)
    stale = evaluate_model(batched.model, batched.task).scores["model"].positive
    assert (stale <= scores["model"].positive).all()
    assert stale.sum() < scores["model"].positive.sum()


def test_tgat_equals_two_recursive_layers_of_attention():
    data, config = awkward(80), Config(model="tgat", dim=6, neighbors=3)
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
        return layer.merge(torch.cat([summary, own]))

    exam = Exam.of(task, "strict", "test")
    actual = exam.scorer(model).embeddings(data.src[exam.events], data.time[exam.events])
    assert_close(actual, torch.stack([embed(data.src[e], e, 2) for e in exam.events]))


def test_walks_follow_events_strictly_forward_in_time():
    data = awkward(200, nodes=12)
    walks = temporal_walks(data.src, data.dst, data.time, np.random.default_rng(0))
    assert len(walks) == 400
    assert max(map(len, walks)) > 5
    for walk in walks:
        now = -1
        for a, b in pairwise(walk):
            joins = ((data.src == a) & (data.dst == b)) | ((data.src == b) & (data.dst == a))
            now = data.time[joins & (data.time > now)].min()
