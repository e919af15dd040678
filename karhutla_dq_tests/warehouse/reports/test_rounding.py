"""A report is not signed with a number that DuckDB rounded unasked."""

from decimal import Decimal

import pyarrow.parquet as pq
import pytest

from karhutla_dq.client.reports import list_reports, run_report
from karhutla_dq.protocol.origins import BuildTable
from karhutla_dq_tests.warehouse.bank import BRANCHES, refusal

CENTS = "(SELECT sum(1.50::DECIMAL(20, 2)) AS total FROM accounts WHERE id = 1)"
RATE = "0.043125::DECIMAL(24, 6)"
RATES = f"(SELECT {RATE} AS rate_of_interest)"


def figures(bank, sql, **more):
    bank.report(sql=sql, **more)
    folder = bank.archive / run_report(bank["reporter"], "totals", {}).location
    return pq.read_table(folder / "result.parquet")[0].to_pylist()


def test_a_rate_beside_a_sum_is_refused_until_one_type_holds_both(bank):
    bank.publish()
    for sql in (
        f"FROM {CENTS} UNION ALL SELECT {RATE}",
        f"SELECT CASE WHEN total > 9 THEN total ELSE 0.005 END FROM {CENTS}",
        f"SELECT coalesce(nullif(total, 1.5), {RATE}) FROM {CENTS}",
        f"SELECT total::DECIMAL(38, 2) FROM {CENTS} UNION ALL SELECT {RATE}",
        f"SELECT if(total > 9, total::DECIMAL(38, 2), t.rate_of_interest) FROM {CENTS}, {RATES} AS t",
    ):
        assert "would round a number" in refusal(figures, bank, sql).reason
    assert not list_reports(bank["reporter"])
    mended = f"SELECT total::DECIMAL(38, 6) FROM {CENTS} UNION ALL SELECT {RATE}"
    assert figures(bank, mended) == [Decimal("1.5"), Decimal("0.043125")]


def test_arithmetic_comparisons_and_rounding_that_was_asked_for_are_signed(bank):
    bank.publish()
    for figure, value in {
        f"total + {RATE}": "1.543125",
        f"round(total * {RATE}, 2)": "0.06",
        f"(total * {RATE})::DECIMAL(38, 2)": "0.06",
        "coalesce(total, 0.000)": "1.5",
        f"CASE WHEN total > 1.499 AND total <> {RATE} AND total BETWEEN 0.001 AND 1.501 THEN total END": "1.5",
    }.items():
        assert figures(bank, f"SELECT {figure} FROM {CENTS}") == [Decimal(value)]


def test_a_cast_that_was_asked_for_is_known_wherever_it_is_written(bank):
    bank.write(f"CREATE OR REPLACE VIEW rounded AS SELECT rate_of_interest::DECIMAL(38, 2) AS r FROM branches, {RATES}")
    bank.publish(table=BRANCHES)
    rows = f"warehouse.main.branches, {RATES}"
    for sql in (
        "SELECT max(r) FROM rounded",
        f"/* € 漢字 */ SELECT max(rate_of_interest::DECIMAL(38, 2)) FROM {rows}",
        f"SELECT DISTINCT try_cast (rate_of_interest AS NUMERIC(38,2)) AS r FROM branches, {RATES} WHERE r > 0",
        f"SELECT DISTINCT (rate_of_interest * 1.0)::DECIMAL(38, 2) AS r FROM {rows} WHERE r > 0",
        f"SELECT north FROM (PIVOT (FROM {rows}) ON code USING sum(rate_of_interest::DECIMAL(38, 2)))",
        f"SELECT (SELECT rate_of_interest::DECIMAL(38, 2)) FROM {rows} GROUP BY ALL",
    ):
        assert figures(bank, sql) == [Decimal("0.04")]


def test_a_table_is_not_built_with_a_rounded_rate_and_keeps_its_rows(bank):
    def build(total):
        sql = f"SELECT {total} AS figure FROM {CENTS} UNION ALL SELECT {RATE}"
        bank.edit({"config/tables.yaml": {"tables": {"warehouse.main.rates": {"sql": sql}}}})
        bank["loader"].call(BuildTable(table="warehouse.main.rates"))

    build("total::DECIMAL(38, 6)")
    assert "The SQL of warehouse.main.rates would round a number from 6 decimals to 2" in refusal(build, "total").reason
    kept = bank["loader"].query("FROM rates ORDER BY ALL").read_all()[0].to_pylist()
    assert kept == [Decimal("0.043125"), Decimal("1.5")]


@pytest.mark.parametrize("on", ["'paid'", "7", "DATE '2024-01-31'"])
def test_a_pivot_that_lists_no_values_is_checked_with_the_columns_that_it_has(bank, on):
    bank.publish(table=BRANCHES)
    cents = "(SELECT sum(1.50::DECIMAL(20, 2)) AS total FROM (FROM branches LIMIT 1))"
    column = '"' + on.removeprefix("DATE ").strip("'") + '"'

    def pivot(rows):
        return f"(PIVOT (SELECT {on} AS kind, total FROM ({rows})) ON kind USING sum(total))"

    def build(sql):
        bank.edit({"config/tables.yaml": {"tables": {"warehouse.main.wide": {"sql": sql}}}})
        bank["loader"].call(BuildTable(table="warehouse.main.wide"))

    sound = f"SELECT {column} FROM {pivot(f'FROM {cents}')}"
    assert figures(bank, sound) == [Decimal("1.5")]
    build(sound)
    for sql in (f"FROM {pivot(f'FROM {cents} UNION ALL SELECT {RATE}')}", f"{sound} UNION ALL SELECT {RATE}"):
        assert "would round a number" in refusal(figures, bank, sql).reason
        assert "would round a number" in refusal(build, sql).reason
