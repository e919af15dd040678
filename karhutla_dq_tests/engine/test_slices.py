"""Slices validated together, beside the same rows validated one slice at a time."""

from datetime import UTC, date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
import pytest

from karhutla_dq.engine.run import run_suite
from karhutla_dq.engine.slices import Slices
from karhutla_dq.errors import DataError
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.project.partitions import NamedBatch, Partition, Period
from karhutla_dq.readers.open import open_dataset
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq_tests.engine.drawing import draw_rule, draw_table
from karhutla_dq_tests.engine.test_conformance import agrees
from karhutla_dq_tests.engine.test_reference import EVEN
from karhutla_dq_tests.projects import rule, suite, write_files

PARTITION = Partition(column="AT", start="2011-01-01")
ROWS = rule("table_row_count_to_be_between", min_value=1)
QUERIES = [
    "SELECT * FROM {batch} WHERE i > 2",
    "SELECT g FROM {batch} GROUP BY g HAVING count(*) > 2",
    "SELECT count(*) FROM {batch} HAVING count(*) < 3",
    "SELECT i FROM {batch} WHERE i NOT IN (SELECT j FROM {batch})",
    "SELECT i FROM {batch} a WHERE NOT EXISTS (SELECT 1 FROM {batch} b WHERE b.j = a.i)",
    "SELECT i FROM {batch} WHERE y > (SELECT avg(y) FROM {batch})",
    "SELECT * FROM {batch} a FULL JOIN {batch} b ON a.i = b.j WHERE a.i IS NULL",
    "SELECT DISTINCT * FROM {batch}",
    "WITH seen AS (SELECT j FROM {batch}) SELECT range FROM range(4) EXCEPT SELECT j FROM seen",
    "SELECT * FROM {batch} QUALIFY lag(j) OVER () > j",
    "SELECT * FROM (SELECT j FROM {batch} LIMIT 2) WHERE j > 0",
    "SELECT g, count(*) FROM {batch} GROUP BY ROLLUP (g)",
    "SELECT * FROM {batch} WHERE CAST(s AS INTEGER) > 0",
    "SELECT nothing FROM {batch}",
]


def periods(*batches):
    return [period for batch in batches for period in PARTITION.periods(batch, date.max)]


def together(data, rules, slices, zone="UTC", queries=None):
    with open_dataset(data) as dataset:
        timeline = PARTITION.timeline(dataset.source.columns(dataset.relation), ZoneInfo(zone))
        if queries is not None:
            fetch = dataset.source.fetch
            dataset.source.fetch = lambda sql: queries.append(sql) or fetch(sql)
        return Slices(dataset, slices, timeline).run(load_suite(rules))


@pytest.mark.parametrize("seed", range(10))
def test_each_slice_gets_the_results_that_its_rows_get_alone(seed):
    random = Random(seed)
    table = draw_table(random, random.choice([6, 30, 80]))
    days = [random.choice([None, *(date(2024, 2, 26) + timedelta(n) for n in (0, 1, 2, 4, 5))]) for _ in table["i"]]
    table = table.append_column("at", pa.array(days, pa.date32()))
    custom = [rule("unexpected_rows_expectation", unexpected_rows_query=query) for query in QUERIES]
    rules = suite(*(draw_rule(random) for _ in range(40)), *custom)
    slices = periods("2024-03-02", "2024-02-27..2024-02-29", "2024-02..2024-04")
    for one, found in zip(slices, together(table, rules, slices), strict=True):
        with open_dataset(table.filter([bool(day) and one.first <= day < one.next.first for day in days])) as rows:
            alone = run_suite(rows, load_suite(rules), result_format=COUNTS_ONLY)
        assert found.rows == alone.rows
        for ours, theirs in zip(found.to_json_dict()["results"], alone.to_json_dict()["results"], strict=True):
            context = (one, ours, theirs)
            assert ours["success"] == theirs["success"], context
            assert ours["exception_info"].get("code") == theirs["exception_info"].get("code"), context
            assert agrees(ours["result"], theirs["result"]), context


