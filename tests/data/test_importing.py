import numpy as np
import pandas as pd
import pytest

from metatgn import data
from metatgn.errors import InputError

IDS = [
    "007",
    "7",
    "NA",
    "null",
    "123e4567-e89b-12d3-a456-426614174000",
    str(2**53 + 1),
    "0",
    "7.10",
]


@pytest.mark.parametrize(("flags", "width"), [((), 0), (("--features", "amount"), 1)])
def test_own_column_names_import_from_flags_alone(flags, width, cli, write):
    path = write("card,merchant,when,amount\nc1,m1,1,5\nc2,m1,2,6\n")
    roles = "--src", "card", "--dst", "merchant", "--time", "when"
    result = cli.json("prepare", path, "--name", "pay", *roles, *flags)
    assert [result[key] for key in ("name", "events", "nodes", "edge_features")] == [
        "pay",
        2,
        3,
        width,
    ]


def test_ids_are_distinct_and_come_back_as_typed(write, events):
    rows = [(name, "x", time) for time, name in enumerate(IDS)]
    data.prepare(write("src,dst,time\n" + "".join(f"{a},{b},{t}\n" for a, b, t in rows)))
    assert events(data.load("events")) == rows


@pytest.mark.parametrize("odd", ["7", "007", "0x7", "-0", "-7", "99999999"])
def test_a_long_column_of_integers_keeps_each_spelling(odd, write, events):
    rows = [(str(k % 50), str(k % 7), k) for k in range(60_000)] + [(odd, "0", 60_000)]
    dataset = data.prepare(write("".join(f"{a},{b},{t}\n" for a, b, t in rows)), bipartite=False)
    assert events(dataset) == rows


def test_typed_ids_read_as_their_digits(events):
    frame = pd.DataFrame({"src": [2**53 + 1, 5], "dst": [1e15, 5.0], "time": [1, 2]})
    assert events(data.prepare(frame, "a")) == [(str(2**53 + 1), str(10**15), 1), ("5", "5", 2)]
    assert events(data.prepare(frame.assign(src=["a", 5]), "b"))[1] == ("5", "5", 2)


def test_overlapping_ids_are_one_node_or_two_as_the_user_says(cli, write):
    command = "prepare", write("a,b,time\n1,1,1\n2,1,2\n"), "--src", "a", "--dst", "b", "--force"
    assert "--no-bipartite" in cli.error(*command)
    for flag, nodes in (("--bipartite", 3), ("--no-bipartite", 2)):
        result = cli.json(*command, flag)
        assert (result["nodes"], result["shared_ids"]) == (nodes, 1)


@pytest.mark.parametrize("count", [50, 60_000])
def test_shuffled_rows_keep_their_features_labels_and_ids(count, events):
    row = np.random.default_rng(0).permutation(count)
    columns = {"src": row, "dst": row + 1, "time": row * 3, "x": row, "label": row % 2, "key": row}
    dataset = data.prepare(columns, "x", features="x", id="key")
    assert events(dataset) == [(str(k), str(k + 1), 3 * k) for k in range(count)]
    assert dataset.features[:, 0].tolist() == dataset.src.tolist() == list(range(count))
    assert dataset.labels.tolist() == [k % 2 for k in range(count)]
    assert dataset.event_ids.to_pylist() == [str(k) for k in range(count)]


def test_a_label_never_becomes_a_feature(write):
    path = write("src,dst,time,label,fraud\na,b,1,1,1\na,b,2,,0\n")
    dataset = data.prepare(path)
    assert dataset.features.shape == (2, 0)
    np.testing.assert_array_equal(dataset.labels, [1, np.nan])
    with pytest.raises(InputError, match="cannot also be a feature"):
        data.prepare(path, "other", label="fraud", features="fraud")


def test_the_summary_says_what_became_of_each_column(cli, write):
    path = write(
        "src,dst,time,x,kind,zip,memo\na,b,1,1e9,web,10115,\na,b,1,,app,02134,\nb,b,2,3,,10115,\n"
    )
    command = "prepare", path, "--features", "x,kind,zip", "--categorical", "zip", "--force"
    result = cli.json(*command)
    assert (result["ties"], result["repeats"], result["self_loops"]) == (1, 1, 1)
    assert result["splits"] == {"train": 2, "val": 0, "test": 1}
    assert (
        result["columns"]["x"]
        == "feature: numbers from 3 to 1,000,000,000, scaled from training rows, 1 blank"
    )
    assert result["columns"]["zip"].startswith("feature: 2 categories")
    assert result["columns"]["memo"] == "not used"
    assert "too few distinct times" in cli.run(*command)[1]


def test_node_features_join_by_id_and_mismatches_are_counted(write):
    nodes = write("age,id,land\n30,c,fr\n99,zz,fr\n10,a,de\n", "nodes.csv")
    dataset = data.prepare(write("src,dst,time\na,b,1\nb,c,2\n"), node_features=nodes)
    expected = [[10, 0], [np.nan, np.nan], [30, 1], [99, 1]]
    np.testing.assert_array_equal(dataset.node_features, expected)
    assert "1 node(s) missing" in dataset.notes[0] and "1 extra id(s)" in dataset.notes[0]


def test_node_features_of_two_id_spaces_need_a_side(write):
    path = write("user,item,time\n1,1,1\n2,1,2\n")
    dataset = data.prepare(path, node_features=write("item_id,0,1\n1,5,6\n", "items.csv"))
    assert np.nan_to_num(dataset.node_features).tolist() == [[0, 0], [5, 6], [0, 0]]
    for text, message in {
        "id,x\n1,5\n": "both a source and a destination",
        "user,x\n1,5\n1,6\n": "line 3, column user: '1' is listed twice",
        "user,x\n9,5\n": "no id in column user occurs",
    }.items():
        with pytest.raises(InputError, match=message):
            data.prepare(path, "other", node_features=write(text, "nodes.csv"))


def test_a_resent_event_is_skipped_and_a_reused_id_is_refused(write):
    text = "key,src,dst,time\n1,a,b,1\n2,a,b,2\n1,a,b,1\n"
    dataset = data.prepare(write(text), id="key")
    assert (len(dataset), dataset.skipped) == (2, 1)
    with pytest.raises(InputError, match=r"line 5, column key: '2' is also the id"):
        data.prepare(write(text + "2,a,c,3\n"), "other", id="key")


@pytest.mark.parametrize("what", data.LIMITS)
def test_each_limit_is_enforced(what, write, monkeypatch):
    monkeypatch.setitem(data.LIMITS, what, 1)
    with pytest.raises(InputError, match=f"limit of 1 {what}"):
        data.prepare(write("src,dst,time,x,kind\na,b,1,1,p\na,b,2,2,q\n"), features="x,kind")


def test_a_column_of_nested_lists_is_refused_by_name():
    columns = {"src": ["a"], "dst": ["b"], "time": [1], "x": [[[1.0], [2.0]]]}
    with pytest.raises(InputError, match="column x: its type"):
        data.prepare(columns, "x", features="x")
