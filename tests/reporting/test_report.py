import base64
import json
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from streams import SMALL, communities, frame

import metatgn
from metatgn.reporting.document import printable

HOSTILE = "=<script>$\\x{$ | *日本* [a](b)\n\x07&amp;"
TAGS = {"html", "head", "meta", "title", "style", "body", "h1", "h2", "p", "pre", "div", "img"}
TAGS |= {"table", "caption", "thead", "tbody", "tr", "th", "td"}


class Page(HTMLParser):
    """The tags and the pieces of text in some HTML, and the text in each of its plots."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.pieces, self.sources = set(), [], []
        self.feed(html)
        self.text = " ".join(self.pieces)

    @classmethod
    def of(cls, subject, folder):
        return cls(metatgn.report(subject, folder / "page.html").read_text("utf-8"))

    @property
    def plots(self):
        files = (base64.b64decode(source.partition("base64,")[2]) for source in self.sources)
        return [" ".join(ElementTree.fromstring(file).itertext()) for file in files]

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.pieces += [data.strip()] if data.strip() else []


@pytest.fixture
def dataset():
    return replace(communities(1500), name=HOSTILE)


def test_a_run_is_shown_beside_the_baselines_on_one_inert_page(cli, dataset, tmp_path):
    run = metatgn.train(dataset, out=tmp_path / "<b>run", **SMALL | {"epochs": 2})
    out = tmp_path / "run.html"
    assert cli.json("report", run.path, "--out", out) == {"path": str(out)}
    page = Page(out.read_text("utf-8"))
    assert page.tags <= TAGS and f"blend on {printable(HOSTILE)}" in page.pieces
    baselines = {name: both["test"] for name, both in run.results["baselines"].items()}
    expected = {"Model": run.test, "EdgeBank": baselines["edgebank"]}
    expected |= {"Counts alone": baselines["counts"], "Item kNN": baselines["item_knn"]}
    for name, metrics in (expected | {"Popularity": baselines["popularity"]}).items():
        assert f"{name} {100 * metrics['ap']:.2f} {100 * metrics['auc']:.2f}" in page.text
    ranked = run.results["ranked"]["metrics"]["item_knn"]["test"]
    assert f"Item kNN {ranked['mrr']:.4f}" in page.text
    lists, learning, over_time = page.plots
    assert "best-sellers" in lists
    assert "training loss" in learning and "test events begin" in over_time


def test_a_run_with_no_test_events_shows_validation_on_its_own_dates(tmp_path):
    table = frame(communities(600))
    table["time"] = pd.to_datetime(table.time, unit="h", origin="2031-01-01", utc=True)
    run = metatgn.train(metatgn.prepare(table, name="dated"), test_from="none", **SMALL)
    page = Page.of(run, tmp_path)
    assert "no test events" in page.text and "90 validation events" in page.text
    assert "2031" in page.plots[-1]


def test_a_model_that_trains_nothing_has_no_learning_curves(dataset, tmp_path):
    page = Page.of(metatgn.train(dataset, model="edgebank"), tmp_path)
    assert "Learning curves" not in page.pieces and len(page.plots) == 2


def test_an_unfinished_run_says_so_and_leaves_its_test_events_unseen(dataset, tmp_path):
    with pytest.raises(ZeroDivisionError):
        metatgn.train(dataset, out=tmp_path / "run", on_epoch=lambda _: 1 / 0, **SMALL)
    page = Page.of(tmp_path / "run", tmp_path)
    assert "unfinished after 1 epoch" in page.text
    assert "All test events" not in page.text and "test events begin" not in page.plots[-1]


def test_a_datasets_name_stays_text_in_every_format_of_a_study(dataset, tmp_path):
    study = metatgn.reproduce("table5", dataset, seeds=1, **SMALL)
    name, page = printable(HOSTILE), Page.of(study.path, tmp_path)
    assert page.tags <= TAGS and name in page.pieces and name in page.plots[0]
    markdown = MarkdownIt().enable("table").render((study.path / "study.md").read_text("utf-8"))
    assert name in Page(markdown).pieces
    assert not Page(markdown).tags & {"script", "a", "em"}
    for file in "results", "differences", "trials":
        assert set(pd.read_csv(study.path / f"{file}.csv").dataset) == {f"'{HOSTILE}"}


def test_a_study_with_no_finished_trial_shows_every_target_as_incomplete(tmp_path):
    page = Page.of(metatgn.reproduce("table5 figure3 period", train=False), tmp_path)
    assert page.pieces[3].startswith("Incomplete") and "±" not in page.text.partition("Table 5")[2]
    assert ["incomplete" in plot for plot in page.plots] == [True] * 3


def test_the_papers_figures_are_labelled_as_the_papers(tmp_path):
    study = metatgn.reproduce("table4", models="tgn", train=False)
    rows = [replace(row, paper=0.8781, paper_deviation=0.003) for row in study.rows]
    page = Page.of(replace(study, rows=rows), tmp_path)
    assert "node AUC (%) paper's node AUC (%) TGN n/a 87.81 ± 0.30" in page.text
    assert "paper" in page.plots[0]


def test_what_cannot_be_read_or_written_gets_one_message(cli, tmp_path):
    study, out = metatgn.reproduce("table7", train=False).path, tmp_path / "page.html"
    assert "no run" in cli.error("report", tmp_path / "absent", "--out", out)
    assert ".html" in cli.error("report", study, "--out", tmp_path / "page.pdf")
    out.write_text("mine")
    assert "--force" in cli.error("report", study, "--out", out)

    saved = json.loads((study / "study.json").read_text())
    for message, change in ("newer", {"format_version": 99}), ("damaged", {"rows": [{}]}):
        (study / "study.json").write_text(json.dumps(saved | change))
        assert message in cli.error("report", study, "--out", out, "--force")
    assert out.read_text() == "mine"
