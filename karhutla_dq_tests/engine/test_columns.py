"""Columns and arguments that random tables do not reach."""

import logging
import math
from datetime import date

import duckdb
import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq.engine import plan
from karhutla_dq_tests.projects import rule, run_command, suite, write_files


def results(data, *rules, **options):
    return karhutla_dq.validate(data, suite(*rules), **options).results


def unexpected(data, *rules, **options):
    return [each.result["unexpected_count"] for each in results(data, *rules, **options)]


@pytest.fixture
def csv(tmp_path):
    def write(text):
        (tmp_path / "t.csv").write_text(text)
        return tmp_path / "t.csv"

    return write


def test_a_text_rule_does_not_change_what_a_bound_on_its_column_means(csv, caplog):
    path = csv("Export\nopened;closed;amount\n31/01/2024;15/02/2024;1.500\n20/01/2024;13/01/2024;2,50\n")
    with caplog.at_level(logging.WARNING):
        counts = unexpected(
            path,
            rule("column_values_to_match_regex", column="amount", regex=r",\d\d$"),
            rule("column_values_to_be_between", column="amount", max_value=10),
            rule("column_values_to_match_strftime_format", column="opened", strftime_format="%d/%m/%Y"),
            rule("column_value_lengths_to_equal", column="CLOSED", value=10),
            rule("column_pair_values_a_to_be_greater_than_b", column_A="opened", column_B="closed"),
            rule("column_values_to_be_null", column="amount", row_condition="opened > '2024-01-25'"),
            read={"decimal": ","},
        )
    assert counts == [1, 1, 0, 0, 1, 1]
    assert caplog.text.count("as a title") == 1


def test_a_set_finds_the_values_of_a_file_as_written_and_as_parsed(csv):
    rules = [
        rule("column_values_to_not_be_in_set", column="day", value_set=[day]) for day in ("31/12/1999", "1999-12-31")
    ]
    assert unexpected(csv("day,n\n31/12/1999,1\n25/01/2024,2\n"), *rules) == [1, 1]


def test_the_dates_in_a_file_are_text_too_and_a_type_rule_does_not_respell_them(csv):
    path = csv("day,n\n2024/01/31,1\n")
    iso = rule("column_values_to_match_regex", column="day", regex=r"^\d{4}-")
    for name, fits in (("str", True), ("date", True), ("int", False)):
        typed = rule("column_values_to_be_of_type", column="day", type_=name)
        assert [each.success for each in results(path, typed, iso)] == [fits, False]
        assert results(path, typed)[0].success == fits
    assert not results(path, rule("column_values_to_be_of_type", column="n", type_="str"))[0].success


def test_offsets_still_count_beside_a_bad_value(csv):
    path = csv("at,n\n2024-01-01T09:00:00+07:00,1\n2024-01-01T09:00:00Z,1\noops,1\n")
    (result,) = results(path, rule("column_values_to_be_between", column="at", min_value="2024-01-01T03:00:00Z"))
    assert result.result["partial_unexpected_list"] == ["2024-01-01T09:00:00+07:00", "oops"]


@pytest.mark.parametrize(
    "setup",
    [
        "CREATE TABLE t (code VARCHAR COLLATE NOCASE); INSERT INTO t VALUES ('a'), ('A')",
        "CREATE VIEW t AS SELECT unnest(['a', 'A']) COLLATE NOCASE AS code",
        "SET default_collation = 'nocase'; CREATE TABLE t AS SELECT unnest(['a', 'A']) AS code",
    ],
)
def test_a_collation_lets_no_value_pass_for_another(monkeypatch, setup):
    monkeypatch.setattr(plan, "MEDIUM", 0)
    rules = (
        rule("column_values_to_be_in_set", column="code", value_set=["a"]),
        rule("column_values_to_match_regex", column="code", regex="a(?!b)"),
        rule("column_values_to_be_unique", column="code"),
    )
    assert unexpected(duckdb.connect().execute(setup), *rules) == [1, 1, 0]