def test_a_year_of_days_costs_no_more_queries_than_a_week():
    table = duckdb.sql(
        "SELECT DATE '2023-01-01' + (i % 365)::INT AS \"at\", i, (i * i % 97) / 7 AS x, 'k' || i % 3 AS s"
        " FROM range(8000) AS t(i)"
    ).to_arrow_table()
    rules = suite(
        ROWS,
        rule("column_values_to_be_unique", column="i"),
        rule("column_values_to_match_regex", column="s", regex="^k[01]"),
        rule("column_values_to_be_json_parseable", column="s"),
        rule("column_median_to_be_between", column="x", min_value=0),
        rule("column_stdev_to_be_between", column="x", min_value=0.1),
        rule("column_value_z_scores_to_be_less_than", column="x", threshold=3, double_sided=True),
        rule("column_distinct_values_to_equal_set", column="s", value_set=["k0", "k1", "k2"]),
        rule("unexpected_rows_expectation", unexpected_rows_query="SELECT * FROM {batch} WHERE x > 13"),
    )
    week, year = [], []
    together(table, rules, periods("2023-01-01..2023-01-07"), queries=week)
    found = together(table, rules, periods("2023-01-01..2023-12-31"), queries=year)
    assert len(year) == len(week) < 15
    assert sum(each.rows for each in found) == 8000


@pytest.mark.parametrize(
    ("zone", "batch"),
    [
        ("America/New_York", "2013-03-08..2013-11-05"),
        ("America/Sao_Paulo", "2017-10-13..2017-10-17"),  # the clocks skipped midnight
        ("Pacific/Apia", "2011-12-28..2012-01-02"),  # and here a whole day
        ("Asia/Kathmandu", "2013-01..2013-12"),
    ],
)
def test_days_are_those_of_the_time_zone_as_its_clocks_change(zone, batch):
    slices = periods(batch)
    start = datetime.combine(slices[0].first, datetime.min.time(), UTC) - timedelta(days=2)
    moments = [
        start + timedelta(minutes=15 * step) for step in range(96 * ((slices[-1].first - start.date()).days + 40))
    ]
    local = [Period.of(moment.astimezone(ZoneInfo(zone)).date(), slices[0].by) for moment in moments]
    expected = dict.fromkeys(slices, 0)
    for period in filter(expected.__contains__, local):
        expected[period] += 1
    table = pa.table({"at": moments})
    assert [each.rows for each in together(table, suite(ROWS), slices, zone)] == list(expected.values())
    assert together(table, suite(ROWS), slices[2:3], zone)[0].rows == expected[slices[2]]


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_NS"])
def test_a_time_with_no_zone_is_already_local(kind):
    values = "('2024-01-01 23:59:59'), ('2024-01-02 00:00:00'), ('2024-01-02 23:00:00'), (NULL)"
    table = duckdb.sql(f'SELECT v::TIMESTAMP::{kind} AS "at" FROM (VALUES {values}) AS t(v)').to_arrow_table()
    found = together(table, suite(ROWS), periods("2024-01-01..2024-01-03"), "Asia/Jakarta")
    assert [(each.rows, each.passed) for each in found] == [(1, True), (2, True), (0, False)]


def test_a_filter_is_a_slice_and_cannot_be_more_than_a_condition():
    table = pa.table({"at": [date(2024, 1, 1)] * 3, "n": [1, 2, 3]})
    rules = suite(rule("unexpected_rows_expectation", unexpected_rows_query="FROM {batch}"))
    (found,) = together(table, rules, [NamedBatch("big", "n > 1 -- a comment")])
    assert (found.rows, found.results[0].result) == (2, {"observed_value": 2})
    for condition in ("n > 1) OR (TRUE", "nope > 1", "n IN (FROM read_csv('x.csv'))"):
        with pytest.raises(DataError, match="The batch big"):
            together(table, rules, [NamedBatch("big", condition)])


def test_a_projects_own_expectation_sees_only_the_slice(tmp_path):
    write_files(tmp_path, {"even_by_slice.py": EVEN})
    rules = suite(ROWS, rule("column_values_to_be_even", column="n"))
    rules = load_suite(rules, modules=("even_by_slice",), root=tmp_path)
    table = pa.table({"at": [date(2024, 1, 1), date(2024, 1, 2)], "n": [2, 3]})
    assert [each.passed for each in together(table, rules, periods("2024-01-01..2024-01-02"))] == [True, False]
