"""A report is not signed with a number that DuckDB rounded unasked."""

from decimal import Decimal

import pyarrow.parquet as pq

from karhutla_dq.client.reports import list_reports, run_report
from karhutla_dq.protocol.origins import BuildTable
from karhutla_dq_tests.warehouse.bank import refusal

CENTS = "(SELECT sum(1.50::DECIMAL(20, 2)) AS total FROM accounts WHERE id = 1)"
RATE = "0.043125::DECIMAL(24, 6)"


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


def test_a_table_is_not_built_with_a_rounded_rate_and_keeps_its_rows(bank):
    def build(total):
        sql = f"SELECT {total} AS figure FROM {CENTS} UNION ALL SELECT {RATE}"
        bank.edit({"config/tables.yaml": {"tables": {"warehouse.main.rates": {"sql": sql}}}})
        bank["loader"].call(BuildTable(table="warehouse.main.rates"))

    build("total::DECIMAL(38, 6)")
    assert "The SQL of warehouse.main.rates would round a number from 6 decimals to 2" in refusal(build, "total").reason
    kept = bank["loader"].query("FROM rates ORDER BY ALL").read_all()[0].to_pylist()
    assert kept == [Decimal("0.043125"), Decimal("1.5")]
