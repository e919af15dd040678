from karhutla_dq.cli.outcomes import outcome_lines
from karhutla_dq.orchestration import build_definitions, table_key
from karhutla_dq.orchestration.runs import AssetState, run_assets
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import rule, suite, write_files

ORDERS = "warehouse.main.orders"


def project(folder, fewest=1, parent="warehouse.main.customers"):
    keys = {"unknown_customer": {"columns": "customer", "table": parent, "to": "id"}}
    orders = "SELECT range - 1 AS amount, 1 + (range = 9)::INT AS customer FROM range(100)"
    tables = {
        ORDERS: {"sql": orders, "references": keys, "quarantine": {}},
        "warehouse.main.customers": {"sql": "SELECT 1 AS id"},
        "warehouse.main.buyers": {"sql": "SELECT DISTINCT customer AS id FROM orders_valid"},
    }
    files = {
        "config/tables.yaml": {"tables": tables},
        "config/reports.yaml": {
            "reports": {"total": {"roles": ["reporter"], "sql": "SELECT count(*) FROM orders_valid"}}
        },
        f"suites/{ORDERS}.json": suite(
            rule("column_values_to_be_between", {"name": "positive"}, column="amount", min_value=0),
            rule("table_row_count_to_be_between", {"name": "enough"}, min_value=fewest),
        ),
    }
    return Project(write_files(folder, files))


def run(project, *names, **options):
    return {each.name.removeprefix("warehouse.main."): each for each in run_assets(project, names, **options)}


def test_bad_rows_are_set_aside_and_the_report_on_the_rest_is_signed(tmp_path):
    outcomes = run(project(tmp_path), "total")
    assert {outcome.state for outcome in outcomes.values()} == {AssetState.DONE}
    assert [outcomes[f"orders_{part}"].rows for part in ("tagged", "valid", "quarantine")] == [100, 98, 2]
    failed = {check.check_name for check in outcomes["orders"].checks if not check.result.success}
    assert failed == {"positive", "unknown_customer"}
    passed = {check.check_name for check in outcomes["orders_valid"].checks if check.result.success}
    assert passed == {"positive", "enough", "unknown_customer", "split_is_exact", "quarantine_rate"}
    assert "flawed" in next(outcome_lines([outcomes["orders"]]))
    assert outcomes["total"].report_id
    assert run(Project(tmp_path), "orders_valid", only=True)["orders_valid"].rows == 98


def test_a_rule_on_the_whole_table_still_blocks_the_split(tmp_path):
    outcomes = run(project(tmp_path, fewest=101), "total")
    assert outcomes["orders"].state is AssetState.FAILED
    assert {outcomes[name].state for name in ("orders_tagged", "orders_valid", "total")} == {AssetState.SKIPPED}


def test_the_job_that_loads_a_day_also_splits(tmp_path):
    config = {"file": "{date}.csv", "partition": {"column": "day", "start": "2024-01-01"}, "quarantine": {}}
    files = {
        "config/tables.yaml": {"tables": {ORDERS: config}},
        f"suites/{ORDERS}.json": suite(rule("column_values_to_be_between", column="amount", min_value=0)),
        "2024-01-01.csv": "day,amount\n2024-01-01,1\n2024-01-01,-1\n2024-01-01,2\n",
    }
    job = build_definitions(write_files(tmp_path, files)).resolve_job_def("files__warehouse__main__orders")
    events = job.execute_in_process(partition_key="2024-01-01").get_asset_materialization_events()
    assert [event.materialization.metadata["dagster/row_count"].value for event in events] == [3, 3, 2, 1]


def test_a_split_that_needs_its_own_result_says_so_and_the_rest_loads(tmp_path):
    graph = build_definitions(project(tmp_path, parent="warehouse.main.buyers").root).resolve_asset_graph()
    assert "derived from itself" in graph.get(table_key(f"{ORDERS}_valid")).description
    assert graph.get(table_key(f"{ORDERS}_valid")).parent_keys == {table_key(ORDERS)}
