"""A file as people save it gives the clean file's result, or a message that names the cause."""

import bz2
import gzip
import zipfile

import pandas as pd
import pytest

from metatgn import data
from metatgn.data import delimited
from metatgn.errors import InputError

CLEAN = """user,item,time,amount,kind,label
ann,i1,2021-03-04 10:00:00,1234.5,web,0
bob,i2,2021-03-05 11:30:00,-2.25,shop,1
007,i1,2021-03-15 12:00:00,10,web,0
José,i3,2021-03-16 13:00:00,0.5,app,0
"""
SEMICOLONS = CLEAN.replace(",", ";")
HEADER, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    "crlf and a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "a separator line": "sep=;\n" + SEMICOLONS,
    "a title": "Payments of 2021\n\n" + CLEAN,
    "export details": "Exported,2021-04-01,,,,\nRows,4,,,,\n,,,,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\nbob", "\n\n   \n,,,,,\nbob") + ",,,,,\n\n",
    "spaces": CLEAN.replace(",", " , "),
    "capitals": f"{HEADER.upper()}\n{BODY.replace('shop', 'Shop')}",
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"\n',
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas on rows": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "row numbers": "\n".join(f"{k or '#'},{row}" for k, row in enumerate(CLEAN.splitlines())),
    "truth values": CLEAN.replace(",0\n", ",False\n").replace(",1\n", ",TRUE\n"),
    "other row order": "\n".join([HEADER, *reversed(BODY.splitlines())]),
}


def prepare(source, **options):
    return data.prepare(source, "x", features="amount,kind", force=True, **options)


@pytest.fixture
def clean(write):
    return prepare(write(CLEAN, "clean.csv"))


def test_the_clean_file_is_read_as_written(clean, events):
    assert events(clean)[2] == ("007", "i1", pd.Timestamp("2021-03-15 12:00").value)
    assert clean.features.tolist() == [[1234.5, 2], [-2.25, 1], [10, 2], [0.5, 0]]
    assert clean.schema.features[1].categories == ("app", "shop", "web")
    assert clean.labels.tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("streamed_bytes", [0, delimited.STREAMED_BYTES])
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_result(
    variant, streamed_bytes, clean, write, assert_same, monkeypatch
):
    monkeypatch.setattr(delimited, "STREAMED_BYTES", streamed_bytes)
    assert_same(prepare(write(VARIANTS[variant])), clean)


def test_every_container_gives_the_clean_result(clean, write, tmp_path, assert_same):
    frame = pd.read_csv(write(CLEAN), dtype={"user": str, "kind": "category"}, parse_dates=["time"])
    frame.to_parquet(tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a/events.csv", CLEAN)
        archive.writestr("a/README.txt", "Payments")
        archive.writestr("__MACOSX/a/._events.csv", "")
    packed = (
        write(gzip.compress(CLEAN.encode()), "a.CSV.GZ"),
        write(bz2.compress(CLEAN.encode()), "a.bz2"),
    )
    for source in (frame, tmp_path / "a.parquet", tmp_path / "a.zip", *packed):
        assert_same(prepare(source), clean)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_flag(encoding, clean, write, assert_same):
    path = write(CLEAN.encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        prepare(path)
    assert_same(prepare(path, encoding=encoding), clean)


def test_a_wrong_byte_deep_in_a_file_names_the_encoding_flag(write):
    with pytest.raises(InputError, match="--encoding"):
        data.prepare(write(b"src,dst,time\n" + b"a,b,1\n" * 9000 + b"\xe9,b,2\n"))


def test_an_ambiguous_mark_is_settled_by_its_flag(write):
    path = write("src;dst;time;x\na;b;1;1,234\na;b;2;5\n")
    with pytest.raises(InputError, match=r"line 2, column x: '1,234'.*--decimal"):
        data.prepare(path, features="x")
    assert data.prepare(path, "a", features="x", decimal=".").features[0, 0] == 1234
    assert data.prepare(path, "b", features="x", decimal=",").features[0, 0] == pytest.approx(1.234)


def test_one_column_settles_the_mark_for_the_others(write):
    dataset = data.prepare(write("src;dst;time;x;y\na;b;1;1.234;0,5\n"), features="x,y")
    assert dataset.features.tolist() == [[1234, 0.5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "has no rows"),
        (CLEAN + "\nTotal,,,1242.75,,\n", "line 7, column item: the cell is blank"),
        (CLEAN + "eve,i1\n", "line 6: the row has 2 cell"),
        (CLEAN.replace("-2.25", "about 2"), "line 3, column amount: 'about 2' is not a number"),
        (CLEAN.replace("-2.25", "inf"), "line 3, column amount: 'inf' is infinite"),
        (
            CLEAN.replace("03-15", "02-30"),
            "line 4, column time: '2021-02-30 12:00:00' is not a date",
        ),
        (CLEAN.replace("2021-03-15", "9999-12-31"), "line 4, column time"),
        (CLEAN.replace("shop,1", 'shop,"1'), "line 3: a quote opens here and never closes"),
        (CLEAN.replace("amount", "price"), "no column 'amount'. Its columns are user, item"),
        (CLEAN.replace("label", "time"), "several columns named 'time'"),
        (f"{HEADER}\na,b,1,12 kg,x,0\na,b,2,9 kg,x,0\n", "'12 kg' is not a number.*--categorical"),
    ],
)
def test_a_bad_file_names_the_cause_and_stores_nothing(text, message, write, home):
    with pytest.raises(InputError, match=message):
        prepare(write(text))
    assert not any((home / "datasets").iterdir())


def test_an_open_quote_in_a_long_file_swallows_no_rows(write):
    rows = "a,b,1,memo\n" * 20_000
    with pytest.raises(InputError, match="line 20002: a quote opens"):
        data.prepare(write(f'src,dst,time,memo\n{rows}a,b,2,"memo\n{rows}'))


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.parquet"])
def test_a_cut_off_container_is_refused(name, write):
    packed = gzip.compress(("src,dst,time\n" + "".join(f"a,b,{k}\n" for k in range(9999))).encode())
    with pytest.raises(InputError, match=name):
        data.prepare(write(packed[:-900], name))


def test_lines_above_the_table_are_reported(write):
    assert "'Payments of 2021'" in prepare(write(VARIANTS["a title"])).notes[0]


def test_pyarrows_threads_get_no_python_object_to_abort_the_process_with_at_exit(
    write, monkeypatch
):
    calls, read_csv = [], delimited.arrow_csv.read_csv
    monkeypatch.setattr(
        delimited.arrow_csv, "read_csv", lambda *given: calls.append(given) or read_csv(*given)
    )
    assert len(prepare(write(VARIANTS["blank rows"].encode("cp1252")), encoding="cp1252")) == 4
    assert {(r.encoding, p.invalid_row_handler) for _, r, p, _ in calls} == {("utf8", None)}
