"""Snapshot, validate and publish: the first time, after an append, and with nothing changed. Then the gate."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import workloads
from benchmarks.contenders import gx_on
from benchmarks.harness import RUNS, here, race, show
from benchmarks.validation import contender
from karhutla_dq import Client
from karhutla_dq.client.local import stop_server
from karhutla_dq.names import TableName

ORDERS = TableName.parse("warehouse.main.orders")


@contextmanager
def served(workload):
    """A project whose warehouse holds the workload's table, and its client."""
    with tempfile.TemporaryDirectory() as folder:
        for part in ("suites", "config"):
            (Path(folder) / part).mkdir()
        shutil.copy(workload / "suite.json", Path(folder) / f"suites/{ORDERS}.json")
        (Path(folder) / "config/project.yaml").write_text("idle_timeout: 1h")
        (Path(folder) / "config/reports.yaml").write_text("reports: {total: {sql: SELECT count(*) FROM orders}}")
        with Client(folder) as client:
            try:
                client.connection("loader").ingest(ORDERS, _rows(workload))
                yield client
            finally:
                stop_server(client.project)


def _rows(workload):
    import pyarrow as pa

    file = pq.ParquetFile(workload / "data.parquet")
    return pa.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches(122_880))


def _validation(client):
    verification = client.validate(ORDERS)
    assert not any(result.error for result in verification.published[0].validation.results)
    return verification.published[0].validation.rows


def _through_gx(client, suite):
    connection = client.connection("verifier")
    snapshot = connection.action("dq_snapshot", {"table": str(ORDERS)})
    result = gx_on(connection.query(f"SELECT * FROM {ORDERS}").read_all().to_pandas(), suite).to_json_dict()
    connection.action("dq_publish", {"table": str(ORDERS), "snapshot_id": snapshot["snapshot_id"], "result": result})


def run(scale):
    import great_expectations  # noqa: F401  (imports are not timed)

    rows = int(5_000_000 * scale)
    workload = workloads.orders(rows)
    suite = json.loads((workload / "suite.json").read_text())
    # The same kind of rows under new keys, but for the few that the generator repeats.
    fresh = "order_id + 1000000007::BIGINT * {0} AS order_id, substr(nik, 2) || {0} % 10 AS nik"
    with served(workload) as client:
        laps = iter(range(1, 1000))

        def forget():
            shutil.rmtree(client.project.state / "metrics", ignore_errors=True)

        def append():
            new = f"SELECT * REPLACE ({fresh.format(next(laps))}) FROM orders LIMIT {rows // 100}"
            client.connection("loader").execute(f"INSERT INTO orders {new}")

        local = {
            "karhutla-dq, from a DuckDB file": contender("karhutla", "duckdb", workload),
            "Pointblank, from Parquet": contender("pointblank", "parquet", workload),
            "dataframely, from Parquet": contender("dataframely", "parquet", workload),
        }
        first = {
            "karhutla-dq": here(lambda: _validation(client), forget),
            "karhutla-dq, with nothing changed": here(lambda: _validation(client)),
        }
        timings = race(first | local, min(RUNS, 3))
        slowest = race({"SELECT *, pandas and GX (one run)": here(lambda: _through_gx(client, suite))}, 1)
        show(f"{rows:,} rows through the warehouse", timings | slowest)
        again = {"karhutla-dq": here(lambda: _validation(client), append)}
        show("Again, after appending 1% of the rows", race(again) | {peer: timings[peer] for peer in list(local)[1:]})
