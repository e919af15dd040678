"""A reconciliation beside the query that one would write by hand, and beside pandas. Each starts from the same file."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.harness import here, in_process, peak_mb, race, report, show

GROUPS = 100_000
LIMIT = "128MB"
LOANS = "warehouse.main.loans"
CONTROL = {
    "sum": "balance",
    "by": ["branch", "ccy"],
    "with": {"table": "warehouse.main.gl", "sum": "amount", "by": ["unit", "ccy"], "where": "account = '1300'"},
    "tolerance": 1,
}
BY_HAND = """
SELECT count(*) FROM (SELECT branch, ccy, sum(balance) AS total FROM loans GROUP BY ALL) AS a
FULL JOIN (SELECT unit, ccy, sum(amount) AS total FROM gl WHERE account = '1300' GROUP BY ALL) AS b
  ON branch IS NOT DISTINCT FROM unit AND a.ccy IS NOT DISTINCT FROM b.ccy
WHERE a.total IS NULL OR b.total IS NULL OR abs(a.total - b.total) > 1
"""


def make(path, rows, groups):
    """One group in a thousand is 5 out."""
    with duckdb.connect(path) as connection:
        connection.execute(f"""
            CREATE TABLE loans AS SELECT range AS id, 'B' || hash(range) % {groups // 4} AS branch,
                ['IDR', 'USD', 'SGD', 'EUR'][CAST(hash(range, 1) % 4 + 1 AS INT)] AS ccy,
                CAST(hash(range, 2) % 100000000 * 0.01 AS DECIMAL(18,2)) AS balance FROM range({rows});
            CREATE TABLE gl AS SELECT branch AS unit, ccy, account,
                CAST(sum(balance) + if(hash(branch, ccy) % 1000 = 0, 5, 0) AS DECIMAL(18,2)) AS amount
                FROM loans, unnest(['1300', '2100']) AS accounts(account) GROUP BY branch, ccy, account""")


def in_pandas(path):
    """In floats, which is its quickest way, and not exact."""
    import pandas  # noqa: F401

    def work():
        with duckdb.connect(path, read_only=True) as connection:
            loans = connection.sql("SELECT branch, ccy, balance FROM loans").df()
            gl = connection.sql("SELECT unit AS branch, ccy, amount FROM gl WHERE account = '1300'").df()
        ours, theirs = (each.groupby(["branch", "ccy"], dropna=False) for each in (loans, gl))
        return int((~(ours["balance"].sum().sub(theirs["amount"].sum()).abs() <= 1)).sum())

    report(work)


def run(scale):
    from karhutla_dq.client.client import Client
    from karhutla_dq.client.local import ensure_server, stop_server
    from karhutla_dq.project.project import Project

    groups, peaks = max(int(GROUPS * scale), 4), {}
    for rows in (int(5_000_000 * scale), int(20_000_000 * scale)):
        with tempfile.TemporaryDirectory() as folder:
            project, data = Project(folder), f"{folder}/data.duckdb"
            for name in ("config", ".karhutla"):
                Path(folder, name).mkdir()
            tables = {LOANS: {"controls": {"agrees": {"reconcile": CONTROL}}}}
            Path(folder, "config/tables.yaml").write_text(json.dumps({"tables": tables}))
            make(data, rows, groups)
            shutil.copy(data, project.state / "warehouse.duckdb")
            try:
                with Client(project) as client:
                    client.validate(LOANS)  # The first takes the tables' fingerprints.
                    if not peaks:
                        timings = race(contenders(client, data))
                # With no limit, DuckDB fills what memory there is with a cache of the table. The runner starts it anew.
                stop_server(project)
                command, limited = [sys.executable, "-m", __name__, "runner", folder], {"KARHUTLA_MEMORY_LIMIT": LIMIT}
                runner = subprocess.check_output(command, text=True, env=os.environ | limited)
                peaks[rows] = json.loads(runner)[1], peak_mb(ensure_server(project).pid)
            finally:
                stop_server(project)
    (breaks,) = {timing.answer for timing in timings.values()}
    show(f"Reconciling {min(peaks):,} rows in {groups:,} groups, of which {breaks:,} break", timings)
    print(f"\n| Rows | Runner's peak MB | Warehouse's peak MB, with a limit of {LIMIT} |\n|--:|--:|--:|")
    for rows, (runner, server) in peaks.items():
        print(f"| {rows:,} | {runner:,.0f} | {server:,.0f} |")


def validate(client):
    return client.validate(LOANS).published[0].results[0].result["unexpected_count"]


def contenders(client, data):
    verifier = client.connection("verifier")
    return {
        "karhutla-dq": here(lambda: validate(client)),
        "the query by hand, in the warehouse": here(lambda: verifier.query(BY_HAND).read_all()[0][0].as_py()),
        "pandas": in_process(sys.executable, "-m", __name__, "pandas", data),
    }


if __name__ == "__main__":
    if sys.argv[1] == "pandas":
        in_pandas(sys.argv[2])
    else:
        from karhutla_dq.client.client import Client

        with Client(sys.argv[2]) as opened:
            report(lambda: validate(opened))
