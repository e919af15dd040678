import json
from decimal import Decimal
from random import Random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import karhutla_dq
from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.engine import duplicates, plan
from karhutla_dq.engine.examples import FailingValues
from karhutla_dq.engine.fast import sorting, streaming
from karhutla_dq.rules.metrics import Duplicates
from karhutla_dq.sql.nodes import Name, Op
from karhutla_dq_tests.engine.drawing import draw_rule, draw_table
from karhutla_dq_tests.projects import rule, suite


def only(data, entry, **options):
    (result,) = karhutla_dq.validate(data, suite(entry), **options).results
    return result


def test_one_broken_rule_leaves_the_others_their_results():
    rules = suite(
        rule("column_values_to_not_be_null", column="nmae"),
        rule("column_values_to_match_regex", column="name", regex="("),
        rule("column_values_to_be_between", column="name", min_value=1),
        rule("column_values_to_be_between", column="name", min_value="2020-01-01", parse_strings_as_datetimes=True),
        rule("unexpected_rows_expectation", unexpected_rows_query="SELECT nothing FROM {batch}"),
        rule("column_values_to_not_be_null", column="NAME"),
        rule("column_values_to_be_in_set", column="name", value_set=["b"]),
    )
    validation = karhutla_dq.validate(pa.table({"name": ["a", "b"]}), rules)
    codes = [result.error.code if result.error else result.success for result in validation.results]
    assert codes == ["missing_column", "bad_argument", "wrong_type", "query_failed", "query_failed", True, False]
    assert "Did you mean 'name'" in validation.results[0].summary
    assert validation.failed_critical == 6


def test_names_and_values_from_a_suite_stay_text():
    name, value = 'a"; DROP TABLE t; -- {0} {}', "x') OR TRUE OR ('{}\0"
    table = pa.table({name: [value, "other"]})
    for members in ([value], [value, *map(str, range(300))]):
        result = only(table, rule("column_values_to_be_in_set", column=name, value_set=members))
        assert result.result["partial_unexpected_list"] == ["other"]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM t",
        "SELECT 1; DELETE FROM t",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone WHERE false",
        "SELECT 1 WHERE false) AS x; DELETE FROM t; SELECT * FROM (SELECT 1",
        "COPY t TO 'out.csv'",
        "SELECT * FROM 'in.csv' WHERE false",
        "SELECT * FROM read_csv('in.csv') WHERE false",
        "SELECT nextval('s') WHERE false",
    ],
)
def test_custom_sql_can_only_read_tables(tmp_path, monkeypatch, query):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.csv").write_text("a\n1\n")
    connection = duckdb.connect().execute("CREATE TABLE t AS SELECT 1 AS a; CREATE SEQUENCE s")
    result = only(connection, rule("unexpected_rows_expectation", unexpected_rows_query=query), table="t")
    assert result.error.code == "query_failed"
    assert connection.execute("FROM t").fetchall() == [(1,)]
    assert not (tmp_path / "out.csv").exists()


def test_long_integers_and_decimals_are_compared_exactly():
    table = pa.table({"id": [2**62, 2**62 + 1], "fee": [Decimal("0.10"), Decimal("0.20")]})
    assert (
        only(table, rule("column_values_to_be_between", column="id", max_value=2**62)).result["unexpected_count"] == 1
    )
    assert (
        only(table, rule("column_values_to_be_in_set", column="id", value_set=[2**62])).result["unexpected_count"] == 1
    )
    assert only(table, rule("column_sum_to_be_between", column="fee", min_value=0.3, max_value=0.3)).success


@pytest.mark.parametrize(
    ("result_format", "keys"),
    [
        ("BOOLEAN_ONLY", set()),
        ("BASIC", {"partial_unexpected_list"}),
        ("SUMMARY", {"partial_unexpected_list", "partial_unexpected_counts"}),
        ("COMPLETE", {"partial_unexpected_list", "partial_unexpected_counts", "unexpected_list"}),
    ],
)
def test_each_result_format_tells_as_much_as_in_gx(result_format, keys):
    table, entry = pa.table({"n": [*range(30), 3, 1, 3]}), rule("column_values_to_be_between", column="n", max_value=2)
    ours, theirs = (only(table, entry, engine=engine, result_format=result_format).result for engine in ("sql", "gx"))
    assert {key for key in ours if isinstance(ours[key], list)} == keys
    assert ours == {key: value for key, value in theirs.items() if "index" not in key}


