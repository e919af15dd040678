"""A suite on a user's own dagster-duckdb asset, with no project and no warehouse."""

import subprocess
import sys

import dagster as dg
import pytest
from dagster_duckdb import DuckDBResource

from karhutla_dq.orchestration import build_duckdb_checks
from karhutla_dq_tests.orchestration.shop import ORDER_RULES, evaluations, failures, files_holding, materialized, run
from karhutla_dq_tests.projects import rule, suite, write_files

ROWS = "FROM (VALUES (1, 10, 'a'), (2, {amount}, NULL)) t(id, amount, note)"


def their_project(folder, checked, *, key="orders", table="orders", amount=20, rows=ROWS, metadata=None, **options):
    @dg.asset(key=key, metadata=metadata)
    def orders(duckdb: DuckDBResource) -> None:
        with duckdb.get_connection() as connection:
            connection.execute("CREATE SCHEMA sales; CREATE SCHEMA public")
            connection.execute(f"CREATE TABLE {table} AS {rows.format(amount=amount)}")

    @dg.asset(deps=[orders])
    def dashboard() -> None: ...

    return dg.Definitions(
        assets=[orders, dashboard],
        asset_checks=[build_duckdb_checks(orders, checked, **options)],
        resources={"duckdb": DuckDBResource(database=str(folder / "theirs.duckdb"))},
    )


@pytest.mark.parametrize(("amount", "blocked"), [(20, False), (-20, True)])
def test_a_critical_rule_blocks_their_next_asset_and_a_warning_does_not(tmp_path, amount, blocked):
    write_files(tmp_path, {"orders.json": suite(*ORDER_RULES)})
    result = run(their_project(tmp_path, tmp_path / "orders.json", amount=amount))
    checks = evaluations(result, dg.AssetKey("orders"))
    assert {name: check.passed for name, check in checks.items()} == {
        "id_unique": True,
        "amount_positive": not blocked,
        "note_present": False,
        "mean_amount": True,
    }
    assert checks["note_present"].metadata["unexpected_count"].value == 1
    assert (dg.AssetKey("dashboard") not in materialized(result)) == blocked


@pytest.mark.parametrize(
    "where",
    [
        {"key": ["sales", "orders"], "table": "sales.orders"},
        {"table": "public.orders"},
        {"table": "sales.orders", "metadata": {"schema": "sales"}},
        {"key": ["team", "orders"], "table": "orders"},
    ],
)
def test_the_table_is_found_where_dagster_duckdb_puts_it(tmp_path, where):
    result = run(their_project(tmp_path, suite(*ORDER_RULES), **where))
    assert result.success, failures(result)


def test_a_missing_table_fails_the_step_and_leaves_their_file_unlocked(tmp_path):
    result = run(their_project(tmp_path, suite(*ORDER_RULES), table="other"))
    assert "has no table" in failures(result)
    assert dg.AssetKey("dashboard") not in materialized(result)
    subprocess.run([sys.executable, "-c", "import duckdb; duckdb.connect('theirs.duckdb')"], cwd=tmp_path, check=True)


def test_a_broken_suite_is_a_failing_check_and_not_a_broken_code_location(tmp_path):
    result = run(their_project(tmp_path, tmp_path / "absent.json"))
    (check,) = result.get_asset_check_evaluations()
    assert (check.passed, check.blocking) == (False, True)
    assert "absent.json" in check.description


def test_no_rows_value_reaches_their_storage(tmp_path):
    leaky = suite(
        rule("column_values_to_be_in_set", column="note", value_set=["a"], result_format="COMPLETE"),
        rule("column_max_to_be_between", column="note", max_value=1),
        rule("column_max_to_be_between", column="nik", max_value=1),
        rule("unexpected_rows_expectation", unexpected_rows_query="SELECT * FROM {batch} WHERE note::INTEGER > 0"),
    )
    rows = "SELECT 'planted-secret' AS note, 3174098765432 AS nik"
    (home := tmp_path / "home").mkdir()
    with dg.DagsterInstance.local_temp(str(home), overrides={"telemetry": {"enabled": False}}) as instance:
        result = run(their_project(tmp_path, leaky, rows=rows, sensitive=["NIK"]), instance=instance)
    assert [check.passed for check in result.get_asset_check_evaluations()] == [False] * 4
    assert not files_holding(home, "planted-secret")
    assert not files_holding(home, "3174098765432")
