"""A quick look at the largest jobs, beside Pointblank alone: the 24 rules, and `suggest` as a whole command."""

import subprocess
import sys
from pathlib import Path

from benchmarks import workloads
from benchmarks.harness import here, race, show
from benchmarks.validation import contender, python_of


def command(*words):
    return here(lambda: subprocess.run(words, capture_output=True, check=True))


def run(scale):
    rows = int(5_000_000 * scale)
    folder = workloads.orders(rows)
    field = {
        "karhutla-dq": contender("karhutla", "duckdb", folder),
        "karhutla-dq, from Parquet": contender("karhutla", "parquet", folder),
        "Pointblank, from Parquet": contender("pointblank", "parquet", folder),
    }
    show(f"{rows:,} rows and 24 rules, from a DuckDB file (3 runs)", race(field, runs=3))
    data = str(folder / "data.parquet")
    field = {
        "karhutla-dq": command(Path(sys.executable).with_name("karhutla-dq"), "suggest", data),
        "Pointblank's scan": command(python_of("pointblank"), "-c", scan_program(data)),
    }
    show("`suggest` on the same, from Parquet (3 runs)", race(field, runs=3))


def scan_program(data):
    return f"import pointblank, polars; print(pointblank.DataScan(polars.read_parquet({str(data)!r})).to_json())"
