"""A warehouse under loaders, verifiers and reporters. The tests run it briefly, and benchmarks/ at length."""

import itertools
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pyarrow as pa

from karhutla_dq.errors import DataError, Refused
from karhutla_dq.names import TableName
from karhutla_dq_tests.projects import run_command
from karhutla_dq_tests.warehouse.served import ACCOUNTS, FILES, load_and_verify, metric, rows, with_group
from karhutla_dq_tests.warehouses import start_warehouse, wait_until

EVENTS = TableName.qualify("events")
BATCH_ROWS = 3000


class Work:
    """The jobs, and what the server has acknowledged of each."""

    def __init__(self, served):
        verification = load_and_verify(served)
        result = verification.published[0].validation.to_json_dict()
        self._payload = {"table": str(ACCOUNTS), "snapshot_id": verification.snapshot_id, "result": result, "rows": 3}
        self._numbers = itertools.count()
        self.batches, self.validations, self.reports = set(), set(), set()
        served.connect("loader").execute("CREATE TABLE events (batch BIGINT)")

    def ingest(self, loader):
        number = next(self._numbers)
        third = pa.record_batch({"batch": pa.repeat(number, BATCH_ROWS // 3)})
        loader.ingest(EVENTS, pa.Table.from_batches([third] * 3), "append")
        self.batches.add(number)

    def insert(self, loader):
        number = next(self._numbers)
        loader.execute(f"INSERT INTO events SELECT {number} FROM range({BATCH_ROWS})")
        self.batches.add(number)

    def publish(self, verifier):
        self.validations.add(verifier.action("dq_publish", self._payload)["validation_id"])

    def report(self, reporter):
        self.reports.add(rows(reporter, "CALL karhutla_report_run('total')")[0][0])

    def total(self, reporter):
        assert rows(reporter, "SELECT sum(balance) FROM accounts") == [(25,)]

    def stream(self, reporter):
        assert sum(batch.num_rows for batch in reporter.query("FROM range(500000)")) == 500_000

    def gate(self, reporter):
        assert reporter.action("dq_gate", {"report": "total"})["open"]

    @property
    def jobs(self):
        return [("loader", self.ingest), ("loader", self.insert), ("verifier", self.publish), ("reporter", self.report)]

    def check(self, served):
        """Everything acknowledged is there, and nothing is there in part."""
        auditor = served.connect("auditor")
        stored = dict(rows(auditor, "SELECT batch, count(*) FROM events GROUP BY ALL"))
        assert self.batches <= stored.keys(), "an acknowledged write is missing"
        assert set(stored.values()) <= {BATCH_ROWS}, "a write is there in part, or twice"
        published = {row[0] for row in rows(auditor, "SELECT validation_id FROM karhutla_dq_results()")}
        assert self.validations <= published, "an acknowledged publish is missing"
        folders = list(served.project.state.glob("archive/reports/total/*"))
        assert self.reports <= {folder.name for folder in folders}, "an acknowledged report is missing"
        for folder in folders:
            files = {path.name for path in folder.iterdir()}
            assert files >= {"result.parquet", "manifest.json", "manifest.json.sig"}, "a partial report is visible"
            assert json.loads((folder / "manifest.json").read_bytes())["report_id"] == folder.name


@contextmanager
def _repeating(served, jobs):
    """Each job has a thread and a connection of its own. Gives the count of outcomes so far."""
    outcomes, counting, stop = Counter(), threading.Lock(), threading.Event()

    def repeat(connection, job):
        while not stop.is_set():
            try:
                job(connection)
                outcome = "OK"
            except (Refused, DataError) as error:
                outcome = str(error.status) if isinstance(error, Refused) else "no connection"
                stop.wait(0.05)
            with counting:
                outcomes[outcome] += 1

    with ThreadPoolExecutor(len(jobs)) as pool:
        threads = [pool.submit(repeat, served.connect(user), job) for user, job in jobs]
        try:
            yield outcomes
        finally:
            stop.set()
    for thread in threads:
        thread.result()


def _verify_archive(served):
    done = run_command("archive", "verify", cwd=served.root, timeout=None)
    assert done.returncode == 0, done.stdout + done.stderr


def crash(folder, kills, seed=0):
    """Kills the server at random moments under load, and checks after each start. Gives the `Work`."""
    chance = random.Random(seed)
    served = start_warehouse(folder, FILES)
    try:
        work = Work(served)
        for _ in range(kills):
            with _repeating(served, work.jobs) as outcomes:
                wait_until(lambda: outcomes["OK"] >= len(work.jobs))
                time.sleep(chance.uniform(0, 0.6))
                served.kill()
            assert outcomes.keys() <= {"OK", "no connection"}, outcomes
            work.check(served.restart())
        _verify_archive(served)
        return work
    finally:
        served.stop()


def crowd(folder, seconds, clients=32, samples=10):
    """Gives the count of outcomes by status, and the server's memory over time as (seconds, bytes)."""
    served = start_warehouse(folder, with_group(max_concurrent=4, queue_size=8), "--metrics-port=0")
    try:
        work = Work(served)
        jobs = [*work.jobs, *(("reporter", job) for job in (work.total, work.stream, work.gate, work.total))]
        memory, started = [], time.monotonic()
        with _repeating(served, list(itertools.islice(itertools.cycle(jobs), clients))) as outcomes:
            for _ in range(samples):
                time.sleep(seconds / samples)
                memory.append((time.monotonic() - started, metric(served, "process_resident_memory_bytes")))
        work.check(served)
        return outcomes, memory
    finally:
        served.stop()
