import pyarrow as pa
import pytest
from click.testing import CliRunner

from karhutla_dq.cli.main import main
from karhutla_dq.names import TableName
from karhutla_dq_tests.projects import ROOT, rule, suite, write_files

NOT_NULL = rule("column_values_to_not_be_null", column="id")


def lint(folder, *arguments):
    return CliRunner().invoke(main, ["lint", "--project", folder, *map(str, arguments)], catch_exceptions=False)


def assert_found(result, expected):
    """Exactly these problems, each given as the start of its line and a part of the rest."""
    *lines, _ = result.stdout.splitlines()
    for start, part in expected:
        assert any(line.startswith(start) and part in line for line in lines), (start, part, result.output)
    assert (result.exit_code, len(lines)) == (1, len(expected)), result.output


def test_the_example_project_is_sound():
    result = lint(ROOT, "--offline")
    assert (result.exit_code, result.stdout.startswith("No problems")) == (0, True), result.output


def test_every_problem_is_found_at_once_with_its_place(tmp_path):
    tables = """tables:
  warehouse.main.a:
    fiel: data/order.csv
    read: {decimal: x, delimeter: ";"}
  warehouse.main.b: {file: data/order.csv}
  warehouse.main.c: {sql: SELECT * FORM b}
  warehouse.main.d: {sql: FROM e}
  warehouse.main.e: {sql: FROM d}
  warehouse.main.f: {file: "${NOT_SET_HERE}/f.csv"}
"""
    reports = """reports:
  one:
    roles: [reportr]
    sql: FROM b
    asserts:
      - {name: x, sql: DELETE FROM b}
  two: {roles: [reporter]}
"""
    files = {
        "data/orders.csv": "id\n1\n",
        "config/tables.yaml": tables,
        "config/reports.yaml": reports,
        "config/project.yaml": "timezone: Mars/Base\ndq_max_age: soon\n",
        "config/polcy.yaml": "roles: {}",
        "config/archive.yml": "path: x",
        "config/identity.yaml": "oidc:\n  a: [",
        "config/README.md": "Notes",
        "classification.yaml": "",
        "suites/warehouse.main.a.json": suite(rule("column_values_to_be_uniqe", column="id"), rule("column_to_exist")),
        "suites/warehouse.main.c.json": suite(rule("unexpected_rows_expectation", unexpected_rows_query="SELEC 1 2")),
        "suites/orders.json": suite(NOT_NULL),
        "suites/warehouse.main.d": "{}",
    }
    expected = [
        ("config/tables.yaml:3:", "Did you mean 'file'?"),
        ("config/tables.yaml:4:", "Did you mean 'delimiter'?"),
        ("config/tables.yaml:4:", "read > decimal"),
        ("config/tables.yaml:5:", "Did you mean 'orders.csv'?"),
        ("config/tables.yaml:6:", "warehouse.main.c > sql"),
        ("config/tables.yaml:", "built from one another"),
        ("config/reports.yaml:2:", "warehouse.main.b has no suite"),
        ("config/reports.yaml:3:", "Did you mean 'reporter'?"),
        ("config/reports.yaml:6:", "asserts > 0 > sql"),
        ("config/reports.yaml:7:", "two > sql: is required"),
        ("config/project.yaml:1:", "timezone"),
        ("config/project.yaml:2:", "not a duration"),
        ("config/polcy.yaml:", "Did you mean 'policy.yaml'?"),
        ("config/archive.y", "must be named archive.yaml"),
        ("config/identity.yaml:2:", "expected"),
        ("classification.yaml:", "Move it to config/"),
        ("suites/warehouse.main.a.json: rule 1:", "Did you mean 'expect_column_values_to_be_unique'?"),
        ("suites/warehouse.main.a.json: rule 2:", "column: is required"),
        ("suites/warehouse.main.c.json: rule 1:", ""),
        ("suites/orders.json:", "belongs to no table"),
        ("suites/warehouse.main.d:", "ends in .json"),
    ]
    assert_found(lint(write_files(tmp_path, files)), expected)
    assert not (tmp_path / ".karhutla").exists()


