"""The plans for large tables, reached on few rows."""

import os
import signal
import tempfile
import threading

import duckdb
import pytest

import karhutla_dq
from karhutla_dq import Client
from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.engine import plan
from karhutla_dq.engine.fast import bitstreams, sorting, streaming
from karhutla_dq_tests.projects import rule, suite

UNIQUE = rule("column_values_to_be_unique", column="k")


@pytest.fixture(autouse=True)
def _every_table_is_large(monkeypatch):
    monkeypatch.setattr(plan, "MEDIUM", 0)
    monkeypatch.setattr(plan, "LARGE", 0)


def unexpected(value, entry, rows=1000):
    connection = duckdb.connect().execute(f"CREATE TABLE t AS SELECT {value} AS k FROM range({rows}) AS r(i)")
    return karhutla_dq.validate(connection, suite(entry)).results[0].result["unexpected_count"]


def test_nulls_in_an_integer_key_are_equal_where_the_rule_examines_them():
    entry = rule("compound_columns_to_be_unique", column_list=["k"], ignore_row_if="never")
    assert unexpected("CASE WHEN i % 100 > 0 THEN i END", entry) == 10


@pytest.mark.parametrize(
    ("usual", "odd", "regex"),
    [("0.0::DOUBLE", "'-0.0'::DOUBLE", "^-"), ("INTERVAL 30 DAY", "INTERVAL 1 MONTH", "month")],
)
def test_equal_values_that_are_written_differently_are_each_matched(usual, odd, regex):
    entry = rule("column_values_to_not_match_regex", column="k", regex=regex)
    assert unexpected(f"CASE WHEN i % 100 = 99 THEN {odd} ELSE {usual} END", entry) == 10


@pytest.mark.parametrize(
    ("value", "repeated"),
    [
        ("'k' || i % 200000", 200_000),
        ("CASE WHEN i < 130000 THEN 'k' || i ELSE 'unknown' END", 170_000),
        ("'1234567' || i % 10 || lpad((i // 10)::VARCHAR, 8, '0')", 0),
        ("NULL::VARCHAR", 0),
    ],
)
def test_keys_that_often_repeat_or_collide_are_counted_exactly(monkeypatch, value, repeated):
    monkeypatch.setattr(sorting, "_AT_ONCE", 40_000)
    assert unexpected(value, UNIQUE, 300_000) == repeated


def test_long_text_after_short_text_never_comes_to_python_whole(monkeypatch):
    sizes = []

    def watched(search, column, *others):
        sizes.append(column.nbytes)
        return bitstreams.count_matches(search, column, *others)

    monkeypatch.setattr(streaming, "count_matches", watched)
    entry = rule("column_values_to_match_regex", column="k", regex=r"^\d+$")
    assert unexpected("i || CASE WHEN i >= 998 THEN repeat('0', 1000000) || nullif(i, 0) * -1 ELSE '' END", entry) == 2
    assert 0 < max(sizes) < 20_000


def test_documents_that_python_judges_come_a_few_at_a_time(monkeypatch):
    sizes, stream = [], DuckDBSource.stream

    def watched(*arguments):
        for batch in stream(*arguments):
            sizes.append(len(batch))
            yield batch

    monkeypatch.setattr(DuckDBSource, "stream", watched)
    assert (
        unexpected("'[' || i || if(i > 2, ']', '')", rule("column_values_to_be_json_parseable", column="k"), 20_000)
        == 3
    )
    assert sum(sizes) == 20_000 and max(sizes) < 5000


@pytest.mark.parametrize(
    "rules",
    [
        [rule("column_values_to_match_like_pattern", column="k", like_pattern=f"%a%{n}_z%") for n in range(100)],
        [rule("column_values_to_match_regex", column="k", regex=f"[a-f]+.{n}z") for n in range(100)],
        [rule("column_values_to_be_dateutil_parseable", column="k")],
    ],
    ids=["in DuckDB", "in NumPy", "in Python"],
)
def test_ctrl_c_leaves_no_query_thread_or_folder(tmp_path, monkeypatch, rules):
    path, scratch = tmp_path / "t.parquet", tmp_path / "scratch"
    duckdb.connect().execute(f"COPY (SELECT md5(range::VARCHAR) AS k FROM range(400000)) TO '{path}'")
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    isolating, workers, once = plan.Planner._run_job, [], threading.Lock()

    def interrupted(*arguments):
        workers.append(threading.current_thread())
        if once.acquire(blocking=False):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        return isolating(*arguments)

    monkeypatch.setattr(plan.Planner, "_run_job", interrupted)
    with pytest.raises(KeyboardInterrupt):
        karhutla_dq.validate(path, suite(*rules))
    late = []
    monkeypatch.setattr(DuckDBSource, "_cursor", late.append)
    for worker in workers:
        worker.join(5)
    assert not late and not any(worker.is_alive() for worker in workers) and not any(scratch.iterdir())


def test_a_governed_table_gives_the_counts_of_the_rows_shown_and_no_refusal_on_the_audit_trail(warehouse, monkeypatch):
    monkeypatch.setattr(plan, "_FEW_VALUES", 0)
    keys = "SELECT 'k' || range % 990 AS k, range AS n FROM range(1000)"
    tables = {
        "plain": (f"CREATE TABLE plain AS {keys}", 20),
        "changed": (
            f"CREATE TABLE changed AS {keys}; DELETE FROM changed WHERE n = 3;"
            " UPDATE changed SET k = 'k50' WHERE n = 51",
            20,
        ),
        "collated": (
            "CREATE TABLE collated (k VARCHAR COLLATE NOCASE, n INT);"
            f" INSERT INTO collated {keys} UNION ALL SELECT 'K50', 0",
            20,
        ),
        "named": (f"CREATE TABLE named AS SELECT *, 'x' AS rowid FROM ({keys})", 20),
        "masked": (f"CREATE TABLE masked AS {keys}", 20),
        "filtered": (f"CREATE TABLE filtered AS {keys}", 10),
        "repetitive": ("CREATE TABLE repetitive AS SELECT 'k' || range % 9 AS k FROM range(2000000)", 2_000_000),
    }
    everything = {"catalogs": {"warehouse": ["read"]}}
    policy = {
        "roles": {
            "loader": {"catalogs": {"warehouse": ["read", "write"]}},
            "dq_runner": everything | {"row_filters": {"warehouse.main.filtered": "n >= 5"}},
            "auditor": everything,
        },
        "subjects": [
            {"match": {"user": user}, "roles": [role]}
            for user, role in [("loader", "loader"), ("verifier", "dq_runner"), ("auditor", "auditor")]
        ],
    }
    tags = {"tags": {"pii.n": {"mask": "null"}}, "columns": {"warehouse.main.masked.n": "pii.n"}}
    files = {f"suites/warehouse.main.{name}.json": suite(UNIQUE) for name in tables}
    served = warehouse(files | {"config/policy.yaml": policy, "config/classification.yaml": tags})
    with Client(served.root) as client:
        for name, (create, repeated) in tables.items():
            served.connect("loader").execute(create)
            (result,) = client.validate(name).published[0].validation.results
            assert result.result["unexpected_count"] == repeated, name
    trail = served.connect("auditor").query("SELECT event, table_name, status FROM karhutla_audit()").read_all()
    events = trail.to_pylist()
    assert events and [each for each in events if each["event"] == "refused"] == []
