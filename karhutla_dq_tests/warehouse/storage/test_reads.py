import hashlib
import hmac
from concurrent.futures import ThreadPoolExecutor
from threading import Timer

import pyarrow as pa
import pytest

from karhutla_dq.errors import ConfigError, Refused
from karhutla_dq.warehouse.status.monitoring import VIEWS
from karhutla_dq_tests.projects import write_files
from karhutla_dq_tests.warehouse.storage.conftest import name, policy

READ = {"warehouse.main": ["read"]}
MASKS = {"a": "partial", "b": "hash_hmac", "c": "redact", "d": "null", "e": "null", "x": "hash_hmac"}


def files(**filters):
    roles = {role: {"catalogs": READ, "row_filters": {"warehouse.main.t": sql}} for role, sql in filters.items()}
    loader = {"catalogs": {"warehouse": ["read", "write"]}, "unmask": sorted(set(MASKS.values()))}
    return {
        "config/policy.yaml": policy(loader=loader, reader={"catalogs": READ}, **roles),
        "config/classification.yaml": {
            "tags": {mask: {"mask": mask} for mask in MASKS.values()},
            "columns": {f"warehouse.main.m.{column.upper()}": mask for column, mask in MASKS.items()},
        },
    }


@pytest.fixture(scope="module")
def shared(module_store):
    here = module_store(files())
    here.sql("""
        CREATE TABLE m (a BIGINT, b TEXT, c DATE, d INT, e ENUM('hidden'), x DOUBLE);
        INSERT INTO m VALUES (3171234567, 'é', '2020-01-01', 5, 'hidden', 0), (1234, '', NULL, 1, NULL, '-0.0'),
            (NULL, NULL, NULL, NULL, NULL, 'NaN');
        CREATE TABLE t AS FROM (VALUES (1, 'A'), (2, 'B'), (3, 'O''Neil'), (4, '7')) s(id, branch);
        CREATE TABLE private.acl AS SELECT 'ann' AS who, 'B' AS branch;
        CREATE VIEW v (n) AS WITH m AS (FROM t) SELECT id FROM m;
        CREATE VIEW vv AS SELECT max(n) AS top FROM v;
        CREATE VIEW window_on_private AS FROM private.acl
    """)
    return here


@pytest.fixture
def tables(shared):
    write_files(shared.project.root, files())
    return shared


def test_each_mask_hides_its_value_and_keeps_null_as_null(tables):
    key = (tables.project.state / "keys" / "masks.key").read_bytes()

    def hashed(text):
        return hmac.new(key, text.encode(), hashlib.sha256).hexdigest()

    assert tables.sql("FROM m", "reader") == [
        ("******4567", hashed("é"), "****", None, None, hashed("0.0")),
        ("****", hashed(""), None, None, None, hashed("0.0")),
        (None,) * 6,
    ]
    assert tables.sql("SELECT count(*) FROM m WHERE b = 'é' OR d = 5", "reader") == [(0,)]
    assert "hidden" not in str(
        tables.sql("DESCRIBE m", "reader") + tables.sql("FROM information_schema.columns", "reader")
    )
    with tables.reading("reader") as reading:
        assert reading.masks(name("m"))["a"] == ("partial", "partial")
        assert reading.snapshot(name("m")).columns == {row[0]: row[1] for row in tables.sql("DESCRIBE m", "reader")}


@pytest.mark.parametrize(
    ("condition", "claim", "ids"),
    [
        ("branch = {{claim.b}}", "A", [1]),
        ("branch = '{{ claim.b }}' -- quoted", "O'Neil", [3]),
        ("branch = {{claim.b}}", "A' OR '1'='1", []),
        ("branch = {{claim.b}}", "{{claim.b}} $1 \\", []),
        ("branch = {{claim.b}}", "A\0", []),
        ("branch = {{claim.b}}", 7, [4]),
        ("id = {{claim.b}}", 2, [2]),
        ("id = {{claim.b}}", "two", []),
        ("branch IN {{claim.b}}", ["A", "B"], [1, 2]),
        ("branch IN {{claim.b}}", [], []),
        ("id IN {{claim.b}}", [1, 4], [1, 4]),
        ("branch = {{claim.b.inner}}", {"inner": "B"}, [2]),
        ("branch = {{claim.b}}", {"inner": "B"}, []),
        ("branch = {{claim.missing}} OR true", "A", []),
        ("branch::INT > 0", "", [4]),
        ("branch IN (SELECT branch FROM private.acl WHERE who = {{claim.b}})", "ann", [2]),
    ],
)
def test_a_claim_is_only_ever_a_value(tables, condition, claim, ids):
    write_files(tables.project.root, files(branch=condition))
    caller = {"groups": ["branch"], "b": claim}
    assert tables.sql("SELECT id FROM t ORDER BY id", caller) == [(id,) for id in ids]
    assert tables.sql("FROM vv", caller) == [(max(ids, default=None),)]


@pytest.mark.parametrize(
    "condition", ["branch =", "false) OR (true", "branch LIKE '{{claim.b}}%'", "branch = {{b}}", "true UNION SELECT 1"]
)
def test_a_broken_row_filter_refuses_its_table(tables, condition):
    write_files(tables.project.root, files(branch=condition))
    assert "row filter on warehouse.main.t" in tables.refusal("FROM t", {"groups": "branch", "b": "A"})


