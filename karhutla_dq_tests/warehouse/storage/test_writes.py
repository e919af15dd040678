import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest

from karhutla_dq.errors import Refused
from karhutla_dq_tests.warehouse.storage.conftest import name, policy

SETUP = """
CREATE OR REPLACE TABLE t (id INTEGER PRIMARY KEY, v TEXT DEFAULT 'd', n DECIMAL(9, 2) CHECK (n >= 0));
INSERT INTO t VALUES (1, 'a', 1.5), (2, 'b', 2), (3, NULL, 0);
CREATE OR REPLACE TABLE u AS SELECT * FROM (VALUES (2, 'x'), (4, 'y')) AS s(id, v)
"""


@pytest.fixture(scope="module")
def shared(module_store):
    return module_store()


@pytest.fixture
def tables(shared):
    shared.sql(SETUP)
    return shared


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO t VALUES (5, 'it''s; é', 1), (6, DEFAULT, NULL);",
        "insert /* into u */ into T (id) select id + 10 from u -- the end",
        "INSERT INTO t BY NAME SELECT v, id + 10 AS id FROM main.u",
        "INSERT\u00a0INTO\u00a0t\u00a0VALUES (9, 'a\u00a0b', 1)",
        "WITH t AS (SELECT 9 AS id) INSERT INTO t (id) SELECT id FROM t",
        "INSERT INTO t (id, v) FROM u ON CONFLICT DO NOTHING",
        "INSERT INTO t AS o (id, v) FROM u ON CONFLICT (id) DO UPDATE SET v = o.v || excluded.v WHERE o.n > 0",
        "INSERT OR REPLACE INTO t SELECT id, v, 7 FROM u",
        "INSERT OR IGNORE INTO t SELECT id, v, 7 FROM u",
        "UPDATE t SET n = n + 1, v = DEFAULT WHERE t.id > 1",
        "UPDATE t AS x SET v = u.v FROM u WHERE u.id = x.id",
        "UPDATE t SET v = (SELECT max(v) FROM u WHERE u.id > t.id)",
        "WITH k AS (SELECT id FROM u) DELETE FROM t WHERE id IN (FROM k)",
        "DELETE FROM t USING u WHERE u.id = t.id",
        "TRUNCATE t",
        "TRUNCATE TABLE main.t",
        "MERGE INTO t USING u ON t.id = u.id WHEN MATCHED AND t.v IS DISTINCT FROM u.v THEN UPDATE SET "
        "v = CASE WHEN u.v = 'x' THEN 'X' END, n = 3 WHEN NOT MATCHED THEN INSERT (id, v) VALUES (u.id, DEFAULT)",
        "MERGE INTO t AS a USING (SELECT id, v, 1 AS n FROM u) AS b USING (id) WHEN MATCHED THEN UPDATE "
        "WHEN NOT MATCHED THEN INSERT BY NAME WHEN NOT MATCHED BY SOURCE THEN DELETE",
        "CREATE OR REPLACE TABLE t AS SELECT * FROM t JOIN u USING (id)",
        "CREATE OR REPLACE TABLE t (a, b) AS (FROM u)",
        "CREATE OR REPLACE TABLE t AS PIVOT u ON v USING sum(id)",
        "CREATE TABLE IF NOT EXISTS t AS SELECT 1",
        "ALTER TABLE t ADD COLUMN w INTEGER DEFAULT 4",
        "ALTER TABLE t DROP COLUMN v",
        "ALTER TABLE t RENAME v TO w",
        "ALTER TABLE t ALTER v TYPE INTEGER USING length(v) + id",
        "ALTER TABLE t ADD s STRUCT(a INT); ALTER TABLE t ADD COLUMN s.b INT",
        "DROP TABLE t; ALTER TABLE u RENAME TO t",
        "DROP TABLE IF EXISTS missing; DROP VIEW IF EXISTS missing",
        "CREATE SCHEMA s; CREATE TABLE s.x AS FROM u; DELETE FROM t USING s.x WHERE x.id = t.id; DROP TABLE s.x; "
        "DROP SCHEMA s",
    ],
)
def test_a_write_does_what_it_does_in_duckdb(tables, sql):
    with duckdb.connect() as plain:
        plain.execute(SETUP)
        plain.execute(sql)
        expected = plain.execute("FROM t ORDER BY ALL").fetchall()
    tables.sql(sql)
    assert tables.sql("FROM t ORDER BY ALL") == expected


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("WITH d AS (DELETE FROM u RETURNING *) INSERT INTO t (id, v) FROM d", "DELETE is not allowed inside"),
        ("CREATE TABLE x AS WITH d AS (DELETE FROM u RETURNING *) FROM d", "DELETE is not allowed inside"),
        ("DELETE FROM t RETURNING *", "RETURNING"),
        ("INSERT INTO t FROM read_csv('x.csv')", "read_csv is not allowed"),
        ("UPDATE t SET v = current_setting('temp_directory')", "current_setting is not allowed"),
        ("MERGE INTO t USING u ON true WHEN MATCHED THEN UPDATE SET v = (FROM w)", "only in its USING clause"),
        ("MERGE INTO t USING u ON EXISTS (FROM w) WHEN MATCHED THEN DELETE", "only in its USING clause"),
        ("MERGE INTO t USING u ON true WHEN MATCHED AND (FROM w) THEN DELETE", "only in its USING clause"),
        ("MERGE INTO t USING u ON true WHEN MATCHED THEN ERROR (FROM w)", "only in its USING clause"),
        ("MERGE INTO t USING read_blob('x') ON true WHEN MATCHED THEN DELETE", "read_blob is not allowed"),
        ("CREATE TEMP TABLE x (a INT)", "CREATE TEMP is not accepted"),
        ("CREATE MACRO m() AS 1", "CREATE MACRO is not accepted"),
        ("CREATE SEQUENCE s", "is not accepted"),
        ("CREATE TRIGGER g AFTER INSERT ON t DELETE FROM u", "is not accepted"),
        ("CREATE TABLE x (a INT REFERENCES t (id))", "REFERENCES"),
        ("CREATE TABLE x (a INT\u00a0REFERENCES t (id))", "REFERENCES"),
        ("CREATE TABLE x (a INT, b AS (a + 1))", "generated column"),
        ("CREATE TABLE x (a TEXT DEFAULT \"getvariable\"('inner_key'))", "getvariable is not allowed"),
        ("CREATE TABLE x (a warehouse.secret_enum)", "built-in types"),
        ("ALTER TABLE t ADD w TEXT DEFAULT current_setting('temp_directory')", "current_setting is not allowed"),
        ("ALTER TABLE t ADD w warehouse.secret_enum", "built-in types"),
        ("DROP SCHEMA main CASCADE", "no CASCADE"),
        ("DELETE FROM _karhutla.write_log", "reserved"),
        ("CREATE VIEW x AS FROM _karhutla.write_log", "NOT_FOUND"),
        ("DROP SCHEMA _KARHUTLA", "reserved"),
        ("CREATE TABLE memory.main.x (a INT)", "may not write"),
        ("BEGIN; DELETE FROM t; COMMIT", "one transaction already"),
        ("DELETE FROM t; SELECT 1", "writes only"),
        ("DELETE FROM t; DELETE FROM other.main.t", "one catalog"),
        ("COPY t TO 'out.csv'", "Only a SELECT"),
        ("ATTACH 'x.duckdb'", "Only a SELECT"),
        ("SET threads = 1", "Only a SELECT"),
        ("CHECKPOINT", "Only a SELECT"),
        ("DELETE FROM t WHERE", "INVALID_ARGUMENT: Parser Error"),
        ("DELETE FROM tt", "NOT_FOUND: There is no table warehouse.main.tt. Did you mean 't'?"),
        ("CREATE TABLE t (a INT)", "ALREADY_EXISTS"),
        ("ALTER TABLE t RENAME TO u", "ALREADY_EXISTS"),
        ("DELETE FROM u; INSERT INTO t VALUES (7, 'z', 1), (1, 'z', 1)", "INVALID_ARGUMENT: Constraint Error"),
    ],
)
def test_a_refused_write_says_why_and_changes_nothing(tables, sql, cause):
    def state():
        stored = [table for (table,) in tables.sql("SHOW TABLES") if not table.startswith("dq_")]
        return [(table, tables.snapshot(table), tables.sql(f"FROM {table}")) for table in stored]

    before = state()
    assert cause in tables.refusal(sql)
    assert state() == before


