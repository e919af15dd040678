"""Ten times the usual size: validation under a memory cap, and the gate's answer."""

from benchmarks import workloads
from benchmarks.harness import here, race, show
from benchmarks.validation import contender
from benchmarks.warehouse import ORDERS, served
from karhutla_dq.client.reports import gate

CAP = {"KARHUTLA_MEMORY_LIMIT": "400MB"}  # DuckDB's share of a process that must stay under 1 GB


def run(scale):
    sizes = {"usual": int(5_000_000 * scale), "tenfold": int(50_000_000 * scale)}
    usual, tenfold = workloads.orders(sizes["usual"]), workloads.orders(sizes["tenfold"], forms=())
    capped = {
        f"{rows:,} rows": contender("karhutla", "duckdb", at, CAP)
        for rows, at in zip(sizes.values(), (usual, tenfold), strict=True)
    }
    show("From a DuckDB file, with KARHUTLA_MEMORY_LIMIT=400MB", race(capped), ours=next(iter(capped)))

    with served(workloads.orders(50_000)) as small, served(usual) as large:
        large.connection("loader").execute("INSERT INTO orders SELECT orders.* FROM orders, range(9)")
        asking = {}
        for client in (small, large):
            rows = client.validate(ORDERS).published[0].validation.rows
            asking[f"{rows:,} rows"] = here(
                lambda client=client: [gate(client.connection("reporter"), "total") for _ in range(100)]
            )
        show("The gate's answer, 100 times", race(asking), ours="50,000 rows")
