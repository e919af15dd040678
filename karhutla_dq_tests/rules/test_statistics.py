import duckdb
import pandas as pd
import pytest

from karhutla_dq import validate


def mean(data, **bounds):
    rule = {"type": "expect_column_mean_to_be_between", "kwargs": {"column": "at", **bounds}}
    return validate(data, {"expectations": [rule]}).results[0]


@pytest.mark.parametrize("zone", [None, "Asia/Jakarta"])
def test_the_mean_of_timestamps_is_that_of_pandas(zone):
    at = pd.Series(pd.to_datetime(["1960-01-01 10:00", None, "2024-03-01 00:30", "2024-03-02 17:00"])).dt.tz_localize(
        zone
    )
    frame, expected = pd.DataFrame({"at": at}), at.mean()
    found = mean(frame, min_value="2002-01-01", max_value=expected.isoformat())
    assert (found.success, found.result["observed_value"]) == (True, expected)
    assert not mean(frame, max_value=expected.isoformat(), strict_max=True).success


def test_dates_with_an_infinite_one_have_no_mean():
    dates = duckdb.sql("SELECT unnest(['2024-01-01', 'infinity'])::DATE AS \"at\"")
    assert not mean(dates, max_value="2025-01-01").success
