"""Kinds of event, attributes, undirected events, and lists of similar items."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from streams import SMALL, communities, flags, frame

import metatgn
from metatgn import Stream
from metatgn.errors import InputError


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pairs(table, src="src", dst="dst"):
    return set(zip(table[src].astype(str), table[dst].astype(str), strict=True))


def returns(count=2400):
    """Each user keeps three items again and again, and as often returns three others."""
    rng = np.random.default_rng(0)
    user, own = rng.integers(0, 40, count), rng.integers(0, 6, count)
    items = np.array([rng.permutation(30)[:6] for _ in range(40)])
    action = np.where(own < 3, "Kept", "returned")
    return pd.DataFrame(
        {"user": user, "item": items[user, own], "time": range(count), "action": action}
    )


@pytest.mark.parametrize("model", ["blend", "tgn"])
def test_only_targets_are_predicted_and_other_kinds_are_history(cli, model):
    events = returns()
    metatgn.prepare(events[:2000], "shop", kind="action")
    trained = cli.json(
        "train", "--target", "KEPT", "--model", model, "--out", "run", *flags(**SMALL)
    )
    kept, returned = (events[events.action == kind] for kind in ("Kept", "returned"))
    tested = metatgn.evaluate("run", negatives="historical", candidates=5)
    details = tested.details().to_pandas()
    assert details.time.tolist() == kept.time[kept.time.between(1700, 1999)].tolist()
    assert pairs(details, "negative_src", "negative_dst") <= pairs(kept, "user", "item")
    assert_allclose(
        metatgn.score("run", tested.table()).to_pandas().score, details.model_score, atol=1e-6
    )
    assert cli.json("evaluate", "run")["test"] == trained["test"]

    unseen = pairs(metatgn.recommend("run", top=30, exclude_seen=True).to_pandas())
    assert not unseen & pairs(kept[kept.time < 2000], "user", "item")
    assert unseen & pairs(returned, "user", "item")
    if model == "blend":
        assert not pairs(metatgn.recommend("run", top=3).to_pandas()) & pairs(
            returned, "user", "item"
        )

    later = events[2000:].assign(action=lambda rows: rows.action.replace("returned", "wished"))
    taken = metatgn.update("run", later)
    assert taken.events == 400 and "'wished' is new" in taken.notes[0]
    assert metatgn.train("shop", init="run", epochs=1).task.kinds.names == ("kept", "returned")


def test_the_kind_alone_earns_a_target_nothing(cli):
    rng = np.random.default_rng(0)
    is_star = rng.random(3000) < 0.5
    item = np.char.add(np.where(is_star, "repo", "issue"), rng.integers(0, 30, 3000).astype(str))
    kind = np.where(is_star, "star", "comment")
    events = {"user": rng.integers(0, 50, 3000), "item": item, "time": range(3000), "kind": kind}
    data = metatgn.prepare(events, "typed", kind="kind")
    run = metatgn.train(data, model="counts", target="star")
    assert run.test["auc"] == pytest.approx(0.5, abs=0.08)
    assert metatgn.recommend(run, top=60).to_pandas().dst.str.startswith("repo").all()
    assert "takes any of" in cli.error("train", "typed", "--target", "fork")
    assert "--kind" in cli.error("train", "demo", "--target", "star")


def fashion(count=1500):
    """Even users take red items and odd ones blue, from a range that keeps changing."""
    rng = np.random.default_rng(0)
    user = rng.integers(0, 30, count)
    item = 2 * (np.arange(count) // 30 + rng.integers(0, 5, count)) + user % 2
    catalogue = pd.DataFrame(
        {"item": [*range(110), "new_red", "new_blue"], "colour": ["red", "blue"] * 56}
    )
    return pd.DataFrame({"user": user, "item": item, "time": range(count)}), catalogue


def favourites(run, *candidates):
    best = metatgn.recommend(run, range(30), top=1, candidates=candidates).to_pandas()
    return best.dst.tolist()


def test_items_with_no_event_are_ranked_by_attributes_which_update_can_change(cli):
    events, catalogue = fashion()
    users = {"user": range(30), "age": np.linspace(20, 60, 30)}
    metatgn.prepare(events, "shop", dst_features=catalogue, src_features=users)
    metatgn.train("shop", out="run", epochs=2, dim=32)
    assert favourites("run", "new_red", "new_blue") == ["new_red", "new_blue"] * 15
    assert "new_red" in set(metatgn.recommend("run", 0, top=200).to_pandas().dst)
    alike = metatgn.similar("run", "new_red", top=1, candidates=["new_blue", "108"]).to_pandas()
    assert alike.similar.tolist() == ["108"]

    tested = metatgn.evaluate("run").test
    Path("more.csv").write_text("item,colour\nnew_red,blue\nlatest,red\n0,red\n")
    for expected in (2, 1), (0, 0):
        taken = cli.json("update", "run", "--dst-features", "more.csv")
        assert (taken["attributes"], taken["new_nodes"]) == expected
    assert favourites("run", "new_red", "latest") == ["latest", "new_red"] * 15
    assert metatgn.evaluate("run").test == tested
    assert "without --node-features" in cli.error("update", "run", "--node-features", "more.csv")

    for start in {"init": "run"}, {"dim": 32}, {"init": "run"}:
        metatgn.train("shop", out="run", force=True, epochs=1, **start)
        assert favourites("run", "new_red", "latest") == ["latest", "new_red"] * 15


@pytest.mark.parametrize("model", ["blend", "tgn"])
def test_the_order_of_an_undirected_pair_means_nothing(model):
    rng = np.random.default_rng(0)
    first = rng.integers(0, 60, 900)
    ends = np.sort([first, (first + rng.integers(1, 9, 900)) % 60], 0)
    events = pd.DataFrame({"src": ends[0], "dst": ends[1], "time": np.arange(900) // 2})
    turned = events.rename(columns={"src": "dst", "dst": "src"})
    data, other = (
        metatgn.prepare(t, "friends", undirected=True, force=True) for t in (events, turned)
    )
    assert data.digest() == other.digest()

    stream = Stream.open(metatgn.train(data, model=model, **SMALL))
    best = stream.recommend(top=5, exclude_seen=True).to_pandas()
    assert best.src.nunique() == 60 and not pairs(best) & (pairs(events) | pairs(turned))
    back = {"src": best.dst, "dst": best.src, "time": 450}
    assert_allclose(stream.score(back).to_pandas().score, best.score, atol=1e-6)
    assert stream.observe(turned[-50:], skip_retry=True).duplicates == 50

    details = metatgn.evaluate(stream.run).details().to_pandas()
    assert_allclose(stream.score(details).to_pandas().score, details.model_score, atol=1e-6)
    met = events.groupby(["src", "dst"]).time.transform("min") < events.time
    assert details.repeat.tolist() == met[-len(details) :].tolist()


@pytest.fixture
def run():
    return metatgn.train(metatgn.prepare(frame(communities(1500)), "shop"), out="run", **SMALL)


def test_similar_lists_the_nearest_embeddings_of_destinations(cli, run):
    destinations = metatgn.recommend(run, 3, top=1000).to_pandas().dst
    vectors = metatgn.embed(run).to_pandas().set_index("id").loc[destinations]
    vectors = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
    item = destinations[0]
    expected = (vectors @ vectors.loc[item]).drop(item).nlargest(4)
    assert cli.json("similar", "run", "--to", item, "--top", 4, "--out", "like.csv")["rows"] == 4
    found = pd.read_csv("like.csv", dtype={"similar": str})
    assert [*found] == ["id", "rank", "similar", "score"]
    assert found.similar.tolist() == expected.index.tolist()
    assert_allclose(found.score, expected, atol=1e-5)
    assert len(metatgn.similar(run, top=2).to_arrow()) == 2 * len(destinations)
    with pytest.raises(InputError, match="knows no destination 'nothing'"):
        metatgn.similar(run, "nothing")


def test_recommend_leaves_out_listed_ids_and_pairs_and_fills_up(cli, run):
    usual = metatgn.recommend(run, [3, 4], top=4).to_pandas()
    best = usual[usual["rank"] == 1]
    best[["dst"]].to_csv("ids.csv", index=False)
    best[["src", "dst"]][:1].to_csv("pairs.csv", index=False)
    for name in "ids", "pairs":
        asked = "--source", 3, "--source", 4, "--top", 3, "--exclude", f"{name}.csv"
        assert cli.json("recommend", "run", *asked, "--out", f"without-{name}.csv")["rows"] == 6
    assert not pd.read_csv("without-ids.csv", dtype=str).dst.isin(best.dst).any()
    assert pd.read_csv("without-pairs.csv", dtype=str).dst.tolist() == usual.dst[1:7].tolist()
    assert metatgn.recommend(run, 3, exclude=["typo"]).unknown == ["typo"]
    Path("none.txt").touch()
    assert len(metatgn.recommend(run, 3, exclude="none.txt").to_arrow()) == 10


@pytest.mark.parametrize("name", ["all.csv", "all.parquet"])
def test_export_gives_all_events_and_labels_as_prepare_takes_them(cli, name):
    events = returns(600).assign(
        id=lambda rows: rows.index + 1000,
        time=lambda rows: pd.to_datetime(rows.time, unit="h"),
        price=lambda rows: (rows.item / 7).where(rows.user > 3),
        tags=["a|b", "", "b"] * 200,
    )
    options = {"id": "id", "kind": "action", "features": "price,tags"}
    metatgn.train(metatgn.prepare(events[:500], "shop", **options), model="edgebank", out="run")
    metatgn.update("run", events[500:][::-1], labels={"id": [1002, 1003], "label": [0, 1]})
    metatgn.update("run", labels={"id": [1002], "known_at": ["1970-02-01 12:00"]})
    assert cli.json("export", "run", "--out", name)["rows"] == 600

    again, whole = (metatgn.prepare(t, "again", force=True, **options) for t in (name, events))
    assert again.digest(("src", "dst", "time", "features")) == whole.digest(
        ("src", "dst", "time", "features")
    )
    assert again.event_ids == whole.event_ids
    assert_allclose(again.labels[:5], [np.nan, np.nan, 1, 1, np.nan])
    assert metatgn.update("run", labels=name).labels == 0
    assert metatgn.export("run").to_pandas().known_at.dropna().tolist() == [
        pd.Timestamp("1970-02-01 12:00")
    ]