@pytest.mark.parametrize("values", [[1, 2, math.inf], [1, 2, math.inf, -math.inf]])
def test_a_column_with_an_infinity_has_no_deviation_to_pass_by(values):
    deviation, *by_row = results(
        pa.table({"x": values}),
        rule("column_stdev_to_be_between", column="x", min_value=0),
        rule("column_value_z_scores_to_be_less_than", column="x", threshold=3, double_sided=True),
        rule("column_values_to_not_be_outliers", column="x", method="std"),
    )
    assert (deviation.success, deviation.result) == (False, {"observed_value": None})
    assert all("infinite" in each.error.message for each in by_row)


def test_the_length_of_a_blob_is_its_bytes():
    assert unexpected(pa.table({"b": [b"\0\1", b"a"]}), rule("column_value_lengths_to_equal", column="b", value=2)) == [
        1
    ]


@pytest.mark.parametrize("size", [10, 100, 5000])
def test_a_set_of_pairs_of_any_length_keeps_its_pairs_apart(size):
    table = pa.table({"a": [1, 11, 1, 2, None, 3], "b": ["11", "1", "1", None, "x", "y"]})
    pairs = [[1, "11"], [2, None], [3.0, "y"], ["1", "1"], *([100 + n, "x"] for n in range(size))]
    (result,) = results(
        table, rule("column_pair_values_to_be_in_set", column_A="a", column_B="b", value_pairs_set=pairs)
    )
    assert result.result["partial_unexpected_list"] == [[11, "1"], [1, "1"], [None, "x"]]


@pytest.mark.parametrize(
    "condition", ["s.isna() == False", "s.notna() != True", "(n > 1) == False", "-n < 0", "abs(n) > 1", "n.abs() == 2"]
)
def test_a_condition_keeps_the_rows_that_pandas_keeps(condition):
    table = pa.table({"n": [-2, 1, 2, None, 5], "s": ["a", None, "b", "c", "d"]})
    (result,) = results(table, rule("table_row_count_to_be_between", row_condition=condition))
    assert result.result["observed_value"] == len(table.to_pandas().query(condition, engine="python"))


def test_mostly_on_a_statistic_loads_only_where_it_asks_for_nothing():
    table = pa.table({"n": [1]})
    assert results(table, rule("column_max_to_be_between", column="n", max_value=1, mostly=1.0))[0].success
    with pytest.raises(karhutla_dq.SuiteError, match="mostly"):
        results(table, rule("column_max_to_be_between", column="n", max_value=1, mostly=0.9))


def test_explain_reads_a_file_as_validate_does(tmp_path):
    written = rule("column_values_to_match_regex", column="day", regex="^31/")
    parsed = rule("column_values_to_be_between", column="day", min_value="2024-01-01")
    write_files(tmp_path, {"t.csv": "day,n\n31/01/2024,1\n25/01/2024,2\n", "s.json": suite(written, parsed)})
    done = run_command("explain", "t.csv", "--suite", "s.json", "--export", "out.csv", cwd=tmp_path)
    assert (done.returncode, "1 of 2 rules fail" in done.stdout) == (1, True), done.stderr
    assert "25/01/2024" in (tmp_path / "out.csv").read_text()


def test_conditions_and_custom_sql_each_see_a_file_as_they_need_it(csv):
    by_text, by_day, by_sql = results(
        csv("day,n\n31/01/2024,\n25/02/2024,\n"),
        rule("column_values_to_not_be_null", column="n", row_condition="day.str.startswith('31/')"),
        rule("column_values_to_not_be_null", column="n", row_condition="day > '2024-02-01'"),
        rule("unexpected_rows_expectation", unexpected_rows_query="FROM {batch} WHERE day < '2024-02-01'"),
    )
    assert (
        by_text.result["unexpected_count"] == by_day.result["unexpected_count"] == by_sql.result["observed_value"] == 1
    )


def test_a_date_that_is_not_in_iso_form_is_an_error_rather_than_no_match():
    for result in results(
        pa.table({"day": [date(2020, 1, 4)]}),
        rule("column_values_to_be_null", column="day", row_condition="day == '1/4/2020'"),
        rule("column_values_to_not_be_in_set", column="day", value_set=["2020/01/04"]),
    ):
        assert "ISO form" in result.error.message