def test_parameters_run_a_write_once_for_each_row(tables):
    rows = pa.table([[10, 11], ["p", "'); DROP TABLE u; --"]], names=["", ""])
    assert tables.sql("INSERT INTO t (id, v) VALUES (?, ?)", parameters=rows) == 2
    assert tables.sql("INSERT INTO t (id, v) VALUES (? + 10, upper(?))", parameters=rows) == 2
    assert tables.sql("UPDATE t SET v = $2 || (SELECT max(v) FROM u) WHERE id = $1 - 9", parameters=rows) == 2
    merge = (
        "MERGE INTO t USING (SELECT ? AS id FROM u LIMIT 1) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = ? || '!'"
    )
    assert tables.sql(merge, parameters=rows.slice(0, 1)) == 1
    assert tables.sql("SELECT id, v FROM t WHERE id IN (1, 10, 11, 20) ORDER BY id") == [
        (1, "py"),
        (10, "p!"),
        (11, "'); DROP TABLE u; --"),
        (20, "P"),
    ]


def test_ingest_honours_its_mode(store):
    here, rows = store(), pa.table({"a": [1, 2], "b": ["x", None]})
    with pytest.raises(Refused, match="NOT_FOUND"):
        here.ingest("new.i", rows, "append")
    assert here.ingest("new.i", rows, "create_append") == 2
    with pytest.raises(Refused, match="ALREADY_EXISTS"):
        here.ingest("new.i", rows, "create")
    here.ingest("new.i", rows.select(["b", "a"]), "create_append")
    here.ingest("new.i", rows.slice(0, 1), "append")
    assert here.sql("SELECT sum(a), count(b) FROM new.i") == [(7, 3)]
    here.ingest("new.i", pa.table({"c": [True]}), "replace")
    assert here.sql("FROM new.i") == [(True,)]
    with pytest.raises(Refused, match="a different name for each"):
        here.ingest("twice", pa.table([[1], [2]], names=["a", "A"]), "create")


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_an_ingest_that_breaks_off_leaves_the_table_as_it_was(tables, mode):
    batch = pa.record_batch({"id": range(200_000), "v": ["v"] * 200_000})

    def batches():
        yield batch
        raise ConnectionError("the client left")

    before = tables.snapshot("u")
    with pytest.raises(Refused):
        tables.ingest("u", pa.RecordBatchReader.from_batches(batch.schema, batches()), mode)
    assert (tables.snapshot("u"), tables.sql("SELECT count(*) FROM u")) == (before, [(2,)])


