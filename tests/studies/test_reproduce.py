import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from manual import register
from scipy.stats import ttest_rel
from streams import SMALL, flags, frame

import metatgn
from metatgn.data import Dataset
from metatgn.errors import InputError
from metatgn.studies import paper, trials
from metatgn.studies.design import Design
from metatgn.studies.study import Difference, Study
from metatgn.studies.targets import TARGETS

TGN = {"models": "tgn", "seeds": 1, **SMALL}


@pytest.fixture
def labelled(dataset):
    return replace(dataset, labels=(dataset.src % 2).astype(np.float32))


@pytest.fixture
def trained(monkeypatch):
    """The configurations trained so far."""
    configs, measure = [], trials._measure

    def record(dataset, config, *rest):
        configs.append(config)
        return measure(dataset, config, *rest)

    monkeypatch.setattr(trials, "_measure", record)
    return configs


def design(targets, dataset, **options):
    methods = {target: TARGETS[target].methods for target in targets if target != "compare"}
    return Design.make(methods, [dataset], 2, options, trials.Testing())


def test_targets_share_their_trials(labelled):
    def count(*targets):
        return len(design(targets, labelled).trials) // 2

    assert count("table2", "table3", "table4") == count("table2") == 14
    assert count("table2", "table6", "table7") == 14 + 4
    assert count("table2", "table5", "period", "figure3") == 14 + 1 + 7 + 35


@pytest.mark.parametrize("updates", [{}, {"updates": "batched"}])
def test_meta_is_compared_under_one_update_rule_and_with_equal_seeds(labelled, updates):
    for block in design(list(TARGETS), labelled, **updates).blocks:
        configs = {method.name: [t.config for t in trials] for method, trials in block.trials}
        for method, _ in block.trials:
            own = configs[method.name]
            assert {(c.protocol, c.history) for c in own} == {("published", False)}
            for other in method.against if own[0].augment else ():
                sides = [[(c.model, c.updates, c.seed) for c in cs] for cs in (own, configs[other])]
                assert sides[0] == sides[1]
            if updates and own[0].model not in ("ctdne", "tgat"):
                assert own[0].updates == "batched" and "batched" not in method.name


def test_differences_are_a_paired_t_interval_over_the_seeds_of_both_sides():
    own, other = {0: 0.9, 1: 0.7, 2: 0.82, 3: 0.1}, {2: 0.8, 1: 0.69, 0: 0.86, 4: 0.5}
    found = Difference.paired("other", own, other)
    expected = ttest_rel([0.9, 0.7, 0.82], [0.86, 0.69, 0.8]).confidence_interval()
    assert (found.pairs, found.low, found.high) == pytest.approx((3, *expected))
    assert Difference.paired("other", {0: 1.0}, {0: 0.75}) == Difference("other", 1, 0.25)
    assert Difference.paired("other", {0: 1.0}, {1: 0.75}) is None


def test_a_study_summarises_its_trials_and_its_command_trains_nothing_twice(cli, dataset, trained):
    metatgn.prepare(frame(dataset), name="small")
    first = cli.json("reproduce", "table2,table5", *flags(**TGN | {"seeds": 2}))
    again = cli.json(*shlex.split(first["command"])[1:])
    assert len(trained) == 10
    assert first["complete"] and again["rows"] == first["rows"]

    study = Study.open(Path(first["path"]))
    assert study.to_json() == first
    ap = pd.read_csv(study.path / "trials.csv").pivot(index="seed", columns="method", values="ap")
    cell = "target == 'table2' and method == 'TGN + MeTA' and metric == 'ap'"
    result = pd.read_csv(study.path / "results.csv").query(cell).squeeze()
    difference = pd.read_csv(study.path / "differences.csv").query(cell).squeeze()
    assert [result["mean"], result.deviation] == pytest.approx(
        [ap["TGN + MeTA"].mean(), ap["TGN + MeTA"].std()]
    )
    assert difference["mean"] == pytest.approx((ap["TGN + MeTA"] - ap["TGN"]).mean())
    assert f"{100 * result['mean']:.2f} ±" in (study.path / "study.md").read_text("utf-8")

    updates = {row.method: row.mean for row in study.rows if row.metric == "updates_per_epoch"}
    events = updates["TGN"]
    assert updates["TGN + refeed"] == events * (events - 1) / 2
    assert updates["TGN + MeTA, L = 2"] == pytest.approx(2 * events, rel=0.1)


def test_any_configurations_are_compared_as_train_and_evaluate_would_measure_them(
    cli, dataset, trained
):
    metatgn.prepare(frame(dataset), name="small")
    plug_in = {"model": register("recent-mean"), "model_options": {"half_life": 2}}
    rows = {"default": {}, "mine": plug_in, "JODIE": {"preset": "paper", "model": "jodie"}}
    testing = {"negatives": "historical", "candidates": 5}
    study = metatgn.reproduce("compare", rows=rows, seeds=2, **testing, **SMALL)
    found = {(row.method, row.metric): row for row in study.rows}
    for name, options in rows.items():
        runs = [metatgn.train(seed=seed, **options, **SMALL) for seed in (0, 1)]
        tested = [metatgn.evaluate(run, **testing).test for run in runs]
        for metric in "ap", "mrr":
            assert found[name, metric].mean == pytest.approx(np.mean([t[metric] for t in tested]))
    (difference,) = found["mine", "mrr"].differences
    assert (difference.against, difference.pairs) == ("default", 2)
    assert difference.mean == pytest.approx(
        found["mine", "mrr"].mean - found["default", "mrr"].mean
    )

    again = cli.json(*shlex.split(study.command)[1:])
    assert len(trained) == 6 and again["rows"] == Study.open(study.path).to_json()["rows"]


