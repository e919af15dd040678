"""Times `karhutla-dq run` beside `dbt build` on DuckDB: CSV files, a SQL table on each, and three rules a table.

Each timing is the whole command. The first run has no warehouse, database or history. The second has nothing changed,
and our warehouse is stopped before each, so both include starting it. dbt reads the files with `read_csv`, which is
far quicker than its seeds.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.harness import RUNS, dbt_program, here, race, show
from karhutla_dq.client.local import stop_server
from karhutla_dq.project.project import Project

ROWS = 5_000
KINDS = ["a", "b", "c"]
MART = "SELECT id, kind, amount * 2 AS amount FROM {} WHERE amount > 10"
QUIET = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DAGSTER_DISABLE_TELEMETRY": "1"}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))  # JSON is also YAML.


def write_projects(folder, files):
    rules = [
        {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "id"}},
        {"type": "expect_column_values_to_not_be_null", "kwargs": {"column": "amount"}},
        {"type": "expect_column_values_to_be_in_set", "kwargs": {"column": "kind", "value_set": KINDS}},
    ]
    tests = [
        {"name": "id", "data_tests": ["unique"]},
        {"name": "amount", "data_tests": ["not_null"]},
        {"name": "kind", "data_tests": [{"accepted_values": {"arguments": {"values": KINDS}}}]},
    ]
    tables, models = {}, []
    for number in range(files):
        raw, mart, file = f"raw{number}", f"mart{number}", folder / f"{number}.csv"
        columns = f"range AS id, {KINDS}[range % 3 + 1] AS kind, (range * 7 + {number}) % 1000 AS amount"
        duckdb.sql(f"SELECT {columns} FROM range({ROWS})").write_csv(str(file))
        tables |= {f"warehouse.main.{raw}": {"file": str(file)}, f"warehouse.main.{mart}": {"sql": MART.format(raw)}}
        write(folder / f"dbt/models/{raw}.sql", f"SELECT * FROM read_csv('{file}')")
        write(folder / f"dbt/models/{mart}.sql", MART.format(f"{{{{ ref('{raw}') }}}}"))
        for name in (raw, mart):
            write(folder / f"ours/suites/warehouse.main.{name}.json", {"name": name, "expectations": rules})
            models.append({"name": name, "columns": tests})
    write(folder / "ours/config/tables.yaml", {"tables": tables})
    write(folder / "dbt/models/schema.yml", {"version": 2, "models": models})
    write(folder / "dbt/dbt_project.yml", {"name": "peer", "profile": "peer", "models": {"+materialized": "table"}})
    output = {"type": "duckdb", "path": "target/peer.duckdb", "threads": os.cpu_count()}
    write(folder / "dbt/profiles.yml", {"peer": {"target": "local", "outputs": {"local": output}}})


def command(folder, expected, *words):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("KARHUTLA_", "DAGSTER_"))}
    done = subprocess.run(words, cwd=folder, env=env | QUIET, capture_output=True, text=True)
    if done.returncode or expected not in done.stdout:
        raise SystemExit(f"{words} did not print {expected!r}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def run(scale):
    files, runs = max(round(40 * scale), 1), min(RUNS, 2)
    dbt = dbt_program()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_projects(folder, files)

        def ours():
            command(folder / "ours", f"{2 * files} passed", sys.executable, "-m", "karhutla_dq", "run")

        def theirs():
            command(folder / "dbt", f"PASS={8 * files} ", dbt, "build", "--no-version-check")

        def stop():
            stop_server(Project(folder / "ours"))

        def forget_ours():
            stop()
            shutil.rmtree(folder / "ours/.karhutla", ignore_errors=True)

        def forget_theirs():
            shutil.rmtree(folder / "dbt/target", ignore_errors=True)
            (folder / "dbt/target").mkdir()

        try:
            first = race({"karhutla-dq": here(ours, forget_ours), "dbt build": here(theirs, forget_theirs)}, runs)
            show(f"`run`: {files} files of {ROWS:,} rows, a SQL table on each, 3 rules a table", first)
            again = race({"karhutla-dq": here(ours, stop), "dbt build": here(theirs)}, runs)
            show("The same with nothing changed", again)
        finally:
            stop()
