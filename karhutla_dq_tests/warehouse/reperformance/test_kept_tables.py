"""A kept table comes back exactly, and rows that were kept before take no more room."""

import random
from datetime import UTC, datetime

import pytest

from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.warehouse.core.access.caller import Caller
from karhutla_dq.warehouse.core.access.grants import Access
from karhutla_dq.warehouse.core.catalog.storage import Storage
from karhutla_dq.warehouse.reperformance.comparison import compare
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.reperformance.kept_database import restored
from karhutla_dq.warehouse.reperformance.pieces import keep_table
from karhutla_dq.warehouse.reperformance.record import KeptInputs

TABLE = TableName.qualify("t")
VALUES = {
    "HUGEINT": ["'170141183460469231731687303715884105727'", "'-170141183460469231731687303715884105728'"],
    "UHUGEINT": ["'340282366920938463463374607431768211455'"],
    "UBIGINT": ["18446744073709551615"],
    "BIGNUM": ["repeat('9', 60)"],
    "DOUBLE": ["'-0.0'", "0", "'nan'", "'-inf'", "5e-324", "0.1"],
    "FLOAT": ["'-0.0'", "0", "0.1"],
    "DECIMAL(38,10)": ["'-9999999999999999999999999999.9999999999'"],
    "DECIMAL(4,1)": ["-999.9"],
    "VARCHAR": ["''", "'NULL'", "'a' || chr(0) || 'é🦆'"],
    "BLOB": ["'\\x00\\xFF'", "''"],
    "BIT": ["'00101'"],
    "UUID": ["'ffffffff-ffff-ffff-ffff-ffffffffffff'"],
    "JSON": ["'{\"a\":  1.10}'"],
    "DATE": ["'infinity'", "'-infinity'", "'0044-03-15 (BC)'"],
    "TIME": ["'24:00:00'", "'01:02:03.000004'"],
    "TIMETZ": ["'01:02:03+07:30'"],
    "TIMESTAMP": ["'infinity'", "'-infinity'", "'294247-01-10 04:00:54'"],
    "TIMESTAMP_NS": ["'2024-01-01 00:00:00.123456789'", "'infinity'"],
    "TIMESTAMP_S": ["'2024-01-01 00:00:01'"],
    "TIMESTAMPTZ": ["'2024-01-01 00:00:00.000001+07'", "'infinity'"],
    "INTERVAL": ["'1 month'", "'30 days'", "'-1 day 720 hours 1 microsecond'"],
    "ENUM('z', 'it''s', 'unused')": ["'it''s'", "'z'"],
    "HUGEINT[]": ["[]", "[NULL, '170141183460469231731687303715884105727']"],
    "INTEGER[2][]": ["[[1, NULL], NULL]"],
    "MAP(VARCHAR, INTERVAL[])": ["MAP {'b': ['1 month'], 'a': NULL}", "MAP {}"],
    'STRUCT("a b" INTERVAL, c STRUCT(d UUID))': ["row(NULL, NULL)", "row('1 day', row(NULL))"],
    "UNION(n INTEGER, s VARCHAR)": ["union_value(n := 1)", "union_value(s := '1')", "union_value(s := NULL)"],
    "BOOLEAN": ["true"],
}


class Tables:
    def __init__(self, root):
        project = Project(root)
        self.root, self.store, self.storage = root, InputStore(project.state), Storage(project, {}, {})
        self.access = Access(project, Caller("local:loader"))
        self.copies = 0

    def write(self, sql):
        with self.storage.writing(self.access) as writing:
            writing.execute(sql, None)

    def read(self, sql):
        with self.storage.reading(self.access) as reading:
            return reading.run(sql)

    def keep(self, day=None):
        with self.storage.reading(self.access) as reading:
            return keep_table(self.store, reading, reading.require(TABLE), day)

    def restored(self, kept):
        self.copies += 1
        (folder := self.root / f"copy{self.copies}").mkdir()
        return restored(self.store, KeptInputs(salt="", at=datetime.now(UTC), tables=[kept]), folder)


@pytest.fixture
def tables(tmp_path):
    made = Tables(tmp_path)
    yield made
    made.storage.close()