def test_a_coarse_sweep_has_a_few_of_the_points(labelled):
    study = metatgn.reproduce("figure3 period", labelled, coarse=True, train=False, seeds=1)
    assert len(study.trials) == 1 + 6 + 3 and "--coarse" in study.command


def test_every_model_of_the_paper_runs_as_a_trial(dataset):
    study = metatgn.reproduce("table2 table3 table6 table7", dataset, seeds=1, **SMALL)
    assert study.problems == []
    assert all(0 < row.mean <= 1 for row in study.rows)


def test_failed_and_missing_trials_are_shown_and_then_made_up(cli, dataset, monkeypatch, tmp_path):
    metatgn.prepare(frame(dataset), name="small")
    arguments = ["reproduce", "table2", *flags(**TGN | {"seeds": 2, "updates": "exact"})]
    measure = trials._measure
    with monkeypatch.context() as patch:
        patch.setattr(
            trials, "_measure", lambda *a: 1 / 0 if a[1].seed and a[1].augment else measure(*a)
        )
        status, out, err = cli.run(*arguments, "--out", tmp_path / "study")
    assert status == 1 and "(1 of 2 seeds)" in out
    for text in err, (tmp_path / "study" / "study.md").read_text("utf-8"):
        assert "Incomplete: 1 of 4" in text and "ZeroDivisionError" in text

    status, _, err = cli.run(*arguments, "--no-train")
    assert status == 1 and "Not run yet" in err
    status, _, err = cli.run(*arguments)
    assert status == 0 and "3 are stored" in err


def test_a_failed_head_costs_only_the_targets_that_need_it(labelled, monkeypatch, trained):
    options = TGN | {"updates": "exact"}
    with monkeypatch.context() as patch:
        patch.setattr("metatgn.classification.fit_head", lambda *_, **__: 1 / 0)
        study = metatgn.reproduce("table2,table4", labelled, **options)
    assert "The classifier failed" in study.problems[0]
    assert {(row.target, row.trials) for row in study.rows} == {("table2", 1), ("table4", 0)}
    assert metatgn.reproduce("table2", labelled, **options).complete and len(trained) == 2
    assert metatgn.reproduce("table4", labelled, **options).complete and len(trained) == 4


def test_a_target_that_cannot_apply_is_left_out_with_a_note(dataset):
    study = metatgn.reproduce("table4 table5 table6", dataset, train=False, **TGN)
    assert {row.target for row in study.rows} == {"table5"}
    assert "table4 needs labels" in " ".join(study.notes)
    assert "table6 has no row" in " ".join(study.notes)


def test_the_papers_figures_stand_only_beside_the_papers_data():
    events = np.arange(157_474)
    bare = Dataset.from_arrays(events % 9227, events % 1000, events, name="wikipedia")
    whole = replace(bare, features=np.broadcast_to(np.float32(0), (len(events), 172)))
    assert paper.figure(whole, "TGN + MeTA", "ap") == (0.9887, 0.001)
    assert paper.figure(whole, "DyRep, batched updates", "node_auc") == (0.8459, 0.022)
    assert paper.figure(whole, "+ add edges", "inductive_accuracy") == (None, None)
    for other in bare, replace(whole, name="simulated"), replace(whole, name="mooc"):
        assert paper.figure(other, "TGN + MeTA", "ap") == (None, None)


def test_a_study_replaces_another_only_by_force_and_leaves_other_files(dataset, tmp_path):
    options = TGN | {"train": False, "out": tmp_path / "study"}
    path = metatgn.reproduce("table2", dataset, **options).path
    (path / "mine.txt").touch()
    with pytest.raises(metatgn.MetaTGNError, match="--force"):
        metatgn.reproduce("table3", dataset, **options)
    metatgn.reproduce("table3", dataset, force=True, **options)
    assert {file.stem for file in path.iterdir()} & {"mine", "table2", "table3"} == {
        "mine",
        "table3",
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("table9", "not 'table9'"),
        ("table2 --models gpt", "not 'gpt'"),
        ("table6 --models tgn", "no row"),
        ("compare", "go together"),
        ("table2 --row a:", "go together"),
        ("compare --row a: --row a:", "a name of its own"),
        ("compare --row --dim=8", "a colon"),
        ("compare --row a:--dimm=8", "--dimm"),
        ("compare --row a:--seed=8", "no --seed"),
        ("compare --row a:--model=gpt", "gpt"),
        ("compare --row a: --models tgn", "Give each --row"),
        ("table2 --candidates most", "--candidates is"),
        ("table2 --seeds 0", "--seeds must"),
        ("table2 --jobs -1", "--jobs must"),
        ("table2 --epochs 0", "--epochs must"),
        ("table2 --datasets absent", "no dataset absent"),
        ("table2 --datasets demo,demo", "a name of its own"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(cli, trained, arguments, message):
    assert message in cli.error("reproduce", *arguments.split())
    assert not trained


def test_an_option_that_defines_the_rows_is_refused(dataset):
    with pytest.raises(InputError, match="sets --levels itself"):
        metatgn.reproduce("table2", dataset, levels=3)
