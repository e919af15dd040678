"""Splitting a table and validating its valid part: the first time, after an append, and after other changes."""

import json
import shutil
import tempfile
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import RUNS, Timing, here, race, show
from karhutla_dq.client.client import Client
from karhutla_dq.client.local import stop_server
from karhutla_dq.project.project import Project

TABLE = "warehouse.main.orders"
OURS = "first split"


def run(scale):
    workload = workloads.orders(5_000_000 * scale)
    with tempfile.TemporaryDirectory(dir=workload) as folder:
        project = Project(folder)
        for name in ("config", "suites", ".karhutla"):
            Path(folder, name).mkdir()
        Path(folder, "config/tables.yaml").write_text(json.dumps({"tables": {TABLE: {"quarantine": {}}}}))
        shutil.copy(workload / "suite.json", Path(folder, "suites", f"{TABLE}.json"))
        shutil.copy(workload / "data.duckdb", project.state / "warehouse.duckdb")
        try:
            with Client(project) as client:
                usual, others = contenders(client)
                timings = race(usual, min(RUNS, 3))
                once = race(others, 1)
        finally:
            stop_server(project)
    budget = Timing(2 * once["validation"].seconds + once["plain copy"].seconds)
    seconds = [timing.seconds for timing in timings.values()]
    reply = timings[OURS].answer
    title = f"Splitting {reply['rows']:,} rows by 19 rules, which set {reply['quarantined']:,} aside"
    show(title, timings | once | {"budget: 2 x validation + plain copy": budget}, ours=OURS)
    print(f"\nAfter the append, both steps take {sum(seconds[2:]) / sum(seconds[:2]):.0%} of the first time.")


def contenders(client):
    loader = client.connection("loader")

    def split():
        return loader.action("dq_split", {"table": TABLE})

    def write(*statements):
        return lambda: loader.execute("; ".join(statements))

    def afresh(table):
        """With nothing remembered of the last validation."""
        return here(lambda: client.validate(table), lambda: shutil.rmtree(client.project.state / "metrics", True))

    def reload(change):
        return write(f"CREATE OR REPLACE TABLE orders AS FROM orders {change}")

    # Each lap starts from the same rows.
    loader.execute("CREATE TABLE original AS FROM orders")
    drops = (f"DROP TABLE IF EXISTS orders_{part}" for part in ("tagged", "valid", "quarantine"))
    start = write(*drops, "CREATE OR REPLACE TABLE orders AS FROM original")
    fresh = """SELECT * REPLACE (order_id + 2000000000 AS order_id, reverse(nik) AS nik)
               FROM orders LIMIT (SELECT count(*) // 100 FROM orders)"""
    usual = {
        OURS: here(split, start),
        "first validation of orders_valid": afresh(f"{TABLE}_valid"),
        "split after 1% more rows": here(split, write(f"INSERT INTO orders {fresh}")),
        "validation of orders_valid after that": here(lambda: client.validate(f"{TABLE}_valid")),
    }
    return usual, {
        "validation": afresh(TABLE),
        "plain copy": here(write("CREATE TABLE twin AS FROM orders"), write("DROP TABLE IF EXISTS twin")),
        "split after every row has moved up": here(split, reload("OFFSET 100")),
        # No row of the valid table can then stay where it is.
        "split after a shuffle": here(split, reload("ORDER BY random()")),
    }
