import csv

import pandas as pd
import pyarrow as pa
import pytest

from metatgn.data import write_table
from metatgn.errors import MetaTGNError

PLAIN = ["007", "-5", "+4917", "@ann", "a,b", 'say "hi"', "two\nlines"]
FORMULAS = ["=1+1", "@SUM(A1)", "-2+cmd|' /C calc'!A0"]


def test_csv_disarms_formulas_only_and_parquet_changes_nothing(tmp_path):
    tables = [pa.table({"id": [name]}) for name in PLAIN + FORMULAS]
    assert write_table(tmp_path / "a.csv", iter(tables)) == len(tables)
    with (tmp_path / "a.csv").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["id", *PLAIN, *(f"'{f}" for f in FORMULAS)]
    write_table(tmp_path / "a.parquet", iter(tables))
    assert pd.read_parquet(tmp_path / "a.parquet")["id"].tolist() == PLAIN + FORMULAS


def test_a_plain_table_has_no_quotes_or_idle_zeros(tmp_path):
    write_table(
        tmp_path / "a.csv", pa.table({"src": ["a"], "time": pa.array([0], pa.timestamp("ns"))})
    )
    assert (tmp_path / "a.csv").read_text() == "src,time\na,1970-01-01 00:00:00\n"


@pytest.mark.parametrize("name", ["old.csv", "a.xlsx", "missing/a.csv"])
def test_a_bad_path_is_refused_before_any_work(name, write, tmp_path):
    write("kept", "old.csv")
    tables = iter([pa.table({"a": [1]})])
    with pytest.raises(MetaTGNError, match=name):
        write_table(tmp_path / name, tables)
    assert len(list(tables)) == 1


def test_a_failure_midway_keeps_the_old_file(write, tmp_path):
    path = write("kept")
    with pytest.raises(ZeroDivisionError):
        write_table(path, (pa.table({"a": [1 / k]}) for k in (1, 0)), force=True)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "kept")
