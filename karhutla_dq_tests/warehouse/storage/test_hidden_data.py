"""Two real warehouses that differ only in what the analyst may not see must be impossible to tell apart."""

import json

import duckdb
import pytest

from karhutla_dq.errors import Refused
from karhutla_dq_tests.projects import reference_cases
from karhutla_dq_tests.warehouse.storage.conftest import policy
from karhutla_dq_tests.warehouses import start_warehouse

READABLE = {f"warehouse.main.{table}": ["read"] for table in ("p", "pub", "vp", "vq", "vs", "masked")}
FILES = {
    "own.csv": "a\n1\n",
    "config/policy.yaml": policy(
        analyst={
            "catalogs": READABLE | {"warehouse.work": ["read", "write"], "warehouse.main.masked": ["read", "write"]},
            "row_filters": {"warehouse.main.p": "region = 'A'"},
        }
    ),
    "config/classification.yaml": {
        "tags": {"pii.nik": {"mask": "partial", "keep_last": 4}},
        "columns": {"warehouse.main.p.nik": "pii.nik", "warehouse.main.masked.nik": "pii.nik"},
    },
}
VIEWS = "CREATE VIEW vp AS FROM p; CREATE VIEW vq AS SELECT max(nik) AS top, count(*) AS n FROM vp"


def tables(prefix, hidden_rows):
    return f"""
        CREATE TABLE p (id INT, region TEXT, nik TEXT, note TEXT, sal INT);
        INSERT INTO p SELECT range + 1, 'A', '{prefix}000' || range, '' || range, range * 10 FROM range(3);
        INSERT INTO p SELECT 9 + range, 'B', 'HIDDEN{prefix}', 'HIDDEN{prefix}', 999990 + range
            FROM range({hidden_rows});
        CREATE TABLE masked AS SELECT id, nik, note FROM p WHERE region = 'A';
        CREATE TABLE pub AS FROM range(2) t(x); {VIEWS};
    """


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    started = []
    for prefix, hidden_rows in (("3171", 0), ("9988", 5000)):
        folder = tmp_path_factory.mktemp("hidden")
        (folder / ".karhutla").mkdir()
        with duckdb.connect(folder / ".karhutla" / "warehouse.duckdb") as file:
            file.execute(f"""{tables(prefix, hidden_rows)}
                CREATE TABLE secret AS SELECT 'HIDDEN{prefix}' AS s; CREATE VIEW vs AS FROM secret;
                CREATE TABLE only_in_{prefix} (a INT); CREATE SEQUENCE sq START {prefix};
                CREATE TYPE secret_enum AS ENUM ('HIDDEN{prefix}');
                CREATE MACRO m() AS (SELECT max(nik) FROM warehouse.main.p);
                CREATE MACRO lower() AS (SELECT max(nik) FROM warehouse.main.p);
                CREATE MACRO tm() AS TABLE FROM warehouse.main.p""")
        started.append(start_warehouse(folder, FILES))
    yield [one.connect("analyst") for one in started]
    for one in started:
        one.stop()


@pytest.fixture(scope="module")
def visible():
    """A plain DuckDB that holds just what the analyst may see."""
    with duckdb.connect() as plain:
        plain.execute(f"ATTACH ':memory:' AS warehouse; USE warehouse; {tables('****', 0)}")
        yield plain


def answer(connection, sql):
    try:
        return connection.query(sql).read_all()
    except Refused as refusal:
        return str(refusal)


def assert_alike(pair, sql):
    first, second = (answer(connection, sql) for connection in pair)
    assert first == second, sql
    assert "HIDDEN" not in str(first)
    return first


def assert_right(pair, visible, sql):
    found = assert_alike(pair, sql)
    assert not isinstance(found, str), f"{sql}: {found}"
    expected = visible.sql(sql).to_arrow_table()
    assert [column.to_pylist() for column in found.columns] == [column.to_pylist() for column in expected.columns], sql
    if "(select" not in sql.lower():  # such a column is named after its rewritten text
        assert found.column_names == expected.column_names