def test_a_policy_is_checked_against_the_tags_and_its_filters_are_parsed(tmp_path):
    filters = {"warehouse.main.a": "branch = {{claim.branch}}", "warehouse.main.b": "branch = = 1"}
    role = {"catalogs": {"warehouse": ["read"]}, "unmask": ["pii.nick"], "row_filters": filters}
    files = {
        "config/policy.yaml": {"roles": {"branch": role}},
        "config/classification.yaml": {"tags": {"pii.nik": {"mask": "redact"}}},
    }
    expected = [("config/policy.yaml:", "Did you mean 'pii.nik'?"), ("config/policy.yaml:", "warehouse.main.b")]
    assert_found(lint(write_files(tmp_path, files)), expected)


@pytest.mark.parametrize("content", ["- a", "tables: 3", "tables: [a]", "tables: {a: {}}", "3: 4", b"\xff"])
def test_a_config_file_of_the_wrong_shape_is_one_problem(tmp_path, content):
    assert_found(lint(write_files(tmp_path, {"config/tables.yaml": content})), [("config/tables.yaml", "")])


def test_suite_files_need_no_project(tmp_path):
    write_files(tmp_path, {"good.json": suite(NOT_NULL), "bad.json": '{"expectations": [}'})
    assert lint(tmp_path, tmp_path / "good.json").exit_code == 0
    assert_found(lint(tmp_path, tmp_path / "good.json", tmp_path / "bad.json"), [(f"{tmp_path}/bad.json:", "line 1")])
    assert lint(tmp_path).exit_code == 2


def test_a_warehouse_shows_unknown_columns_idle_tags_and_tables_without_suites(warehouse):
    running = warehouse({})
    loader = running.connect("loader")
    for name in ("orders", "hidden", "people"):
        loader.ingest(TableName.qualify(name), pa.table({"id": [1], "amount": [5]}), "replace")
    loader.execute("CREATE VIEW v AS SELECT * FROM hidden")
    files = {
        "suites/warehouse.main.orders.json": suite(NOT_NULL, rule("column_values_to_not_be_null", column="amuont")),
        "suites/warehouse.main.ordrs.json": suite(NOT_NULL),
        "suites/warehouse.main.later.json": suite(NOT_NULL),
        "config/tables.yaml": {"tables": {"warehouse.main.orders": {}, "warehouse.main.later": {}}},
        "config/classification.yaml": {
            "tags": {"t": {"mask": "redact"}},
            "columns": {"warehouse.main.people.idd": "t"},
        },
        "config/reports.yaml": {
            "reports": {
                "sound": {"sql": "SELECT sum(amount) FROM orders;"},
                "viewed": {"sql": "FROM v"},
                "misspelt": {"sql": "SELECT totl FROM orders"},
            }
        },
    }
    running.write_files(files)
    result = lint(running.root)
    expected = [
        ("suites/warehouse.main.orders.json: rule 2:", "Did you mean 'amount'?"),
        ("suites/warehouse.main.ordrs.json:", "Did you mean 'warehouse.main.orders'?"),
        ("config/classification.yaml:", "Did you mean 'id'?"),
        ("config/reports.yaml:", "viewed: warehouse.main.hidden has no suite"),
        ("config/reports.yaml:", "totl"),
    ]
    assert_found(result, expected)
    assert "warehouse.main.later is not loaded yet" in result.stderr
    assert lint(running.root, "--offline").exit_code == 0


def test_a_report_that_reads_nothing_verifiable_is_flagged_beside_the_other_problems(warehouse):
    running = warehouse({})
    running.connect("loader").execute("CREATE TABLE orders AS SELECT 1 AS id")
    queries = {"constant": "SELECT 1 AS n", "system": "FROM karhutla_dq_results()", "plain": "FROM orders"}
    running.write_files({"config/reports.yaml": {"reports": {name: {"sql": sql} for name, sql in queries.items()}}})
    expected = ["reads no table", "It is a system table", "warehouse.main.orders has no suite"]
    assert_found(lint(running.root), [("config/reports.yaml:", part) for part in expected])
