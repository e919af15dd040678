"""What the definitions hold. No warehouse runs here."""

import subprocess
import sys

import dagster as dg
import pytest
from dagster._core.remote_representation.external_data import RepositorySnap
from dagster.components.testing import create_defs_folder_sandbox

from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration import KarhutlaProjectComponent, build_definitions, report_key, table_input, table_key
from karhutla_dq_tests.orchestration.shop import BRANCHES, NETWORK, ORDERS, SALES, TABLES, TOTALS
from karhutla_dq_tests.projects import ROOT, rule, suite, write_files


def graph_of(folder, **options):
    definitions = build_definitions(folder, **options)
    RepositorySnap.from_def(definitions.get_repository_def())  # all that a code location does
    return definitions.resolve_asset_graph()


def checks_of(graph, key):
    return {check.name: graph.get_check_spec(check) for check in graph.asset_check_keys if check.asset_key == key}


def test_the_example_loads_with_its_lineage():
    graph = graph_of(ROOT)
    behind = {key.path[-1] for key in graph.get(report_key("weather_delays")).parent_keys}
    assert behind == {"weather", "daily_departures", "airlines"}  # A critical rule behind it reads the last.
    assert graph.get(table_key("warehouse.main.daily_departures")).parent_keys == {table_key("warehouse.main.flights")}


def test_loading_the_definitions_starts_no_warehouse_and_writes_nothing(shop):
    assert graph_of(shop).materializable_asset_keys == {ORDERS, BRANCHES, TOTALS, SALES, NETWORK}
    assert not (shop / ".karhutla").exists()


def test_loading_the_definitions_imports_nothing_that_only_a_run_needs(shop):
    (shop / "config/reports.yaml").unlink()  # DuckDB is what parses SQL.
    write_files(shop, {"config/tables.yaml": {"tables": {"warehouse.main.orders": {"file": "orders.csv"}}}})
    script = "import sys, karhutla_dq.definitions; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=shop, text=True).split()
    assert "karhutla_dq.orchestration.asset_checks" in loaded
    assert not {"duckdb", "pyarrow", "grpc", "cryptography", "karhutla_dq.engine"} & {*loaded}


def test_each_rule_is_a_check_in_its_tables_one_op_and_only_critical_ones_block(shop):
    graph = graph_of(shop)
    checks = checks_of(graph, ORDERS)
    blocking = {name: spec.blocking for name, spec in checks.items()}
    assert blocking == {"id_unique": True, "amount_positive": True, "mean_amount": True, "note_present": False}
    assert "amount" in checks["amount_positive"].description
    assert len({graph.assets_def_for_key(check).op.name for check in graph.asset_check_keys}) == 3


def test_a_report_depends_on_its_sql_its_asserts_and_its_requires_but_not_on_its_ctes(shop):
    report = {
        "sql": "WITH branches AS (FROM ORDERS) SELECT * FROM branches",
        "asserts": [{"name": "some", "sql": "SELECT count(*) > 0 FROM ledger.main.entries"}],
        "requires": ["warehouse.main.totals"],
    }
    graph = graph_of(write_files(shop, {"config/reports.yaml": {"reports": {"q1-sales": report, "q1_sales": report}}}))
    entries = table_key("ledger.main.entries")
    assert graph.get(report_key("q1-sales")).parent_keys == {ORDERS, entries, TOTALS}
    assert graph.get(entries).is_observable


def test_a_step_waits_for_each_of_two_tables_whose_names_differ_only_in_where_the_dot_is(shop):
    sql = "FROM warehouse.sales.eu_orders, warehouse.sales_eu.orders"
    tables = {name: {"file": "orders.csv"} for name in sql[5:].split(", ")} | {"warehouse.main.both": {"sql": sql}}
    write_files(
        shop, {"config/tables.yaml": {"tables": tables}, "config/reports.yaml": {"reports": {"r": {"sql": sql}}}}
    )
    job = build_definitions(shop).resolve_implicit_global_asset_job_def()
    waits = {node.name: len(inputs) for node, inputs in job.dependencies.items()}
    assert waits["issue__reports__r"] == waits["load__warehouse__main__both"] == 2


