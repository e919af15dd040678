"""The gate's answer on a chain of 200 tables, 5 deep, and on a tenth of it, with few rows and many."""

import tempfile
from pathlib import Path

from benchmarks.harness import here, race
from karhutla_dq_tests.warehouse.gate.books import ANY_ROWS, UNIQUE, Books
from karhutla_dq_tests.warehouses import start_warehouse

DEPTH = 5


def prepare(books, width, rows, rounds):
    tables = {f"t0_{place}": {"file": "drop/rows.csv"} for place in range(width)}
    for level in range(1, DEPTH):
        for place in range(width):
            tables[f"t{level}_{place}"] = {
                "sql": f"FROM t{level - 1}_{place} SEMI JOIN t0_{(place + 1) % width} USING (id)"
            }
    suites = {name: UNIQUE if name.startswith("t0_") else ANY_ROWS for name in tables}
    tops = " UNION ALL ".join(f"FROM t{DEPTH - 1}_{place}" for place in range(width))
    file = "id\n" + "".join(f"{number}\n" for number in range(rows))
    books.start_over(tables, suites, f"SELECT count(*) FROM ({tops})", {"drop/rows.csv": file})
    for _ in range(rounds):
        books.load(*tables)
        books.validate(*tables)
    assert books.outcome() == rows * width


def run(scale):
    width, many = max(int(40 * scale), 3), int(20_000 * scale)
    shapes = [(max(width // 10, 2), 100, 1), (width, 100, 1), (width, many, 2)]
    projects = {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            for number, shape in enumerate(shapes):
                projects[shape] = Books(start_warehouse(Path(folder, str(number)), {}))
                prepare(projects[shape], *shape)
            timings = race({shape: here(books.problems) for shape, books in projects.items()})
        finally:
            for books in projects.values():
                books.client.close()
                books.warehouse.stop()
    print("\n### The gate on a chain\n\n| Tables | Rows in each | Loads of each | Seconds |\n|--:|--:|--:|--:|")
    for (tables, rows, rounds), timing in timings.items():
        print(f"| {tables * DEPTH} | {rows:,} | {rounds} | {timing.seconds:.3f} |")
