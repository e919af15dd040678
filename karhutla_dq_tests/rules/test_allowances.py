"""max_unexpected and nulls_fail, in a rule's meta."""

from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import karhutla_dq
from karhutla_dq import Client, SuiteError
from karhutla_dq.advice.changes import compare_rules
from karhutla_dq.formats.gx.rule import parse_rule
from karhutla_dq.names import TableName
from karhutla_dq_tests.projects import rule, run_command, suite, write_files

SUITE = "suites/warehouse.main.t.json"


def small(meta=None, **arguments):
    return rule("column_values_to_be_between", meta, column="x", max_value=5, **arguments)


def counted_rules(seed):
    """A table, and rules on it, each with the number of rows that break it and its verdict, worked out in Python."""
    random = Random(seed)
    x, y = ([random.choice([None, *range(9)]) for _ in range(14)] for _ in "xy")
    held, pairs = (
        [value for value in x if value is not None],
        [pair for pair in zip(x, y, strict=True) if None not in pair],
    )
    nulls, most = len(x) - len(held), random.randrange(12)
    meta = {"max_unexpected": most, "nulls_fail": True}
    counted = [
        (small({"max_unexpected": most}, mostly=0.01), sum(value > 5 for value in held)),
        (small(meta), nulls + sum(value > 5 for value in held)),
        (rule("column_values_to_be_unique", meta, column="x"), nulls + sum(held.count(value) > 1 for value in held)),
        (rule("column_values_to_match_regex", meta, column="x", regex="^(?!3)"), nulls + held.count(3)),
        (rule("column_values_to_be_of_type", meta, column="x", type_="int"), nulls),
        (
            rule("compound_columns_to_be_unique", meta, column_list=["x", "y"]),
            len(x) - sum(pairs.count(pair) == 1 for pair in pairs),
        ),
        (rule("column_values_to_be_increasing", meta, column="x"), nulls + sum(map(int.__gt__, held, held[1:]))),
    ]
    return pa.table({"x": x, "y": y}), [each for each, _ in counted], [(count, count <= most) for _, count in counted]


@pytest.mark.parametrize("seed", range(12))
def test_counts_examples_and_verdicts_are_those_of_plain_python(seed):
    rows, rules, right = counted_rules(seed)
    results = karhutla_dq.validate(rows, suite(*rules)).results
    assert [(each.result["unexpected_count"], each.success) for each in results] == right
    assert [len(each.result["partial_unexpected_list"]) for each in results] == [count for count, _ in right]


def test_the_warehouse_agrees_after_an_append(warehouse):
    rows, rules, right = counted_rules(2)
    served = warehouse({SUITE: suite(*rules)})
    with Client(served.root) as client:
        for part, mode in ((rows[:11], "create"), (rows[11:], "append")):
            served.connect("loader").ingest(TableName.qualify("t"), part, mode)
            results = client.validate("t").published[0].results
    assert [(each.result["unexpected_count"], each.success) for each in results] == right


def test_explain_exports_the_rows_with_a_missing_value(tmp_path):
    unique = rule("column_values_to_be_unique", {"nulls_fail": True}, column="x")
    write_files(tmp_path, {"t.csv": "id,x\n1,4\n2,\n3,4\n4,5\n", "s.json": suite(unique)})
    done = run_command("explain", "t.csv", "--suite", "s.json", "--export", "bad.parquet", cwd=tmp_path)
    assert "3 of 4 rows" in done.stdout
    assert pq.read_table(tmp_path / "bad.parquet")["id"].to_pylist() == [1, 2, 3]


def test_a_split_sets_aside_the_rows_with_a_missing_value(warehouse):
    unique = rule("column_values_to_be_unique", {"nulls_fail": True, "max_unexpected": 9}, column="x")
    tables = "tables: {warehouse.main.t: {file: t.csv, quarantine: {max_rate: 1}}}"
    served = warehouse({"t.csv": "id,x\n1,4\n2,\n3,4\n4,5\n", "config/tables.yaml": tables, SUITE: suite(unique)})
    run_command("run", cwd=served.root)
    assert served.connect("loader").query("SELECT id FROM t_valid").read_all()["id"].to_pylist() == [4]


def test_they_change_a_digest_only_where_they_are_set():
    metas = [{}, {"nulls_fail": False}, {"nulls_fail": True}, {"max_unexpected": 0}, {"max_unexpected": 1}]
    digests = [parse_rule(small(meta)).digest for meta in metas]
    assert digests[0] == digests[1] == "83cf9e28275c2c45ecc2a4c18ba714f13f254aa89b3ac8cda7ad2d65b91a745e"
    assert len(set(digests)) == 4


def test_a_description_gives_them():
    described = parse_rule(small({"max_unexpected": 2, "nulls_fail": True}, mostly=0.5)).description
    assert described == "x is at most 5, in all but at most 2 rows, and a missing value fails"


@pytest.mark.parametrize(
    ("strict", "loose"),
    [
        (small(), small({"max_unexpected": 1})),
        (small({"max_unexpected": 1}), small({"max_unexpected": 2})),
        (small({"max_unexpected": 0}, mostly=0.5), small(mostly=0.9)),
        (small({"nulls_fail": True}), small()),
    ],
)
def test_a_diff_knows_which_way_they_go(strict, loose):
    for old, new, right in ((strict, loose, ("loosened", True)), (loose, strict, ("tightened", False))):
        (change,) = compare_rules([parse_rule(old)], [parse_rule(new)])
        assert (change.kind, change.weakens_gate) == right


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (small({"max_unexpected": -1}), "max_unexpected"),
        (small({"nulls_fail": "no"}), "nulls_fail"),
        (small({"null_fail": True}), "Did you mean 'nulls_fail'"),
        (small(nulls_fail=True), "goes in the rule's meta"),
        (rule("column_max_to_be_between", {"nulls_fail": True}, column="x"), "judge each row"),
    ],
)
def test_one_that_would_be_ignored_is_refused(written, cause):
    with pytest.raises(SuiteError, match=cause):
        karhutla_dq.validate(pa.table({"x": [1]}), suite(written))