def test_a_write_needs_a_grant_on_its_target_and_on_what_it_reads(store):
    roles = policy(
        loader={"catalogs": {"warehouse": ["read", "write"]}},
        clerk={"catalogs": {"warehouse.work": ["read", "write"], "warehouse.main.u": ["write"], "lab": ["write"]}},
    )
    here = store({"config/policy.yaml": roles})
    here.sql(SETUP)
    for sql in [
        "DELETE FROM t",
        "CREATE TABLE work.copy AS FROM t",
        "CREATE VIEW work.copy AS FROM t",
        "INSERT INTO u SELECT id, v FROM t",
        "DELETE FROM u WHERE v = 'x'",
        "ALTER TABLE u RENAME TO elsewhere",
        "CREATE SCHEMA other",
        "CREATE TABLE ungranted.main.x (a INT)",
    ]:
        assert here.refusal(sql, "clerk").startswith("PERMISSION_DENIED"), sql
    assert here.sql("INSERT INTO u VALUES (5, 'z')", "clerk") == 1
    here.sql("CREATE TABLE Lab.main.x AS SELECT 1 AS a", "clerk")
    state = here.project.state
    assert sorted(path.name for path in state.glob("*.duckdb")) == ["lab.duckdb", "warehouse.duckdb"]
    for path in (state, state / "lab.duckdb", state / "keys" / "masks.key"):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_writers_to_one_table_take_turns_and_lose_nothing(store):
    here = store()
    here.sql("CREATE TABLE counter AS SELECT 0 AS n")

    def work(number):
        here.sql("UPDATE counter SET n = n + 1")
        here.sql(f"CREATE TABLE fresh.t{number} AS FROM counter")

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(24)))
    assert here.sql("FROM counter") == [(24,)]
    assert len(here.sql("SHOW TABLES FROM fresh")) == 24


def test_a_write_can_be_interrupted_while_it_waits_or_runs(tables):
    def interrupted(sql):
        with tables.storage.writing(tables.access("loader")) as writing:
            threading.Timer(0.2, writing.interrupt).start()
            with pytest.raises(Refused, match="CANCELLED"):
                writing.execute(sql)

    def slow_batches():
        interrupted("DELETE FROM u")
        yield from ()

    interrupted("INSERT INTO u SELECT max(hash(range)) % 9, 'v' FROM range(100_000_000_000)")
    tables.ingest("u", pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int32()}), slow_batches()), "append")
    assert tables.sql("DELETE FROM u") == 2


def test_a_table_with_a_trigger_takes_no_write(store):
    here = store()
    here.sql(SETUP)
    here.storage.close()
    with duckdb.connect(here.project.state / "warehouse.duckdb") as file:
        file.execute("CREATE TRIGGER g AFTER INSERT ON u DELETE FROM t")
    here.restart()
    assert "has a trigger" in here.refusal("INSERT INTO u VALUES (1, 'a')")


def test_a_write_reports_what_it_changed_and_read(tables):
    with tables.storage.writing(tables.access("loader")) as writing:
        written = writing.execute("DELETE FROM t WHERE id = 1; INSERT INTO t (id) SELECT id + 5 FROM u")
    assert (written.table, written.rows, written.read, written.tables) == (name("t"), 3, {name("u")}, {name("t")})
