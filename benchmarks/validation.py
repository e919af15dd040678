"""Validation beside its peers, from each kind of input. Every run is a fresh process."""

import sys

from benchmarks import workloads
from benchmarks.harness import environment, in_process, race, show

NAMES = {
    "karhutla": "karhutla-dq",
    "pointblank": "Pointblank",
    "dataframely": "dataframely",
    "pandera": "pandera",
    "kontra": "kontra",
    "soda": "Soda",
    "plain_sql": "plain SQL",
    "gx": "GX on pandas",
}
REQUIREMENTS = {
    "pointblank": ("pointblank==1.1.1", "importlib_resources", "polars", "ibis-framework[duckdb]"),
    "dataframely": ("dataframely==3.1.2", "pandas", "pyarrow"),
    "pandera": ("pandera[polars]==0.35.0", "pandas", "pyarrow"),
    "kontra": ("kontra==0.15.0", "pandas", "pyarrow"),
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


def run(scale):
    large = workloads.orders(5_000_000 * scale)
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
