"""The room that the kept inputs of 12 monthly reports take, on a table that grows by a day at a time."""

import tempfile
from datetime import date, timedelta
from pathlib import Path

import duckdb

from karhutla_dq import Client
from karhutla_dq.client.reperformance import reperform_report
from karhutla_dq.client.reports import run_report
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouses import start_warehouse

TABLE = "warehouse.main.payments"
DAY = """
SELECT {first} + i AS id, DATE '{day}' AS day, 'branch ' || hash(i, 1, '{day}') % 40 AS branch,
    'ID' || (1000000 + hash(i, 2, '{day}') % 500000) AS account,
    CAST(hash(i, 3, '{day}') % 10000000 / 100 AS DECIMAL(18, 2)) AS amount
FROM range({rows}) t(i)"""
MONTHLY = {
    "sql": "SELECT branch, sum(amount) AS total FROM payments WHERE day BETWEEN $month.first_day AND $month.last_day"
    " GROUP BY ALL",
    "parameters": {"month": {"type": "period"}},
    "keep_inputs": "2555d",
}
FILES = {
    "config/tables.yaml": {"tables": {TABLE: {"partition": {"column": "day", "start": "2023-01-01"}}}},
    "config/reports.yaml": {"reports": {"monthly": MONTHLY}},
    f"suites/{TABLE}.json": suite(rule("column_values_to_be_unique", column="id")),
}


def measure(folder, rows):
    """The bytes of the kept inputs, and those of the final table as one Parquet file under each compression."""
    warehouse = start_warehouse(folder / "project", FILES)
    try:
        loader, reporter, issued = warehouse.connect("loader"), warehouse.connect("reporter"), []
        loader.execute(f"CREATE TABLE payments AS {DAY.format(first=0, day='2023-01-01', rows=0)}")
        with Client(warehouse.root) as client:
            for number in range(365):
                day = date(2023, 1, 1) + timedelta(days=number)
                loader.execute(f"INSERT INTO payments {DAY.format(first=number * rows, day=day, rows=rows)}")
                if (day + timedelta(days=1)).day == 1:
                    assert client.validate(TABLE)
                    issued.append(run_report(reporter, "monthly", {"month": f"{day:%Y-%m}"}).report_id)
        assert all(reperform_report(warehouse.connect("operator"), "monthly", each) for each in (issued[0], issued[-1]))
        whole, sizes = duckdb.from_arrow(loader.query("FROM payments").read_all()), {}
    finally:
        warehouse.stop()
    for compression in ("snappy", "zstd"):
        whole.write_parquet(str(folder / "whole.parquet"), compression=compression)
        sizes[compression] = (folder / "whole.parquet").stat().st_size
    return sum(path.stat().st_size for path in (warehouse.project.state / "inputs").rglob("*") if path.is_file()), sizes


def run(scale):
    rows = max(int(20_000 * scale), 1)
    with tempfile.TemporaryDirectory() as folder:
        kept, sizes = measure(Path(folder), rows)
    print(f"\n### The inputs of 12 monthly reports, on {365 * rows:,} rows\n")
    print("| Kept, MB | The table as Parquet | MB | Kept, times that |\n|--:|---|--:|--:|")
    for compression, size in sizes.items():
        print(f"| {kept / 1e6:.2f} | {compression} | {size / 1e6:.2f} | {kept / size:.2f} |")
