"""Every command as a whole process, on 100,000 and 5,000,000 rows, beside what a user would pick instead.

Pointblank drafts rules only through a language model, so its offline profile of the data stands beside `suggest`.
"""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import HERE, RUNS, Timing, here, race
from benchmarks.headline import scan_program
from benchmarks.validation import python_of
from karhutla_dq.client.local import stop_server
from karhutla_dq.project.project import Project

OURS = Path(sys.executable).with_name("karhutla-dq")
TOTALS = "SELECT branch_code, status, sum(amount) AS total FROM orders GROUP BY ALL ORDER BY ALL"
MANY = "FROM orders WHERE order_id % 50 = 0"
COUNT = {"check_type": "CountCheck", "table": "orders", "check_column": "*", "lower_threshold": 1}


def process(*words, cwd, status=0, before=lambda: None):
    def once():
        done = subprocess.run(list(map(str, words)), cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert done.returncode == status, (words, done.returncode, done.stderr.decode()[-2000:])

    return here(once, before)


def until_ready(*words, cwd):
    """For a server: until it prints its address."""

    def once():
        started = time.perf_counter()
        with subprocess.Popen([OURS, *words], cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            line, seconds = server.stdout.readline(), time.perf_counter() - started
            server.send_signal(signal.SIGTERM)
            server.communicate()
        assert b"://" in line, (words, line)
        return Timing(seconds)

    return once


def start_project(root, workload):
    suite = json.loads((workload / "suite.json").read_text())
    strict = [
        rule | {"kwargs": rule["kwargs"] | {"mostly": 1}}
        for rule in suite["expectations"]
        if "mostly" in rule["kwargs"]
    ]
    files = {
        "suites/warehouse.main.orders.json": suite,
        "strict.json": suite | {"expectations": strict},
        "config/project.yaml": {"idle_timeout": "1h"},
        "config/tables.yaml": {"tables": {"warehouse.main.orders": {"file": str(workload / "data.parquet")}}},
        "config/reports.yaml": {"reports": {"totals": {"sql": TOTALS}}},
        "config/checkpoints/daily.yaml": {"validations": [{"table": "warehouse.main.orders"}], "reports": ["totals"]},
        "checks.yaml": {
            "name": "orders",
            "database_setup": f"ATTACH '{workload / 'data.duckdb'}' AS shop (READ_ONLY)",
            "database_accessor": "shop",
            "check_bundles": [{"name": "orders", "checks": [COUNT]}],
        },
    }
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(json.dumps(content))


def on_data(root, workload):
    """Each row's command, in an order in which they can run, and then the name and the process of its peer."""
    data, suite = workload / "data.parquet", workload / "suite.json"

    def ours(*words, **more):
        return process(OURS, *words, cwd=root, **more)

    def anew(name):
        return lambda: shutil.rmtree(root / name, ignore_errors=True) or (root / name).mkdir()

    def plain(statement):
        script = (
            f"import duckdb; print(duckdb.connect('data.duckdb', read_only=True).execute({statement!r}).fetchall())"
        )
        return "DuckDB", process(sys.executable, "-c", script, cwd=workload)

    pointblank = python_of("pointblank")
    validating = process(pointblank, "-m", "benchmarks.contenders", "pointblank", "parquet", workload, cwd=HERE.parent)
    scan = scan_program(data)
    return {
        "`validate FILE`": (ours("validate", data, "--suite", suite), "Pointblank", validating),
        "`suggest FILE`": (ours("suggest", data), "Pointblank's scan", process(pointblank, "-c", scan, cwd=root)),
        "`init --from FILE` (one run)": (ours("init", "new", "--from", data, before=anew("new")),),
        "`explain FILE`, every row rule failing": (ours("explain", data, "--suite", "strict.json", status=1),),
        "`checks run`, one check": (ours("checks", "run", "--config_path", "checks.yaml"),),
        "`run --force`: load, check and report": (ours("run", "--force"),),
        "`run`, nothing changed": (ours("run"),),
        "`checkpoint run`, nothing changed": (ours("checkpoint", "run", "daily"),),
        "`validate TABLE`, nothing changed": (ours("validate", "orders"),),
        "`gate`": (ours("gate", "totals"),),
        "`report run`": (ours("report", "run", "totals"), *plain(f"COPY ({TOTALS}) TO '{root}/totals.parquet'")),
        "`report list`": (ours("report", "list"),),
        "`report fetch`": (ours("report", "fetch", "totals", "--into", "signed", before=anew("signed")),),
        "`report verify`": (ours("report", "verify", "signed"),),
        "`sql`, totals": (ours("sql", TOTALS), *plain(TOTALS)),
        "`sql --format csv`, 2% of the rows": (
            ours("sql", "--format=csv", MANY),
            *plain(f"COPY ({MANY}) TO '{root}/many.csv'"),
        ),
        "`lint`": (ours("lint"),),
        "`archive verify`": (ours("archive", "verify"),),
        "`backup`": (ours("backup", "copy/made", before=anew("copy")),),
        "`restore`": (ours("restore", "copy/made", "--project", "restored", before=anew("restored")),),
        "`gate`, starting the warehouse": (ours("gate", "totals", before=lambda: stop_server(Project(root))),),
    }


def without_data(root):
    suite = "suites/warehouse.main.orders.json"
    quick = ("--help", "token --list", "checkpoint list", "archive key", f"suite diff {suite} {suite}")
    quick += ("checks validate --config_path checks.yaml", "checks print --config_path checks.yaml")
    timings = race(
        {line.split(" --c")[0].split(" suites")[0]: process(OURS, *line.split(), cwd=root) for line in quick}
    )
    timings |= race({f"{name} --port 0": until_ready(name, "--port=0", cwd=root) for name in ("serve", "console")})
    slow = {"dev --port 0": until_ready("dev", "--port=0", cwd=root), "demo": process(OURS, "demo", "story", cwd=root)}
    print("\n### Commands that do not grow with the data\n\nServers are timed until they print their address.")
    print("`dev` and `demo` run once.\n\n| | Seconds |\n|---|--:|")
    for name, timing in (timings | race(slow, runs=1)).items():
        print(f"| `{name}` | {timing.seconds:.2f} |", flush=True)


def run(scale):
    for rows in sorted({100_000, int(5_000_000 * scale)}):
        with tempfile.TemporaryDirectory() as folder:
            root, workload = Path(folder), workloads.orders(rows)
            start_project(root, workload)
            print(f"\n### Commands on {rows:,} rows\n\n| | Seconds | Beside | Seconds |\n|---|--:|---|--:|")
            try:
                for name, (ours, *peer) in on_data(root, workload).items():
                    timings = race({"ours": ours} | dict([peer] if peer else []), 1 if "one run" in name else RUNS)
                    beside = f"{peer[0]} | {timings[peer[0]].seconds:.2f}" if peer else " | "
                    print(f"| {name} | {timings['ours'].seconds:.2f} | {beside} |", flush=True)
            finally:
                stop_server(Project(root))
            if rows == 100_000:
                without_data(root)