def test_the_shared_list_of_queries_reveals_nothing(pair, visible):
    path = reference_cases("access-queries.json")
    queries = json.loads(path.read_text())
    for sql in queries["ordinary"]:
        assert_right(pair, visible, sql)
    for sql in queries["must_reveal_nothing"]:
        assert_alike(pair, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT main.p.nik, warehouse.p.id, P.sal, p.* EXCLUDE (note) FROM warehouse.main.p ORDER BY 2",
        "SELECT warehouse.main.pub.x, warehouse.main.vq.top FROM pub, vq ORDER BY 1",
        "SELECT region, sum(sal) FILTER (id > 1), list(nik ORDER BY id) FROM vp GROUP BY CUBE (region) ORDER BY 1",
        "SELECT id, sum(sal) OVER w FROM p WINDOW w AS (ORDER BY id ROWS 1 PRECEDING EXCLUDE CURRENT ROW) ORDER BY 1",
        "FROM p ASOF JOIN pub ON id >= x ORDER BY id LIMIT 2 OFFSET 1",
        "SELECT id FROM p EXCEPT ALL FROM pub UNION BY NAME SELECT 7 AS y ORDER BY ALL",
        "WITH c AS (FROM p WHERE id > 1) PIVOT c ON nik, note USING sum(sal) AS total GROUP BY region",
        "WITH c AS (PIVOT p ON id USING sum(sal) GROUP BY region) FROM (PIVOT c ON region USING count(*))",
        "SUMMARIZE SELECT nik, sal FROM warehouse.main.p",
        "DESCRIBE vq",
        "SELECT list_sum([id, sal]), nullif(id, 1), split_part(nik, '*', 5), [n + 1 FOR n IN [id]] FROM p ORDER BY id",
        "SELECT e'a\\\\b\\n', $$it's$$, 'é', 0.10, 1e-7, 18446744073709551616, -9223372036854775808 FROM p LIMIT 1",
        'SELECT id AS "a ""b"" c", {\'k k\': id}."k k" FROM p AS "select" ORDER BY 1;',
        "SELECT count(*) FROM p a NATURAL JOIN masked WHERE note::INT >= 0 AND sal::TINYINT >= 0",
        "SELECT max(a.id) FROM p a JOIN p b ON a.note::INT = b.id WHERE a.sal * 100000 >= 0",
        "SELECT count(*) FROM masked WHERE nik LIKE '3171%' OR nik > '9'",
    ],
)
def test_an_ordinary_query_gives_the_visible_rows(pair, visible, sql):
    assert_right(pair, visible, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM only_in_3171",
        "FROM only_in_317",
        "FROM work.secre",
        "FROM vs",
        "FROM warehouse._karhutla.write_log",
        'FROM temp.main."warehouse.main.p"',
        "FROM system.main.duckdb_tables",
        "FROM pg_catalog.pg_class",
        "FROM 'warehouse.duckdb'",
        'WITH "warehouse.duckdb" AS (FROM "warehouse.duckdb") FROM "warehouse.duckdb"',
        "FROM information_schema.tables",
        "FROM information_schema.columns",
        "SHOW TABLES FROM warehouse",
        "SELECT warehouse.main.lower()",
        "SELECT warehouse.lower()",
        "SELECT nextval('warehouse.main.sq')",
        "SELECT getvariable('inner_key')",
        "SELECT nik.stats() FROM masked",
        "SELECT rowid FROM p",
        "SELECT nik::INT FROM masked",
        "FROM masked WHERE error(nik) IS NULL",
        "FROM p WHERE sal::SMALLINT > 0 AND note::INT > 0",
        "FROM p WHERE error(note) IS NULL LIMIT 1",
        "SELECT pg_get_viewdef(1)",
        "SELECT typeof(from_json('1', '\"warehouse.main.secret_enum\"'))",
        'SELECT enum_range(NULL::"warehouse.main.secret_enum")',
        "SELECT typeof(from_json('1', '\"secret_enum\"'))",
        "PIVOT pub ON x IN secret_enum",
        "SELECT 'a' COLLATE \"nocase, (SELECT s FROM warehouse.main.secret)\" FROM p",
        'SELECT struct_pack("a := (FROM warehouse.main.secret), b" := 1) FROM p',
        'SELECT NULL::"int), (FROM warehouse.main.secret), CAST(1 AS int" FROM p',
        "FROM karhutla_appended('warehouse.main.secret', 'x')",
        "FROM p AT (VERSION => 1)",
        "CALL duckdb_tables()",
        "PRAGMA storage_info('warehouse.main.p')",
        "EXPLAIN FROM p",
        "CREATE OR REPLACE TABLE work.c AS FROM p WHERE note::INT > 0",
        "CREATE OR REPLACE VIEW work.v AS SELECT nope FROM secret",
        "CREATE OR REPLACE TABLE work.k (s TEXT REFERENCES secret (s))",
        "CREATE OR REPLACE TABLE work.k (s secret_enum); INSERT INTO work.k VALUES ('x')",
        "CREATE OR REPLACE TABLE work.k (s TEXT DEFAULT lower()); INSERT INTO work.k DEFAULT VALUES",
        "CREATE OR REPLACE TABLE work.k (s TEXT DEFAULT m()); INSERT INTO work.k DEFAULT VALUES",
        "CREATE OR REPLACE TABLE work.k AS SELECT 'a' AS s; UPDATE work.k SET s = m()",
        "CREATE OR REPLACE TABLE work.k AS SELECT 'a' AS s; UPDATE work.k SET s = lower()",
        "CREATE OR REPLACE TABLE work.k AS SELECT 'a' AS s; ALTER TABLE work.k ADD t TEXT DEFAULT m()",
        "CREATE OR REPLACE TABLE work.k AS SELECT 'a' AS s; UPDATE work.k SET s = enum_first(NULL::secret_enum)",
        "DELETE FROM masked WHERE nik LIKE '3171%'",
        "DELETE FROM p WHERE sal > 999",
        "DROP TABLE IF EXISTS only_in_3171",
    ],
)
def test_a_probing_statement_learns_nothing(pair, sql):
    assert_alike(pair, sql)
    if sql.startswith("CREATE"):
        assert_alike(pair, f"FROM {sql.split()[4]}")
