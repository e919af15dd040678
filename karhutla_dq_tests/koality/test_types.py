import math
from datetime import date

import pytest

from karhutla_dq_tests.koality.configs import check, day, outcomes, results, where

SMALL = """CREATE TABLE t AS FROM (VALUES
    (1, 'a', 1.5, {'shop': {'id': 7}, 'x, y': 'p'}), (1, 'b', 2.5, {'shop': {'id': 7}, 'x, y': 'q'}),
    (2, 'b', NULL, {'shop': {'id': 8}, 'x, y': NULL}), (NULL, NULL, 5.0, NULL), (NULL, 'it''s', 3.0, NULL)
) v(id, code, price, "the order")"""
# Day 9 of March is yesterday. Day n has n rows, and day 7 has none.
DAYS = """CREATE TABLE t AS SELECT DATE '2026-03-01' + (n - 1)::INTEGER AS d, i AS v
    FROM range(1, 10) a(n), range(9) b(i) WHERE i < n AND n <> 7"""


@pytest.mark.parametrize(
    ("written", "metric", "value"),
    [
        (check("NullRatio", "id"), "id_null_ratio", 0.4),
        (check("RegexMatch", "code", regex_to_match=r"\pL's|a"), "code_regex_match_ratio", 0.4),
        (check("RegexMatch", "id", regex_to_match="^1$"), "id_regex_match_ratio", 0.4),
        (check("ValuesInSet", "code", value_set=["b", "it's"]), "code_values_in_set_ratio", 0.6),
        (check("ValuesInSet", "price", value_set=[1.5, 3, "5"]), "price_values_in_set_ratio", 0.6),
        (check("Duplicate", "id"), "id_duplicates", 3),
        (check("Count", "*"), "row_count", 5),
        (check("Count", "ID"), "ID_count", 3),
        (check("Count", "t.id", distinct=True), "id_distinct_count", 2),
        (check("Average", "price"), "price_avg", 3),
        (check("Min", "price"), "price_min", 1.5),
        (check("Max", "the order.shop.ID"), "ID_max", 8),
        (check("Count", '"the order"."x, y"'), "x, y_count", 2),
        (check("Occurrence", "id", max_or_min="max"), "id_occurrence_max", 2),
        (check("Occurrence", "code", max_or_min="min"), "code_occurrence_min", 1),
    ],
)
def test_each_type_gives_koalitys_metric_between_inclusive_thresholds(written, metric, value):
    limits = ({"lower_threshold": value, "upper_threshold": value}, {"lower_threshold": value + 1e-9})
    found = results(SMALL, *(written | each for each in limits), written | {"upper_threshold": value - 1e-9})
    assert {(each.metric, each.value) for each in found} == {(metric, value)}
    assert [each.status for each in found] == ["SUCCESS", "FAIL", "FAIL"]


def test_one_null_in_2500_rows_fails_a_limit_of_zero_and_is_shown():
    setup = "CREATE TABLE t AS SELECT nullif(i, 0) AS v FROM range(2500) r(i)"
    strict, loose = (check("NullRatio", "v", upper_threshold=limit) for limit in (0, 0.01))
    assert outcomes(setup, strict, loose) == [("FAIL", 0.0004), ("SUCCESS", 0.0)]


def test_nan_is_a_value_and_fails_the_statistics_that_it_spoils():
    setup = "CREATE TABLE t AS SELECT unnest([1, 'NaN'::DOUBLE]) AS v"
    found = outcomes(setup, check("NullRatio", "v"), check("Average", "v"), check("Max", "v", upper_threshold=2))
    assert found == [("SUCCESS", 0), ("FAIL", None), ("FAIL", None)]


def test_the_extremes_of_a_date_column_compare_with_dates():
    limits = ({}, {"lower_threshold": "2026-03-09"}, {"lower_threshold": "2026-03-10"}, {"lower_threshold": 1})
    found = outcomes(DAYS, *(check("Max", "d", **each) for each in limits))
    last = date(2026, 3, 9)
    assert found == [("SUCCESS", last), ("SUCCESS", last), ("FAIL", last), ("ERROR", None)]


def test_a_slice_with_no_data_fails_and_says_so_even_if_no_rows_are_allowed():
    kinds = [
        check("Count", "*", upper_threshold=0),
        check("RollingValuesInSet", "v", value_set=[1], filters=where("v", ">", 99)),
        check("RelCountChange", "v", rolling_days=3),
        check("IqrOutlier", "v", interval_days=3, how="both", iqr_factor=2),
        check("Duplicate", "v", monitor_only=True),
    ]
    found = results(DAYS, *kinds, filters=day("2026-03-07"))
    assert {(each.metric, each.status, each.message) for each in found} == {
        ("data_exists", "FAIL", "No data in t on 2026-03-07 for: ALL")
    }
    assert [each.blocks for each in found] == [True, True, True, True, False]


