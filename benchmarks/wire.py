"""What the wire costs: the time of one small call, and the speed of a stream each way."""

import statistics
import tempfile
import time

import numpy as np
import pyarrow as pa

from karhutla_dq.names import TableName
from karhutla_dq_tests.warehouses import start_warehouse


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def run(scale):
    rows = round(20_000_000 * scale)
    print("\n### The wire\n\n| What | Median |\n|---|---|")
    table = pa.table({"hash": np.random.default_rng(0).integers(0, 2**64, rows, dtype=np.uint64)})
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        served = start_warehouse(folder, {})
        print(f"| one start | {time.perf_counter() - started:.2f} s |")
        try:
            loader = served.connect("loader")
            calls = {
                "dq_whoami": lambda: loader.action("dq_whoami", {}),
                "SELECT 1": lambda: loader.query("SELECT 1").read_all(),
            }
            for name, work in calls.items():
                print(f"| {name} | {median_seconds(work, 300) * 1000:.2f} ms |")
            streams = {
                "ingest, with commit": lambda: loader.ingest(TableName.qualify("hashes"), table, "replace"),
                "query": lambda: sum(batch.num_rows for batch in loader.query("FROM hashes")),
            }
            for name, work in streams.items():
                print(f"| {name} | {table.nbytes / median_seconds(work, 5) / 1e9:.2f} GB/s |")
        finally:
            served.stop()
