"""Times `karhutla-dq run` beside `dbt test` on DuckDB: 200 tests on 25 models that dbt has built from one source.

Each timing is the whole command, and ours includes starting the warehouse. `run` with the models' names is the nearest
to `dbt test`, since it signs no report. Even so, the first time it copies each table, compares each model with its SQL
and records the checks in Dagster. dbt keeps its parse cache, has a thread for each core, and does the same work
whether or not anything changed, so both tables show the same timings of it.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.harness import RUNS, dbt_program, here, race, show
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

        def whole():
            command(quality, f"Tables: {models + 1} passed. Reports: 1 signed.", *karhutla, "run")

        def only_tables():
            command(quality, f"Tables: {models + 1} passed.", *karhutla, "run", *(f"m{n}" for n in range(models)))

        def theirs():
            command(shop, f"PASS={tests} ", dbt, "test", "--no-version-check")

        def stop():
            stop_server(Project(quality))

        def forget():
            stop()
            shutil.rmtree(quality / ".karhutla", ignore_errors=True)

        contenders = {"dbt test": here(theirs)}
        for name, ours in {"run": whole, "run MODEL...": only_tables}.items():
            contenders |= {(name, "first"): here(ours, forget), (name, "again"): here(ours, stop)}
        try:
            timings = race(contenders, min(RUNS, 2))
        finally:
            stop()
        titles = {"first": f"{tests} dbt tests on {models} models of {ROWS:,} rows", "again": "With nothing changed"}
        for case, title in titles.items():
            shown = {name: timings[name, case] for name in ("run", "run MODEL...")}
            show(title, shown | {"dbt test": timings["dbt test"]}, ours="run")
