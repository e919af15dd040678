"""Every rule type on its own, from a DuckDB connection, beside GX on a pandas frame that is already in memory."""

import warnings

import duckdb

import karhutla_dq
from benchmarks import workloads
from benchmarks.contenders import gx_on
from benchmarks.harness import here, race
from karhutla_dq.rules.types import TYPES

RANGE = {"min_value": 1, "max_value": 5000}
STATUSES = {"column": "status", "value_set": ["new", "paid", "shipped", "delivered", "returned"]}
EXAMPLES = {
    "column": "amount",
    "column_A": "shipped_at",
    "column_B": "ordered_at",
    "column_list": ["customer_id", "quantity"],
    "column_set": ["order_id"],
    "value": 16,
    "regex": r"^\w+@[\w.]+$",
    "regex_list": [r"\.com$", r"^user\d+"],
    "like_pattern": "user%@%",
    "like_pattern_list": ["%.com", "%.org"],
    "strftime_format": "%Y-%m-%d",
    "json_schema": {"type": "object", "required": ["sku"]},
    "threshold": 3,
    "double_sided": True,
    "sum_total": 20,
    "type_": "DOUBLE",
    "quantile_ranges": {"quantiles": [0.05, 0.5, 0.95], "value_ranges": [[0, 9999]] * 3},
    "other_table_name": "orders",
    "unexpected_rows_query": "SELECT * FROM {batch} WHERE amount * (1 - discount) < 0",
    "base_query": "SELECT order_id FROM {batch}",
    "comparison_query": "SELECT order_id FROM orders WHERE quantity > 0",
    "comparison_data_source_name": "same",
}
# The first entry whose key is part of a type's name adds to its required arguments.
BY_NAME = {
    "pair_values_to_be_in_set": {"column_A": "status", "column_B": "currency", "value_pairs_set": [["new", "IDR"]]},
    "_set": STATUSES,
    "regex": {"column": "email", "regex": EXAMPLES["regex"]},
    "like": {"column": "email"},
    "lengths_to_be": {"column": "nik", **RANGE},
    "lengths": {"column": "nik"},
    "strftime": {"column": "day"},
    "dateutil": {"column": "day"},
    "json": {"column": "document"},
    "values_to_be_unique": {"column": "nik"},
    "creasing": {"column": "order_date"},
    "divergence": {"partition_object": {"bins": [-1e4, 0, 5e3, 1e4], "weights": [0.01, 0.49, 0.5]}, "threshold": 1},
    "quantile": {},
    "_between": RANGE,
}


def arguments(kind):
    fields = TYPES[kind].model_fields
    extra = next((given for part, given in BY_NAME.items() if part in kind), {})
    required = {name: EXAMPLES.get(name) for name, field in fields.items() if field.is_required()}
    return required | {name: value for name, value in extra.items() if name in fields}


def run(scale, with_gx=True):
    warnings.simplefilter("ignore")
    sizes, columns = (10_000, int(1_000_000 * scale)), []
    for rows in sizes:
        connection = duckdb.connect()
        connection.execute(
            "CREATE TABLE orders AS SELECT *, order_date::VARCHAR AS day, json_object('sku', sku)::VARCHAR AS document"
            f" FROM '{workloads.orders(rows, ('parquet',)) / 'data.parquet'}'"
        )
        frame, timings = connection.sql("FROM orders").df(), {}
        for kind in sorted(name for name in TYPES if "expect" in name):
            suite = {"name": "one", "expectations": [{"type": kind, "kwargs": arguments(kind)}]}
            contenders = {"ours": here(lambda c=connection, s=suite: karhutla_dq.validate(c, s).results[0].error)}
            timings[kind] = race(contenders, 3)
            assert timings[kind]["ours"].answer is None, (kind, timings[kind]["ours"].answer)
            # GX checks each row against the schema itself, which takes most of an hour on a million rows.
            if with_gx and not ("json_schema" in kind and rows > sizes[0]):
                timings[kind] |= race({"gx": here(lambda f=frame, s=suite: _gx_runs(f, s))}, 1)
        columns.append(timings)
    print(
        f"\n### Each rule type, in milliseconds\n\n"
        f"| Type | {sizes[0]:,} rows | GX | {sizes[1]:,} rows | GX |\n|---|--:|--:|--:|--:|"
    )
    for kind in columns[0]:
        cells = [timings[kind].get(name) for timings in columns for name in ("ours", "gx")]
        shown = [f"{cell.seconds * 1000:,.0f}" if cell and cell.answer is not False else "" for cell in cells]
        print(f"| {kind} | {' | '.join(shown)} |")


def _gx_runs(frame, suite):
    """False for the types that GX cannot run on pandas."""
    try:
        (result,) = gx_on(frame, suite).results
    except Exception:
        return False
    return bool(result.result or result.success)
