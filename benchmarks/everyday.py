"""The rules that most tables have, beside the frame validators. Each tool is called repeatedly in one process."""

from benchmarks import workloads
from benchmarks.harness import race, show
from benchmarks.validation import NAMES, contender

TOOLS = ("karhutla", "pointblank", "dataframely", "pandera", "kontra")
FORMS = {"polars": "a Polars frame", "parquet": "Parquet", "csv": "CSV"}


def compare(rows, form, calls):
    folder = workloads.everyday(rows, ("csv",) if form == "csv" else ("parquet",))
    field = {NAMES[tool]: contender(tool, form, folder, {"BENCHMARK_CALLS": str(calls)}) for tool in TOOLS}
    timings = race(field, runs=1)
    failing = {name: timing.answer for name, timing in timings.items() if any(timing.answer)}
    assert not failing, f"the rows are clean, but these found faults: {failing}"
    show(f"17 everyday rules on {rows:,.0f} rows, from {FORMS[form]} (median of {calls} calls)", timings, digits=4)


def run(scale):
    for form in ("polars", "parquet"):
        compare(1000, form, 25)
        compare(100_000, form, 15)
        compare(5_000_000 * scale, form, 3)
    compare(2_000_000 * scale, "csv", 3)
