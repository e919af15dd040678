from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.parameters import Parameter
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import write_files

NOW = datetime(2024, 1, 3, 0, 30, tzinfo=ZoneInfo("Asia/Jakarta"))
PERIOD = Parameter(type="period")


@pytest.mark.parametrize(
    ("written", "first", "last"),
    [
        ("yesterday", "2024-01-02", "2024-01-02"),
        ("last week", "2023-12-25", "2023-12-31"),
        ("Last Month", "2023-12-01", "2023-12-31"),
        ("last_quarter", "2023-10-01", "2023-12-31"),
        ("last-year", "2023-01-01", "2023-12-31"),
        ("this year..today", "2024-01-01", "2024-01-03"),
        (2023, "2023-01-01", "2023-12-31"),
        ("2023-Q2", "2023-04-01", "2023-06-30"),
        ("2024-02", "2024-02-01", "2024-02-29"),
        (date(2024, 2, 5), "2024-02-05", "2024-02-05"),
    ],
)
def test_a_period_is_read_as_people_write_it(written, first, last):
    period = PERIOD.read(written, NOW)
    assert (str(period["first_day"]), str(period["last_day"])) == (first, last)


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1), timezones=st.just(ZoneInfo("Europe/Berlin"))),
    st.sampled_from(["week", "month", "quarter", "year"]),
)
def test_the_last_period_ends_where_this_one_starts(now, unit):
    last, this = PERIOD.read(f"last {unit}", now), PERIOD.read(f"this {unit}", now)
    assert last["start"] < last["end"] == this["start"] <= now < this["end"]
    assert last["last_day"] + timedelta(days=1) == this["first_day"]


@pytest.mark.parametrize(
    ("kind", "written"),
    [
        ("period", "01/02/2024"),
        ("period", "2024-02-30"),
        ("period", "2024-03..2024-02"),
        ("date", "2024-02"),
        ("integer", "1.5"),
        ("integer", "9" * 19),
        ("decimal", "1,250"),
        ("decimal", "nan"),
        ("boolean", "maybe"),
        ("text", "x" * 10_001),
    ],
)
def test_a_value_of_another_type_is_refused(kind, written):
    with pytest.raises(ValueError, match=f"its type is {kind}: write|ends before"):
        Parameter(type=kind).read(written, NOW)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("parameters: {p: {type: text, default: NO}}", "put the default in quotes"),
        ("parameters: {p: {type: period, default: last moon}}", "parameters > p: its type is period"),
        ("parameters: {p: {type: date}}, auto: true", "give each a default"),
    ],
)
def test_a_default_that_could_not_serve_is_an_error_in_the_file(tmp_path, more, cause):
    write_files(tmp_path, {"config/reports.yaml": f"reports: {{r: {{sql: SELECT $p, {more}}}}}"})
    with pytest.raises(ConfigError, match=cause):
        _ = Project(tmp_path).reports
