import subprocess
import sys

import duckdb
import pytest

from karhutla_dq import DataError
from karhutla_dq.backends.source import QueryError
from karhutla_dq.readers.open import open_dataset
from karhutla_dq_tests.readers.datasets import contents, types


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "it's [a] shop.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute(
            "CREATE TABLE orders AS SELECT 1 AS id; CREATE VIEW doubled AS SELECT 2 * id AS id FROM orders;"
            "CREATE SCHEMA old; CREATE TABLE old.orders AS SELECT 0 AS id"
        )
    return path


def test_a_table_or_a_view_of_a_file_is_read_and_the_file_is_unchanged(database):
    before = database.read_bytes()
    assert [contents(database, name)["id"] for name in ("Orders", "doubled", "old.orders")] == [[1], [2], [0]]
    assert database.read_bytes() == before
    assert list(database.parent.iterdir()) == [database]


def test_the_table_must_be_named_when_there_are_several(database):
    with pytest.raises(DataError, match="several tables: doubled, orders, old.orders.*--table"):
        contents(database)
    with pytest.raises(DataError, match="Did you mean 'orders'"):
        contents(database, "order")


def test_a_file_in_use_says_who_holds_it(database):
    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", script, database]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(DataError, match="locked by a program"):
            contents(database, "orders")
    with duckdb.connect(database), pytest.raises(DataError, match="Validate that connection"):
        contents(database, "orders")
    with duckdb.connect(database, read_only=True):
        assert contents(database, "orders") == {"id": [1]}


def state(connection):
    queries = ("SELECT name, value FROM duckdb_settings()", "FROM information_schema.tables", "SHOW DATABASES")
    return [connection.execute(query).fetchall() for query in queries]


@pytest.mark.parametrize("begin", ["", "BEGIN;"])
def test_a_connection_shows_its_temp_tables_and_is_left_as_it_was(begin):
    connection = duckdb.connect()
    connection.execute(f"SET TimeZone = 'Asia/Jakarta'; {begin} CREATE TEMP TABLE t (id HUGEINT, kind ENUM('a'))")
    connection.execute("INSERT INTO t VALUES (2, 'a'), (1, NULL)")
    before = state(connection)
    assert contents(connection) == {"id": [2, 1], "kind": ["a", None]}
    assert types(connection, "t") == {"id": "HUGEINT", "kind": "ENUM('a')"}
    assert state(connection) == before


def test_a_failing_query_does_not_abort_the_users_transaction():
    connection = duckdb.connect()
    connection.execute("BEGIN; CREATE TABLE t AS SELECT 'x' AS a; CREATE TABLE other AS SELECT 'x' AS a")
    with open_dataset(connection, "t") as dataset:
        with pytest.raises(QueryError):
            dataset.source.fetch(f"SELECT a::INTEGER FROM {dataset.relation}")
        assert dataset.source.fetch(f"FROM {dataset.relation} JOIN other USING (a)") == [("x",)]
    with pytest.raises(DataError, match="no table 'absent'"):
        contents(connection, "absent")
    connection.execute("COMMIT")
    assert connection.execute("FROM t").fetchall() == [("x",)]