def test_failing_rows_can_be_named_by_their_key():
    detail = {"result_format": "COMPLETE", "unexpected_index_column_names": ["id"], "include_unexpected_rows": True}
    entry = rule("column_values_to_be_unique", column="n", result_format=detail)
    result = only(pa.table({"id": [1, 2, 3], "n": [7, 8, 7]}), entry).result
    assert result["unexpected_index_list"] == result["unexpected_rows"] == [{"id": 1, "n": 7}, {"id": 3, "n": 7}]


def test_a_result_is_strict_json_even_with_infinities():
    table = pa.table({"x": [1.0, float("inf"), float("nan")]})
    rules = suite(
        rule("column_max_to_be_between", column="x", max_value=5), rule("column_values_to_not_be_null", column="x")
    )
    written = json.dumps(karhutla_dq.validate(table, rules).to_json_dict(), allow_nan=False)
    assert '"observed_value": "Infinity"' in written


@pytest.mark.parametrize("seed", range(6))
def test_the_plans_for_large_tables_give_the_same_answers(monkeypatch, seed):
    random = Random(seed)
    table, rules = draw_table(random, 60), suite(*(draw_rule(random) for _ in range(150)))

    def numbers():
        results = karhutla_dq.validate(table, rules, result_format="BASIC").results
        return [
            (each.success, each.error, each.result.get("unexpected_count"), each.result.get("observed_value"))
            for each in results
        ]

    plain = numbers()
    monkeypatch.setattr(plan, "MEDIUM", 0)
    monkeypatch.setattr(plan, "LARGE", 0 if seed < 4 else 100)
    monkeypatch.setattr(plan, "_FEW_VALUES", seed % 2 * 100)
    monkeypatch.setattr(sorting, "_AT_ONCE", 25)
    assert numbers() == plain


def test_keys_whose_hashes_collide_are_not_duplicates():
    connection = duckdb.connect()
    connection.execute("CREATE TABLE t AS SELECT (range + 5)::DECIMAL(38, 2) AS k FROM range(400000)")
    connection.execute("INSERT INTO t VALUES (0.00), (-0.01), (77), (77)")
    assert connection.execute("SELECT count(DISTINCT hash(k)) FROM t WHERE k <= 0").fetchall() == [(1,)]
    result = only(connection, rule("column_values_to_be_unique", column="k"), table="t").result
    assert (result["unexpected_count"], result["partial_unexpected_list"]) == (3, [77, 77, 77])


@pytest.mark.parametrize(
    ("cells", "bounds", "unexpected"),
    [
        (["5", "7", "6", "8", "1_0", "oops"], {"min_value": 0}, 2),
        (["2024-01-01"] * 5 + ["infinity", "Epoch", "oops"], {"min_value": "1960-01-01"}, 3),
        (["2024-01-01"] * 5 + ["01/02/24 10:00:00.5", "oops"], {"max_value": "2024-06-01"}, 2),
        (["9999999999999999"] * 3 + ["10000000000000000", "oops"], {"max_value": 9999999999999999}, 2),
    ],
)
def test_beside_a_bad_value_in_a_file_nothing_odd_slips_through(tmp_path, cells, bounds, unexpected):
    (tmp_path / "t.csv").write_text("\n".join(["x", *cells]))
    result = only(tmp_path / "t.csv", rule("column_values_to_be_between", column="x", **bounds))
    assert result.result["unexpected_count"] == unexpected


def test_an_extreme_is_judged_to_the_nanosecond():
    table = pa.table({"at": pa.array([0, 1], pa.timestamp("ns"))})
    bounds = {"column": "at", "min_value": "1970-01-01T00:00:00", "max_value": "1970-01-01T00:00:00"}
    assert not only(table, rule("column_max_to_be_between", **bounds)).success
    assert only(table, rule("column_min_to_be_between", **bounds)).success