def test_a_missing_column_or_table_fails_its_own_checks_only():
    found = results(
        SMALL, check("Min", "prise"), check("Min", "the order.shp"), check("Count", table="u"), check("Count")
    )
    assert [(each.status, each.metric) for each in found] == [
        ("ERROR", "prise_min"),
        ("ERROR", "shp_min"),
        ("FAIL", "table_exists"),
        ("SUCCESS", "row_count"),
    ]
    assert "Did you mean 'price'?" in found[0].message and "Did you mean 'shop'?" in found[1].message
    assert "No table u" in found[2].message


def test_the_rolling_window_is_the_day_and_the_14_before_it():
    rolling = [check("RollingValuesInSet", "v", value_set=[0], filters=day(f"2026-03-{n}")) for n in (15, 16, 23, 24)]
    found = results(DAYS, *rolling)
    assert [each.value for each in found] == [8 / 38, 7 / 37, 1 / 9, None]
    assert (found[-1].status, found[-1].metric) == ("FAIL", "v_rolling_values_in_set_ratio")


def test_a_count_change_skips_absent_days_and_works_on_rows():
    exact = check("RelCountChange", "*", rolling_days=3, upper_threshold=0.2, filters=day("2026-03-06", operator=">"))
    found = results(
        DAYS,
        check("RelCountChange", "*", rolling_days=3, filters=day()),
        check("RelCountChange", "d", rolling_days=3, filters=day()),
        exact | {"rolling_days": 1},
        check("RelCountChange", "v", rolling_days=1, filters=day("2026-03-08")),
    )
    assert [(each.status, each.value) for each in found] == [
        ("SUCCESS", 0.286),
        ("SUCCESS", 0),
        ("SUCCESS", 0.2),
        ("FAIL", None),
    ]
    assert found[0].metric == "row_count_change" and "no data in the 1 days before" in found[-1].message


@pytest.mark.parametrize(
    ("planted", "how", "expected"),
    [
        (99999, "both", ("FAIL", 99999, (-1.0, 7.0))),
        (99999, "lower", ("SUCCESS", 3, (-1.0, math.inf))),
        (-2, "both", ("FAIL", -2, (-1.0, 7.0))),
        (-2, "upper", ("SUCCESS", 3, (-math.inf, 7.0))),
        (7, "both", ("SUCCESS", 7, (-1.0, 7.0))),
    ],
)
def test_every_row_of_the_day_is_judged_against_the_fences(planted, how, expected):
    history = "SELECT DATE '2026-03-03' + i::INTEGER AS d, i AS v FROM range(1, 6) r(i)"
    setup = f"CREATE TABLE t AS {history} UNION ALL SELECT '2026-03-09', unnest([3, NULL, {planted}])"
    outlier = check("IqrOutlier", "v", interval_days=5, how=how, iqr_factor=1.5, upper_threshold=-5, filters=day())
    (found,) = results(setup, outlier)
    assert (found.status, found.value, found.limits) == expected


def test_an_outlier_check_with_no_history_fails_unless_it_only_monitors():
    outlier = check("IqrOutlier", "v", interval_days=5, how="both", iqr_factor=1.5, filters=day("2026-03-01"))
    assert outcomes(DAYS, outlier, outlier | {"monitor_only": True}) == [("FAIL", 0), ("MONITOR_ONLY", 0)]


JOINED = """CREATE TABLE t AS FROM (VALUES ('S1', 1), ('S1', 2), ('S1', NULL), ('S1', 3), ('S2', 1)) v(shop, sku);
    CREATE SCHEMA s; CREATE TABLE s.r AS
    FROM (VALUES ('S1', 1, true), ('S1', 1, true), ('S1', 2, false), ('S1', NULL, true), ('S3', 3, true))
    v(shop, id, live)"""
MATCH = check("MatchRate", "x", left_table="t", right_table="s.r", join_columns_left=["sku"], join_columns_right=["id"])


def test_a_match_rate_filters_both_sides_and_counts_each_left_row_once():
    shop = {"shop": {"column": "shop", "value": "S1", "type": "identifier"}}
    found = results(
        JOINED,
        MATCH,
        MATCH | {"filters": shop},
        MATCH | {"filters": shop, "filters_right": where("live", "=", True), "filters_left": where("sku", "<", 3)},
        MATCH | {"filters": shop, "filters_right": {"shop": {"column": "shop", "value": "S3"}}},
        MATCH | {"join_columns_left": ["shop", "sku"], "join_columns_right": ["shop", "id"]},
    )
    assert [each.value for each in found] == [0.8, 0.5, 0.5, 0.25, 0.4]
    assert {(each.table, each.metric) for each in found} == {("t_JOIN_s.r", "x_matchrate")}


def test_a_match_rate_names_the_side_that_has_no_data():
    sides = [MATCH | {"filters": where("shop", "=", shop)} for shop in ("S2", "S3", "S4")]
    found = results(JOINED, *sides, MATCH | {"right_table": "gone"})
    assert [(each.metric, each.table) for each in found] == [
        ("data_exists", "s.r"),
        ("data_exists", "t"),
        ("data_exists", "t"),
        ("table_exists", "gone"),
    ]
