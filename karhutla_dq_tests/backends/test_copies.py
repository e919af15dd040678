"""Databases that are validated on a copy: SQLite, MariaDB, and a Flight SQL server of unknown dialect."""

import sqlite3
import threading
from contextlib import closing
from random import Random

import pyarrow.parquet as pq
import pytest

import karhutla_dq
from karhutla_dq import ConfigError, DataError
from karhutla_dq.backends import alchemy, flight
from karhutla_dq.backends.open import connect
from karhutla_dq.project.sources import Url
from karhutla_dq.rules.result_formats import COUNTS_ONLY
from karhutla_dq_tests.backends.answers import entries, error_of, is_refused, named
from karhutla_dq_tests.backends.servers import mariadb_server
from karhutla_dq_tests.engine.drawing import draw_rule, draw_table
from karhutla_dq_tests.engine.test_conformance import agrees
from karhutla_dq_tests.projects import rule, suite

DRAWN = "i BIGINT, j INTEGER, x DOUBLE, y DOUBLE, s VARCHAR(20), g VARCHAR(20), t DATETIME"


class SQLite:
    def __init__(self, path):
        self.url = f"sqlite:///{path}"
        self.connection = sqlite3.connect(path, isolation_level=None)

    def run(self, *statements):
        for statement in statements:
            self.connection.execute(statement)


@pytest.fixture(scope="module")
def mariadb():
    with mariadb_server() as server:
        yield server


@pytest.fixture
def sqlite(tmp_path):
    server = SQLite(tmp_path / "my shop.db")
    with closing(server.connection):
        yield server


@pytest.fixture(params=["sqlite", "mariadb"])
def server(request):
    return request.getfixturevalue(request.param)


def results(server, table, *rules):
    return entries(karhutla_dq.validate(server.url, named(rules), table))


def assert_same_answers(url, table, rows, random):
    rules = named([draw_rule(random) for _ in range(200)])
    here, there = (karhutla_dq.validate(data, rules, table, result_format=COUNTS_ONLY) for data in (rows, url))
    for ours, theirs in zip(entries(here), entries(there), strict=True):
        same = ours["success"] == theirs["success"] and agrees(theirs["result"], ours["result"])
        assert same or is_refused(theirs), (ours, theirs)


def test_random_rules_get_the_answers_of_duckdb(server):
    rows = draw_table(random := Random(3), 50)
    cells = [
        "NULL" if v is None or v != v else "'" + str(v).replace("'", "''") + "'"
        for r in rows.to_pylist()
        for v in r.values()
    ]
    values = ", ".join(f"({', '.join(cells[at : at + 7])})" for at in range(0, len(cells), 7))
    server.run(f"CREATE TABLE drawn ({DRAWN})", f"INSERT INTO drawn VALUES {values}")
    assert_same_answers(server.url, "drawn", rows, random)


def test_declared_types_are_kept_and_custom_sql_can_read_other_tables(server):
    server.run(
        "CREATE TABLE sales (id SMALLINT, price DECIMAL(8, 2), day DATE, at_time TIME, paid BOOLEAN)",
        "INSERT INTO sales VALUES (1, 0.10, '2024-02-29', '10:00:00', 1), (2, 0.20, '2024-03-01', '23:59:59', 0)",
        "CREATE TABLE known AS SELECT 1 AS id",
    )
    *found, orphans, ordered = results(
        server,
        "SALES",
        rule("column_values_to_be_of_type", column="id", type_="SMALLINT"),
        rule("column_values_to_be_of_type", column="day", type_="DATE"),
        rule("column_sum_to_be_between", column="price", min_value=0.3, max_value=0.3),
        rule("column_values_to_be_in_set", column="at_time", value_set=["10:00:00", "23:59:59"]),
        rule("column_values_to_be_in_set", column="paid", value_set=[True, False]),
        rule("unexpected_rows_expectation", unexpected_rows_query="FROM {batch} ANTI JOIN known USING (id)"),
        rule("column_values_to_be_increasing", column="id"),
    )
    assert [entry for entry in found if not entry["success"]] == []
    assert orphans["result"]["observed_value"] == 1 and "no order of rows" in error_of(ordered)


def test_a_value_that_does_not_fit_its_column_is_judged_and_never_cut(sqlite):
    sqlite.run("CREATE TABLE t (a INTEGER, b INTEGER, d DATE)")
    sqlite.run("INSERT INTO t VALUES (1, 1, '2024-01-01'), (1.5, 'n/a', '2024-02-30')")
    found = results(
        sqlite,
        "t",
        rule("column_values_to_be_in_set", column="a", value_set=[1]),
        rule("column_values_to_be_between", column="b", min_value=0),
        rule("column_values_to_be_between", column="d", min_value="2020-01-01"),
    )
    assert [entry["result"]["partial_unexpected_list"] for entry in found] == [[1.5], ["n/a"], ["2024-02-30"]]


