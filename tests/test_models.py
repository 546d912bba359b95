from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pytest
from streams import SMALL, awkward, communities, fitted, flags, frame

import metatgn
from metatgn.config import Config
from metatgn.data import Dataset
from metatgn.evaluation import Evaluator
from metatgn.models import build_model
from metatgn.models.walks import temporal_walks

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
        ["tgn", "--as-published"],
    ],
    ids=" ".join,
)
def test_a_flag_that_the_model_does_not_support_is_refused(cli, arguments):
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


def test_the_published_dyrep_learns_all_but_its_attention():
    fit = fitted(DATA, **asdict(Config.of("paper", model="dyrep", **SMALL)))
    start = build_model(fit.config, fit.task).state_dict()
    for name, weight in fit.model.named_parameters():
        assert (weight == start[name]).all() == ("neighbor_message" in name)


def test_the_published_jodie_standardises_ages_on_the_training_events():
    fit = fitted(DATA, model="jodie", as_published=True)
    events = frame(DATA).iloc[fit.task.training]
    time = (events.time - events.time.iloc[0]) / fit.task.clock.mean_gap
    ages = np.concatenate([time.groupby(events[end]).diff().fillna(time) for end in ("src", "dst")])
    embedding = fit.model.embedding
    assert [embedding.mean_age, embedding.age_deviation] == pytest.approx([ages.mean(), ages.std()])


def test_edgebank_equals_the_baseline_and_forgets_the_current_batch_when_batched():
    exact, batched = (fitted(DATA, model="edgebank", updates=u) for u in ("exact", "batched"))
    scores = Evaluator(exact.model, exact.task).evaluate().scores
    assert np.array_equal(scores["model"].positive, scores["edgebank"].positive)
    stale = Evaluator(batched.model, batched.task).evaluate().scores["model"].positive
    assert (stale <= scores["model"].positive).all()
    assert stale.sum() < scores["model"].positive.sum()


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
