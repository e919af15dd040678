from random import Random

import pytest
from click.testing import CliRunner

import karhutla_dq
from karhutla_dq.advice.changes import compare_rules
from karhutla_dq.cli.main import main
from karhutla_dq.formats.gx.suite import load_suite
from karhutla_dq_tests.engine.drawing import draw_rule, draw_table
from karhutla_dq_tests.projects import rule, run_command, suite, write_files

KEPT = rule("column_to_exist", column="a")


def compare_suites(old, new):
    return compare_rules(old.rules, new.rules)


def between(**arguments):
    return rule("column_values_to_be_between", **{"column": "a", "min_value": 0, "max_value": 9} | arguments)


def in_set(*members, kind="be_in_set"):
    return rule(f"column_values_to_{kind}", column="a", value_set=list(members))


@pytest.mark.parametrize(
    ("old", "new", "kinds", "weaker"),
    [
        (between(), between(max_value=9.0, mostly=1), [], False),
        (between(), None, ["removed"], True),
        (between() | {"severity": "warning"}, None, ["removed"], False),
        (between(), between(max_value=10), ["loosened"], True),
        (between(), between(max_value=None), ["loosened"], True),
        (between(), between(mostly=0.99), ["loosened"], True),
        (between(), between(row_condition="b > 1"), ["loosened", "renamed"], True),
        (between(), between(min_value=1, strict_max=True), ["tightened"], False),
        (between(), between(min_value=1, max_value=10), ["changed"], True),
        (between(), between() | {"severity": "warning"}, ["downgraded"], True),
        (between(meta={"severity": "warning"}), between(), ["upgraded"], False),
        (in_set(1, 2), in_set(2, 1, 3), ["loosened"], True),
        (in_set(1, 2, kind="not_be_in_set"), in_set(1, 2, 3, kind="not_be_in_set"), ["tightened"], False),
        (between(meta={"name": "n"}), between(column="b", meta={"name": "n"}), ["changed"], True),
    ],
)
def test_each_kind_of_change_is_told_apart(old, new, kinds, weaker):
    changes = compare_suites(load_suite(suite(KEPT, old)), load_suite(suite(*filter(None, [new, KEPT]))))
    assert [change.kind for change in changes] == kinds
    assert any(change.weakens_gate for change in changes) == weaker


def test_a_change_called_no_weaker_never_passes_data_that_failed_before():
    random = Random(0)
    rules = [draw_rule(random) for _ in range(900)]
    suites = [load_suite(suite(each)) for each in rules]
    safe = [
        (i, j)
        for i, old in enumerate(suites)
        for j, new in enumerate(suites)
        if old.rules[0].type == new.rules[0].type
        and old.digest != new.digest
        and not any(change.weakens_gate for change in compare_suites(old, new))
    ]
    assert len(safe) > 200
    for _ in range(2):
        results = karhutla_dq.validate(draw_table(random, 4), suite(*rules), result_format="BOOLEAN_ONLY").results
        wrong = [(rules[i], rules[j]) for i, j in safe if results[j].success and not results[i].success]
        assert not wrong


def test_the_command_exits_with_1_only_when_the_gate_got_weaker(tmp_path):
    write_files(tmp_path, {"old.json": suite(in_set("a")), "new.json": suite(in_set("a", "b"))})
    looser = run_command("suite", "diff", "old.json", "new.json", cwd=tmp_path)
    assert (looser.returncode, looser.stdout.splitlines()[0]) == (1, "LOOSENED   a_in_set: value_set gains 'b'")
    assert run_command("suite", "diff", "new.json", "old.json", cwd=tmp_path).returncode == 0
    alone = run_command("suite", "diff", "old.json", cwd=tmp_path)
    assert alone.returncode == 2 and "Give a second one" in alone.stderr


def koality(**changed):
    count = {"check_type": "CountCheck", "table": "orders", "check_column": "*", "lower_threshold": 100}
    day = {"day": {"column": "placed", "value": "yesterday", "type": "date"}}
    checks = [count | changed, count | {"table": "refunds"}]
    return {"name": "shop", "defaults": {"filters": day}, "check_bundles": [{"name": "b", "checks": checks}]}


@pytest.mark.parametrize(
    ("changed", "status", "said"),
    [
        ({}, 0, "demand the same"),
        ({"lower_threshold": 200}, 0, "tightened  warehouse.main.orders, "),
        ({"lower_threshold": 5}, 1, "LOOSENED   warehouse.main.orders, "),
        ({"monitor_only": True}, 1, "DOWNGRADED"),
        ({"filters": {"day": "today"}}, 1, "CHANGED"),
        ({"table": "archive"}, 1, "REMOVED"),
        ({"check_type": "CountChek"}, 2, "Did you mean 'CountCheck'"),
    ],
)
def test_koality_configs_are_compared_table_by_table(tmp_path, monkeypatch, changed, status, said):
    monkeypatch.chdir(write_files(tmp_path, {"old": koality(), "new.yaml": koality(**changed)}))
    done = CliRunner().invoke(main, ["suite", "diff", "old", "new.yaml"], catch_exceptions=False)
    assert (done.exit_code, said in done.output) == (status, True), done.output
    assert "refunds" not in done.output