def test_mysqlconnector_reads_a_table_again_when_a_value_in_mid_stream_does_not_fit(mariadb, monkeypatch):
    mariadb.run("CREATE TABLE unsigned_ids AS SELECT IF(seq = 500, 18446744073709551615, seq) AS id FROM seq_1_to_9000")
    mariadb.run("ALTER TABLE unsigned_ids MODIFY id BIGINT UNSIGNED")
    monkeypatch.setattr(mariadb, "url", mariadb.url.replace("pymysql", "mysqlconnector"))
    small = suite(rule("column_values_to_be_between", column="id", max_value=9000))
    (found,) = karhutla_dq.validate(mariadb.url, small, "unsigned_ids").results
    assert (found.result["element_count"], found.result["partial_unexpected_list"]) == (9000, [2**64 - 1])


def test_mariadbs_zero_dates_long_integers_and_collation_change_no_answer(mariadb):
    mariadb.run(
        "CREATE TABLE odd (d DATE, n BIGINT UNSIGNED, s VARCHAR(5) COLLATE utf8mb4_general_ci)",
        "INSERT INTO odd VALUES ('0000-00-00', 18446744073709551615, 'a'), ('2024-01-01', 1, 'A')",
    )
    zero, long, unique = results(
        mariadb,
        "shop.odd",
        rule("column_values_to_be_between", column="d", min_value="2020-01-01"),
        rule("column_max_to_be_between", column="n"),
        rule("column_values_to_be_unique", column="s"),
    )
    assert zero["result"]["unexpected_count"] == 1 and long["result"]["observed_value"] == 2**64 - 1
    assert unique["success"]


def test_mariadbs_floats_time_zone_and_limit_on_rows_change_no_answer(mariadb):
    """It writes a FLOAT with six digits, and a TIMESTAMP in the session's zone."""
    mariadb.run(
        "SET time_zone = '+00:00'",
        "CREATE TABLE rounded (f FLOAT, tenth FLOAT, s VARCHAR(5), at_time TIMESTAMP)",
        "INSERT INTO rounded VALUES (1000000, 0.1, 'a', '2024-01-01'), (1000001, 0.1, 'a ', '2024-01-01')",
        "SET GLOBAL time_zone = '+07:00', GLOBAL sql_select_limit = 1",
    )
    try:
        most, *others = results(
            mariadb,
            "rounded",
            rule("column_max_to_be_between", column="f", max_value=1000000),
            rule("column_values_to_be_in_set", column="tenth", value_set=[0.1]),
            rule("column_values_to_be_unique", column="s"),
            rule("column_values_to_be_in_set", column="at_time", value_set=["2024-01-01T00:00:00"]),
        )
    finally:
        mariadb.run("SET GLOBAL time_zone = DEFAULT, GLOBAL sql_select_limit = DEFAULT")
    assert most["result"]["observed_value"] == 1000001
    assert [entry for entry in others if not entry["success"]] == []


def test_long_values_come_in_smaller_batches(sqlite, monkeypatch):
    counted = "WITH RECURSIVE i(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM i WHERE n < 1000)"
    sqlite.run(f"CREATE VIEW documents AS {counted} SELECT hex(zeroblob(50000)) AS body FROM i")
    sizes, write = [], pq.ParquetWriter.write_batch
    monkeypatch.setattr(pq.ParquetWriter, "write_batch", lambda to, rows: sizes.append(rows.nbytes) or write(to, rows))
    (entry,) = results(sqlite, "documents", rule("column_values_to_not_be_null", column="body"))
    assert entry["result"]["element_count"] == 1000 and max(sizes) < 20e6


def test_only_the_needed_columns_are_read(sqlite):
    sqlite.run("CREATE TABLE t AS SELECT -9223372036854775807 - 1 AS n")
    sqlite.run("CREATE VIEW v AS SELECT n, abs(n) AS overflows FROM t")
    assert all(entry["success"] for entry in results(sqlite, "v", rule("column_values_to_not_be_null", column="n")))
    with pytest.raises(DataError, match="overflow"):
        results(sqlite, "v", rule("column_values_to_not_be_null", column="overflows"))


@pytest.mark.parametrize("driver", ["pymysql", "mysqlconnector"])
def test_a_connection_that_drops_in_mid_copy_is_an_error(mariadb, monkeypatch, driver):
    """It also shows that rows come a batch at a time: the server is still sending when the first is written."""
    monkeypatch.setattr(mariadb, "url", mariadb.url.replace("pymysql", driver))
    mariadb.run("CREATE OR REPLACE VIEW endless AS SELECT seq FROM seq_1_to_1000000000")
    convert, first = alchemy._as_type, threading.Event()

    def drop(*arguments):
        if not first.is_set():
            first.set()
            ((process,),) = mariadb.run("SELECT id FROM information_schema.processlist WHERE info LIKE 'SELECT seq%'")
            mariadb.run(f"KILL CONNECTION {process}")
        return convert(*arguments)

    monkeypatch.setattr(alchemy, "_as_type", drop)
    with pytest.raises(DataError, match="was lost|killed"):
        results(mariadb, "endless", rule("column_values_to_not_be_null", column="seq"))


