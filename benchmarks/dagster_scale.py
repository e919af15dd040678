"""Times loading and running a large project in Dagster, beside bare Dagster with as many checks that do nothing.

Each timing is a fresh process with an empty SQLite instance. `load` is what a code location does: the imports, the
definitions, and the snapshot that the UI reads. `run` materializes everything with the in-process executor. On our
side that includes starting the warehouse, loading each table from Parquet, validating it and publishing the verdict.

`python -m benchmarks.dagster_scale load` times the load alone, which takes seconds where the run takes minutes.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import HERE, RUNS, Timing, show

OURS, BARE = "karhutla-dq", "bare Dagster"
ROWS = 1000


def write_project(folder, tables, rules):
    import duckdb

    kinds = [
        ("expect_column_values_to_not_be_null", {}),
        ("expect_column_values_to_be_between", {"min_value": 0, "max_value": 10**9}),
        ("expect_column_mean_to_be_between", {"min_value": 0}),
        ("expect_column_values_to_be_unique", {}),
        ("expect_column_values_to_not_be_in_set", {"value_set": [-1, -2]}),
    ]
    columns = ", ".join(f"range + {n} AS c{n}" for n in range(rules // len(kinds) + 1))
    (folder / "config").mkdir()
    (folder / "suites").mkdir()
    duckdb.sql(f"SELECT {columns} FROM range({ROWS})").write_parquet(str(folder / "rows.parquet"))
    names = [f"warehouse.main.t{number}" for number in range(tables)]
    config = {"tables": {name: {"file": "rows.parquet"} for name in names}}
    (folder / "config" / "tables.yaml").write_text(json.dumps(config))
    for name in names:
        expectations = []
        for number in range(rules):
            kind, arguments = kinds[number % len(kinds)]
            expectations.append({"type": kind, "kwargs": {"column": f"c{number // len(kinds)}", **arguments}})
        (folder / "suites" / f"{name}.json").write_text(json.dumps({"name": name, "expectations": expectations}))


def bare_definitions(tables, rules):
    import dagster as dg

    def table(number):
        key = dg.AssetKey(["warehouse", "main", f"t{number}"])
        specs = [dg.AssetCheckSpec(f"rule_{rule}", asset=key, blocking=True) for rule in range(rules)]

        @dg.asset(key=key)
        def asset() -> None: ...

        @dg.multi_asset_check(name=f"check_{number}", specs=specs, can_subset=True)
        def checks():
            for spec in specs:
                yield dg.AssetCheckResult(check_name=spec.name, passed=True)

        return asset, checks

    assets, checks = zip(*map(table, range(tables)), strict=True)
    return dg.Definitions(assets=assets, asset_checks=checks, executor=dg.in_process_executor)


def time_side(side, phase, folder, tables, rules):
    started = time.perf_counter()
    import dagster as dg
    from dagster._core.remote_representation.external_data import RepositorySnap

    if side == OURS:
        from karhutla_dq.orchestration import build_definitions

        definitions = build_definitions(folder)
    else:
        definitions = bare_definitions(tables, rules)
    RepositorySnap.from_def(definitions.get_repository_def())
    if phase == "load":
        return time.perf_counter() - started

    (folder / "home").mkdir()
    with dg.DagsterInstance.local_temp(str(folder / "home"), overrides={"telemetry": {"enabled": False}}) as instance:
        quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
        ready = time.perf_counter()
        result = definitions.resolve_implicit_global_asset_job_def().execute_in_process(quiet, instance)
        finished = time.perf_counter()
    passed = sum(check.passed for check in result.get_asset_check_evaluations())
    if passed != tables * rules:
        raise SystemExit(f"{side}: {passed} of {tables * rules} checks passed")
    return finished - ready


def measure(phase, tables=200, rules=30, runs=RUNS):
    """Each side's median time to "load" or to "run"."""
    from karhutla_dq.client.local import stop_server
    from karhutla_dq.project.project import Project

    environment = {name: value for name, value in os.environ.items() if not name.startswith("KARHUTLA_")}
    laps = {OURS: [], BARE: []}
    for _ in range(runs):
        for side, taken in laps.items():
            with tempfile.TemporaryDirectory() as folder:
                write_project(Path(folder), tables, rules)
                command = [sys.executable, "-m", __spec__.name, side, phase, folder, str(tables), str(rules)]
                try:
                    output = subprocess.check_output(command, env=environment, cwd=HERE.parent)
                finally:
                    stop_server(Project(folder))
                taken.append(json.loads(output.splitlines()[-1]))
    return {side: Timing(statistics.median(taken)) for side, taken in laps.items()}


def run(scale, phases=("load", "run")):
    tables, rules = max(round(200 * scale), 1), 30
    for phase in phases:
        timings = measure(phase, tables, rules)
        show(f"Dagster: {phase} {tables} tables of {rules} rules", timings)
        print(f"\nOurs takes {timings[OURS].seconds / timings[BARE].seconds:.2f} times as long (target: at most 1.5).")


if __name__ == "__main__":
    if sys.argv[1:] in (["load"], ["run"]):
        run(1, sys.argv[1:])
    else:
        side, phase, folder, *size = sys.argv[1:]
        print(json.dumps(time_side(side, phase, Path(folder), *map(int, size))))
