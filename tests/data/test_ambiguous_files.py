"""A file that could be read in two ways is read rightly, or refused with the flag that decides."""

import gzip
import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest

from metatgn import data
from metatgn.errors import InputError


def prepare(source, **options):
    return data.prepare(source, "x", force=True, **options)


@pytest.mark.parametrize("mark", ["\t", ",", ";", " "])
@pytest.mark.parametrize("before", [0, 500])
@pytest.mark.parametrize("place", [0, 3])
def test_two_stray_quotes_swallow_no_rows(write, mark, before, place):
    rows = [["a", "x", "1", "title"] for _ in range(before + 3)]
    rows[-3][place], rows[-1][place] = '"Heroes', '7"'
    text = "".join(mark.join(row) + "\n" for row in [["user", "item", "time", "title"], *rows])
    with pytest.raises(InputError, match=f"line {before + 2}: a quote opens here"):
        prepare(write(text))


def test_real_line_breaks_in_quotes_are_kept_however_many_commas_they_have(write):
    text = (
        'user,item,time,address\na,x,1,"Flat 2, 12 High St,\nLeeds, Yorkshire, LS1, UK"\nb,y,2,\n'
    )
    assert len(prepare(write(text))) == 2


def test_spellings_of_one_id_are_one_node_and_other_ids_stay_apart(write):
    same = ["14", "14.0"], ["José", unicodedata.normalize("NFD", "José")], ["=1", "'=1"]
    apart = ["007", "7", "007.0", "1.10", "1.1", "1.00", "'a", "8000E00"]
    ids = [*apart, *(name for names in same for name in names)]
    dataset = prepare(write("user,item,time\n" + "".join(f"{name},x,1\n" for name in ids)))
    assert dataset.nodes.ids(np.unique(dataset.src)).to_pylist() == [*apart, "14", "José", "=1"]


@pytest.mark.parametrize(
    "ids",
    [
        ["18", "1.23457E+15"],
        ["18", "1,23457E+15"],
        ["18", "1e+16"],
        ["18", "9007199254740994.0"],
        [18.0, 2.0**53 + 2],
        np.array([18, 2**24 + 2], np.float32),
    ],
    ids=str,
)
@pytest.mark.parametrize("role", ["user", "key"])
def test_ids_that_have_lost_digits_are_refused(ids, role):
    columns = {"user": ["a", "b"], "item": "x", "time": [1, 2], "key": [1, 2], role: ids}
    with pytest.raises(InputError, match=f"row 2, column {role}: .* may have lost digits"):
        prepare(columns, id="key")


@pytest.mark.parametrize(
    ("times", "row"),
    [
        ([1704067200, 1704067300000, 1704067400], 2),
        ([1704067200000, 1704067300000, 1704067400], 3),
        ([0, 1704067300, 1704067400], 1),
        ([*pd.date_range("2024-01-01", periods=30), pd.Timestamp("1970-01-01")], 31),
        ([*pd.to_datetime(["1970-01-01", "2099-12-31"]), *pd.date_range("2024", periods=30)], 2),
    ],
)
def test_a_first_table_of_mixed_units_is_refused_unless_allowed(times, row):
    columns = {"src": "a", "dst": "b", "time": times}
    with pytest.raises(InputError, match=f"Row {row} is dated .* --allow-jump"):
        prepare(columns)
    assert len(prepare(columns, allow_jump=True)) == len(times)


def test_bursts_are_no_mixed_units_but_arrays_can_have_them():
    days = 1704067200 + np.array([0, 60, 120, 90 * 86_400, 90 * 86_400 + 60])
    assert len(prepare({"src": "a", "dst": "b", "time": days})) == 5
    with pytest.raises(InputError, match="absurdly far"):
        data.Dataset.from_arrays([0] * 5, [1] * 5, days * [1, 1, 1, 1, 1000])


MOMENTS = pd.to_datetime(["2024-01-13 15:30", "2024-01-14 09:00", "2024-01-15 00:05"]).as_unit("ns")