def test_every_type_and_value_comes_back(tables):
    names = [f'"c {place}"' for place in range(len(VALUES))]
    tables.write(f"CREATE TABLE t ({', '.join(map(' '.join, zip(names, VALUES, strict=True)))})")
    for row in range(7):
        cells = (f"CAST({[*values, *['NULL'] * 7][row]} AS {kind})" for kind, values in VALUES.items())
        tables.write(f"INSERT INTO t SELECT {', '.join(cells)}")
    shown = f"SELECT CAST(COLUMNS(*) AS VARCHAR), typeof(COLUMNS(*)) FROM {TABLE.sql}"
    tags = f"SELECT union_tag({names[-2]}) FROM {TABLE.sql}"
    with tables.restored(tables.keep()) as database:
        assert [database.run(shown), database.run(tags)] == [tables.read(shown), tables.read(tags)]


def test_collations_and_an_empty_table_come_back(tables):
    tables.write('CREATE TABLE t ("a, b" VARCHAR COLLATE nocase NOT NULL, hash VARCHAR, kept INT)')
    with tables.restored(tables.keep()) as database:
        database.run("INSERT INTO t VALUES ('E', 'E', 1)")
        assert database.run("""SELECT "a, b" = 'e', hash = 'e' FROM t""") == [(True, False)]


def test_a_type_that_would_not_come_back_is_refused(tables):
    tables.write("CREATE TABLE t AS SELECT 1 AS id")
    tables.write("CREATE OR REPLACE TABLE t AS SELECT INTERVAL '1 day' AS span, CAST(1 AS VARIANT) AS anything")
    with pytest.raises(Refused, match="'anything', it is a VARIANT"):
        tables.keep()


def test_a_table_that_grows_keeps_each_row_once_and_in_order(tables):
    chance, seen = random.Random(7), {}
    day = "SELECT DATE '2024-01-01' + {0} AS day, hash(i, {0}, {2}) % 1000 AS n FROM range({1}) t(i)"
    tables.write(f"CREATE TABLE t AS {day.format(0, 1, 0)}")
    for number in range(1, 9):
        tables.write(f"INSERT INTO t {day.format(number, chance.choice([1, 3000, 9000, 140_000]), 0)}")
        kept = tables.keep("day")
        seen |= {piece.sha256: piece.rows for piece in kept.pieces}
        assert [(sum(seen.values()),)] == tables.read(f"SELECT count(*) FROM {TABLE.sql}")
    tables.write("DELETE FROM t WHERE day = '2024-01-05'")
    tables.write(f"INSERT INTO t {day.format(4, 500, 1)}")
    kept = tables.keep("day")
    assert sum(piece.rows for piece in kept.pieces if piece.sha256 not in seen) < 20_000
    in_order = f"SELECT sum(hash(place, day, n)) FROM (SELECT *, row_number() OVER () AS place FROM {TABLE.sql})"
    with tables.restored(kept) as database:
        assert database.run(in_order) == tables.read(in_order)


@pytest.mark.parametrize(
    ("signed", "outcome"),
    [
        ("SELECT k, sum(x ORDER BY x) AS total, 1.00 AS fee FROM t GROUP BY k", "agrees"),
        ("SELECT k, sum(x) + 0.01 AS total, 1.00 AS fee FROM t GROUP BY k", "differs"),
        ("SELECT k, sum(x) AS total, 1.01 AS fee FROM t GROUP BY k", "differs"),
        ("SELECT k, nullif(sum(x), sum(x)) AS total, 1.00 AS fee FROM t GROUP BY k", "differs"),
        ("SELECT k, sum(x) AS total, 1.00 AS fee FROM t WHERE k > 0 GROUP BY k", "differs"),
    ],
)
def test_only_the_order_of_addition_may_move_a_figure(tables, signed, outcome):
    entries = (
        "SELECT i % 3 AS k, side * (hash(i) % 100000000) / 100 AS x FROM range(3000) t(i), (VALUES (1), (-1)) s(side)"
    )
    tables.write(f"CREATE TABLE t AS {entries}")
    with tables.restored(tables.keep()) as database:

        def run(name, sql="SELECT k, sum(x) AS total, 1.00 AS fee FROM t GROUP BY k"):
            database.run(f"CREATE OR REPLACE TEMP TABLE {name} AS {sql}")
            return name

        assert compare(database, run("signed", signed), run, [TABLE]).outcome == outcome
        assert database.run("FROM signed EXCEPT FROM again") or database.run("FROM again EXCEPT FROM signed")
