"""A tag that comes late still covers the copies, and the columns that a query reads are known."""

import pyarrow as pa
import pytest

from karhutla_dq_tests.projects import write_files
from karhutla_dq_tests.warehouse.storage.conftest import name

SETUP = """
CREATE OR REPLACE TABLE p AS FROM (VALUES (1, 'SECRET1', 5), (2, 'SECRET2', -5)) s(id, nik, b);
CREATE OR REPLACE TABLE d (id INT, a TEXT); CREATE OR REPLACE VIEW v AS SELECT nik AS x, id AS y FROM p
"""
TAGGED = {"tags": {"nik": {"mask": "redact"}}, "columns": {"warehouse.main.p.nik": "nik"}}


@pytest.fixture(scope="module")
def shared(module_store):
    return module_store()


@pytest.fixture
def tables(shared):
    write_files(shared.project.root, {"config/classification.yaml": {}})
    shared.sql(SETUP)
    return shared


def tag(store):
    write_files(store.project.root, {"config/classification.yaml": TAGGED})


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE OR REPLACE TABLE d AS SELECT id, lower(nik) AS a FROM p",
        "INSERT INTO d SELECT y, x FROM v",
        "INSERT INTO d SELECT id, nik FROM p; INSERT INTO d VALUES (3, 'c'); DELETE FROM d WHERE id = 3",
        "INSERT INTO d SELECT id, nik FROM p; ALTER TABLE d RENAME a TO c; ALTER TABLE d RENAME c TO a",
        "INSERT INTO d SELECT id, nik FROM p; CREATE OR REPLACE TABLE e AS FROM d; CREATE OR REPLACE TABLE d AS FROM e",
        "INSERT INTO d VALUES (1, ''); UPDATE d SET a = nik FROM p WHERE p.id = d.id",
        "MERGE INTO d USING p ON d.id = p.id WHEN NOT MATCHED THEN INSERT VALUES (p.id, nik)",
    ],
)
def test_a_copy_is_masked_once_its_source_is_tagged(tables, sql):
    tables.sql(sql)
    assert "secret" in str(tables.sql("FROM d", "reporter")).lower()
    tag(tables)
    assert tables.sql("SELECT min(id), max(a) FROM d", "reporter") == [(1, "****")]


def test_where_values_came_from_outlasts_later_appends_and_a_restart(tables):
    tables.sql("INSERT INTO d SELECT id, nik FROM p")
    tables.ingest("d", pa.table({"id": [9], "a": ["z"]}), "append")
    tables.restart()
    tag(tables)
    assert tables.sql("SELECT DISTINCT a FROM d", "reporter") == [("****",)]


def test_an_insert_from_another_table_is_still_an_append(tables):
    before = tables.snapshot("d")
    tables.sql("INSERT INTO d SELECT id, nik FROM p")
    assert tables.sql(f"SELECT count(*) FROM karhutla_appended('warehouse.main.d', '{before}')") == [(2,)]


def test_an_untagged_write_that_cannot_be_followed_runs_and_is_taken_to_copy_everything(tables):
    tables.sql("CREATE OR REPLACE TABLE d AS SELECT nik AS a FROM p, (DESCRIBE p) LIMIT 1")
    tag(tables)
    assert tables.sql("FROM d", "reporter") == [("****",)]


@pytest.mark.parametrize(
    ("query", "columns"),
    [
        ("FROM p", ""),
        ("FROM p WHERE b < 0", "b"),
        ("FROM p WHERE nik IS NULL", "nik"),
        ("FROM v WHERE y = 1", "id"),
        ("FROM v WHERE x > ''", "nik"),
        ("SELECT DISTINCT nik, b FROM p", "nik b"),
        ("SELECT id FROM p GROUP BY id HAVING count(nik) > 1", "id nik"),
        ("SELECT id FROM p GROUP BY id HAVING sum(b) FILTER (nik = 'x') > 1", "id nik b"),
        ("FROM (FROM p ORDER BY nik LIMIT 1) WHERE b > 0", "nik b"),
        ("FROM p QUALIFY row_number() OVER (PARTITION BY nik ORDER BY id) > 1", "id nik"),
        ("FROM d JOIN p ON d.id = p.b", "b"),
        ("FROM p JOIN d ON a = nik AND d.id + b > 0", "nik b"),
        ("FROM d LEFT JOIN p ON a = nik OR d.id > b", "nik b"),
        ("FROM d ASOF JOIN p ON d.id >= b", "b"),
        ("FROM d ANTI JOIN p ON a = nik", "nik"),
        ("FROM d WHERE a NOT IN (SELECT nik FROM p)", "nik"),
        ("FROM d WHERE NOT EXISTS (FROM p WHERE p.id = d.id)", "id"),
        ("FROM d WHERE a > (SELECT max(nik) FROM p WHERE b = d.id)", "nik b"),
        ("SELECT nik FROM p EXCEPT SELECT a FROM d", "nik"),
        ("SELECT nik FROM p UNION SELECT a FROM d", "nik"),
        ("SELECT unnest(split(nik, '1')) FROM p", "nik"),
        ("FROM p, unnest(split(nik, '1'))", "nik"),
        ("FROM p WHERE list_filter([1], lambda x: nik > '') = []", "nik"),
        ("WITH RECURSIVE r(n) AS (SELECT nik FROM p UNION SELECT n FROM r) FROM r", "nik"),
        ("FROM p WHERE p::TEXT > ''", "id nik b"),
        ("FROM p WHERE COLUMNS(*) IS NULL", "id nik b"),
        ("FROM p WHERE typeof(nik) = 'VARCHAR'", "id nik b"),
        ("FROM (DESCRIBE p) WHERE column_type = 'VARCHAR'", "id nik b"),
        ("PIVOT p ON nik::INT USING count(*)", "id nik b"),
        ("FROM p WHERE no_such", "id nik b"),
    ],
)
def test_the_columns_that_can_sway_a_count_are_known_through_a_mask(tables, query, columns):
    tag(tables)
    with tables.reading("reporter") as reading:
        assert reading.columns_read(f"SELECT count(*) FROM ({query})")[name("p")] == set(columns.split())
        assert reading.query("SELECT max(x) FROM v").reader.read_all()[0][0].as_py() == "****"


def test_a_create_that_fails_leaves_no_schema_and_nothing_to_list(tables):
    assert "Conversion" in tables.refusal("CREATE TABLE staging.t AS SELECT nik::INT FROM p")
    assert ("staging",) not in tables.sql("SELECT schema_name FROM information_schema.schemata")
    tables.sql("CREATE SCHEMA staging")