@pytest.mark.parametrize("day", ["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d", "%Y-%m-%d 00:00:00"])
@pytest.mark.parametrize(
    "clock", ["%H:%M:%S", "%-H:%M", "%H%M", "%-H%M%S", "%I:%M %p", "%-H%M.0", "0 days %H:%M:%S"]
)
def test_a_date_and_a_time_of_day_are_joined_and_never_taken_apart(write, day, clock):
    rows = [f"a,x,{moment.strftime(day)},{moment.strftime(clock)}\n" for moment in MOMENTS]
    header = "user,item,Date,Time\n"
    with pytest.raises(InputError, match="--time Date,Time"):
        prepare(write(header + "".join(rows)))
    prepare(write(header + "".join(rows[:2])), time="date,time")
    longer = data.prepare(write(header + rows[2]), "x", append=True)
    assert longer.time.tolist() == MOMENTS.asi8.tolist()
    whole = longer.read_rows({"src": "a", "dst": "x", "time": MOMENTS}, features=False)
    assert whole.time.tolist() == MOMENTS.asi8.tolist()
    with pytest.raises(InputError, match="no column Time"):
        longer.read_rows({"src": "a", "dst": "x", "date": "2024-01-16"}, features=False)


def test_typed_dates_and_times_of_day_are_joined():
    for days in MOMENTS.date, MOMENTS.normalize():
        columns = {"src": "a", "dst": "b", "day": days, "clock": MOMENTS.time}
        assert prepare(columns, time=["day", "clock"]).time.tolist() == MOMENTS.asi8.tolist()


