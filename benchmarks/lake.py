"""Delta and Iceberg tables: by their folders beside the peers, in a project after an append, and at the gate."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import workloads
from benchmarks.harness import environment, here, in_process, peak_mb, race, show
from benchmarks.validation import NAMES, REQUIREMENTS, contender
from karhutla_dq import Client
from karhutla_dq.client.local import stop_server
from karhutla_dq.client.reports import gate
from karhutla_dq.protocol.address import RunFolder

TABLE = "lake.main.orders"
FILE_ROWS = 1_000_000
PEERS = ("pointblank", "dataframely")


class Delta:
    def __init__(self, root, schema):
        self.source, self.folder = {"delta": str(root)}, root / "main/orders"

    def append(self, rows):
        from deltalake import write_deltalake

        write_deltalake(self.folder, rows, mode="append")


class Iceberg:
    def __init__(self, root, schema):
        from pyiceberg.catalog import load_catalog

        properties = {"type": "sql", "uri": f"sqlite:///{root}/catalog.db", "warehouse": f"file://{root}"}
        self.source, self.folder = {"iceberg": properties}, root / "main/orders"
        (catalog := load_catalog("lake", **properties)).create_namespace("main")
        self.append = catalog.create_table("main.orders", schema).append


@contextmanager
def served(kind, parts, suite):
    """A project whose lake has one table, with a commit for each of the parts. Gives the table and a client."""
    with tempfile.TemporaryDirectory() as folder:
        root, lake = Path(folder), None
        for part in parts:
            (lake := lake or kind(root, part.schema)).append(part)
        for name, content in {
            f"suites/{TABLE}.json": suite,
            "suite.json": suite,
            "config/project.yaml": {"idle_timeout": "1h"},
            "config/sources.yaml": {"sources": {"lake": lake.source}},
            "config/reports.yaml": {"reports": {"total": {"sql": f"SELECT count(*) FROM {TABLE}"}}},
        }.items():
            (root / name).parent.mkdir(exist_ok=True)
            (root / name).write_text(json.dumps(content))
        (root / f"data.{kind.__name__.lower()}").symlink_to(lake.folder)
        with Client(root) as client:
            try:
                yield lake, client
            finally:
                stop_server(client.project)


def peers(form, folder):
    needed = [each for tool in PEERS for each in REQUIREMENTS[tool]]
    python = environment("lake-peers", *needed, "deltalake==1.8.*", "pyiceberg[pyarrow]==0.12.*", "polars_iceberg")
    return {NAMES[tool]: in_process(python, "-m", "benchmarks.contenders", tool, form, folder) for tool in PEERS}


def validated(client):
    results = client.validate(TABLE).published[0].validation.results
    assert not any(result.error for result in results)
    return [result.result.get("unexpected_count") for result in results]


def appender(lake, workload, rows):
    """Each call appends 1% more rows of the same kind, under new keys."""
    laps = count(1)

    def append():
        fresh = "order_id + 1000000007 * {0}::BIGINT AS order_id, substr(nik, 2) || {0} % 10 AS nik".format(next(laps))
        new = duckdb.sql(f"SELECT * REPLACE ({fresh}) FROM '{workload / 'data.parquet'}' LIMIT {rows // 100}")
        lake.append(new.to_arrow_table().cast(pq.read_schema(workload / "data.parquet")))

    return append


def validation(kind, rows):
    workload, form = workloads.orders(rows), kind.__name__.lower()
    parts = (pa.table(batch) for batch in pq.ParquetFile(workload / "data.parquet").iter_batches(FILE_ROWS))
    with served(kind, parts, json.loads((workload / "suite.json").read_text())) as (lake, client):
        root = client.project.root

        def forget():
            shutil.rmtree(client.project.state / "metrics", ignore_errors=True)

        ours = {
            "karhutla-dq": contender("karhutla", form, root),
            "in a project": here(lambda: validated(client), forget),
        }
        timings = race(ours | peers(form, root))
        assert timings["karhutla-dq"].answer == timings["in a project"].answer
        memory = peak_mb(RunFolder(client.project).find().pid)
        timings["in a project"] = timings["in a project"]._replace(peak_mb=memory)
        show(f"{kind.__name__}: {rows:,} rows and 24 rules, by the table's folder", timings)
        again = {"karhutla-dq": here(lambda: validated(client), appender(lake, workload, rows))}
        timings = race(again | peers(form, root))
        assert timings["karhutla-dq"].answer == ours["karhutla-dq"]().answer
        show("The same in a project, after appending 1% of the rows", timings)


def gate_time(kind, rows):
    """The gate reads no row, so one column will do. What counts is the number of files."""
    parts = (
        duckdb.sql(f"FROM range({start}, {min(start + FILE_ROWS, rows)}) AS t(id)").to_arrow_table()
        for start in range(0, rows, FILE_ROWS)
    )
    suite = {
        "name": "ids",
        "expectations": [{"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "id"}}],
    }
    with served(kind, parts, suite) as (_, client):
        validated(client)
        (timing,) = race({"gate": here(lambda: gate(client.connection("reporter"), "total").problems)}, 25).values()
        assert not timing.answer
        return timing


def run(scale):
    rows = int(5_000_000 * scale)
    for kind in (Delta, Iceberg):
        validation(kind, rows)
        timings = {f"{size:,} rows": gate_time(kind, size) for size in (rows, 10 * rows)}
        show(f"The gate, with a commit for each {FILE_ROWS:,} rows", timings, f"{rows:,} rows", digits=4)
