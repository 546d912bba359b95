"""The contract of a backbone, held against every built-in one and against the manual's example."""

import shutil

import numpy as np
import pandas as pd
import pytest
from manual import register
from numpy.testing import assert_allclose
from streams import SMALL, communities, flags, frame
from torch.testing import assert_close

import metatgn
from metatgn import Stream
from metatgn.errors import InputError
from metatgn.models import MODELS, Backbone
from metatgn.models.decoders import TwoLayers
from metatgn.models.embeddings import State

OUTSIDE = register("recent-mean")
NAMES = ["blend", "ids", "counts", "tgn", "dyrep", "jodie", "tgat", "ctdne", "edgebank", OUTSIDE]
MODEL_OPTIONS = [{"model": name} for name in NAMES]
MODEL_OPTIONS += [{"model": name, "as_published": True} for name in ("dyrep", "jodie")]

EVENTS = frame(communities(800, users=100))
EVENTS.loc[650::25, "src"] += 200  # nodes that training never met
KNOWN, NEW = EVENTS[:600], EVENTS[600:]
PROBES = pd.concat([NEW, NEW[::5].assign(time=EVENTS.time.max() + 1)])
NODES = pd.DataFrame({"id": [*range(130), "twin", "other"], "size": [*range(130), 3, 120]})


def prepare(name="shop"):
    return metatgn.prepare(KNOWN, name, features="feature_0,feature_1", node_features=NODES)


@pytest.fixture(scope="module", params=MODEL_OPTIONS, ids=str)
def original(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATGN_HOME", str(tmp_path_factory.mktemp("home")))
        return metatgn.train(prepare(), **request.param, **SMALL | {"epochs": 2})


def scores(run, *observed, asked=PROBES):
    stream = Stream.open(run)
    for table in observed:
        stream.observe(table)
    return stream.score(asked).to_pandas().score.to_numpy()


def test_every_built_in_model_is_listed_here():
    own = {n for n, b in MODELS._parts.items() if b.embedding.__module__.startswith("metatgn")}
    assert own == set(NAMES) - {OUTSIDE}


def test_no_event_reaches_a_score_at_or_before_its_time(original):
    cut = NEW.time[NEW.time.duplicated()].iloc[10]
    other = NEW.assign(dst=NEW.dst.to_numpy()[::-1], feature_0=9.0)
    changed = pd.concat([NEW[NEW.time < cut], other[other.time >= cut]])
    before, after, early = scores(original, NEW), scores(original, changed), PROBES.time <= cut
    assert_allclose(after[early], before[early], atol=1e-6)
    assert np.abs(after - before).max() > 1e-5


def test_evaluate_at_any_batch_size_score_and_recommend_agree(original):
    tested = metatgn.evaluate(original).table().to_pandas()
    assert tested.score.std() > 1e-4
    for batch_size in 1, 37:
        again = metatgn.evaluate(original, batch_size=batch_size).table()["score"]
        assert_allclose(again, tested.score, atol=1e-6)
    assert_allclose(scores(original, asked=tested), tested.score, atol=1e-6)
    time = KNOWN.time.iloc[550]
    best = metatgn.recommend(original, [3, 4], top=30, at=time).to_pandas()
    assert_allclose(scores(original, asked=best.assign(time=time)), best.score, atol=1e-6)


def test_a_restart_changes_no_score(original, tmp_path):
    run = shutil.copytree(original.path, tmp_path / "run")
    metatgn.update(run, NEW[:100])
    metatgn.update(run, NEW[100:])
    assert_allclose(scores(run), scores(original, NEW), atol=1e-6)


def test_a_restart_of_training_changes_no_weight(original, tmp_path):
    model = {"model": original.config.model, "as_published": original.config.as_published}
    metatgn.train(prepare(), out=tmp_path / "run", **model, **SMALL)
    resumed = metatgn.train(out=tmp_path / "run", resume=True, epochs=2)
    assert_close(resumed.model.state_dict(), original.model.state_dict(), rtol=0, atol=0)


def test_late_events_take_their_place_in_history(original):
    late = (NEW.index % 7 == 3) & ~NEW.time.duplicated(keep=False)
    expected = scores(original, NEW)
    assert_allclose(scores(original, NEW[~late], NEW[late]), expected, atol=1e-6)
    assert np.abs(scores(original, NEW[~late]) - expected).max() > 1e-5


def test_node_features_tell_nodes_with_no_events_apart_if_states_are_read(original):
    asked = {"src": ["twin", "other", "unknown", "stranger"], "dst": 100, "time": NEW.time.max()}
    twin, other, unknown, stranger = scores(original, asked=asked)
    assert (abs(twin - other) > 1e-6) == original.model.embedding.reads_states
    assert unknown == pytest.approx(stranger, abs=1e-7)


def test_a_backbones_own_options_are_checked_stored_and_kept(cli):
    prepare()
    train = "train", "--model", OUTSIDE, *flags(**SMALL)
    usual, short = cli.json(*train), cli.json(*train, "--model-options", "half_life=2")
    assert short["test"] != usual["test"]
    assert cli.json("evaluate", short["run"])["test"] == short["test"]
    retrained = metatgn.train(init=short["run"], epochs=1)
    assert retrained.config.model_options == {"half_life": 2.0}
    changed = metatgn.train(init=short["run"], epochs=1, model_options="half_life=5")
    assert changed.config.model_options == {"half_life": 5.0}
    resume = "train", "--out", short["run"], "--resume", "--model-options"
    cli.json(*resume, "half_life=2.0")
    assert "--resume keeps" in cli.error(*resume, "half_life=3")
    assert "It has half_life" in cli.error(*train, "--model-options", "decay=1")
    assert "a value like 100.0" in cli.error(*train, "--model-options", "half_life=long")
    assert "a=1,b=2" in cli.error(*train, "--model-options", "half_life")


def test_text_options_and_layers_with_the_names_of_format_1_are_stored_as_they_are(monkeypatch):
    class WithSummary(TwoLayers):
        def __init__(self, config):
            super().__init__(config)
            self.summary = self.output

    backbone = Backbone(State, frozenset(), "rnn", decoder=WithSummary, options={"tag": ""})
    monkeypatch.setitem(MODELS._parts, "tagged", backbone)
    run = metatgn.train(
        prepare(), model="tagged", model_options="tag=1.10", on_epoch=dict.clear, **SMALL
    )
    assert metatgn.Run.open(run.path).config.model_options == {"tag": "1.10"}


@pytest.mark.parametrize(
    ("supports", "mode"), [({"neighbours"}, "queries"), ((), "query"), ({"neighbors"}, None)]
)
def test_a_mistaken_backbone_is_refused_at_once(supports, mode):
    with pytest.raises(InputError, match="neighbor"):
        Backbone(State, supports, neighbor_mode=mode)
