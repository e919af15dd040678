"""Validation beside its peers, from each kind of input. Every run is a fresh process."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import workloads
from benchmarks.contenders import KINDS, Job, soda_contract, soda_source
from benchmarks.harness import environment, here, in_process, race, show

NAMES = {
    "karhutla": "karhutla-dq",
    "pointblank": "Pointblank",
    "dataframely": "dataframely",
    "soda": "Soda",
    "plain_sql": "plain SQL",
    "gx": "GX on pandas",
}
REQUIREMENTS = {
    "pointblank": ("pointblank==1.1.1", "importlib_resources", "polars", "ibis-framework[duckdb]"),
    "dataframely": ("dataframely==3.1.2", "pandas", "pyarrow"),
    "soda": ("soda-duckdb==4.28.*",),
}
ON_POLARS = ("karhutla", "pointblank", "dataframely", "plain_sql")


def python_of(tool):
    return environment(tool, *REQUIREMENTS[tool]) if tool in REQUIREMENTS else sys.executable


def contender(tool, form, folder, env=None):
    return in_process(python_of(tool), "-m", "benchmarks.contenders", tool, form, folder, env=env)


def field(folder, form, tools):
    return {NAMES[tool]: contender(tool, form, folder) for tool in tools}


def from_duckdb(folder, tools=("karhutla", "soda", "plain_sql", "gx")):
    """Polars cannot read a DuckDB file, so its two validators start from the same rows in Parquet."""
    on_polars = field(folder, "parquet", ("pointblank", "dataframely"))
    return field(folder, "duckdb", tools) | {f"{name}, from Parquet": once for name, once in on_polars.items()}


def whole_process(folder):
    job = Job("duckdb", folder)
    (folder / "contract.yml").write_text(json.dumps(soda_contract(job)))
    (folder / "source.yml").write_text(json.dumps(soda_source(job)))

    def command(*words):
        def run():
            done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
            assert done.returncode in (0, 1) and "order_id" in done.stdout + done.stderr, done.stdout + done.stderr

        return here(run)

    ours, soda = Path(sys.executable).with_name("karhutla-dq"), python_of("soda").with_name("soda")
    return {
        "karhutla-dq": command(ours, "validate", "data.duckdb", "--table", "orders", "--suite", "suite.json"),
        "Soda": command(soda, "contract", "verify", "--data-source", "source.yml", "--contract", "contract.yml"),
    }


def run(scale):
    large, small = workloads.orders(5_000_000 * scale), workloads.orders(100_000)
    timings = race(from_duckdb(large))
    ours, theirs = (sorted(filter(None, timings[name].answer)) for name in ("karhutla-dq", "GX on pandas"))
    assert ours == theirs, f"our counts are {ours}, and GX's {theirs}"
    show(f"{5_000_000 * scale:,.0f} rows and 24 rules, from a DuckDB file", timings)
    for form, words in (
        ("parquet", "Parquet"),
        ("csv", "CSV"),
        ("polars", "a Polars frame"),
        ("pandas", "a pandas frame"),
    ):
        contenders = field(large, form, ON_POLARS)
        if form == "csv":
            contenders["dataframely, told the types"] = contender("dataframely", form, large, {"TYPES_GIVEN": "1"})
        show(f"The same, from {words}", race(contenders))
    show("100,000 rows, from a DuckDB file", race(from_duckdb(small, ("karhutla", "soda", "plain_sql"))))
    show("100,000 rows, the whole command", race(whole_process(small)))
    show(
        "500 columns, 1,500 rules and 100,000 rows, from Parquet",
        race(field(workloads.wide(100_000), "parquet", ON_POLARS)),
    )
    show("Flights, from Parquet", race(field(workloads.flights(KINDS), "parquet", ON_POLARS)))