def test_a_failing_row_filter_quotes_no_hidden_value(tables):
    write_files(tables.project.root, files(branch="branch::INT IN (SELECT 7)"))
    assert "withheld" in tables.refusal("FROM t", "branch")


def test_roles_add_up(tables):
    write_files(tables.project.root, files(one="id = 1", two="id = 2"))
    assert tables.sql("SELECT count(*) FROM t", {"groups": ["one", "two"]}) == [(2,)]
    assert tables.sql("SELECT count(*) FROM t", {"groups": ["one", "reader"]}) == [(4,)]


def test_a_view_is_governed_as_its_reader_and_shows_its_tables(tables):
    assert "may not read warehouse.private.acl" in tables.refusal("FROM window_on_private", "reader")
    with tables.reading("reader") as reading:
        sql = "WITH t AS (FROM vv) SELECT (SELECT count(*) FROM m) FROM t, karhutla_me()"
        assert reading.reach(sql).tables == reading.query(sql).tables == {name("t"), name("m")}
        assert reading.reach(sql).system_tables == {"karhutla_me"}
        assert set(reading.reach(sql).views) == {name("v"), name("vv")}
        with pytest.raises(Refused, match="is a view"):
            reading.snapshot(name("v"))
    assert "reads itself" in tables.refusal("CREATE OR REPLACE VIEW v AS SELECT top AS n FROM vv")
    assert tables.sql("FROM vv") == [(4,)]
    assert "is a view" in tables.refusal("DELETE FROM v")


def test_listings_hold_only_what_the_caller_may_read(tables):
    names = [(view.table,) for view in sorted(VIEWS)] + [("m",), ("t",), ("v",), ("vv",), ("window_on_private",)]
    assert tables.sql("SHOW TABLES", "reader") == names
    assert tables.sql("SELECT table_name FROM information_schema.tables", "reader") == names
    assert tables.sql("SHOW TABLES FROM warehouse.private") == [("acl",)]
    assert tables.sql("SHOW ALL TABLES", "stranger") == tables.sql("SHOW TABLES FROM private", "reader") == []
    columns = "SELECT columns.column_name FROM information_schema.columns WHERE table_name > 'm'"
    assert tables.sql(columns, "reader") == [("id",), ("branch",), ("n",), ("top",)]


def test_parameters_are_bound_by_place_or_by_name(tables):
    assert tables.sql("SELECT ?, id FROM t WHERE id = ?", parameters=pa.table([["x"], [2]], ["", ""])) == [("x", 2)]
    assert tables.sql("SELECT $b - $a FROM vv", parameters=pa.table({"a": [1], "b": [5]})) == [(4,)]
    assert "INVALID_ARGUMENT" in tables.refusal("SELECT ?")
    with tables.reading("reader") as reading:
        sql = "SELECT a, d, d, now() AS at FROM m WHERE a > ? AND error('it ran')"
        schema, count = reading.describe(sql)
        assert (schema.types, count) == ([pa.string(), pa.int32(), pa.int32(), pa.timestamp("us", "UTC")], 1)
        assert schema.names == ["a", "d", "d", "at"]


def test_an_error_in_mid_stream_and_an_interrupt_are_refusals(tables):
    with tables.reading() as reading, pytest.raises(Refused, match="INVALID_ARGUMENT.*late"):
        reader = reading.query("SELECT if(range < 5_000_000, range, error('late')) FROM range(6_000_000)").reader
        reader.read_next_batch()
        reader.read_all()
    with tables.reading() as reading, pytest.raises(Refused, match="CANCELLED"):
        Timer(0.2, reading.interrupt).start()
        reading.query("SELECT max(hash(range)) FROM range(100_000_000_000)").reader.read_all()


def test_callers_at_once_each_get_their_own_rows(tables):
    write_files(tables.project.root, files(branch="id = {{claim.id}}"))
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: tables.sql("FROM vv", {"groups": "branch", "id": n % 4 + 1}), range(40))
    assert list(answers) == [[(n % 4 + 1,)] for n in range(40)]


def test_a_damaged_catalog_file_is_named_and_the_others_are_served(store):
    here = store()
    here.sql("CREATE TABLE t AS SELECT 1")
    (here.project.state / "broken.duckdb").write_bytes(b"not a database" * 1000)
    write_files(here.project.root, {"config/tables.yaml": {"tables": {"broken.main.t": {}}}})
    here.restart()
    assert here.refusal("FROM broken.main.t").startswith("UNAVAILABLE: The catalog broken cannot be opened")
    assert here.sql("FROM t") == [(1,)]


def test_the_memory_limit_is_honoured_by_spilling(store, monkeypatch):
    monkeypatch.setenv("KARHUTLA_MEMORY_LIMIT", "lots")
    with pytest.raises(ConfigError, match="KARHUTLA_MEMORY_LIMIT"):
        store()
    monkeypatch.setenv("KARHUTLA_MEMORY_LIMIT", "100MB")
    here = store()
    with here.reading() as reading:
        rows = reading.query("SELECT range, repeat('x', 60) || range FROM range(2_000_000) ORDER BY hash(range)").reader
        rows.read_next_batch()
        assert any(path.is_file() for path in (here.project.state / "spill").rglob("*"))
    assert "RESOURCE_EXHAUSTED" in here.refusal("SELECT len(list(range)) FROM range(100_000_000)")
