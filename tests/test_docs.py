"""The manual's examples run as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from manual import ROOT, blocks
from streams import SMALL, communities, flags, frame

import metatgn


def follow(page, cli):
    """Runs the page's commands and Python in order. Returns the Python's variables."""
    variables = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, variables)
        for line in code.splitlines() if language == "sh" else []:
            status, _, errors = cli.run(*shlex.split(line.removeprefix("metatgn")))
            assert status == 0, errors
    return variables


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_goes_from_a_csv_to_recommendations_that_beat_the_baselines(cli):
    follow("tutorial.md", cli)
    bought = pd.read_csv("purchases.csv")
    assert pd.read_csv("suggestions.csv").src.value_counts().to_dict() == dict.fromkeys(
        bought.user, 5
    )
    new = pd.read_csv("new-to-u378.csv").dst
    assert len(new) == 10
    assert not new.isin(bought.item[bought.user == "u378"]).any()
    ranked = metatgn.Run.open("shop-run").results["ranked"]["metrics"]
    rivals = ranked.keys() - {"model", "counts"}
    assert ranked["model"]["test"]["mrr"] > max(ranked[name]["test"]["mrr"] for name in rivals)


def test_the_second_tutorial_goes_from_payments_to_alerts_and_a_month_later(cli):
    may = follow("labels-tutorial.md", cli)["may"]
    first, second = (metatgn.Run.open(run).head for run in ("pay-run", "pay-run-2"))
    assert first["test"]["ap"] > 1.5 * max(rule["ap"] for rule in first["baselines"].values())
    tested = pd.read_csv("tested.csv")
    assert tested.reasons[tested.alert == 1].str.contains("for this payee, the last").any()
    scored = pd.read_csv("may-scored.csv")
    assert scored.reasons[scored.amount > 250].str.startswith("amount is").all()
    assert scored.alert[may.label.to_numpy() == 1].mean() > 3 * scored.alert.mean()
    assert second["test"] is None and second["settings"] == first["settings"]
    assert second["labels"]["train"] + second["labels"]["val"] > 14_000
    assert "threshold for alerts" in Path("pay.html").read_text()


def test_the_python_guide_trains_a_tower_inside_a_users_own_model(cli):
    variables = follow("python.md", cli)
    assert len(variables["suggestions"]) == 5
    assert np.mean(variables["losses"][-10:]) < np.log(2) - 0.1
    assert variables["own"].model.backend == "reference"


def test_the_guide_to_extending_trains_its_parts_and_logs_to_tensorboard(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    variables = follow("extending.md", cli)
    for run in variables["ranked"], variables["own"]:
        assert run.test["ap"] > run.results["baselines"]["popularity"]["test"]["ap"]
    assert metatgn.evaluate(variables["symmetric"].path).test == variables["symmetric"].test
    logged = EventAccumulator("logs").Reload().Scalars("val_ap")
    expected = {entry["epoch"]: entry["val_ap"] for entry in variables["logged"].epochs}
    assert {event.step: event.value for event in logged} == pytest.approx(expected)


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        (page, *link)
        for page in pages
        for link in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text())
    ]
    assert len(links) > 20
    for page, path, anchor in links:
        assert (page.parent / path).exists(), (page, path)
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / path).read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_a_cell_and_a_strategy_from_entry_points_work_from_the_command_line(
    cli, monkeypatch, tmp_path
):
    Path("lab.py").write_text(
        "import torch\n"
        "def cell(width, dim): return torch.nn.RNNCell(width, dim, nonlinearity='relu')\n"
        "def halve(copies, draw): return copies[::2]\n"
    )
    Path("lab-1.dist-info").mkdir()
    Path("lab-1.dist-info/METADATA").write_text("Name: lab\nVersion: 1\n")
    Path("lab-1.dist-info/entry_points.txt").write_text(
        "[metatgn.cells]\nrelu = lab:cell\n[metatgn.strategies]\nhalve = lab:halve\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    metatgn.prepare(frame(communities(1000)), "shop")
    assert (
        cli.json("augment", "--strategies", "halve", "--out", "a.csv")["levels"][0]["events"] == 351
    )
    trained = cli.json("train", "--cell", "relu", "--strategies", "halve", *flags(**SMALL))
    assert trained["backend"] == "reference"
    assert cli.json("evaluate", trained["run"])["test"] == trained["test"]