def test_whole_times_beside_a_date_need_no_flag():
    columns = {"src": "a", "dst": "b", "date": MOMENTS.date, "time": MOMENTS.asi8 // 10**9}
    assert prepare(columns).time.tolist() == columns["time"].tolist()


@pytest.mark.parametrize("mark", [";", "\t", ","])
@pytest.mark.parametrize("before", [0, 500])
def test_a_point_that_may_group_thousands_needs_the_flag(write, mark, before):
    amounts = ["750"] * (1 + before * (mark != ",")) + ["1.250", "2.500"]
    rows = [["src", "dst", "time", "amount"], *(["a", "b", "1", amount] for amount in amounts)]
    path = write("".join(mark.join(row) + "\n" for row in rows))
    with pytest.raises(InputError, match=f"line {len(amounts)}, column amount: '1.250'.*--decimal"):
        prepare(path, features="amount")
    assert prepare(path, features="amount", decimal=",").features[-1] == 2500
    assert prepare(path, features="amount", decimal=".").features[-1] == 2.5


@pytest.mark.parametrize("text", ["a;b;1;1.250\na;b;2;0.125\n", "a,b,1,1.250\na,b,2,2.375\n"])
def test_three_decimals_need_no_flag_where_nothing_suggests_thousands(write, text):
    assert prepare(write(text), time=2, features="3").features[0] == 1.25


@pytest.mark.parametrize("spelling", ["%y-%m-%d", "%y/%m/%d", "%y.%m.%d %H:%M"])
def test_a_two_digit_year_that_may_come_first_needs_the_flag(spelling):
    columns = {"src": "a", "dst": "b", "time": MOMENTS.strftime(spelling)}
    with pytest.raises(InputError, match=f"--time-format '{spelling}'"):
        prepare(columns)
    dataset = prepare(columns, time_format=spelling)
    assert (pd.to_datetime(dataset.time).year == 2024).all()
    assert dataset.read_rows(columns, features=False).time.tolist() == dataset.time.tolist()


@pytest.mark.parametrize(
    "amount",
    [
        "USD 12.50",
        "EUR12",
        "12.50USD",
        "R$ 12,50",
        "₹12",
        "Rs. 12",
        "THB 1,250.00",
        "1.5kg",
        "12,50 kr.",
        "1250円",
    ],
)
def test_an_amount_with_a_currency_is_no_category(amount):
    with pytest.raises(InputError, match=r"is not a number.*--categorical"):
        prepare({"src": "a", "dst": "b", "time": 1, "x": amount}, features="x")


@pytest.mark.parametrize("code", ["SKU 123", "2XL", "A1", "v1.2"])
def test_a_code_with_digits_is_still_a_category(code):
    dataset = prepare({"src": "a", "dst": "b", "time": 1, "x": code}, features="x")
    assert dataset.schema.features[0].categories == (code.lower(),)


def headerless(write, src, dst):
    return write("".join(f"{a} {b} {t}\n" for t, (a, b) in enumerate(zip(src, dst, strict=True))))


@pytest.mark.parametrize(("users", "items", "count"), [(30, 20, 400), (900, 1600, 20_000)])
def test_two_counters_with_no_header_need_to_be_told_apart(write, users, items, count):
    rng = np.random.default_rng(0)
    path = headerless(write, rng.integers(1, users + 1, count), rng.integers(1, items + 1, count))
    with pytest.raises(InputError, match="--bipartite"):
        prepare(path)
    assert len(prepare(path, bipartite=True).nodes) == users + items


def test_each_sign_of_one_id_space_is_enough(write):
    rng = np.random.default_rng(0)
    src, dst = rng.integers(1, 100, 500), rng.integers(1, 300, 500)
    no_loops = src % 30 + 1, (src % 30 + 1 + dst % 19) % 20 + 1
    signs = {
        "one range": (src, rng.permutation(src)),
        "answers": ([*src, *dst[dst < 100]], [*dst, *src[dst < 100]]),
        "names": ([f"n{k}" for k in src], [f"n{k}" for k in dst]),
        "no self-loops": [end[no_loops[0] != no_loops[1]] for end in no_loops],
    }
    for ends in signs.values():
        assert not prepare(headerless(write, *ends)).nodes.bipartite


@pytest.mark.parametrize("command", ["prepare", "train"])
def test_work_beyond_a_limit_on_address_space_is_refused(command, write):
    rows = b"1,2,3\n" * 1_000_000
    path = write(gzip.compress(b"src,dst,time\n") + gzip.compress(rows) * 501, "huge.csv.gz")
    arguments = [str(path)] if command == "prepare" else ["demo", "--dim", "3000"]
    program = f"""
import psutil, resource, sys, metatgn.{"data" if command == "prepare" else "runs"}
from metatgn.cli.app import main
resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 2 * 10**9] * 2)
sys.exit(main({[command, *arguments]}))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 2, ended.stderr
    assert "GB of memory" in ended.stderr


@pytest.mark.parametrize(
    ("day", "clock", "message"),
    [("2024-01-10", 12699, "'12699' is not a time of day"), (10, 1530, "'10' is not a date, so")],
)
def test_columns_that_cannot_be_joined_are_quoted_as_they_stand(day, clock, message):
    with pytest.raises(InputError, match=message):
        prepare({"src": "a", "dst": "b", "day": day, "time": clock}, time="day,time")


def test_times_that_a_spreadsheet_has_rounded_are_refused():
    with pytest.raises(InputError, match="rounded by a spreadsheet"):
        prepare({"src": "a", "dst": "b", "time": ["1.70486E+12", "1.70487E+12"]})


def test_decimal_commas_in_every_column_are_no_delimiters(write):
    nodes = write("id;size\n7,0;1,5\n8,0;2,5\n", "nodes.csv")
    assert prepare(write("7 8 1\n"), node_features=nodes).node_features.tolist() == [[1.5], [2.5]]


def test_a_code_that_looks_like_a_whole_number_is_found_when_it_comes_alone():
    nodes = prepare({"src": ["1,0", "1,1"], "dst": "b", "time": 1}).nodes
    assert nodes.ids(nodes.number(["1,0"], "src")[0]).to_pylist() == ["1,0"]
