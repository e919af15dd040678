"""How good drafted suites are: each month's draft is run on the other eleven, and on its own month with planted faults.

It needs the whole year of nycflights13, as flights.parquet and weather.parquet in the folder $NYCFLIGHTS13. Without
it, only the orders table is used. Nothing here is timed.
"""

import os
from pathlib import Path

import duckdb

import karhutla_dq
from benchmarks import workloads
from karhutla_dq.advice.drafting import draft_suite
from karhutla_dq.readers.open import open_dataset

SOME = "rowid % 200 = 7"
# For each data set: a column that is never NULL, one whose unit changes, a category, and one whose format changes.
PLANTED = {
    "flights": ("carrier", "air_time * 60", "origin", "dest = lower(dest)"),
    "weather": ("time_hour", "pressure * 100", "origin", None),
    "orders": ("order_date", "amount * 100", "currency", "sku = replace(sku, '-', '')"),
}


def faults(name):
    required, scaled, category, reformatted = PLANTED[name]
    planted = {
        "NULLs": f"UPDATE t SET {required} = NULL WHERE {SOME}",
        "duplicates": f"INSERT INTO t FROM t WHERE {SOME}",
        "changed unit": f"UPDATE t SET {scaled.split()[0]} = {scaled}",
        "new category": f"UPDATE t SET {category} = 'XXX' WHERE {SOME}",
    }
    return planted | ({"changed format": f"UPDATE t SET {reformatted} WHERE {SOME}"} if reformatted else {})


def failing(connection, suite):
    """The names of the critical rules that fail, and of the warnings."""
    results = karhutla_dq.validate(connection, suite, "t", result_format="BOOLEAN_ONLY").results
    return [
        {r.rule.name for r in results if not r.success and r.rule.critical == critical} for critical in (True, False)
    ]


def judge(name, source, month, months):
    connection = duckdb.connect().execute(f"CREATE TABLE whole AS {source}")

    def choose(number):
        return connection.execute(f"CREATE OR REPLACE TABLE t AS FROM whole WHERE {month} = {number}")

    alarms, pairs, caught, planted = [], 0, [0, 0], 0
    for own in months:
        with open_dataset(choose(own), "t") as dataset:
            suite = draft_suite(dataset).suite(name)
        before = failing(connection, suite)
        for statement in faults(name).values():
            after = failing(choose(own).execute(statement), suite)
            new = [now - then for now, then in zip(after, before, strict=True)]
            caught, planted = [caught[0] + bool(new[0]), caught[1] + any(new)], planted + 1
        for other in sorted(set(range(1, 13)) - {own}):
            pairs += 1
            if critical := failing(choose(other), suite)[0]:
                alarms.append((own, other, *sorted(critical)))
    print(f"| {name} | {len(alarms)} of {pairs} | {caught[0]} of {planted} | {caught[1]} of {planted} |", flush=True)
    return alarms


def run(scale):
    months = range(1, 13)[:: max(1, round(1 / scale))]
    # The generator's own faults are taken out, so that an alarm is a false one.
    clean = (
        f"FROM '{workloads.orders(100_000) / 'data.parquet'}' WHERE amount > 0 AND quantity > 0 AND status <> 'lost'"
        " AND nik NOT LIKE 'X%' AND email LIKE '%@%' QUALIFY count(*) OVER (PARTITION BY order_id) = 1"
    )
    sets = {"orders": (clean, "month(order_date)")}
    if folder := os.environ.get("NYCFLIGHTS13"):
        sets |= {name: (f"FROM '{Path(folder) / name}.parquet'", "month") for name in ("flights", "weather")}
    print(
        "\n### Drafted suites\n\n"
        "| Data | Months with a critical alarm | Faults caught as critical | Caught at all |\n|---|--:|--:|--:|"
    )
    alarms = {name: judge(name, *how, months) for name, how in sets.items()}
    for name, found in alarms.items():
        for own, other, *rules in found:
            print(f"\n{name}: drafted on month {own}, month {other} fails {', '.join(rules)}", end="")
    print()
