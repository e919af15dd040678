"""A year of daily slices beside one validation of the whole table, publishing included, and a sensor's tick."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import workloads
from benchmarks.harness import here, race
from karhutla_dq.client.checkpoints import run_steps
from karhutla_dq.client.client import Client
from karhutla_dq.client.steps import Step
from karhutla_dq.names import TableName
from karhutla_dq_tests.projects import rule, run_command, suite
from karhutla_dq_tests.warehouses import start_warehouse

ORDERS = TableName.qualify("orders")
YEAR = "2026-01-01..2026-12-31"
TABLES = 200


def backfill(rows):
    workload = workloads.orders(rows, ("parquet",))
    files = {
        "config/tables.yaml": {"tables": {str(ORDERS): {"partition": {"column": "ordered_at", "start": "2026-01-01"}}}},
        "config/checkpoints/orders.yaml": {"validations": [{"table": str(ORDERS)}]},
        f"suites/{ORDERS}.json": json.loads((workload / "suite.json").read_text()),
    }
    with tempfile.TemporaryDirectory() as folder:
        warehouse = start_warehouse(folder, files)
        try:
            warehouse.connect("loader").ingest(ORDERS, pq.read_table(workload / "data.parquet"))
            with Client(folder) as client:
                timings = race(contenders(client))
        finally:
            warehouse.stop()
    print(
        f"\n### {rows:,} rows and 24 rules, by day\n\n| Seconds | Whole table | 365 days | Times |\n|---|--:|--:|--:|"
    )
    for way in ("the command", "in one process"):
        whole, days = timings[way, "whole"].seconds, timings[way, "days"].seconds
        print(f"| {way} | {whole:.2f} | {days:.2f} | {days / whole:.1f} |")


def contenders(client):
    def forget():
        """Or the whole table's metrics would be those of the last lap."""
        shutil.rmtree(client.project.state / "metrics", ignore_errors=True)

    def command(*arguments):
        done = run_command(*arguments, cwd=client.project.root)
        if done.returncode > 1:
            sys.exit(done.stdout + done.stderr)

    def step(batches, results):
        (result,) = run_steps(client, [Step(ORDERS, batches=batches)])
        assert len(result.verdicts) == results, result.errors

    return {
        ("the command", "whole"): here(lambda: command("validate", ORDERS), forget),
        ("the command", "days"): here(lambda: command("checkpoint", "run", "orders", "--batch", YEAR)),
        ("in one process", "whole"): here(lambda: step((), 1), forget),
        ("in one process", "days"): here(lambda: step((YEAR,), 365)),
    }


def tick(count):
    tables = [TableName.qualify(f"t{number}") for number in range(count)]
    rules = suite(*(rule("column_values_to_be_between", column="n", min_value=-bound) for bound in range(24)))
    with tempfile.TemporaryDirectory() as folder:
        warehouse = start_warehouse(Path(folder), {f"suites/{table}.json": rules for table in tables})
        try:
            loader, verifier = warehouse.connect("loader"), warehouse.connect("verifier")
            with Client(folder) as client:
                for table in tables:
                    loader.execute(f"CREATE TABLE {table.sql} AS SELECT 1 AS n")
                    client.validate(table)
            (timing,) = race({"tick": here(lambda: verifier.action("dq_tables_due", {}))}).values()
        finally:
            warehouse.stop()
    assert timing.answer == {"tables": []}
    print(f"\nA sensor's question, which of {count} tables are due: {timing.seconds:.3f} s")


def run(scale):
    backfill(int(5_000_000 * scale))
    tick(max(int(TABLES * scale), 2))
