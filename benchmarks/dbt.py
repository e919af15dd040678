"""Times `karhutla-dq run` beside `dbt test` on DuckDB: 200 tests on 25 models that dbt has built from one source.

Each timing is the whole command, and ours includes starting the warehouse. Our first run also copies each table,
compares each model with its SQL and signs a report. dbt keeps its parse cache, and has a thread for each core.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.harness import dbt_program, here, race, show
from benchmarks.project_run import command, write
from karhutla_dq.client.local import stop_server
from karhutla_dq.project.project import Project

ROWS = 100_000
KINDS = ["a", "b", "c"]
COLUMNS = [
    {"name": "id", "data_tests": ["unique", "not_null"]},
    {"name": "code", "data_tests": ["unique", "not_null"]},
    {"name": "amount", "data_tests": ["not_null"]},
    {"name": "kind", "data_tests": ["not_null", {"accepted_values": {"arguments": {"values": KINDS}}}]},
    {"name": "parent", "data_tests": [{"relationships": {"arguments": {"to": "source('raw', 't')", "field": "id"}}}]},
]
TESTS_PER_MODEL = sum(len(column["data_tests"]) for column in COLUMNS)


def write_project(folder, models):
    folder.mkdir()
    columns = f"range AS id, 'C' || range AS code, range % 1000 AS amount, {KINDS}[range % 3 + 1] AS kind"
    with duckdb.connect(folder / "peer.duckdb") as connection:
        connection.execute(f"CREATE SCHEMA raw; CREATE TABLE raw.t AS SELECT {columns} FROM range({ROWS})")
    for number in range(models):
        select = f"SELECT *, id // {number + 2} AS parent FROM {{{{ source('raw', 't') }}}}"
        write(folder / f"models/m{number}.sql", select)
    tested = [{"name": f"m{number}", "columns": COLUMNS} for number in range(models)]
    sources = [{"name": "raw", "tables": [{"name": "t"}]}]
    write(folder / "models/schema.yml", {"version": 2, "sources": sources, "models": tested})
    write(folder / "dbt_project.yml", {"name": "peer", "profile": "peer", "models": {"+materialized": "table"}})
    output = {"type": "duckdb", "path": "peer.duckdb", "threads": os.cpu_count()}
    write(folder / "profiles.yml", {"peer": {"target": "local", "outputs": {"local": output}}})


def run(scale):
    models, dbt, karhutla = max(round(25 * scale), 1), dbt_program(), (sys.executable, "-m", "karhutla_dq")
    tests = models * TESTS_PER_MODEL
    with tempfile.TemporaryDirectory() as scratch:
        shop, quality = Path(scratch, "shop"), Path(scratch, "quality")
        write_project(shop, models)
        command(shop, f"PASS={models} ", dbt, "run", "--no-version-check")
        command(shop, "Next:", *karhutla, "init", quality, "--from-dbt", "target/manifest.json")

        def ours():
            command(quality, f"{models + 1} passed", *karhutla, "run")

        def theirs():
            command(shop, f"PASS={tests} ", dbt, "test", "--no-version-check")

        def stop():
            stop_server(Project(quality))

        def forget():
            stop()
            shutil.rmtree(quality / ".karhutla", ignore_errors=True)

        try:
            first = race({"karhutla-dq": here(ours, forget), "dbt test": here(theirs)})
            show(f"{tests} dbt tests on {models} models of {ROWS:,} rows", first)
            show("The same with nothing changed", race({"karhutla-dq": here(ours, stop), "dbt test": here(theirs)}))
        finally:
            stop()