def test_a_rule_keeps_its_check_when_a_valid_tables_own_suite_repeats_its_name(shop):
    tables = TABLES | {"warehouse.main.orders": {"file": "orders.csv", "quarantine": True}}
    own = suite(rule("column_values_to_not_be_null", {"name": "id_unique"}, column="id"), name="own")
    write_files(shop, {"config/tables.yaml": {"tables": tables}, "suites/warehouse.main.orders_valid.json": own})
    checks = checks_of(graph_of(shop), table_key("warehouse.main.orders_valid"))
    assert {name for name in checks if "id_unique" in name} == {"id_unique", "checks__id_unique"}


@pytest.mark.parametrize(
    "files",
    [
        {"suites/caf\udce9.json": "{}"},
        {"suites/warehouse.main.caf\udce9.json": suite(rule("column_values_to_be_unique", column="id"))},
        {"config/reports.yaml": {"reports": {"a-b": {"sql": "FROM orders"}, "aX2Db": {"sql": "FROM orders"}}}},
    ],
    ids=["stray file in latin-1", "table in latin-1", "a name and its escape"],
)
def test_an_odd_name_leaves_the_rest_of_the_project_loaded(shop, files):
    assert ORDERS in graph_of(write_files(shop, files)).materializable_asset_keys


def test_a_python_assets_input_can_be_a_tenants_table(shop):
    graph = graph_of(write_files(shop, {"config/project.yaml": {"tenant": "bank"}}))
    assert table_input("warehouse.main.orders", tenant="bank").key in graph.materializable_asset_keys


def test_suites_in_a_folder_may_repeat_a_rules_name(shop):
    unique = rule("column_values_to_be_unique", column="branch")
    files = {f"suites/warehouse.main.branches/{name}.json": suite(unique, name=name) for name in ("risk", "audit")}
    names = set(checks_of(graph_of(write_files(shop, files)), BRANCHES))
    assert names == {"branch_unique", "risk__branch_unique", "audit__branch_unique"}


@pytest.mark.parametrize(
    ("role", "assets", "checks"),
    [("loader", {ORDERS, BRANCHES, TOTALS}, 0), ("verifier", set(), 6), ("reporter", {SALES, NETWORK}, 0)],
)
def test_a_role_alone_has_only_its_own_work_and_its_own_resource(shop, role, assets, checks):
    graph = graph_of(shop, roles=[role])
    assert (graph.materializable_asset_keys, len(graph.asset_check_keys)) == (assets, checks)
    assert set(build_definitions(shop, roles=[role]).resources) == {role}


def test_a_misspelt_role_is_refused(shop):
    with pytest.raises(ConfigError, match="Did you mean 'verifier'"):
        build_definitions(shop, roles=["verifer"])


def test_a_circle_of_derived_tables_marks_those_tables_and_leaves_the_rest(shop):
    circle = {f"warehouse.main.{name}": {"sql": f"FROM {other}"} for name, other in ["ab", "ba", "cc"]}
    graph = graph_of(write_files(shop, {"config/tables.yaml": {"tables": TABLES | circle}}))
    assert all("derived from itself" in graph.get(table_key(name)).description for name in circle)
    assert graph.get(TOTALS).parent_keys == {ORDERS}


@pytest.mark.parametrize("file", ["config/tables.yaml", "config/reports.yaml", "config/project.yaml", "suites/x.json"])
def test_a_broken_file_is_an_asset_with_a_blocking_check_that_names_it(shop, file):
    graph = graph_of(write_files(shop, {file: "{unclosed"}))
    (broken,) = (node for node in graph.asset_nodes if node.group_name == "broken_files")
    assert file in broken.description
    assert checks_of(graph, broken.key)["can_be_read"].blocking


def test_the_component_gives_the_same_assets_and_checks(shop):
    attributes = {"project_dir": str(shop), "roles": ["loader", "verifier"]}
    contents = {"type": "karhutla_dq.orchestration.KarhutlaProjectComponent", "attributes": attributes}
    with create_defs_folder_sandbox() as sandbox:
        path = sandbox.scaffold_component(KarhutlaProjectComponent, defs_yaml_contents=contents)
        with sandbox.load_component_and_build_defs(path) as (_, definitions):
            # The host project may have an executor of its own.
            graph = dg.Definitions.merge(definitions, dg.Definitions(executor=dg.multiprocess_executor))
            graph = graph.resolve_asset_graph()
    assert graph.materializable_asset_keys == {ORDERS, BRANCHES, TOTALS}
    assert graph.asset_check_keys == graph_of(shop).asset_check_keys
