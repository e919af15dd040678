"""The reference cases, with GX's answers. They lie outside the project, in ../shared/gx."""

import json
import runpy

import duckdb
import pytest

import karhutla_dq
from karhutla_dq_tests.projects import SHARED, suite

FOLDER = SHARED / "gx"
pytestmark = pytest.mark.reference_cases("gx")

# Where GX's answer is an accident of pandas or of a limit: what the user meant instead.
MEANT = {
    "pandas_null_turns_int_into_float64": (False, {}),
    "only_first_200_rows_compared": (False, {}),
    "row_condition_gx_trailing_text_ignored": (None, {"element_count": 1}),
    "int_with_null_is_stringified_as_float": (True, {"unexpected_count": 0}),
    "not_be_in_set/0/iso_strings_on_date": (False, {"unexpected_count": 3}),
    "to_be_in_set/0/iso_strings_on_date": (True, {"unexpected_count": 0}),
    "be_in_set/0/iso_strings_on_timestamp": (True, {"unexpected_count": 0}),
}
KINDS = {
    "INTEGER": {"int", "int32", "integer", "integertype"},
    "BIGINT": {"int64"},
    "DOUBLE": {"float", "float64", "double_precision", "floattype"},
    "VARCHAR": {"str", "text", "varchar", "string", "stringtype", "object", "object_", "o"},
    "BOOLEAN": {"bool", "boolean", "booleantype"},
    "DATE": {"date"},
    "TIMESTAMP": {"datetime64"},
    "TIMESTAMPTZ": {"timestamp", "datetime64", "datetimetzdtypetype"},
}


def cases(name):
    lines = (FOLDER / name).read_text().splitlines() if FOLDER.is_dir() else []
    return pytest.mark.parametrize("case", [json.loads(line) for line in lines], ids=lambda case: case["id"])


def agrees(ours, theirs):
    if isinstance(theirs, dict):
        return all(key in ours and agrees(ours[key], value) for key, value in theirs.items())
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agrees, ours, theirs))
    return ours == (pytest.approx(theirs, rel=1e-9, abs=1e-12) if isinstance(theirs, float) else theirs)


def right_answer(case):
    kind, arguments = case["expectation"]["type"], case["expectation"]["kwargs"]
    if "quirk" in case:
        return next(answer for title, answer in MEANT.items() if title in case["id"])
    if "type" in kind:
        names = arguments.get("type_list", [arguments.get("type_")])
        return names is None or any(name.lower() in KINDS[case["columns"][arguments["column"]]] for name in names), {}
    return case["expected"]["success"], case["expected"]["result"]


def answer(connection, case):
    rules = suite(case["expectation"])
    (result,) = karhutla_dq.validate(connection, rules, "t", case.get("suite_parameters")).to_json_dict()["results"]
    assert not result["exception_info"]["raised_exception"], result["exception_info"]
    return result


@cases("cases.jsonl")
def test_each_reference_case_gets_the_answer_of_gx(case):
    with duckdb.connect() as connection:
        runpy.run_path(FOLDER / "load_case.py")["create_table"](connection, case)
        result = answer(connection, case)
    success, numbers = right_answer(case)
    assert success in (None, result["success"]), result
    assert agrees(result["result"], numbers), (result["result"], numbers)


@cases("user-cases.jsonl")
def test_each_fault_that_users_reported_gets_the_right_answer(case):
    with duckdb.connect() as connection:
        connection.execute(case["setup_sql"])
        result = answer(connection, case)
    assert agrees({"success": result["success"], **result["result"]}, case["right"])
