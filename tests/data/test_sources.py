"""Tables as they come: in many files, in other formats, and with several values in a cell."""

import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import metatgn
from metatgn.data import summarize
from metatgn.errors import InputError

EVENTS = pd.DataFrame(
    {
        "user": ["007", "NA", "7", "007", "b", "7"],
        "item": [5, 6, 5, 7, 7, 6],
        "time": pd.date_range("2024-01-30", periods=6, freq="12h"),
        "price": [1.25, 750, np.nan, -3, 0.5, 1200],
    }
)
PARTS = EVENTS[:2], EVENTS[2:2], EVENTS[2:].iloc[:, ::-1]


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("days/more").mkdir(parents=True)


def prepare(source, **options):
    return metatgn.prepare(source, "shop", force=True, **{"features": "price"} | options)


def folder_of_csv():
    for part, name in zip(PARTS, ["1.csv", "2.csv", "more/3.csv.gz"], strict=True):
        part.to_csv(f"days/{name}", index=False)
    for aside in "README.md", ".DS_Store", "_SUCCESS":
        Path("days", aside).write_text("not a table")
    return "days"


def pattern():
    return f"{folder_of_csv()}/**/*.csv*"


def list_of_files():
    return [f"{folder_of_csv()}/1.csv", "days/more/3.csv.gz"]


def spark_folder():
    EVENTS.assign(day=EVENTS.time.dt.dayofyear).to_parquet("days", partition_cols=["day"])
    Path("days/_SUCCESS").touch()
    return "days"


def packed_json_lines():
    EVENTS.to_json("e.ndjson.gz", orient="records", lines=True, date_format="iso")
    return "e.ndjson.gz"


def workbook_with_a_title():
    with pd.ExcelWriter("e.xlsx") as book:
        pd.DataFrame([["Sales of the week"]]).to_excel(book, header=False, index=False)
        EVENTS.to_excel(book, startrow=2, index=False)
        pd.DataFrame().to_excel(book, sheet_name="empty")
    return "e.xlsx"


def arrow_stream():
    return pa.Table.from_pandas(EVENTS).to_reader(2)


@pytest.mark.parametrize(
    "source",
    [
        folder_of_csv,
        pattern,
        list_of_files,
        spark_folder,
        packed_json_lines,
        workbook_with_a_title,
        arrow_stream,
    ],
)
def test_each_source_gives_the_clean_tables_dataset(source):
    expected, found = prepare(EVENTS), prepare(source())
    for name in "src", "dst", "time", "features":
        assert_array_equal(getattr(found, name), getattr(expected, name), strict=True)
    assert found.nodes.to_table() == expected.nodes.to_table()


def test_the_command_takes_several_files_and_standard_input(cli, monkeypatch):
    assert "--name" in cli.error("prepare", *list_of_files())
    summary = cli.json("prepare", *list_of_files(), "--name", "two", "--features", "price")
    assert summary["events"] == 6 and "from -3 to 1,200" in summary["columns"]["price"]
    text = EVENTS.to_csv(index=False).replace(",", "~|~")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert cli.json("prepare", "-", "--name", "piped", "--sep", "~|~")["events"] == 6


def test_ratings_with_double_colons_need_no_flag():
    Path("ratings.dat").write_text("2::1::4::1600000300\n1::2::5::1600000100\n")
    data = metatgn.prepare("ratings.dat")
    assert (len(data.nodes), data.time.tolist()) == (4, [1600000100, 1600000300])


def test_an_error_names_the_file_and_its_line():
    folder_of_csv()
    Path("days/2.csv").write_text("user,item,time,price\n,1,2024-02-01,2\nb,1,2024-02-01,dear\n")
    with pytest.raises(InputError, match=r"2\.csv, line 2, column user: .* --skip-incomplete"):
        prepare("days")
    with pytest.raises(InputError, match=r"2\.csv, line 3, column price"):
        prepare("days", skip_incomplete=True)
    Path("days/2.csv").write_text("user,item,time\n")
    with pytest.raises(InputError, match=r"2\.csv .* Each file needs"):
        prepare("days")


def test_incomplete_rows_are_left_out_and_counted_on_request(cli):
    Path("e.csv").write_text("user,item,time\n17,5,1\n,5,2\n18, ,3\n18,6,\n18,6,3\n")
    summary = cli.json("prepare", "e.csv", "--skip-incomplete")
    assert (summary["events"], summary["skipped_incomplete"]) == (2, 3)
    more = {"user": [np.nan, 19.0], "item": 5, "time": 4}
    longer = metatgn.prepare(more, "e", append=True, skip_incomplete=True)
    assert (len(longer), longer.skipped_incomplete) == (3, 1)


def test_files_that_are_no_one_table_are_refused_with_the_cause():
    with pd.ExcelWriter("two.xlsx") as book:
        EVENTS.to_excel(book, sheet_name="2023")
        EVENTS.to_excel(book, sheet_name="2024")
    EVENTS.to_json("array.json", orient="records", date_format="iso")
    Path("cut.xlsx").write_bytes(Path("two.xlsx").read_bytes()[:200])
    causes = {
        "two.xlsx": "2023, 2024",
        "array.json": "one object on each line",
        "cut.xlsx": "as a workbook",
        "days": "has no files",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            prepare(name)


def test_tags_become_flags_and_lists_of_numbers_become_features():
    items = {"item": [5, 6, 7], "genres": ["Comedy|Romance", "war| comedy", None]}
    pd.DataFrame(items | {"vector": [[1, 2], None, [5, 6]]}).to_parquet("items.parquet")
    users = {"user": ["b"], "genres": [["x", "y"]]}
    data = prepare(EVENTS, dst_features="items.parquet", src_features=users)
    found = pd.DataFrame(data.node_features, columns=[c.title for c in data.schema.node_features])
    found.index = data.nodes.to_table()["id"].to_pylist()
    of_items = found[data.nodes.is_destination].filter(like="dst.")
    assert [*of_items][:3] == ["dst.genres[comedy]", "dst.genres[romance]", "dst.genres[war]"]
    assert_array_equal(of_items, [[1, 1, 0, 1, 2], [1, 0, 1, np.nan, np.nan], [0, 0, 0, 5, 6]])
    assert found.loc["b", "src.genres[y]"] == 1
    assert summarize(data).node_columns["dst.vector"].startswith("feature: vectors of 2")
    assert metatgn.load("shop").schema == data.schema
    with pytest.raises(InputError, match="row 2, column vector: the list has 1"):
        prepare(EVENTS, dst_features={"item": [5, 6], "vector": [[1, 2], [3]]})
    with pytest.raises(InputError, match="the other flag"):
        prepare(EVENTS, src_features="items.parquet")


def test_text_as_polars_holds_it_is_text_in_lists_and_categories_too():
    view = pa.string_view()
    columns = {
        "item": [5, 6],
        "codes": pa.array([["10", "20"], ["20", "30"]], pa.large_list(view)),
        "land": pa.DictionaryArray.from_arrays([0, 0], pa.array(["uk"], view)),
    }
    described = prepare(EVENTS, dst_features=pa.table(columns)).schema.node_features
    assert [(c.part, c.categories) for c in described] == [
        *((tag, None) for tag in ("10", "20", "30")),
        (None, ("uk",)),
    ]


def test_an_events_tags_are_read_alike_when_it_is_appended():
    events = EVENTS.assign(ways=["a|b", "b", "", "a", "c|a", "b|new"])
    prepare(events[:5], features="ways")
    longer = metatgn.prepare(events[5:], "shop", append=True)
    assert longer.features[[0, 2, 5]].tolist() == [[1, 1, 0], [0, 0, 0], [0, 1, 0]]
