import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from metatgn import data
from metatgn.data.events import Events
from metatgn.errors import InputError, StorageError
from metatgn.storage import Folder


def test_the_demo_needs_no_preparing_and_prepares_once(cli, home, assert_same):
    demo = data.load("demo")
    assert not home.exists()
    assert cli.json("prepare", "demo")["events"] == 20_000
    stored = sorted((home / "datasets" / "demo").iterdir())
    assert_same(data.prepare("demo"), demo)
    assert sorted((home / "datasets" / "demo").iterdir()) == stored


def test_the_demo_has_repeats_late_nodes_and_rare_learnable_labels():
    demo = data.load("demo")
    train_end, val_end = data.quantile_cuts(demo.time)
    assert 0.5 < data.summarize(demo).repeats / len(demo) < 0.9
    assert len(np.setdiff1d(demo.src[val_end:], demo.src[:train_end])) > 10
    assert all(0.005 < part.mean() < 0.05 for part in np.split(demo.labels, [train_end, val_end]))
    assert roc_auc_score(demo.labels, demo.features[:, 0]) > 0.9


def test_a_stored_dataset_is_replaced_only_with_force(cli, write):
    cli.json("prepare", write("a b 1\n"), "--name", "demo")
    assert "--force" in cli.error("prepare", write("a b 1\na b 2\n"), "--name", "demo")
    assert "--force" in cli.error("prepare", "demo")
    assert len(data.load("demo")) == 1
    assert cli.json("prepare", "demo", "--force")["events"] == 20_000


def test_datasets_lists_what_is_stored_damaged_and_available(cli, write, home):
    assert data.last_prepared() is None
    for name in ("b", "a"):
        data.prepare(write("a b 1\n"), name)
    assert data.last_prepared() == "a"
    (home / "datasets" / "b" / "manifest.json").write_text("{")
    status = {entry["name"]: entry["status"] for entry in cli.json("datasets")["datasets"]}
    expected = {"a": "prepared", "b": "damaged", "demo": "built in", "reddit": "download"}
    assert expected.items() <= status.items()
    assert "672,447" in cli.run("datasets")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nothing.csv"], "neither a file nor one of demo, reddit"),
        (["nothing.csv", "--name", "x"], "does not exist"),
        (["demo", "--name", "../x"], "cannot name a dataset"),
        (["demo", "--src", "a"], "--src does not apply"),
        (["a.csv", "--from", "b.csv"], "--from does not apply"),
        (["a.csv", "--name", "x", "--append"], "There is no dataset x"),
    ],
)
def test_a_mistaken_command_names_its_cause(arguments, message, cli):
    assert message in cli.error("prepare", *arguments)


def test_a_folder_loads_from_anywhere_until_it_is_damaged(write, home, tmp_path, assert_same):
    dataset = data.prepare(write("src,dst,time,kind\na,b,2021-03-04,web\n"), features="kind")
    moved = (home / "datasets" / "events").rename(tmp_path / "moved")
    assert_same(data.load(moved), dataset)
    assert (data.load(moved).schema, data.last_prepared()) == (dataset.schema, None)
    next(moved.glob("time.*")).write_bytes(b"x")
    with pytest.raises(StorageError, match="moved is damaged"):
        data.load(moved)


def test_two_datasets_share_a_folder_under_prefixes(tmp_path, assert_same):
    labelled = data.Dataset.from_arrays(
        [3, 0], [1, 1], [2.5, 1], [[1], [2]], [0, 1], np.ones((6, 2))
    )
    assert (labelled.src.tolist(), len(labelled.nodes)) == ([0, 3], 6)
    empty = data.Dataset.of(Events.none(labelled.nodes, labelled.schema), "later")
    folder = Folder(tmp_path / "run", "run")
    with folder.lock(), folder.commit(fresh=True) as contents:
        labelled.write(contents)
        labelled.write(contents, "later_")
        empty.write(contents, "later_")
    assert_same(folder.read(data.Dataset.read), labelled)
    assert_same(folder.read(lambda contents: data.Dataset.read(contents, "later_")), empty)


@pytest.mark.parametrize(
    "arrays",
    [
        ([], [], []),
        ([0], [-1], [1]),
        ([0.5], [1], [1]),
        ([0], [1], [np.nan]),
        ([0], [1], [1], [[1], [2]]),
    ],
)
def test_bad_arrays_are_refused(arrays):
    with pytest.raises(InputError):
        data.Dataset.from_arrays(*arrays)


def test_concurrent_appends_lose_nothing():
    def add(time):
        data.prepare({"src": ["a"], "dst": ["b"], "time": [time]}, "x", append=time > 0)

    add(0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(1, 5)))
    assert data.load("x").time.tolist() == [0, 1, 2, 3, 4]


def test_help_and_the_data_layer_import_nothing_heavy():
    script = (
        "import sys; from metatgn.cli.app import main; main(['prepare', '--help']);"
        "assert not {'torch', 'pandas', 'pyarrow'} & sys.modules.keys(); import metatgn.data;"
        "assert not {'torch', 'pandas', 'pooch'} & sys.modules.keys()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
