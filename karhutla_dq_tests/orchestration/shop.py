"""A small project, and ways to run it in Dagster."""

import dagster as dg

from karhutla_dq.orchestration import build_definitions, report_key, table_key
from karhutla_dq_tests.projects import rule, suite

ORDERS, BRANCHES, TOTALS = (table_key(f"warehouse.main.{name}") for name in ("orders", "branches", "totals"))
SALES, NETWORK = report_key("sales"), report_key("network")

ORDER_RULES = [
    rule("column_values_to_be_unique", {"name": "id_unique"}, column="id"),
    rule("column_values_to_be_between", {"name": "amount_positive"}, column="amount", min_value=0),
    rule("column_values_to_not_be_null", {"name": "note_present", "severity": "warning"}, column="note"),
    rule("column_mean_to_be_between", {"name": "mean_amount"}, column="amount", max_value=100),
]
TABLES = {
    "warehouse.main.orders": {"file": "orders.csv"},
    "warehouse.main.branches": {"file": "branches.csv"},
    "warehouse.main.totals": {"sql": "SELECT branch, sum(amount) AS total FROM orders GROUP BY ALL; -- by branch"},
}
SHOP = {
    "orders.csv": "id,branch,amount,note\n1,north,10,a\n2,north,20,\n3,south,30,c\n4,south,40,d\n",
    "branches.csv": "branch\nnorth\nsouth\n",
    "config/tables.yaml": {"tables": TABLES},
    "config/reports.yaml": {
        "reports": {
            "sales": {"sql": "SELECT * FROM totals ORDER BY branch", "requires": ["warehouse.main.orders"]},
            "network": {"sql": "SELECT count(*) AS branches FROM branches"},
        }
    },
    "suites/warehouse.main.orders.json": suite(*ORDER_RULES),
    "suites/warehouse.main.branches.json": suite(rule("column_values_to_be_unique", column="branch")),
    "suites/warehouse.main.totals.json": suite(rule("table_row_count_to_be_between", min_value=1)),
}
NEGATIVE_AMOUNT = {"orders.csv": "id,branch,amount,note\n1,north,10,a\n2,north,-20,b\n"}


def run(definitions, selection=None, instance=None):
    """Runs a folder's or a Definitions' assets and checks, as Materialize all does unless `selection` says less."""
    if not isinstance(definitions, dg.Definitions):
        definitions = build_definitions(definitions)
    job = dg.define_asset_job("under_test", dg.AssetSelection.all() if selection is None else selection)
    job = dg.Definitions.merge(definitions, dg.Definitions(jobs=[job])).resolve_job_def("under_test")
    return job.execute_in_process(instance=instance, raise_on_error=False)


def materialized(result):
    return {event.asset_key: event.materialization for event in result.get_asset_materialization_events()}


def evaluations(result, key):
    return {check.check_name: check for check in result.get_asset_check_evaluations() if check.asset_key == key}


def failures(result):
    return "\n".join(event.step_failure_data.error.to_string() for event in result.all_events if event.is_step_failure)


def files_holding(folder, value):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if value.encode() in path.read_bytes()]
