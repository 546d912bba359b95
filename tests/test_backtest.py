"""Lists that are frozen at a cut, against what followed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score
from streams import SMALL, communities, frame

import metatgn

EVENTS = frame(communities(2000, users=60)).assign(time=range(2000))
HORIZON, TOP = 90, 4


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATGN_HOME", str(tmp_path_factory.mktemp("home")))
        return metatgn.train(metatgn.prepare(EVENTS, "shop"), **SMALL)


def followed(cut, src, only_new):
    own = EVENTS[EVENTS.src == src]
    then = set(own.dst[(own.time >= cut) & (own.time < cut + HORIZON)])
    return then - set(own.dst[own.time < cut]) if only_new else then


def test_every_figure_follows_from_the_written_lists_and_the_events(cli, run, tmp_path):
    asked = "--horizon", HORIZON, "--top", TOP, "--details", tmp_path / "lists.csv"
    result = cli.json("evaluate", run.path, *asked)
    assert result["cuts"] == [1700, 1790, 1880]
    assert result["baselines"].keys() == {"best_sellers", "repeats", "item_knn"}
    for (items, method), rows in pd.read_csv(tmp_path / "lists.csv").groupby(["items", "method"]):
        found, lists = [], rows.groupby(["cut", "src"]).dst.agg(list)
        for (cut, src), listed in lists.items():
            true = followed(cut, src, items == "new")
            hits = [item in true for item in listed] + [False] * (TOP - len(listed))
            relevance = hits + [True] * (len(true) - sum(hits))
            ndcg = ndcg_score([relevance], [-np.arange(len(relevance))], k=TOP)
            found.append([sum(hits) / TOP, sum(hits) / len(true), ndcg])
        printed = result if items == "all" else result["new"]
        printed = printed["test"] if method == "model" else printed["baselines"][method]
        assert [printed[m] for m in ("precision", "recall", "ndcg")] == pytest.approx(
            np.mean(found, 0)
        )
        assert printed["precision_error"] == pytest.approx(
            np.std(found, 0)[0] / np.sqrt(len(found)), rel=0.4
        )
        shares = [
            own.nunique() / EVENTS.dst[:cut].nunique() for cut, own in rows.groupby("cut").dst
        ]
        assert printed["coverage"] == pytest.approx(np.mean(shares))
        active = [
            (cut, src)
            for cut in result["cuts"]
            for src in sorted(set(EVENTS.src[:cut]))
            if followed(cut, src, items == "new")
        ]
        assert lists.index.tolist() == active


def test_the_models_lists_are_those_of_recommend_and_no_list_sees_its_future(run):
    def first_lists(run):
        lists = metatgn.evaluate(run, horizon=HORIZON, top=TOP).details().to_pandas()
        return lists[lists.cut == 1700]

    lists = first_lists(run)
    for items, own in lists[lists.method == "model"].groupby("items"):
        options = {"top": TOP, "at": 1700, "exclude_seen": items == "new"}
        expected = metatgn.recommend(run, own.src.unique(), **options).to_pandas()
        assert own.dst.tolist() == expected.dst.tolist()

    data = run.task.dataset
    dst = np.concatenate([data.dst[:1700], data.dst[1700:][::-1]])
    other = first_lists(replace(run, task=replace(run.task, dataset=replace(data, dst=dst))))
    columns = ["method", "src", "rank", "dst"]
    before, after = (rows[rows["items"] == "all"] for rows in (lists, other))
    assert before[columns].values.tolist() == after[columns].values.tolist()
    assert before.hit.tolist() != after.hit.tolist()


def test_exclude_seen_puts_the_new_lists_first_and_report_plots_them(cli, run, tmp_path):
    result = cli.json("evaluate", run.path, "--horizon", HORIZON, "--exclude-seen")
    assert result["test"] == result["new"]["test"]
    cli.json("report", run.path, "--horizon", HORIZON, "--out", tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text()
    assert f"{result['test']['precision']:.3f} ±" in page and "Precision of the lists" in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--horizon 5000", "span less than"),
        ("--horizon 0", "above 0"),
        ("--horizon 7d", "Give --horizon as a bare number"),
        ("--horizon 50 --top 0", "--top must"),
        ("--horizon 50 --candidates 5", "ranks all"),
        ("--horizon 50 --scores s.csv", "--details"),
        ("--top 5", "Pass --horizon"),
    ],
)
def test_a_back_test_that_cannot_be_made_is_refused(cli, run, flags, message):
    assert message in cli.error("evaluate", run.path, *flags.split())
