"""Snapshot, validate and publish, against the real server."""

import shutil
from random import Random

import pytest

from karhutla_dq import Client, Refused, SuiteError
from karhutla_dq.client import metric_cache
from karhutla_dq.client.source import WarehouseSource
from karhutla_dq.engine import incremental, plan
from karhutla_dq.errors import Code
from karhutla_dq.names import TableName
from karhutla_dq_tests.engine.drawing import draw_rule, draw_table
from karhutla_dq_tests.engine.test_conformance import agrees
from karhutla_dq_tests.projects import rule, suite

TABLE = TableName.parse("warehouse.main.t")
SUITE = "suites/warehouse.main.t.json"
RULES = suite(
    rule("column_values_to_be_unique", column="id"),
    rule("column_values_to_match_regex", column="code", regex="^c"),
    rule("column_max_to_be_between", column="salary", min_value=0),
    rule("column_values_to_not_be_outliers", column="salary"),
)
CREATE = "CREATE TABLE t AS SELECT range AS id, 'c' || range AS code, 987654000 + range AS salary FROM range(100)"


@pytest.fixture
def queries(monkeypatch):
    """The SQL that the client sends, which still reaches the server."""
    sent, fetch = [], WarehouseSource.fetch
    monkeypatch.setattr(WarehouseSource, "fetch", lambda self, sql: sent.append(sql) or fetch(self, sql))
    return sent


def answers(verification):
    return [(each["success"], each["result"]) for each in verification.to_json_dict()["results"]]


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_writes_and_suite_edits_gives_the_result_of_a_run_from_nothing(warehouse, monkeypatch, seed):
    if seed % 2:
        monkeypatch.setattr(incremental, "EXACT_ROWS", 0)  # sums of doubles merge too, as in a long table
    if seed == 3:
        monkeypatch.setattr(plan, "MEDIUM", 0)
        monkeypatch.setattr(plan, "LARGE", 0)
    random = Random(seed)
    rules = [draw_rule(random) for _ in range(80)]
    served = warehouse({SUITE: suite(*rules)})
    loader = served.connect("loader")
    loader.ingest(TABLE, draw_table(random, 60))
    with Client(served.root) as client:
        for _ in range(10):
            for change in random.choices(["append", "update", "delete", "edit", "nothing"], [8, 1, 1, 2, 1], k=2):
                if change == "append":
                    loader.ingest(TABLE, draw_table(random, random.randint(0, 6)), "append")
                elif change == "update":
                    loader.execute(f"UPDATE t SET i = i + 1, s = 'ab' WHERE j = {random.randrange(4)}")
                elif change == "delete":
                    loader.execute(f"DELETE FROM t WHERE i = {random.randrange(7)}")
                elif change == "edit":
                    rules[random.randrange(len(rules))] = draw_rule(random)
                    served.write_files({SUITE: suite(*rules)})
            continued = answers(client.validate(TABLE))
            shutil.rmtree(served.project.state / "metrics")
            afresh = answers(client.validate(TABLE))
            assert all(map(agrees, map(list, continued), map(list, afresh))) if seed % 2 else continued == afresh


def test_an_unchanged_table_is_not_read_again_and_an_append_is_read_alone(warehouse, queries):
    served = warehouse({SUITE: suite(*RULES["expectations"][1:3])})
    served.connect("loader").execute(CREATE)
    with Client(served.root) as client:
        first = client.validate("t")
        queries.clear()
        assert answers(client.validate("t")) == answers(first)
        assert not queries
        served.connect("loader").execute("INSERT INTO t VALUES (100, 'bad', 1)")
        assert not client.validate("t").passed
        assert queries and all("karhutla_appended" in sql for sql in queries)


def test_nothing_is_reused_across_a_change_of_engine_or_tags_nor_for_a_bound_that_follows_the_clock(
    warehouse, queries, monkeypatch
):
    def reads():
        queries.clear()
        assert client.validate("t").passed
        return bool(queries)

    served = warehouse({SUITE: suite(*RULES["expectations"][:2])})
    served.connect("loader").execute(f"{CREATE}; ALTER TABLE t ADD COLUMN seen TIMESTAMP DEFAULT '2000-01-01'")
    with Client(served.root) as client:
        assert [reads(), reads()] == [True, False]
        monkeypatch.setattr(metric_cache, "_engine_version", lambda: "another")
        assert [reads(), reads()] == [True, False]
        tags = {"tags": {"pii.pay": {"mask": "null"}}, "columns": {"warehouse.main.t.salary": "pii.pay"}}
        served.write_files({"config/classification.yaml": tags})
        assert [reads(), reads()] == [True, False]
        past = rule("column_values_to_be_between", column="seen", max_value={"$PARAMETER": "now()"})
        served.write_files({SUITE: suite(past)})
        assert [reads(), reads()] == [True, True]


