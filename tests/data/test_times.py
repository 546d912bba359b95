import time
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metatgn import data
from metatgn.data.ordering import time_order
from metatgn.errors import InputError

MOMENTS = pd.to_datetime(["2021-05-03 09:05", "2021-06-14 15:30"]).as_unit("ns")


def prepare(times, **options):
    columns = {"src": ["a"] * len(times), "dst": ["b"] * len(times), "time": times}
    return data.prepare(columns, "x", force=True, **options)


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%d %b %Y %H:%M",
        "%B %d, %Y %H:%M",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%Y%m%d%H%M%S",
    ],
)
def test_each_spelling_of_a_date_gives_the_same_time(spelling):
    dataset = prepare(MOMENTS.strftime(spelling))
    assert dataset.time.tolist() == MOMENTS.asi8.tolist()
    assert dataset.schema.parse_time(MOMENTS[0].strftime(spelling)) == MOMENTS[0].value
    assert dataset.schema.parse_time(MOMENTS[0].isoformat()) == MOMENTS[0].value


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_offsets_and_the_local_zone_do_not_change_a_moment(zone, monkeypatch):
    # New York skipped this hour.
    spelled = ["2021-03-14T02:30:00Z", "2021-03-14T04:30:00+02:00", "2021-03-14 02:30:00"]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        times = [prepare(cells).time.tolist() for cells in (spelled, spelled[1:2], spelled[2:])]
    time.tzset()
    assert times == [[1_615_689_000 * 10**9] * count for count in (3, 1, 1)]


def test_day_or_month_first_is_never_guessed():
    with pytest.raises(InputError, match=r"row 2.*--time-format '%d/%m/%Y' or .*'%m/%d/%Y'"):
        prepare(["03/03/2021", "03/04/2021"])
    schema = prepare(["03/04/2021"], time_format="%d/%m/%Y").schema
    assert schema.parse_time("05/06/2021") == pd.Timestamp("2021-06-05").value
    with pytest.raises(InputError, match="is not a date"):
        schema.parse_time("06/25/2021")


def test_whole_numbers_stay_exact_and_fractions_stay_fractions():
    nanoseconds = [1_700_000_000_000_000_001, 1_700_000_000_000_000_002]
    for spelling in ("{}", " {} ", "{}.0"):
        assert (
            prepare([spelling.format(value) for value in nanoseconds]).time.tolist() == nanoseconds
        )
    assert prepare(["1700000000.001", "1700000001"]).time.tolist() == [1700000000.001, 1700000001]
    assert prepare([20210304, 20210305], time_format="number").time.tolist() == [20210304, 20210305]


def test_one_time_is_read_in_the_datasets_terms():
    numbers, dates = prepare([1, 2]).schema, prepare(MOMENTS).schema
    assert [numbers.parse_time(value) for value in ("7", 7.5, np.int64(2**60 + 1))] == [
        7,
        7.5,
        2**60 + 1,
    ]
    for value in (datetime(2021, 5, 3, 9, 5, tzinfo=UTC), MOMENTS[0], MOMENTS[0].to_datetime64()):
        assert dates.parse_time(value) == MOMENTS[0].value
    for schema, value in ((numbers, "2021-05-03"), (numbers, "nan"), (dates, 5), (dates, "now")):
        with pytest.raises(InputError, match="Cannot read the time"):
            schema.parse_time(value)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    "times",
    [
        ["13/04/2021", "01/05/2021"],
        ["2021-03-04T10:00:00.123456789+02:00"],
        ["1,234", "0,5"],
        [0.1 + 0.2, 1e-7],
        [2**62 + 1],
    ],
)
def test_written_times_read_back_the_same(times, suffix, tmp_path):
    dataset = prepare(times)
    table = dataset.read_rows(
        {"src": dataset.src, "dst": dataset.dst, "time": times}, features=False
    ).table
    written = table.set_column(2, "time", dataset.schema.format_times(dataset.time))
    data.write_table(path := tmp_path / f"out{suffix}", written)
    np.testing.assert_array_equal(dataset.read_rows(path, features=False).time, dataset.time)


@settings(derandomize=True, max_examples=150, database=None)
@given(
    st.lists(st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1), min_size=1)
    | st.lists(st.floats(-1e30, 1e30), min_size=1)
)
def test_the_time_order_is_the_stable_one(times):
    order = time_order(np.array(times))
    expected = sorted(range(len(times)), key=times.__getitem__)
    assert expected == (list(range(len(times))) if order is None else order.tolist())


@pytest.mark.parametrize("count", [1, 7, 11, 101, 1000])
def test_cuts_are_the_quantiles_even_in_nanoseconds(count):
    times = np.sort(np.random.default_rng(count).integers(0, 40, count))
    expected = tuple((times <= cut + 1e-9).sum() for cut in np.quantile(times, [0.7, 0.85]))
    assert data.quantile_cuts(times) == data.quantile_cuts(times + 2**62) == expected
