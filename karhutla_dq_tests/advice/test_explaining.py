import csv

import pyarrow.parquet as pq

from karhutla_dq import Client
from karhutla_dq_tests.projects import rule, run_command, suite, write_files

RULES = suite(
    rule("column_values_to_be_in_set", column="status", value_set=["paid", "shipped"]),
    rule("column_values_to_be_between", column="amount", min_value=0),
    rule("column_values_to_be_unique", column="id"),
    rule("column_values_to_match_regex", column="status", regex="^(?!=)"),
)


def test_it_names_the_values_what_was_meant_and_where_they_gather(tmp_path):
    rows = [f"{n},{'shiped' if n < 8 else 'paid'},5,{'north' if n < 10 else 'south'}" for n in range(100)]
    write_files(tmp_path, {"t.csv": "\n".join(["id,status,amount,branch", *rows, "3,=1+1,-4,south"]), "s.json": RULES})
    done = run_command("explain", "t.csv", "--suite", "s.json", "--export", "bad.csv", cwd=tmp_path)
    assert done.returncode == 1
    assert "'shiped' in 8 rows; the nearest allowed is 'shipped'" in done.stdout
    assert "-4 in 1 row; the nearest allowed is 0" in done.stdout
    assert "branch = north: 8 of the failures, in 10 rows" in done.stdout
    exported = list(csv.DictReader((tmp_path / "bad.csv").open()))
    assert [row["id"] for row in exported] == [*"01234567", "3"]
    assert exported[-1]["status"] == "'=1+1"
    assert exported[-1]["_dq_failed_rules"] == "amount_between, id_unique, status_in_set, status_match_regex"


def test_on_the_warehouse_it_reads_through_the_callers_masks_and_stores_nothing(warehouse):
    tags = {"tags": {"pii.nik": {"mask": "redact"}}, "columns": {"warehouse.main.t.nik": "pii.nik"}}
    rules = suite(RULES["expectations"][1], rule("column_values_to_match_regex", column="nik", regex="^[0-9]+$"))
    served = warehouse({"suites/warehouse.main.t.json": rules, "config/classification.yaml": tags})
    loader = served.connect("loader")
    loader.execute("CREATE TABLE t AS SELECT 1 AS amount, '3201' AS nik")
    with Client(served.root) as client:
        client.validate("t")
    loader.execute("INSERT INTO t VALUES (-7, 'planted')")
    done = run_command("explain", "t", "--as", "reporter", "--export", "bad.parquet", cwd=served.root)
    assert "-7 in 1 row" in done.stdout and "Last passed 20" in done.stdout and "add pii.nik" in done.stdout
    (row,) = pq.read_table(served.root / "bad.parquet").to_pylist()
    assert row["amount"] == -7 and "planted" not in done.stdout + str(row)
    assert loader.query("FROM karhutla_dq_results()").read_all().num_rows == 1


def test_the_export_joins_failures_of_a_column_as_written_and_as_parsed(tmp_path):
    rules = suite(RULES["expectations"][1], rule("column_values_to_match_regex", column="amount", regex=r"\.\d\d$"))
    odd = {7: "-1.00", 150_001: "2.5", 299_999: "-3"}
    rows = (f"{n},{odd.get(n, '5.10')}" for n in range(300_000))
    write_files(tmp_path, {"t.csv": "\n".join(["id,amount", *rows]), "s.json": rules})
    done = run_command("explain", "t.csv", "--suite", "s.json", "--export", "bad.parquet", cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert {row["id"]: row["_dq_failed_rules"] for row in pq.read_table(tmp_path / "bad.parquet").to_pylist()} == {
        7: "amount_between",
        150_001: "amount_match_regex",
        299_999: "amount_between, amount_match_regex",
    }


def test_the_export_keeps_the_rows_of_two_suites_whose_rules_share_a_name(warehouse):
    bounds = {"low": {"min_value": 0}, "high": {"max_value": 9}}
    served = warehouse(
        {
            f"suites/warehouse.main.t/{name}.json": suite(
                rule("column_values_to_be_between", column="n", **bound), name=name
            )
            for name, bound in bounds.items()
        }
    )
    served.connect("loader").execute("CREATE TABLE t AS SELECT unnest([-1, 5, 10]) AS n")
    assert run_command("explain", "t", "--export", "bad.parquet", cwd=served.root).returncode == 1
    assert pq.read_table(served.root / "bad.parquet")["n"].to_pylist() == [-1, 10]
