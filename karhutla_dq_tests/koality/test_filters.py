import random
from datetime import date, timedelta

import duckdb
import pytest

from karhutla_dq.engine import run
from karhutla_dq_tests.koality.configs import check, day, outcomes, results, where

ROWS = """CREATE TABLE t AS SELECT
    nullif(i % 7, 6)::INTEGER AS n, nullif(i % 5, 4) / 2 AS x, ['a', 'b''c', '007', NULL][i % 4 + 1] AS s,
    i % 3 = 0 AS b,
    TIMESTAMP '2026-03-06' + to_hours(nullif(i, 50)) AS ts, ts::DATE AS d, ts::VARCHAR AS text, ts::TIMESTAMPTZ AS tz
FROM range(120) r(i)"""


def counts(*filters, setup=ROWS):
    return [value or 0 for _, value in outcomes(setup, *(check("Count", filters=each) for each in filters))]


def in_sql(*conditions):
    connection = duckdb.connect().execute(f"SET TimeZone = 'UTC'; {ROWS}")
    return [connection.execute(f"SELECT count(*) FROM t WHERE {each}").fetchone()[0] for each in conditions]


def test_every_operator_selects_what_sql_does():
    cases = {}
    for column, value, spelt in [
        ("n", 2, "2"),
        ("n", "02", "2"),
        ("n", 2.5, "2.5"),
        ("x", 0.5, "0.5"),
        ("s", "b'c", "'b''c'"),
    ]:
        for operator in ("=", "!=", "<", "<=", ">", ">="):
            cases[f"{column} {operator} {spelt} /* {value!r} */"] = where(column, operator, value)
        for operator in ("IN", "not in"):
            cases[f"{column} {operator} ({spelt})"] = where(column, operator, [value])
    cases |= {f"s {operator} '_''%'": where("s", operator, "_'%") for operator in ("LIKE", "NOT LIKE")}
    cases |= {"s IS NULL": where("s", "=", None), "s IS NOT NULL": where("s", "!=", None)}
    cases |= {"b": where("b", "=", True), "NOT b": where("b", "=", "false"), "s = '007'": where("s", "=", 7)}
    cases |= {"ts <= '2026-03-08'": where("ts", "<=", "today-2", parse_as_date=True)}
    assert counts(*cases.values()) == in_sql(*cases)


@pytest.mark.parametrize("column", ["ts", "d", "text", "tz"])
def test_a_date_filter_compares_whole_days_on_any_column(column):
    cases = {
        f"d {sign} '2026-03-08'": day(20260308, column, operator=sign) for sign in ("=", "!=", "<", "<=", ">", ">=")
    }
    for word in ("IN", "NOT IN"):
        cases[f"d {word} ('2026-03-06', '2026-03-09')"] = day(["2026-03-06", "yesterday"], column, operator=word)
    cases |= {"d IS NULL": day(None, column), "d IS NOT NULL": day("9999-12-31", column, operator="<=")}
    assert counts(*cases.values()) == in_sql(*cases)


def test_relative_dates_count_from_today():
    written = {"today": 10, "YESTERDAY": 9, "Tomorrow": 11, "today-2": 8, "yesterday+1": 10, "tomorrow - 3": 8}
    found = results(ROWS, *(check("Count", filters=day(each)) for each in written), check("Count"))
    assert [each.day for each in found] == [date(2026, 3, n) for n in (*written.values(), 10)]


def test_an_instants_day_follows_the_zone_that_the_setup_sets():
    first = day("2026-03-06", "tz")
    assert counts(first) + counts(first, setup=f"{ROWS}; SET TimeZone = 'Asia/Jakarta'") == [24, 17]


