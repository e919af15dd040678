"""Edits made to a catalog's file while the server is down."""

import shutil

import duckdb
import pytest

from karhutla_dq.warehouse.core.catalog import fingerprints
from karhutla_dq_tests.projects import rule, run_command, suite
from karhutla_dq_tests.warehouse.storage.conftest import name

VALUES = [
    ("VARCHAR COLLATE NOCASE", "'abc'", "'ABC'"),
    ("DECIMAL(38,2)", "0", "-0.01"),
    ("HUGEINT", "5", "92233720368547758080"),
    ("INTERVAL", "'30 days'", "'1 month'"),
    ("INTERVAL", "'1 day'", "'1 month'"),
    ("INTEGER[]", "[]", "NULL"),
    ("VARCHAR[]", "['NULL']", "[NULL]"),
    ("VARCHAR", "'1686916226090825'", "'1686916526090822'"),
    ("BLOB", "'1686916226090825'", "'1686916526090822'"),
    ("VARCHAR", "''", "NULL"),
    ("DOUBLE", "0", "'-0.0'"),
    ("STRUCT(a INTEGER)", "{a: NULL}", "NULL"),
    ("UUID", "'00000000-0000-0001-0000-000000000001'", "'00000000-0000-0002-0000-000000000002'"),
]
EDITS = [
    # Not by UPDATE, which DuckDB skips where the new value compares equal.
    *(
        (kind, first, f"DELETE FROM {{0}} WHERE id = 2; INSERT INTO {{0}} VALUES (2, {then})")
        for kind, first, then in VALUES
    ),
    ("INTEGER", "1", "UPDATE {} SET id = 3 - id"),
    ("VARCHAR", "'a'", "ALTER TABLE {} ALTER v TYPE VARCHAR COLLATE NOCASE"),
    ("INTEGER", "1", "ALTER TABLE {} RENAME v TO w"),
    ("DECIMAL(9,2)", "1", "CREATE OR REPLACE TABLE {0} AS SELECT id, (v / 10)::DECIMAL(9,3) AS v FROM {0}"),
]


def edit(project, sql):
    with duckdb.connect(project.state / "warehouse.duckdb") as file:
        file.execute(sql)


def test_each_kind_of_edit_gives_its_table_a_new_snapshot_by_someone_unknown(store):
    here, tables = store(), [f"t{number}" for number in range(len(EDITS))]
    for table, (kind, value, _) in zip(tables, EDITS, strict=True):
        here.sql(f"CREATE TABLE {table} (id INT, v {kind}); INSERT INTO {table} VALUES (1, {value}), (2, {value})")
    before = list(map(here.snapshot, tables))
    here.storage.close()
    edit(here.project, ";".join(change.format(table) for table, (*_, change) in zip(tables, EDITS, strict=True)))
    here.restart()
    assert [case for case, table, then in zip(EDITS, tables, before, strict=True) if here.snapshot(table) == then] == []
    with here.reading() as reading:
        assert {reading.find(name(table)).origin.writes[-1].by for table in tables} == {"someone unknown"}


def test_tables_that_nobody_edited_keep_their_snapshots_when_the_seal_is_broken(store):
    here = store()
    rows = "SELECT range AS id, 'v' || range AS v FROM range(300_000)"
    writes = {
        "loaded": "SELECT 1",
        "appended": f"INSERT INTO appended {rows}; INSERT INTO appended VALUES (1, 'a')",
        "with_gaps": "DELETE FROM with_gaps WHERE id % 3 > 0",
    }
    for table, write in writes.items():
        here.sql(f"CREATE TABLE {table} AS {rows}")
        here.sql(write)
        here.snapshot(table)
        here.sql(f"INSERT INTO {table} VALUES (-1, 'last')")
    here.sql("CREATE TABLE small AS FROM range(5); DELETE FROM small WHERE range = 0; INSERT INTO small VALUES (9)")
    here.sql("CREATE TABLE empty (id INT)")
    before = {table: here.snapshot(table) for table in [*writes, "small", "empty"]}
    here.storage.close()
    edit(here.project, "CREATE TABLE another AS SELECT 1")
    here.restart()
    assert {table: here.snapshot(table) for table in before} == before


def test_a_table_with_no_fingerprint_yet_is_trusted_only_under_the_seal(store):
    here = store()
    here.sql("CREATE TABLE t AS FROM range(3)")
    for is_edited in (False, True):
        here.sql("UPDATE t SET range = 1")
        here.storage.close()
        if is_edited:
            edit(here.project, "UPDATE t SET range = 2")
        here.restart()
        with here.reading() as reading:
            assert (reading.find(name("t")).origin.writes[-1].by == "someone unknown") == is_edited


def test_another_version_of_duckdb_with_another_hash_changes_no_snapshot(store, monkeypatch, tmp_path):
    here, restored = store(), store()
    here.sql("CREATE TABLE t AS SELECT 'a' AS v")
    before, real = here.snapshot("t"), fingerprints._telling_apart
    here.storage.copy_to(tmp_path)
    shutil.copytree(tmp_path, restored.project.state, dirs_exist_ok=True)
    monkeypatch.setattr(duckdb, "__version__", "9.9.9")
    monkeypatch.setattr(fingerprints, "_telling_apart", lambda *column: [*real(*column), "42"])
    for each in (here, restored):
        each.restart()
        assert each.snapshot("t") == before
    here.storage.close()
    edit(here.project, "CREATE TABLE another AS SELECT 1")
    here.restart()
    assert here.snapshot("t") == before


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_an_edit_closes_the_gate_and_no_cached_metric_hides_it(warehouse, ending):
    served = warehouse(
        {
            "cards.csv": "card\nx1686916226090825\n",
            "config/tables.yaml": {
                "tables": {
                    "warehouse.main.cards": {"file": "cards.csv"},
                    "warehouse.main.mart": {"sql": "FROM cards"},
                }
            },
            "suites/warehouse.main.cards.json": suite(
                rule("column_values_to_be_in_set", column="card", value_set=["x1686916226090825"])
            ),
            "suites/warehouse.main.mart.json": suite(rule("column_values_to_not_be_null", column="card")),
            "config/reports.yaml": {"reports": {"cards": {"sql": "FROM mart"}}},
        }
    )
    assert run_command("run", cwd=served.root).returncode == 0
    getattr(served, ending)()
    edit(served.project, "UPDATE cards SET card = upper(card)")
    served.restart()
    reporter = served.connect("reporter")
    problems = reporter.action("dq_gate", {"report": "cards"})["problems"]
    assert [each["reason"] for each in problems] == ["edited", "data_changed"]
    assert "It was built before warehouse.main.cards changed" in str(reporter.action("dq_lineage", {"report": "cards"}))
    assert run_command("validate", "cards", cwd=served.root).returncode == 1
