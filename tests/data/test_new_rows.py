import numpy as np
import pandas as pd
import pytest
from streams import shop

from metatgn import data
from metatgn.data.importing import append_table
from metatgn.data.plain_rows import read_plain
from metatgn.errors import InputError

HEADER = "key,card,shop,when,amount,kind\n"
FIRST = "1,c1,m1,10,5,web\n2,c2,m1,30,6,web\n"
SECOND = "3,c3,m2,40,7,app\n4,c1,m1,35,8,web\n"
OPTIONS = {"src": "card", "dst": "shop", "time": "when", "features": "amount,kind"}


@pytest.fixture
def dataset(write):
    return data.prepare(write(HEADER + FIRST, "first.csv"), "pay", id="key", **OPTIONS)


@pytest.mark.parametrize(
    "text", [HEADER + SECOND, SECOND, "SRC,dst,time\nc3,m2,40\nc1,m1,35\n", "c3 m2 40\nc1 m1 35\n"]
)
def test_rows_keep_their_order_and_extend_the_nodes(text, dataset, write):
    rows = dataset.read_rows(write(text), features=False)
    assert (rows.src.tolist(), rows.dst.tolist(), rows.time.tolist()) == ([3, 0], [4, 1], [40, 35])
    assert (len(dataset.nodes), len(rows.nodes), rows.schema) == (3, 5, dataset.schema)


def test_rows_echo_the_users_cells_as_typed(dataset, write):
    rows = dataset.read_rows(write("src,dst,time,memo\n007,m1,1e1,1.50\n"), features=False)
    assert rows.table.to_pylist() == [{"src": "007", "dst": "m1", "time": "1e1", "memo": "1.50"}]


def test_no_rows_are_no_error(dataset, write, assert_same):
    assert_same(data.prepare(write(HEADER), "pay", append=True), dataset)


def test_a_missing_feature_is_named(dataset):
    with pytest.raises(InputError, match="no column amount"):
        dataset.read_rows(pd.DataFrame({"src": ["a"], "dst": ["b"], "time": [1]}), features=True)


def test_append_sorts_late_rows_in_and_skips_known_ids(dataset, write):
    table = write(HEADER + SECOND + "2,c2,m1,30,6,web\n5,c1,m1,10,9,web\n")
    longer = data.prepare(table, "pay", append=True)
    assert (longer.event_ids.to_pylist(), longer.skipped) == (["1", "5", "2", "4", "3"], 1)
    assert longer.features.tolist() == [[5, 0], [9, 0], [6, 0], [8, 0], [7, 1]]
    assert longer.schema.features[1].categories == ("web", "app")
    assert longer.node_features.shape == (5, 0)


def test_a_fraction_is_kept_against_whole_times():
    row = {"src": [0], "dst": [1], "time": [1.5]}
    small, huge = (data.Dataset.from_arrays([0], [1], [time]) for time in (2, 2**60))
    assert append_table(small, row, {}).time.tolist() == [1.5, 2]
    with pytest.raises(InputError, match="losing digits"):
        append_table(huge, row, {})


@pytest.mark.parametrize("event_id", ["key", None])
def test_appending_twice_equals_one_import(event_id, cli, write, assert_same):
    second = SECOND.replace("app", "zoo")
    whole = data.prepare(write(HEADER + FIRST + second), "whole", id=event_id, **OPTIONS)
    data.prepare(write(HEADER + FIRST), "parts", id=event_id, **OPTIONS)
    command = "prepare", write(HEADER + second), "--name", "parts", "--append"
    assert [cli.json(*command)["skipped"] for _ in range(2)] == [0, 2]
    assert_same(data.load("parts"), whole)


def test_a_failed_append_changes_nothing(dataset, cli, write, assert_same):
    command = (
        "prepare",
        write(HEADER + SECOND + "9,c1,m1,soon,1,web\n"),
        "--name",
        "pay",
        "--append",
    )
    assert "line 4, column when" in cli.error(*command)
    assert "--src does not apply" in cli.error(*command, "--src", "shop")
    assert_same(data.load("pay"), dataset)


def test_append_takes_features_of_new_nodes(write):
    data.prepare(write("a b 1\n"), "x", node_features={"id": ["a"], "age": [1]})
    dataset = data.prepare(
        write("c a 2\n"), "x", append=True, node_features={"id": ["c"], "age": [3]}
    )
    np.testing.assert_array_equal(dataset.node_features[:, 0], [1, np.nan, 3])


@pytest.mark.parametrize(
    "header", ["", "user_id\n", "\ufeffCard\r\n", "Cards of May\n\ncard\n  \n"]
)
def test_a_list_of_ids_may_have_a_header(header, write):
    ids = data.read_ids(write(header + "007\n\nAnn Lee\nNA\n"), names=["card"])
    assert ids.to_pylist() == ["007", "Ann Lee", "NA"]


def test_a_delimiter_at_the_end_of_each_row_is_no_column(write):
    assert data.read_ids(write("user,\n7,\n8,\n")).to_pylist() == ["7", "8"]
    data.prepare(write("a b 1\n"), "x", node_features=write("id,age,size,\na,1,2,\n", "nodes.csv"))
    more = {"SIZE": [4], "id": ["b"], "Age": [3]}
    dataset = data.prepare(write("b a 2\n"), "x", append=True, node_features=more)
    assert dataset.node_features.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("dated", [False, True])
def test_the_short_cut_for_records_reads_them_as_the_tables_reader_does(dated):
    known, rng = shop(60).assign(id=range(60)), np.random.default_rng(0)
    times = [1_700_100_000, 1_700_000_000.0, 1_700_100_000.5, "1700100000", None]
    if dated:
        known["time"] = pd.to_datetime(known.time, unit="s").astype(str)
        times = ["2023-12-01 10:00:00", "2023-11-30", "2023-12-01T10:00:00+01:00", 5, None]
    dataset = data.prepare(known, "shop", features="amount,coupon", id="id")
    cells = {
        "user": [3, "7", "new", "3.0", 3.0, " 3", -1, "1E-5", True, ""],
        "item": [101, 3, "a-b", "'=a", "e\u0301"],
        "time": times,
        "amount": [1.5, 2, "1,5", None, 1e39, 2**60],
        "coupon": ["a", "B", "c", 1, None],
        "label": [0, 1.0, None],
        "id": [*range(100, 110), "x", 1.0],
    }

    def outcome(source, features):
        try:
            rows = data.read_rows(source, dataset.schema, dataset.nodes, features=features)
        except InputError as error:
            return str(error)
        arrays = rows.src, rows.dst, rows.time, rows.features, rows.labels, rows.order
        return repr(arrays), rows.event_ids, rows.nodes.to_table(), rows.schema, rows.table

    taken = 0
    for _ in range(400):
        names = [name for name in cells if rng.random() < 0.95]
        records = [
            {
                name: cells[name][rng.integers(2 if rng.random() < 0.8 else len(cells[name]))]
                for name in names
            }
            for _ in range(rng.integers(1, 4))
        ]
        features = rng.random() < 0.7
        assert outcome(records, features) == outcome(tuple(records), features)
        taken += read_plain(records, dataset.schema, dataset.nodes, features) is not None
    assert 50 < taken < 350
