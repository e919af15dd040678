"""Our engine beside real GX."""

import subprocess
import sys
from random import Random

import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq.formats.registry import read_rule
from karhutla_dq_tests.engine.drawing import draw_rule, draw_table
from karhutla_dq_tests.engine.test_conformance import agrees
from karhutla_dq_tests.projects import rule, suite, write_files

NUMBERS = (
    "element_count",
    "unexpected_count",
    "unexpected_percent",
    "missing_count",
    "missing_percent",
    "observed_value",
)

EVEN = """
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import ColumnMapExpectation
from great_expectations.expectations.metrics import ColumnMapMetricProvider, column_condition_partial

class ValuesAreEven(ColumnMapMetricProvider):
    condition_metric_name = "column_values.even"

    @column_condition_partial(engine=PandasExecutionEngine)
    def _pandas(cls, column, **kwargs):
        return column % 2 == 0

class ExpectColumnValuesToBeEven(ColumnMapExpectation):
    map_metric = "column_values.even"
    success_keys = ("mostly",)
"""


@pytest.mark.parametrize("seed", range(12))
def test_random_rules_on_random_tables_get_the_answers_of_real_gx(seed):
    random = Random(seed)
    table = draw_table(random, random.choice([1, 2, 5, 12, 40]))
    rules = suite(*(draw_rule(random) for _ in range(50)))
    ours, theirs = (karhutla_dq.validate(table, rules, engine=engine).to_json_dict() for engine in ("sql", "gx"))
    compared = 0
    for our, their in zip(ours["results"], theirs["results"], strict=True):
        if their["exception_info"]["raised_exception"]:
            continue  # GX fails on some empty selections
        compared += 1
        numbers = {key: value for key, value in their["result"].items() if key in NUMBERS}
        context = (our["expectation_config"], our["result"], their["result"], table.to_pydict())
        assert our["success"] == their["success"], context
        assert agrees(our["result"], numbers), context
        if "column" in our["expectation_config"]["kwargs"] and "element_count" in numbers:
            assert our["result"]["partial_unexpected_list"] == their["result"]["partial_unexpected_list"], context
    assert compared >= 40


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_rule_still_matches_after_gx_has_rewritten_it():
    import great_expectations as gx

    random = Random(1)
    written = [draw_rule(random) for _ in range(300)]
    legacy = {"column": "i", "min_value": 2**53 + 1, "condition_parser": "great_expectations"}
    written += [
        rule("column_values_to_be_between", row_condition=text, **legacy)
        for text in ('col("g") != "a"', 'col("g").notNull()')
    ]
    for entry in written:
        (rewritten,) = gx.ExpectationSuite(**suite(entry)).to_json_dict()["expectations"]
        assert read_rule(entry).matches(read_rule(rewritten), None), (entry, rewritten)


def test_a_projects_own_class_runs_on_gx_beside_the_compiled_rules(tmp_path):
    write_files(tmp_path, {"own_rules.py": EVEN, "config/project.yaml": {"expectation_modules": ["own_rules"]}})
    rules = suite(
        rule("column_values_to_be_even", column="n"),
        rule("column_values_to_be_unique", column="n"),
        rule("column_values_to_be_even", column="absent"),
        rule("column_values_to_be_even", column="n", mostely=0.5),
    )
    even, unique, absent, misspelt = karhutla_dq.validate(pa.table({"n": [2, 3, 4]}), rules, project=tmp_path).results
    assert (even.success, even.result["unexpected_count"], unique.success) == (False, 1, True)
    assert "absent" in absent.error.message
    assert "mostely" in misspelt.error.message


def test_a_gx_suite_object_is_a_suite():
    import great_expectations as gx

    rules = gx.ExpectationSuite(name="s", expectations=[gx.expectations.ExpectColumnValuesToNotBeNull(column="n")])
    assert karhutla_dq.validate(pa.table({"n": [1, None]}), rules).results[0].result["unexpected_count"] == 1


def test_the_compiled_path_imports_neither_gx_nor_pandas(tmp_path):
    rules = suite(
        rule("column_values_to_be_unique", column="n"), rule("column_values_to_be_json_parseable", column="n")
    )
    write_files(tmp_path, {"t.csv": "n\n1\n2\n", "s.json": rules})
    script = (
        "import sys, karhutla_dq; assert karhutla_dq.validate('t.csv', 's.json').passed;"
        "print(sorted({'great_expectations', 'pandas'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr
