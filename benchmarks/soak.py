"""Two years of daily loads, checks and reports, with kills, late files and a full disk among them.

A day adds one file to a daily table, reloads another table whole, rebuilds a mart, validates all three and issues a
report. Time is simulated by moving the partition's `end`. The loop is that of `run`, without Dagster. The full disk is
a limit on the size of the server's files, which needs Linux.
"""

import os
import resource
import statistics
import tempfile
import threading
import time
from contextlib import suppress
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from random import Random

import duckdb
import psutil

from benchmarks.harness import peak_mb
from karhutla_dq import Client
from karhutla_dq.alerts.findings import Examined, RunFindings
from karhutla_dq.alerts.outbox import alert
from karhutla_dq.client.checkpoints import ReportIssued
from karhutla_dq.client.reports import list_reports
from karhutla_dq.errors import KarhutlaError
from karhutla_dq.orchestration.outline import Outline
from karhutla_dq.orchestration.walk import RunRequest, Walk
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq.warehouse.server.backup import request
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouses import start_warehouse

PAYMENTS, CUSTOMERS, MART = (f"warehouse.main.{name}" for name in ("payments", "customers", "spend"))
PAYMENTS_A_DAY, CUSTOMER_ROWS = 1_000, 20_000
FAULTS = ("kill", "late file", "full disk", "channel down")
SPEND = "SELECT segment, sum(amount) AS amount FROM payments JOIN customers USING (customer) GROUP BY ALL"
FILES = {
    f"suites/{PAYMENTS}.json": suite(rule("column_values_to_be_between", column="amount", min_value=0)),
    f"suites/{CUSTOMERS}.json": suite(rule("column_values_to_be_unique", column="customer")),
    f"suites/{MART}.json": suite(rule("column_values_to_not_be_null", column="amount")),
    "config/reports.yaml": {"reports": {"spend": {"sql": "FROM spend ORDER BY ALL"}}},
    "config/alerts.yaml": {"channels": {"team": "${SOAK_URL}"}},
}


class Soak:
    def __init__(self, served, receiver, first):
        self.served, self.receiver, self.first = served, receiver, first
        self.raised = self.issued = 0
        self._process = self._connect = None
        self._files, self._failing = duckdb.connect(), False
        (served.root / "drop").mkdir()

    def day(self, day, fault, random):
        """Gives the CPU seconds of the day's run, in client and server, after any fault was mended."""
        daily = {"file": "drop/{date}.csv", "partition": {"column": "day", "by": "day", "start": str(self.first)}}
        daily["partition"]["end"] = str(day)
        tables = {PAYMENTS: daily, CUSTOMERS: {"file": "customers.parquet"}, MART: {"sql": SPEND}}
        self.served.write_files({"config/tables.yaml": {"tables": tables}})
        self._write("customers.parquet", f"range % 7 AS segment, hash(range, '{day}') // 2 AS score", CUSTOMER_ROWS)
        if fault in ("late file", "channel down"):
            self.receiver.down = fault == "channel down"
            assert not self.run(), "A report was issued without the day's file"
            self.receiver.down = False
        file = self._write(f"drop/{day}.csv", f"DATE '{day}' AS day, range % 90 + 1 AS amount", PAYMENTS_A_DAY)
        if fault == "kill":
            killer = threading.Timer(random.uniform(0, 0.2), self.served.kill)
            killer.start()
            self.run(before_alerts=lambda: (killer.join(), self.served.restart()))
        elif fault == "full disk":
            pid, kind = self.served.process.pid, resource.RLIMIT_FSIZE
            soft, hard = resource.prlimit(pid, kind)
            resource.prlimit(pid, kind, (random.choice([100, 20_000, 500_000]), hard))
            self.run()
            resource.prlimit(pid, kind, (soft, hard))
        started = self._cpu_seconds()
        assert self.run(), f"No report on {day}, after {fault}:\n{self.served.log.read_text()[-2000:]}"
        seconds = self._cpu_seconds() - started
        file.unlink()
        return seconds

    def run(self, before_alerts=lambda: None):
        """Whether a report was issued. A channel must hear of each change in that."""
        project, outcomes = self.served.project, []
        outline = Outline(project)
        asked = RunRequest([], list(outline.tables), {"spend": {}}, True, False, None)
        with Client(project, connect_as=self._connections()) as client, suppress(KarhutlaError):
            outcomes += Walk(client, outline, asked).outcomes()
        before_alerts()
        issued = any(isinstance(each, ReportIssued) for each in outcomes)
        self.issued += issued
        self.raised, self._failing = self.raised + (self._failing == issued), not issued
        findings = RunFindings(None, None)
        findings.add(Examined.step("report spend", None, "" if issued else "It was not issued"))
        alert(project, lambda _: [findings], lambda: self._connections()("verifier"))
        return issued

    def _cpu_seconds(self):
        server = psutil.Process(self.served.process.pid).cpu_times()
        return time.process_time() + server.user + server.system

    def _connections(self):
        """To this run of the server alone, so that no client starts another in place of one that was killed."""
        if self._process is not self.served.process:
            self._process, self._connect = self.served.process, cache(self.served.connect)
        return self._connect

    def _write(self, name, columns, rows):
        path = self.served.root / name
        self._files.execute(f"COPY (SELECT range AS customer, {columns} FROM range({rows})) TO '{path}'")
        return path


def megabytes(*paths):
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return sum(file.stat().st_size for file in files) / 1e6


def live_megabytes(served):
    """The size of a backup's catalog, which is written anew from the live rows."""
    with tempfile.TemporaryDirectory() as folder:
        with request(served.project, Path(folder)) as body:
            served.connect("reporter").call(body)
        return megabytes(*Path(folder).glob("state/*.duckdb"))


def run(scale):
    days, random = max(8, round(730 * scale)), Random(0)
    faulty = sorted(random.sample(range(1, days), max(len(FAULTS), days // 30)))
    faults = {day: FAULTS[number % len(FAULTS)] for number, day in enumerate(faulty)}
    first = date.today() - timedelta(days + 2)
    print(f"\n### Soak\n\n{days} days, {len(faults)} of them with a fault: {', '.join(FAULTS)}.\n")
    print(
        "| Days | Live MB | Catalog MB | Archive MB | Other MB | CPU seconds a day | Server's peak MB |\n|--:"
        + "|--:" * 6
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder, webhook() as receiver:
        os.environ["SOAK_URL"] = receiver.url
        served = start_warehouse(folder, FILES)
        soak, state = Soak(served, receiver, first), served.project.state
        try:
            for quarter in range(8):
                numbers, seconds, memory = range(days * quarter // 8, days * (quarter + 1) // 8), [], 0
                for number in numbers:
                    seconds.append(soak.day(first + timedelta(number), faults.get(number), random))
                    memory = max(memory, peak_mb(served.process.pid))
                catalog, archive = megabytes(*state.glob("*.duckdb*")), megabytes(state / "archive")
                sizes = (live_megabytes(served), catalog, archive, megabytes(state) - catalog - archive)
                figures = " | ".join(f"{size:.1f}" for size in sizes)
                print(f"| {numbers.stop} | {figures} | {statistics.median(seconds):.3f} | {memory:.0f} |", flush=True)
            reporter = served.connect("reporter")
            listed = list_reports(reporter, "spend", 10_000)
            (rows,) = reporter.query("SELECT count(*) AS n FROM payments").read_all()["n"].to_pylist()
        finally:
            served.stop()
        problems = inspect_archive(served.project).problems
    print(
        f"\nAlerts raised: {soak.raised}, delivered: {len(receiver.received)}. Reports acknowledged: {soak.issued}, "
        f"listed: {len(listed)}. Payments: {rows:,} of {days * PAYMENTS_A_DAY:,}. Archive faults: {len(problems)}."
    )
    assert len(receiver.received) == soak.raised and len(listed) >= soak.issued, "An alert or a report was lost"
    assert rows == days * PAYMENTS_A_DAY and not problems, problems
