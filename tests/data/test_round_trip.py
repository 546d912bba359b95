"""Properties of the table reader, on seeded random tables."""

import csv
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from metatgn import data
from metatgn.data.importing import import_table
from metatgn.errors import InputError

QUICK = settings(derandomize=True, max_examples=200, database=None, deadline=None)
TEXT = st.text("ab7é語 ,;|\t\n\"'=+-@(#%", max_size=6)
IDS = st.builds(lambda start, rest: (start + rest).strip(), st.sampled_from('ab7=+"#'), TEXT)
ROWS = st.lists(
    st.tuples(
        IDS,
        IDS,
        st.integers(0, 10**4),
        st.none() | st.integers(-4000, 4000).map(lambda quarters: quarters / 4),
        TEXT,
    ),
    min_size=1,
    max_size=12,
)
HEADER = "src", "dst", "time", "amount", "memo"


def assert_read_back(path, rows):
    dataset = import_table(path, "x", {"features": "amount"})
    src, dst, time, amount, _ = zip(*sorted(rows, key=lambda row: row[2]), strict=True)
    assert tuple(dataset.nodes.ids(dataset.src).to_pylist()) == src
    assert tuple(dataset.nodes.ids(dataset.dst).to_pylist()) == dst
    assert tuple(dataset.time) == time
    np.testing.assert_array_equal(dataset.features[:, 0], np.array(amount, float))


@QUICK
@given(ROWS, st.sampled_from([".csv", ".parquet"]))
def test_a_table_that_we_write_is_read_back_row_for_row(rows, suffix):
    with tempfile.TemporaryDirectory() as folder:
        table = pa.table(dict(zip(HEADER, zip(*rows, strict=True), strict=True)))
        data.write_table(path := Path(folder, f"events{suffix}"), table)
        assert_read_back(path, rows)


@QUICK
@given(ROWS, st.sampled_from(",;\t|"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_a_table_that_the_csv_module_writes_is_read_back_row_for_row(rows, delimiter, quoting):
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "events.csv")).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([HEADER, *rows])
        assert_read_back(path, rows)


PIECES = [*',;\t "\n\r#%.-:\0', "src,dst,time\n", "a,b,1\n", "1", "2024-01-05", "1e99", "label"]


@QUICK
@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_text_gives_a_dataset_or_an_input_error(pieces):
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        (path := Path(folder, "events.csv")).write_bytes("".join(pieces).encode())
        assert data.summarize(import_table(path, "x", {})).events > 0