@pytest.mark.parametrize("at_once", [10**7, 40])
@pytest.mark.parametrize(
    ("kind", "least", "step"),
    [
        ("SMALLINT", -32768, 300),
        ("INTEGER", -(2**31), 2**32 // 200),
        ("BIGINT", -(2**63), 64),
        ("BIGINT", 2**63 - 201, 1),
        ("BIGINT", -(2**63), 2**32),
        ("VARCHAR", 0, 1),
    ],
)
def test_sorted_keys_give_what_grouping_gives(monkeypatch, kind, least, step, at_once):
    random, connection = Random(step), duckdb.connect()
    keys = [least, least + 200 * step, *(least + random.randint(0, 200) * step for _ in range(150)), "NULL", "NULL"]
    rows = ", ".join(f"(CAST('{key}' AS {kind}))" if key != "NULL" else "(NULL)" for key in keys)
    connection.execute(f"CREATE TABLE t AS FROM (VALUES {rows}) AS v(k)")
    metric, source = Duplicates((Name("k"),), Op.PRESENT(Name("k")), 5), DuckDBSource(connection)
    monkeypatch.setattr(sorting, "_AT_ONCE", at_once)
    found = streaming.measure(source, Name("t"), len(keys), [metric], FailingValues())[metric]
    assert found == duplicates.by_grouping(source, Name("t"), metric)
    assert found.distinct > 5


@pytest.mark.parametrize(
    "change",
    [
        "SELECT 1",
        "DELETE FROM t WHERE k = 'k3'",
        "ALTER TABLE t ADD COLUMN rowid BIGINT DEFAULT 7",
        "ALTER TABLE t ADD COLUMN rowid VARCHAR DEFAULT 'x'",
        "ALTER TABLE t RENAME TO u; CREATE VIEW t AS FROM u",
    ],
)
def test_repeated_text_keys_are_found_wherever_their_rows_are_stored(monkeypatch, change):
    monkeypatch.setattr(plan, "MEDIUM", 0)
    monkeypatch.setattr(plan, "LARGE", 0)
    connection = duckdb.connect()
    connection.execute("CREATE TABLE t AS SELECT CASE WHEN range % 10 > 0 THEN 'k' || range END AS k FROM range(5000)")
    connection.execute(f"INSERT INTO t VALUES ('k7'), ('k7'), ('k4999'); {change}")
    result = only(connection, rule("column_values_to_be_unique", column="k"), table="t").result
    assert result["unexpected_count"] == 5


def test_text_parsed_as_dates_on_request_must_begin_with_its_year():
    asked = {"column": "x", "max_value": "2024-06-01", "parse_strings_as_datetimes": True}
    assert only(pa.table({"x": ["2024-01-01"]}), rule("column_values_to_be_between", **asked)).success
    assert not only(pa.table({"x": ["31-12-24"]}), rule("column_values_to_be_between", **asked)).success


def test_parquet_columns_that_differ_only_in_case_are_refused_if_a_rule_reads_them(tmp_path):
    nested = [{"b": 1, "c": [{"d": 1}]}]
    pq.write_table(pa.table({"s": nested, "b": [1], "b_1": [1], "a": [1], "A": [None]}), tmp_path / "t.parquet")
    assert only(tmp_path / "t.parquet", rule("column_values_to_not_be_null", column="b")).success
    with pytest.raises(karhutla_dq.DataError, match="two columns named 'a' and 'A'"):
        only(tmp_path / "t.parquet", rule("column_values_to_not_be_null", column="A"))


def test_a_date_in_a_set_is_found_in_a_column_that_a_bad_value_left_as_text(tmp_path):
    (tmp_path / "t.csv").write_text("v\n2024-01-01\n1900-01-01\noops\n")
    refused = rule("column_values_to_not_be_in_set", column="v", value_set=["1900-01-01T00:00:00"])
    assert only(tmp_path / "t.csv", refused).result["partial_unexpected_list"] == ["1900-01-01"]
