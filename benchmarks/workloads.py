"""The tables and suites that are timed. A workload is a folder: data.duckdb, data.parquet, data.csv and suite.json."""

import json
import os
import shutil

import duckdb

from benchmarks.harness import HERE, WORK


def _workload(name, setup, suite, forms=("parquet", "csv")):
    """`setup` creates the table `orders`, whatever it holds."""
    folder = WORK / name
    if not (folder / "suite.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        with duckdb.connect(folder / "data.duckdb") as connection:
            connection.execute(f"SET enable_progress_bar = false; SET TimeZone = 'UTC'; {setup}")
            for form in forms:
                connection.execute(f"COPY orders TO '{folder / 'data'}.{form}'")
    (folder / "suite.json").write_text(json.dumps(suite))
    return folder


def _rule(kind, **arguments):
    return {"type": f"expect_{kind}", "kwargs": arguments}


def orders(rows, forms=("parquet", "csv")):
    """14 columns and 24 rules. About 0.1% of the rows break each row-level rule."""
    setup = f"SET VARIABLE n = {int(rows)}; {(HERE / 'orders.sql').read_text()}"
    return _workload(f"orders-{int(rows)}", setup, json.loads((HERE / "orders.json").read_text()), forms)


def everyday(rows, forms=("parquet",)):
    """10 clean columns and the rules that most tables have: 10 of not null, 2 keys, 2 sets and 3 ranges."""
    statuses, currencies = ["new", "paid", "shipped", "delivered", "returned"], ["IDR", "USD", "SGD"]
    columns = {
        "order_id": "i * 7919 % 1000000007",
        "reference": "'INV-' || lpad((i * 104729 % 1000000007)::VARCHAR, 10, '0')",
        "customer_id": "(hash(i, 1) % 500000)::BIGINT",
        "status": f"{statuses}[1 + (hash(i, 2) % 5)::INTEGER]",
        "currency": f"{currencies}[1 + (hash(i, 3) % 3)::INTEGER]",
        "city": "'City ' || (hash(i, 4) % 400)",
        "quantity": "(1 + hash(i, 5) % 20)::BIGINT",
        "amount": "(100 + hash(i, 6) % 999900) / 100",
        "discount": "(hash(i, 7) % 31) / 100",
        "order_date": f"DATE '2026-01-01' + (i * 365 // {int(rows)})::INTEGER",
    }
    rules = [
        *(_rule("column_values_to_not_be_null", column=name) for name in columns),
        *(_rule("column_values_to_be_unique", column=name) for name in ("order_id", "reference")),
        _rule("column_values_to_be_in_set", column="status", value_set=statuses),
        _rule("column_values_to_be_in_set", column="currency", value_set=currencies),
        _rule("column_values_to_be_between", column="quantity", min_value=1, max_value=100),
        _rule("column_values_to_be_between", column="amount", min_value=0, max_value=100_000),
        _rule("column_values_to_be_between", column="discount", min_value=0, max_value=1),
    ]
    selected = ", ".join(f"{value} AS {name}" for name, value in columns.items())
    setup = f"CREATE TABLE orders AS SELECT {selected} FROM range({int(rows)}) AS t(i)"
    name = "-".join(("everyday", str(int(rows)), *forms))
    return _workload(name, setup, {"name": "everyday", "expectations": rules}, forms)


def wide(rows, columns=500):
    """Three rules a column, over integers, doubles and codes."""
    selected, rules = [], []
    for index in range(columns):
        name, noise = f"c{index}", f"hash(i, {index})"
        rules.append(_rule("column_values_to_not_be_null", column=name, mostly=0.9))
        if index % 3 == 2:
            value = f"'K' || ({noise} % 12)"
            rules.append(_rule("column_values_to_be_in_set", column=name, value_set=[f"K{n}" for n in range(12)]))
            rules.append(_rule("column_values_to_match_regex", column=name, regex="^K[0-9]+$"))
        else:
            value = f"({noise} % 1000)::INTEGER" if index % 3 else f"({noise} % 100000) / 100"
            rules.append(
                _rule("column_values_to_be_between", column=name, min_value=0, max_value=1000 - index % 7 // 6)
            )
            rules.append(_rule("column_mean_to_be_between", column=name, min_value=400, max_value=600))
        selected.append(f"CASE WHEN {noise} % 101 > 0 OR {index % 10} > 0 THEN {value} END AS {name}")
    setup = f"CREATE TABLE orders AS SELECT {', '.join(selected)} FROM range({int(rows)}) AS t(i)"
    return _workload(f"wide-{int(rows)}", setup, {"name": "wide", "expectations": rules}, ("parquet",))


def flights(kinds):
    """The example's flights, or the whole year from $NYCFLIGHTS13, with those of its rules that peers can express."""
    suite = json.loads((HERE.parent / "suites/warehouse.main.flights.json").read_text())
    suite["expectations"] = [
        rule for rule in suite["expectations"] if rule["type"] in kinds and "row_condition" not in rule["kwargs"]
    ]
    year = os.environ.get("NYCFLIGHTS13")
    setup = f"CREATE TABLE orders AS FROM '{year or HERE.parent / 'data'}/flights.parquet'"
    return _workload("flights-2013" if year else "flights", setup, suite, ("parquet",))
