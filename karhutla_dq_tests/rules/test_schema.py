"""Type rules, and the names by which rules reach columns."""

from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import karhutla_dq
from karhutla_dq import Client, SuiteError
from karhutla_dq_tests.projects import rule, run_command, suite, write_files

SUITE = "suites/warehouse.main.t.json"


def typed(name, **arguments):
    return rule("column_values_to_be_of_type", column="x", type_=name, **arguments)


def verdicts(data, *rules):
    return [each.success for each in karhutla_dq.validate(data, suite(*rules)).results]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Jakarta", None])
def test_a_type_that_names_a_zone_passes_on_that_zone_alone(tmp_path, zone):
    rows = pa.table({"x": pa.array([datetime(2024, 1, 1, 5)], pa.timestamp("ns", zone))})
    pq.write_table(rows, tmp_path / "t.parquet")
    rows.to_pandas().to_csv(tmp_path / "t.csv", index=False)
    rules = [typed("datetime64[ns, UTC]"), typed("timestamp[ns, tz=Asia/Jakarta][pyarrow]"), typed("timestamptz")]
    for data in (rows, rows.to_pandas(), rows.to_reader(), tmp_path / "t.parquet", tmp_path / "t.csv"):
        assert verdicts(data, *rules) == [zone == "UTC", zone == "Asia/Jakarta", zone is not None], data


def test_pandas_nullable_names_are_known():
    names = ["Int64", "Int64Dtype", "pd.Int64Dtype()", "int64[pyarrow]", "Int32Dtype", "Float64Dtype", "StringDtype"]
    assert verdicts(pa.table({"x": [1, None]}), *map(typed, names)) == [True] * 4 + [False] * 3


def test_on_text_it_counts_and_shows_what_does_not_fit(tmp_path):
    rules = suite(typed("int", mostly=0.9), typed("int", mostly=0.95), typed("float"), typed("date", mostly=0.5))
    write_files(tmp_path, {"t.csv": "\n".join(["x", *map(str, range(18)), "1.5", "abcd"]), "s.json": rules})
    results = karhutla_dq.validate(tmp_path / "t.csv", rules).results
    assert [(each.success, each.result["unexpected_count"]) for each in results] == [
        (True, 2),
        (False, 2),
        (False, 1),
        (False, 20),
    ]
    assert results[0].result["partial_unexpected_list"] == ["1.5", "abcd"]


def test_digits_that_are_stored_as_text_are_not_of_a_number_type():
    assert verdicts(pa.table({"x": ["1", "2"]}), typed("int"), typed("str")) == [False, True]


def test_fixed_point_numbers_from_text_pass_as_floats_in_the_file_and_in_the_warehouse(warehouse):
    rules = typed("float64"), typed("float"), typed("int64")
    tables = "tables: {warehouse.main.t: {file: t.csv, types: {x: 'DECIMAL(9,2)'}}}"
    served = warehouse({"t.csv": "x\n100.10\n200.20\n", "config/tables.yaml": tables, SUITE: suite(*rules)})
    assert verdicts(served.root / "t.csv", *rules) == [True, True, False]
    run_command("run", cwd=served.root)
    with Client(served.root) as client:
        results = client.validate("t").to_json_dict()["results"]
    assert [(each["success"], each["result"]["observed_value"]) for each in results] == [
        (passed, "DECIMAL(9,2)") for passed in (True, True, False)
    ]
    assert verdicts(pa.table({"x": [Decimal("1.50")]}), *rules) == [False] * 3


def test_a_dotted_name_reaches_a_field_unless_a_column_has_that_name():
    ships = [{"city": "Alpha", "at": {"zip": 1}}, {"city": "Beta", "at": {"zip": 1}}]
    rules = suite(
        rule("column_values_to_be_in_set", column="ship.city", value_set=["Alpha"]),
        rule("column_values_to_be_unique", column="ship.at.zip"),
        rule("column_values_to_not_be_null", column="ship.town"),
    )
    for data in (pa.table({"ship": ships}), pa.table({"ship": ships}).to_pandas()):
        city, code, town = karhutla_dq.validate(data, rules).results
        assert [each.result["partial_unexpected_list"] for each in (city, code)] == [["Beta"], [1, 1]]
        assert town.error.code == "missing_column"
    assert karhutla_dq.validate(pa.table({"ship": ships, "ship.city": ["Alpha"] * 2}), rules).results[0].success


@pytest.mark.parametrize("may_unmask", [True, False])
def test_a_tag_on_a_struct_covers_its_fields(warehouse, may_unmask):
    rules = suite(*(rule("column_max_to_be_between", column=name, min_value=0) for name in ("pay.gross", "pay.grade")))
    tags = "tags: {pii.pay: {mask: redact}}\ncolumns: {warehouse.main.t.pay: pii.pay}"
    files = {SUITE: rules, "config/classification.yaml": tags}
    if not may_unmask:
        grants = {"catalogs": {"warehouse": ["read", "write"]}}
        files["config/policy.yaml"] = {
            "roles": {"loader": grants, "dq_runner": grants},
            "subjects": [
                {"match": {"user": "loader"}, "roles": ["loader"]},
                {"match": {"user": "verifier"}, "roles": ["dq_runner"]},
            ],
        }
    served = warehouse(files)
    served.connect("loader").execute("CREATE TABLE t AS SELECT {'gross': 987654} AS pay, 7 AS \"pay.grade\"")
    with Client(served.root) as client:
        gross, grade = client.validate("t").published[0].results
    assert (gross.success, gross.error, gross.result) == (may_unmask, None if may_unmask else "masked_column", {})
    assert (grade.success, grade.result) == (True, {"observed_value": 7})
    assert run_command("lint", cwd=served.root).returncode == 0


def test_pandas_name_for_a_nameless_column_reaches_it(tmp_path):
    write_files(tmp_path, {"t.csv": ",kind\n0,a\n1,b\n"})
    assert verdicts(
        tmp_path / "t.csv",
        rule("column_values_to_be_between", column="Unnamed: 0", max_value=1),
        rule("column_to_exist", column="Unnamed: 0", column_index=0),
        rule("table_columns_to_match_ordered_list", column_list=["Unnamed: 0", "kind"]),
        rule("column_values_to_be_unique", column="Unnamed: 1"),
    ) == [True, True, True, False]


def test_an_old_suite_with_a_data_asset_name_loads():
    assert karhutla_dq.validate(pa.table({"x": [1]}), suite(typed("int")) | {"data_asset_name": "orders"})


@pytest.mark.parametrize(
    ("written", "said", "unsaid"),
    [
        (rule("column_values_to_not_be_unique", column="x"), "expectation_modules", "values_to_be_unique"),
        (rule("column_values_to_be_uniqe", column="x"), "'expect_column_values_to_be_unique'", "not_"),
        (
            typed({"$PARAMETER": "urn:great_expectations:validations:a:b"}),
            "in suite_parameters or with --param",
            "neither",
        ),
    ],
)
def test_a_refusal_says_what_to_do(written, said, unsaid):
    with pytest.raises(SuiteError, match=said) as refused:
        verdicts(pa.table({"x": [1]}), written)
    assert unsaid not in str(refused.value)