def test_values_and_names_stay_text():
    odd = "x'); DROP TABLE t; --{0}"
    setup = 'CREATE TABLE t AS SELECT $$x\'); DROP TABLE t; --{0}$$ AS "a ""b"" {}" UNION ALL SELECT \'y\''
    name = 'a "b" {}'
    found = outcomes(
        setup,
        *(check("Count", filters=where(name, "=", value, type="identifier")) for value in (odd, "y")),
        check("ValuesInSet", name, value_set=[odd]),
        check("Count", filters=where("1=1 OR 1", "=", 1)),
        check("Count", table="t WHERE true"),
        check("Count"),
    )
    assert [value for _, value in found] == [1, 1, 0.5, None, None, 2]


def test_a_value_that_the_column_cannot_hold_is_an_error_not_a_wider_slice():
    wrong = [where("n", "!=", "two"), where("d", "NOT IN", [5]), where("s", ">", 5), day(column="n")]
    assert [status for status, _ in outcomes(ROWS, *(check("Count", filters=each) for each in wrong))] == ["ERROR"] * 4


SHOPS = """CREATE TABLE t AS SELECT 'S' || i % 5 AS shop, (i % 5)::INTEGER AS branch,
    DATE '2026-03-01' + (hash(i, 1) % 10)::INTEGER AS d, nullif(hash(i, 2) % 40, 0)::INTEGER AS v,
    if(i % 5 = 3, 'many', '1') AS text FROM range(600) r(i) WHERE NOT (i % 5 = 2 AND d = '2026-03-09');
    CREATE TABLE r AS SELECT shop, branch, d, v + 1 AS v FROM t WHERE branch <> 1"""
EVERY_TYPE = [
    check("NullRatio", "v"),
    check("RegexMatch", "v", regex_to_match="1"),
    check("ValuesInSet", "v", value_set=[1, 2, 3]),
    check("RollingValuesInSet", "v", value_set=[1, 2, 3]),
    check("Duplicate", "v"),
    check("Count", "v", distinct=True),
    *(check(kind, "v") for kind in ("Count", "Average", "Min", "Max")),
    check("Average", "text"),
    check("Occurrence", "v", max_or_min="min"),
    check("MatchRate", "v", left_table="t", right_table="r", join_columns=["v"]),
    check("RelCountChange", "v", rolling_days=4),
    check("IqrOutlier", "v", interval_days=6, how="both", iqr_factor=1.5),
]


def of_shop(written, column, value, when="yesterday"):
    return written | {"filters": day(when) | where(column, "=", value, type="identifier")}


@pytest.mark.parametrize("seed", range(3))
def test_shops_that_are_measured_together_get_the_results_that_each_gets_alone(seed, monkeypatch):
    draw = random.Random(seed)
    column, spell = [("shop", "S{}".format), ("branch", int), ("branch", str)][seed]
    checks = [
        of_shop(written, column, spell(shop), date(2026, 3, 9) - timedelta(draw.random() < 0.2))
        for shop in range(6)
        for written in EVERY_TYPE
        if seed == 0 or draw.random() < 0.7
    ]
    together = [each.columns() for each in results(SHOPS, *checks)]
    monkeypatch.setattr(run, "measure_by_filter_value", lambda measure, _, metrics: measure(metrics))
    assert together == [each.columns() for each in results(SHOPS, *checks)]
    assert {"SUCCESS", "FAIL"} <= {each["RESULT"] for each in together}


def test_more_shops_cost_no_more_queries():
    def queries(shops):
        seen = []
        kinds = [each for each in EVERY_TYPE if each["check_column"] == "v" and "how" not in each]
        results(SHOPS, *(of_shop(each, "shop", shop) for shop in shops for each in kinds), show=seen.append)
        return len(seen)

    assert queries(["S0", "S3", "S4"]) == queries(["S0", "S3"]) < 10


def test_a_day_written_with_a_short_year_does_not_slip_out_of_the_slice():
    setup = "CREATE TABLE t AS FROM (VALUES ('2026-03-09', 1), ('09-03-26', NULL)) AS v(d, n)"
    assert outcomes(setup, check("NullRatio", "n", upper_threshold=0), filters=day()) == [("ERROR", None)]
