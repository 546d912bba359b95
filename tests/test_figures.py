"""Each figure that a command prints, computed again from the file that the command writes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    precision_score,
    recall_score,
    roc_auc_score,
)
from streams import SMALL, flags, shop

import metatgn

EVENTS = shop(2400)
EVENTS.loc[2100::7, "user"] += 100  # nodes that training never met
EVENTS.loc[::9, "label"] = np.nan
SCORERS = ("model", "counts", "edgebank", "popularity", "recent_popularity", "item_knn")


@pytest.fixture(autouse=True)
def prepared(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metatgn.prepare(EVENTS, "shop", features="amount")


def figures(rows, scorer, group=None):
    def labelled(part):
        scores = pd.concat([part[f"{scorer}_score"], part[f"{scorer}_negative"].dropna()])
        return np.arange(len(scores)) < len(part), scores

    size = group or len(rows)
    groups = [labelled(rows[first : first + size]) for first in range(0, len(rows), size)]
    truth, scores = labelled(rows)
    found = {
        "ap": np.mean([average_precision_score(*pair) for pair in groups]),
        "auc": np.mean([roc_auc_score(*pair) for pair in groups]),
        "accuracy": accuracy_score(truth, scores > 0.5),
    }
    if f"{scorer}_rank" in rows:
        rank = rows[f"{scorer}_rank"].dropna()
        found |= {"mrr": (1 / rank).mean(), "hits_at_10": (rank <= 10).mean()}
        found["ndcg_at_10"] = (1 / np.log2(1 + rank)).where(rank <= 10, 0).mean()
    return pytest.approx(found, abs=1e-9)


def read(path):
    """pyarrow reads each float back exactly, so that ties stay ties."""
    return pd.read_csv(path, engine="pyarrow")


@pytest.mark.parametrize("negatives", ["random", "historical"])
@pytest.mark.parametrize("protocol", ["strict", "published"])
def test_evaluate_and_train_agree_with_scikit_learn(cli, protocol, negatives):
    trained = cli.json("train", *flags(**SMALL, protocol=protocol), "--out", "run")
    asked = "--negatives", negatives, "--candidates", 15, "--details", "details.csv"
    result = cli.json("evaluate", "run", *asked)
    rows, group = read("details.csv"), 200 if protocol == "published" else None
    every = rows[rows["pass"] == "all"]
    inductive = rows[rows["pass"] == "inductive"] if group else every[every.inductive]
    assert result["events"] == len(every) > len(inductive) > 20
    for scorer in SCORERS:
        printed = result if scorer == "model" else result["baselines"][scorer]
        assert printed["test"] == figures(every, scorer, group)
        assert printed["repeat"] == figures(every[every.edgebank_score == 1], scorer, group)
        assert printed["new"] == figures(every[every.edgebank_score == 0], scorer, group)
        assert printed["inductive"] == figures(inductive, scorer, group)
    if negatives == "random":
        assert trained["test"] == figures(every.drop(columns="model_rank"), "model", group)


def test_events_with_no_negative_and_the_baselines_are_counted_as_brute_force_does(cli):
    """At one time, a user meets all three items. Another item is new in the test period."""
    events = EVENTS.assign(item=EVENTS.item % 2)
    events.loc[2300:2302, ["user", "item", "time"]] = [
        [1, item, events.time[2300]] for item in range(3)
    ]
    metatgn.train(metatgn.prepare(events, "few"), out="run", **SMALL)
    result = cli.json("evaluate", "run", "--candidates", "all", "--details", "details.csv")
    rows = read("details.csv")
    assert result["test"] == figures(rows, "model")
    assert result["negatives"]["missing"] == rows.negative_dst.isna().mean() > 0
    assert result["ranking"]["unranked"] == rows.model_rank.isna().mean() > 0

    past = [events[events.time < time] for time in rows.time]
    met = [
        ((p.user == r.src) & (p.item == r.dst)).any()
        for p, r in zip(past, rows.itertuples(), strict=True)
    ]
    assert rows.edgebank_score.tolist() == met
    for side, column in ("positives", rows.dst), ("negatives", rows.negative_dst):
        cold = [
            item == item and item not in p.item.values for p, item in zip(past, column, strict=True)
        ]
        assert result["negatives"][f"cold_{side}"] == np.mean(cold)


@pytest.mark.parametrize("negatives", ["random", "historical", "inductive"])
def test_ranks_among_all_equal_those_of_score_over_the_strategys_destinations(cli, negatives):
    run = metatgn.train("shop", out="run", **SMALL)
    asked = "--negatives", negatives, "--candidates", "all", "--details", "details.csv"
    result, rows = cli.json("evaluate", "run", *asked), read("details.csv")
    first_met = EVENTS.reset_index().groupby(["user", "item"])[["index", "time"]].min()
    if negatives == "inductive":
        first_met = first_met[first_met["index"] >= run.task.split.train_end]

    def false_destinations(row):
        earlier = first_met[first_met.time < row.time].index
        pool = EVENTS.item if negatives == "random" else [i for u, i in earlier if u == row.src]
        return set(pool) - set(EVENTS.item[(EVENTS.user == row.src) & (EVENTS.time == row.time)])

    pairs = [
        {"event": row.Index, "src": row.src, "dst": dst, "time": row.time}
        for row in rows.itertuples()
        for dst in false_destinations(row)
    ]
    scored = metatgn.score(run, pairs).to_pandas()
    above = scored.score > rows.model_score[scored.event].to_numpy()
    expected = 1 + above.groupby(scored.event).sum().reindex(rows.index)
    np.testing.assert_array_equal(rows.model_rank, expected)
    counts = scored.event.value_counts()
    assert (result["candidates"], result["ranking"]["mean"]) == (counts.max(), counts.mean())


def test_a_few_candidates_follow_the_strategy_and_are_filled_up_at_random(cli):
    metatgn.train("shop", out="run", **SMALL)
    random, historical = (
        cli.json("evaluate", "run", "--negatives", negatives, "--candidates", 5)
        for negatives in ("random", "historical")
    )
    # EdgeBank gives every earlier pair the same score, so it cannot rank among them.
    assert historical["baselines"]["edgebank"]["test"]["mrr"] < 0.3
    assert random["baselines"]["edgebank"]["test"]["mrr"] > 0.4
    assert historical["ranking"]["mean"] == 5
    assert 0 < historical["ranking"]["filled_at_random"] < 0.2


def test_results_state_the_candidates_used_and_a_digest_of_the_data(cli):
    metatgn.train("shop", out="run", **SMALL)
    result = cli.json("evaluate", "run", "--candidates", 1000)
    assert result["candidates"] == 19
    assert "at most 19 false" in cli.run("evaluate", "run", "--candidates", 1000)[1]
    digests = [
        metatgn.train(metatgn.prepare(events, "other", force=True), model="edgebank").results
        for events in (EVENTS, EVENTS[1:])
    ]
    assert digests[0]["data_digest"] == result["data_digest"] != digests[1]["data_digest"]


def test_classify_agrees_with_scikit_learn_on_unequal_classes_ties_and_blanks(cli):
    metatgn.prepare(
        EVENTS.assign(amount=EVENTS.amount.round(-1)), "shop", features="amount", force=True
    )
    metatgn.train("shop", out="run", model="tgn", **SMALL)
    result = cli.json("classify", "run", "--scores", "scores.csv", "--alerts", 0.2)
    rows = read("scores.csv").dropna()
    assert 0.05 < rows.label.mean() < 0.2
    assert result["test"] == pytest.approx(
        {
            "auc": roc_auc_score(rows.label, rows.label_score),
            "ap": average_precision_score(rows.label, rows.label_score),
            "positive_share": rows.label.mean(),
        }
    )
    counts = result["labels"]
    assert (counts["test"], counts["test_positives"]) == (len(rows), rows.label.sum())
    assert counts["train"] + counts["val"] + counts["test"] == EVENTS.label.count()
    assert counts["blank"] == EVENTS.label.isna().sum()

    amounts = EVENTS.amount.round(-1)[-len(read("scores.csv")) :].to_numpy()[rows.index]
    assert pd.Series(amounts).duplicated().mean() > 0.5
    assert result["baselines"]["best_feature"] == pytest.approx(
        {
            "auc": roc_auc_score(rows.label, amounts),
            "ap": average_precision_score(rows.label, amounts),
            "column": "amount",
        }
    )
    alerts = result["alerts"]
    assert (rows.alert == (rows.label_score >= alerts["threshold"])).all()
    assert [alerts["share"], alerts["precision"], alerts["recall"]] == pytest.approx(
        [
            read("scores.csv").alert.mean(),
            precision_score(rows.label, rows.alert),
            recall_score(rows.label, rows.alert),
        ]
    )


def test_the_summary_of_prepare_equals_what_pandas_counts(cli):
    events = EVENTS.rename(columns={"user": "src", "item": "dst"}).assign(dst=lambda e: e.dst - 90)
    events.sample(frac=1, random_state=0).to_csv("events.csv", index=False)
    result = cli.json("prepare", "events.csv")
    cuts = events.time.quantile([0.7, 0.85])
    expected = {
        "events": len(events),
        "nodes": len({*events.src, *events.dst}),
        "sources": events.src.nunique(),
        "destinations": events.dst.nunique(),
        "shared_ids": len({*events.src} & {*events.dst}),
        "first_time": events.time.min(),
        "last_time": events.time.max(),
        "ties": events.time.duplicated().sum(),
        "repeats": events.duplicated(["src", "dst"]).sum(),
        "self_loops": (events.src == events.dst).sum(),
    }
    assert {name: result[name] for name in expected} == expected
    assert [*result["splits"].values()] == np.bincount(cuts.searchsorted(events.time)).tolist()
    labels = f"{events.label.sum():.0f} positive, {events.label.isna().sum()} blank"
    assert result["columns"]["label"].endswith(labels)


def test_the_counts_of_augment_equal_those_of_its_file(cli):
    whole = cli.json("augment", "--out", "whole.csv")["levels"]
    assert [level["events"] for level in whole] == read("whole.csv").level.value_counts(
        sort=False
    ).tolist()
    training = len(metatgn.train("shop", model="edgebank").task.training)
    for strategy, key, sign in ("remove", "removed", -1), ("add", "added", 1):
        levels = cli.json("augment", "--strategies", strategy, "--out", f"{key}.csv")["levels"]
        written = read(f"{key}.csv").groupby("level").size()
        assert [level[key] for level in levels] == (sign * (written - training)).tolist()
