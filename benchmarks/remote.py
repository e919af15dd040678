"""The orders workload on PostgreSQL and Spark, beside GX's own back ends on the same server, at two sizes.

It needs what .ci/services installs. As a worker: python -m benchmarks.remote CONTENDER URL TABLE SUITE
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import environment, in_process, race, report, show

ROWS = (500_000, 2_000_000)


def run(scale):
    import pyarrow.parquet as pq

    from benchmarks.workloads import orders
    from karhutla_dq_tests.sources.remote.servers import postgres_server, spark_server

    needed = [f"{name}=={version(name)}" for name in ("great-expectations", "sqlalchemy")]
    gx = environment("gx-remote", *needed, "psycopg2-binary", f"pyspark[connect]=={version('pyspark')}")
    for start in (postgres_server, lambda: spark_server(for_small_tables=False)):
        with start() as server:
            for size, rows in enumerate(int(rows * scale) for rows in ROWS):
                folder, table = orders(rows, ("parquet",)), f"orders_{size}"
                server.load(table, pq.read_table(folder / "data.parquet"))
                if server.name == "PostgreSQL":
                    server.run(f"VACUUM ANALYZE {table}")
                task = server.url, table, folder / "suite.json"
                contenders = {
                    "karhutla-dq": in_process(sys.executable, "-m", "benchmarks.remote", "ours", *task),
                    f"GX on {server.name}": in_process(gx, "-m", "benchmarks.remote", "gx", *task),
                }
                race(contenders, 1)  # fills the server's caches, and lets the JVM compile
                timings = race(contenders)
                ours, theirs = (timing.answer for timing in timings.values())
                if ours != theirs:
                    raise RuntimeError(f"The answers differ:\n{ours}\n{theirs}")
                show(f"{server.name}, {rows:,} rows (peak memory is the client's)", timings)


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

    spark = ["karhutla_dq.sources.remote.spark", "pyspark.sql.connect.session"]
    postgres = ["karhutla_dq.sources.remote.postgres", "adbc_driver_postgresql.dbapi"]
    for module in ["karhutla_dq.sources.remote.open", *(spark if url.startswith("sc:") else postgres)]:
        importlib.import_module(module)
    return lambda: _answers(validate(url, suite, table).to_json_dict())


def _gx(url, table, suite):
    import great_expectations as gx

    def on_postgres(sources):
        source = sources.add_postgres("db", connection_string=url.replace("postgresql:", "postgresql+psycopg2:"))
        return source.add_table_asset("orders", table_name=table).add_batch_definition_whole_table("all").get_batch()

    def on_spark(sources):
        from pyspark.sql import SparkSession

        frame = SparkSession.builder.remote(url).getOrCreate().table(table)
        asset = sources.add_spark("spark").add_dataframe_asset("orders")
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