def test_nothing_is_reused_across_a_change_of_identity_or_policy(warehouse, queries, monkeypatch):
    def policy(*granted):
        roles = {
            "loader": {"catalogs": {"warehouse": ["read", "write"]}},
            "dq_runner": {"catalogs": {name: ["read"] for name in granted}},
        }
        held = {"loader": "loader", "verifier": "dq_runner", "second": "dq_runner"}
        subjects = [{"match": {"user": user}, "roles": [role]} for user, role in held.items()]
        return {"config/policy.yaml": {"roles": roles, "subjects": subjects}}

    def reads(user):
        queries.clear()
        monkeypatch.setattr(client, "connection", lambda _: served.connect(user))
        assert client.validate("t").passed
        return bool(queries)

    served = warehouse({SUITE: suite(*RULES["expectations"][:2]), **policy("warehouse")})
    served.connect("loader").execute(CREATE)
    with Client(served.root) as client:
        assert [reads("verifier"), reads("verifier")] == [True, False]
        assert [reads("second"), reads("second")] == [True, False]
        served.write_files(policy(str(TABLE)))
        assert [reads("second"), reads("second")] == [True, False]


def test_custom_sql_is_never_reused_since_it_can_read_another_table(warehouse):
    orphans = "SELECT * FROM {batch} WHERE id NOT IN (SELECT id FROM parents)"
    served = warehouse({SUITE: suite(rule("unexpected_rows_expectation", unexpected_rows_query=orphans))})
    served.connect("loader").execute(f"{CREATE}; CREATE TABLE parents AS SELECT range AS id FROM range(100)")
    with Client(served.root) as client:
        assert client.validate("t").passed
        served.connect("loader").execute("DELETE FROM parents WHERE id = 7")
        assert not client.validate("t").passed


def test_what_is_remembered_holds_no_value_of_a_tagged_column_and_may_be_damaged(warehouse):
    tags = {"tags": {"pii.pay": {"mask": "null"}}, "columns": {"warehouse.main.t.salary": "pii.pay"}}
    served = warehouse({SUITE: RULES, "config/classification.yaml": tags})
    served.connect("loader").execute(CREATE)
    with Client(served.root) as client:
        first = client.validate("t")
        assert first.passed
        (saved,) = (served.project.state / "metrics").iterdir()
        assert b"987654" not in saved.read_bytes()
        saved.write_bytes(saved.read_bytes().replace(b'["plain", 0]', b'["plain", 9]'))
        assert answers(client.validate("t")) == answers(first)


def test_a_validation_starts_again_when_the_data_changes_under_it(warehouse):
    served = warehouse({SUITE: RULES})
    loader = served.connect("loader")
    loader.execute(CREATE)
    writes = ["INSERT INTO t VALUES (5, 'c', 987654000)"]
    with Client(served.root) as client:
        verification = client.validate("t", progress=lambda *_: writes and loader.execute(writes.pop()))
        assert verification.published[0].validation.rows == 101
        assert not verification.passed
        loader.execute("DELETE FROM t WHERE id = 5")
        with pytest.raises(Refused, match="FAILED_PRECONDITION.*tried 3 times") as refused:
            client.validate("t", progress=lambda *_: loader.execute("UPDATE t SET salary = salary + 1"))
        assert refused.value.code is Code.SNAPSHOT_CHANGED


def test_a_mistake_in_the_config_is_not_tried_again(warehouse):
    served = warehouse({SUITE: RULES})
    served.connect("loader").execute(CREATE)
    served.write_files({"config/classification.yaml": {"tagz": {}}})
    with Client(served.root) as client, pytest.raises(Refused, match="classification.yaml") as refused:
        client.validate("t")
    assert "tried" not in str(refused.value)


def test_a_table_with_no_suite_or_a_broken_one_never_passes(warehouse):
    served = warehouse({SUITE: RULES, "suites/warehouse.main.t/more.json": "{"})
    served.connect("loader").execute(CREATE)
    with Client(served.root) as client:
        verification = client.validate("t")
        assert verification.published[0].validation.passed
        assert not verification.passed and not verification.to_json_dict()["success"]
        with pytest.raises(SuiteError, match="has no suite.*Did you mean 'warehouse.main.t'"):
            client.validate("tt")


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
def test_an_appended_date_that_python_cannot_hold_is_judged_by_its_place_in_time(warehouse, kind):
    bounds = {"column": "day", "min_value": "2000-01-01", "max_value": "2030-01-01"}
    others = (rule(f"column_{name}_to_be_between", **bounds) for name in ("median", "mean", "values"))
    served = warehouse(
        {SUITE: suite(*(rule(f"column_{end}_to_be_between", **bounds) for end in ("min", "max")), *others)}
    )
    loader = served.connect("loader")
    loader.execute(f"CREATE TABLE t AS SELECT '2024-01-01'::{kind} AS day FROM range(20)")
    with Client(served.root) as client:
        assert client.validate("t")
        for day, right in (("20244-01-01", [True, False]), ("0044-03-15 (BC)", [False] * 2), ("infinity", [False] * 2)):
            loader.execute(f"INSERT INTO t VALUES ('{day}')")
            for _ in ("merged", "cached"):
                extremes = client.validate("t").published[0].results[:2]
                assert [(each.success, each.error) for each in extremes] == [(passed, None) for passed in right]
