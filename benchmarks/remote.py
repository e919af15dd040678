"""The orders workload on PostgreSQL and Spark, beside GX's own back ends on the same server, at two sizes.
Then the memory that a copy from SQLite takes.

It needs what .ci/services installs. As a worker: python -m benchmarks.remote CONTENDER URL TABLE SUITE
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import environment, in_process, race, report, show

ROWS = (1_500_000, 150_000)  # the larger first: until a JVM has compiled itself, a small table times only that


def run(scale):
    import pyarrow.parquet as pq

    from benchmarks.workloads import orders
    from karhutla_dq_tests.backends.servers import postgres_server, spark_server

    needed = [f"{name}=={version(name)}" for name in ("great-expectations", "sqlalchemy")]
    gx = environment("gx-remote", *needed, "psycopg2-binary", f"pyspark[connect]=={version('pyspark')}")
    folders = {rows: orders(rows, ("parquet",)) for rows in (int(rows * scale) for rows in ROWS)}
    for start in (postgres_server, lambda: spark_server(for_small_tables=False)):
        with start() as server:
            for rows, folder in folders.items():
                table = f"orders_{rows}"
                server.load(table, pq.read_table(folder / "data.parquet"))
                if server.name == "PostgreSQL":
                    server.run(f"VACUUM ANALYZE {table}")
                task = server.url, table, folder / "suite.json"
                contenders = {
                    "karhutla-dq": in_process(sys.executable, "-m", "benchmarks.remote", "ours", *task),
                    f"GX on {server.name}": in_process(gx, "-m", "benchmarks.remote", "gx", *task),
                }
                if rows == max(folders):
                    race(contenders, 1)  # warms the server
                timings = race(contenders)
                ours, theirs = (timing.answer for timing in timings.values())
                if ours != theirs:
                    raise RuntimeError(f"The answers differ:\n{ours}\n{theirs}")
                show(f"{server.name}, {rows:,} rows (peak memory is the client's)", timings)
    for rows, folder in folders.items():
        with tempfile.NamedTemporaryFile() as file:
            _write_sqlite(pq.ParquetFile(folder / "data.parquet"), file.name)
            task = f"sqlite:///{file.name}", "orders", folder / "suite.json"
            copy = {"karhutla-dq": in_process(sys.executable, "-m", "benchmarks.remote", "ours", *task)}
            show(f"A copy from SQLite, {rows:,} rows, one run", race(copy, 1))


def _write_sqlite(parquet, path):
    import pyarrow as pa

    declared = {"int": "BIGINT", "dou": "DOUBLE", "str": "TEXT", "dat": "DATE", "tim": "DATETIME"}
    columns = [f"{field.name} {declared[str(field.type)[:3]]}" for field in parquet.schema_arrow]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE orders ({', '.join(columns)})")
        for batch in parquet.iter_batches():
            values = (each.cast(pa.string()) if pa.types.is_temporal(each.type) else each for each in batch.columns)
            rows = zip(*(each.to_pylist() for each in values), strict=True)
            database.executemany(f"INSERT INTO orders VALUES ({', '.join('?' * len(columns))})", rows)


def _answers(validation):
    """GX reorders its results."""
    return sorted(
        json.dumps([config["type"], config["kwargs"].get("column"), entry["success"], int(found or 0)])
        for entry in validation["results"]
        for config, found in [(entry["expectation_config"], entry["result"].get("unexpected_count"))]
    )


def _ours(url, table, suite):
    import importlib

    from karhutla_dq import validate

    drivers = {
        "sc": ["karhutla_dq.backends.spark", "pyspark.sql.connect.session"],
        "postgresql": ["karhutla_dq.backends.postgres", "adbc_driver_postgresql.dbapi"],
        "sqlite": ["karhutla_dq.backends.alchemy"],
    }
    for module in ["karhutla_dq.readers.urls", *drivers[url.partition(":")[0]]]:
        importlib.import_module(module)
    return lambda: _answers(validate(url, suite, table).to_json_dict())


def _gx(url, table, suite):
    import great_expectations as gx
    import psycopg2  # noqa: F401  (no side's imports are timed)
    import pyspark.sql.connect.session  # noqa: F401

    def on_postgres(sources):
        source = sources.add_postgres("db", connection_string=url.replace("postgresql:", "postgresql+psycopg2:"))
        return source.add_table_asset("orders", table_name=table).add_batch_definition_whole_table("all").get_batch()

    def on_spark(sources):
        from pyspark.sql import SparkSession

        frame = SparkSession.builder.remote(url).getOrCreate().table(table)
        # By default GX caches the table on the cluster, where it would stay for the runs that follow, ours too.
        asset = sources.add_spark("spark", persist=False).add_dataframe_asset("orders")
        return asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})

    def work():
        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = {"globally": False}
        batch = (on_spark if url.startswith("sc:") else on_postgres)(context.data_sources)
        return _answers(batch.validate(gx.ExpectationSuite(**suite), result_format="SUMMARY").to_json_dict())

    return work


if __name__ == "__main__":
    contender, address, name, path = sys.argv[1:]
    report({"ours": _ours, "gx": _gx}[contender](address, name, json.loads(Path(path).read_text())))
