import json
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq import SuiteError
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq.formats.registry import read_rule
from karhutla_dq.rules.suite import MAX_RULES
from karhutla_dq_tests.projects import rule, suite

NOT_NULL = rule("column_values_to_not_be_null", column="a")


def between(**arguments):
    return rule("column_values_to_be_between", **{"column": "a", "min_value": 0} | arguments)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (suite(), "from 1 to"),
        (suite(rule("column_values_to_not_be_nul", column="a")), "Did you mean 'expect_column_values_to_not_be_null'"),
        (suite(NOT_NULL, between(max_valeu=1)), "rule 2.*Did you mean 'max_value'"),
        (suite(between(mostly=95)), "mostly"),
        (suite(between(max_value="soon")), "max_value: must be a number, or a date"),
        (suite(rule("column_values_to_be_in_set", column="a")), "value_set: is required"),
        (suite(between() | {"severity": "warn"}), "severity"),
        (suite(between() | {"kwarg": {}}), "Did you mean 'kwargs'"),
        ({"name": "s", "expectation": [NOT_NULL]}, "Did you mean 'expectations'"),
        (suite(between(max_value={"$PARAMETER": "limt"}), suite_parameters={"limit": 1}), "Did you mean 'limit'"),
        (suite(between(allow_cross_type_comparisons=True)), "allow_cross_type_comparisons"),
        (suite(between(row_condition="a = 1", condition_parser="spark")), "condition_parser 'spark'"),
        (suite(between(row_condition="a > 1 # and more")), "cannot parse"),
        (suite(between(row_condition="a > 1 garbage")), "cannot parse"),
        (suite(between(row_condition="not " * 80 + "a")), "levels deep"),
        (suite(between(meta={"name": "n"}), between(meta={"name": "n"})), "two rules are named 'n'"),
        (suite(NOT_NULL, meta=json.loads("[" * 70 + "]" * 70)), "64 levels"),
        (suite(*[NOT_NULL] * (MAX_RULES + 1)), "20,000 rules"),
    ],
)
def test_a_faulty_suite_is_refused_with_its_cause(written, message):
    with pytest.raises(SuiteError, match=message):
        load_suite(written)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"name": "s",\n "expectations": [,]}', "line 2"),
        (b'{"expectations": [], "expectations": []}', "appears twice"),
        (b"[" * 200_000, "levels deep"),
        ('{"name": "é"}'.encode("latin-1"), "UTF-8"),
        (b" " * (17 * 2**20), "16 MiB"),
    ],
    ids=["syntax", "repeated key", "nesting", "encoding", "size"],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(SuiteError, match=message):
        load_suite(tmp_path / "s.json")


@pytest.mark.parametrize("code", ["__import__('os').mkdir('ran')", "open('ran', 'w')", "a.__class__", "9^9^9^9", "@a"])
def test_nothing_in_a_suite_runs_as_python(tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    for entry in (between(max_value={"$PARAMETER": code}), between(row_condition=code)):
        with pytest.raises(SuiteError):
            load_suite(suite(entry))
    assert not list(tmp_path.iterdir())


def test_a_suite_of_gx_0_x_runs_as_it_is():
    def old(kind, **arguments):
        return {"expectation_type": f"expect_{kind}", "kwargs": arguments, "meta": {}, "ge_cloud_id": None}

    written = {
        "expectation_suite_name": "old",
        "ge_cloud_id": None,
        "data_asset_type": None,
        "evaluation_parameters": {"most": 3},
        "expectations": [
            old("table_row_count_to_equal", value=3.0, include_config=True),
            old("column_max_to_be_between", column="a", max_value={"$PARAMETER": "most"}, auto=False),
            old("column_pair_values_A_to_be_greater_than_B", column_A="a", column_B="b", ignore_row_if="never"),
            old("multicolumn_values_to_be_unique", column_list=["a", "b"]),
            old("column_values_to_be_between", column="day", min_value="2020-01-02", parse_strings_as_datetimes=True),
        ],
    }
    table = pa.table({"a": [1, 2, 3], "b": [0, 0, 3], "day": ["2020-01-01", "2020-01-02", "2020-01-10 08:00"]})
    validation = karhutla_dq.validate(table, written)
    assert validation.suite.name == "old"
    assert [result.result.get("unexpected_count", result.success) for result in validation.results] == [
        True,
        True,
        1,
        1,
        1,
    ]


def test_names_survive_new_rules_and_new_thresholds():
    def query(limit):
        return rule("unexpected_rows_expectation", unexpected_rows_query=f"FROM {{batch}} WHERE a > {limit}")

    before = load_suite(suite(between(), query(5)))
    after = load_suite(suite(between(row_condition="b > 1"), NOT_NULL, between(min_value=7), query(60), between()))
    assert [each.name for each in before.rules] == [each.name for each in after.rules[2:4]]
    assert len({each.name for each in after.rules}) == 5


def test_only_a_warning_leaves_a_validation_passed():
    soft = [
        between(meta={"severity": "warning"}),
        between() | {"severity": "warning"},
        between() | {"severity": "info"},
    ]
    validation = karhutla_dq.validate(pa.table({"a": [-1]}), suite(*soft))
    assert (validation.passed, validation.success, validation.failed_warning) == (True, False, 3)
    assert not karhutla_dq.validate(pa.table({"a": [-1]}), suite(between(meta={"severity": "low"}))).passed


@pytest.mark.parametrize("weaker", [{"min_value": -1}, {"mostly": 0.99}, {"row_condition": "b > 0"}, {"column": "b"}])
def test_a_weaker_rule_neither_matches_nor_has_the_same_digest(weaker):
    reviewed, other = read_rule(between()), read_rule(between(**weaker))
    assert not reviewed.matches(other, datetime.now(UTC))
    assert reviewed.digest != other.digest


@pytest.mark.parametrize(("minutes_ago", "matches"), [(0, True), (59, True), (61, False), (-10, False)])
def test_a_clock_rule_matches_the_values_that_it_had_in_the_last_hour(minutes_ago, matches):
    now, written = datetime.now(UTC), suite(between(min_value={"$PARAMETER": "now() - timedelta(days=1)"}))
    (reviewed,), (ran,) = load_suite(written).rules, load_suite(written, now=now - timedelta(minutes=minutes_ago)).rules
    assert reviewed.matches(read_rule(ran.config), now) == matches
    assert reviewed.digest == ran.digest


def test_a_parameter_given_at_run_time_overrides_the_suites_own():
    written = suite(between(min_value={"$PARAMETER": "floor * 2"}), suite_parameters={"floor": 1})
    table = pa.table({"a": [2, 5]})
    assert karhutla_dq.validate(table, written).passed
    assert not karhutla_dq.validate(table, written, parameters={"floor": 2}).passed
