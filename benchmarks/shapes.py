"""Short and wide tables beside the peers, where fixed costs decide. Every run is a fresh process."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import workloads
from benchmarks.contenders import KINDS, Job, soda_contract, soda_source
from benchmarks.harness import here, race, show
from benchmarks.validation import ON_POLARS, field, from_duckdb, python_of


def whole_process(folder):
    job = Job("duckdb", folder)
    (folder / "contract.yml").write_text(json.dumps(soda_contract(job)))
    (folder / "source.yml").write_text(json.dumps(soda_source(job)))

    def command(*words):
        def run():
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
            said = done.stdout + done.stderr
            assert done.returncode in (0, 1) and ("24 passed" in said or "order_id" in said), said

        return here(run)

    ours, soda = Path(sys.executable).with_name("karhutla-dq"), python_of("soda").with_name("soda")
    return {
        "karhutla-dq": command(ours, "validate", "data.duckdb", "--table", "orders", "--suite", "suite.json"),
        "Soda": command(soda, "contract", "verify", "--data-source", "source.yml", "--contract", "contract.yml"),
    }


def run(scale):
    small = workloads.orders(100_000)
    show("100,000 rows, from a DuckDB file", race(from_duckdb(small, ("karhutla", "soda", "plain_sql"))))
    show("100,000 rows, the whole command", race(whole_process(small)))
    show(
        "500 columns, 1,500 rules and 100,000 rows, from Parquet",
        race(field(workloads.wide(100_000), "parquet", ON_POLARS)),
    )
    show("Flights, from Parquet", race(field(workloads.flights(KINDS), "parquet", ON_POLARS)))