def test_mistakes_are_named_and_show_no_password(mariadb, tmp_path):
    def message(url, table="t"):
        with pytest.raises((DataError, ConfigError)) as raised:
            karhutla_dq.validate(url, suite(rule("column_to_exist", column="n")), table)
        assert "s3cr" not in str(raised.value)
        return str(raised.value)

    mariadb.run("CREATE TABLE orders (n INT)")
    assert "Did you mean 'orders'" in message(mariadb.url, "order")
    assert "--table" in message(mariadb.url, None)
    assert "Access denied" in message(mariadb.url.replace("s3cr", "s3cr-wrong"))
    assert "needs the driver" in message(mariadb.url.replace("pymysql", "cymysql"))
    assert "knows no database" in message(mariadb.url.replace("mysql+pymysql", "nosuch"))
    assert "does not exist" in message(f"sqlite:///{tmp_path}/absent.db") and not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def other_warehouse(module_warehouse):
    from karhutla_dq.names import TableName

    other = module_warehouse()
    other.rows = draw_table(Random(5), 50)
    other.connect("loader").ingest(TableName.qualify("drawn"), other.rows, "replace")
    other.source = other.url.replace("://", f"://:{other.token('reporter')}@")
    return other


@pytest.mark.parametrize("pushed_down", [True, False])
def test_a_flight_sql_server_gives_the_answers_of_duckdb(other_warehouse, monkeypatch, pushed_down):
    if not pushed_down:
        monkeypatch.setattr(flight.FlightSource, "_runs_duckdb_in_utc", lambda _: False)
    assert_same_answers(other_warehouse.source, "drawn", other_warehouse.rows, Random(6))


def test_a_flight_sql_servers_collation_changes_no_answer(other_warehouse):
    loader = other_warehouse.connect("loader")
    loader.execute("CREATE TABLE loose (s VARCHAR COLLATE NOCASE)")
    loader.execute("INSERT INTO loose VALUES ('a'), ('A')")
    rules = suite(rule("column_values_to_be_in_set", column="s", value_set=["a"]))
    assert not karhutla_dq.validate(other_warehouse.source, rules, "loose").success


def test_a_flight_sql_server_can_be_a_catalog(other_warehouse, warehouse, monkeypatch):
    from karhutla_dq.client.reports import gate, run_report

    monkeypatch.setenv("FAR_TOKEN", other_warehouse.token("reporter"))
    loader = other_warehouse.connect("loader")
    loader.execute("CREATE TABLE fees AS SELECT 0.00::DECIMAL(38, 2) AS fee")
    home = warehouse(
        {
            "config/sources.yaml": {
                "sources": {"far": {"url": other_warehouse.url.replace("://", "://:${FAR_TOKEN}@")}}
            },
            "config/reports.yaml": {"reports": {"fees": {"sql": "SELECT sum(fee) AS total FROM far.main.fees"}}},
            "suites/far.main.fees.json": suite(rule("column_values_to_not_be_null", column="fee")),
        }
    )
    with karhutla_dq.Client(home.root) as client:
        assert client.validate("far.main.fees").passed
    assert run_report(home.connect("reporter"), "fees").rows == 1
    loader.execute("UPDATE fees SET fee = -0.01")
    assert [problem.reason for problem in gate(home.connect("reporter"), "fees").problems] == ["data_changed"]


def test_a_flight_sql_fingerprint_tells_similar_ids_apart(other_warehouse):
    ids = "SELECT '1234567' || n // 10 || '1234567' || n % 10 AS nik FROM range(100) AS r(n)"
    other_warehouse.connect("loader").execute(f"CREATE TABLE ids AS {ids}")
    with connect(Url.parse(other_warehouse.source)) as source:
        sql = source._fingerprint_sql(source.require(("ids",)))
        of_each = (sql.replace('"ids"', f"(FROM ids ORDER BY nik LIMIT 1 OFFSET {n})") for n in range(100))
        assert len({source.fetch(each)[0] for each in of_each}) == 100


def test_a_wrong_token_is_named_and_not_shown(other_warehouse):
    with pytest.raises(DataError, match="UNAUTHENTICATED") as raised:
        karhutla_dq.validate(
            other_warehouse.url.replace("://", "://:s3cr@"), suite(rule("table_row_count_to_equal", value=1)), "t"
        )
    assert "s3cr" not in str(raised.value)
