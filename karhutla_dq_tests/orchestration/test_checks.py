"""Runs against the real warehouse."""

import json

import dagster as dg
import pyarrow as pa
import pytest

from karhutla_dq.client.connection import Connection, connect
from karhutla_dq.client.loading import table_state
from karhutla_dq.names import TableName
from karhutla_dq.orchestration import Reporter, build_definitions, report_key, table_key
from karhutla_dq.orchestration import asset_checks as checks
from karhutla_dq.orchestration.runs import AssetState, run_assets
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.publishing import Publish
from karhutla_dq_tests.orchestration.shop import (
    BRANCHES,
    NEGATIVE_AMOUNT,
    NETWORK,
    ORDER_RULES,
    ORDERS,
    SALES,
    TABLES,
    TOTALS,
    evaluations,
    failures,
    files_holding,
    materialized,
    run,
)
from karhutla_dq_tests.projects import rule, suite, write_files

only = dg.AssetSelection.assets


def ledger(folder):
    with connect(Project(folder)) as reporter:
        return reporter.query("FROM karhutla_dq_results() ORDER BY validated_at").read_all().to_pylist()


def test_materialize_all_loads_checks_and_reports_despite_a_warning(shop):
    result = run(shop)
    assert result.success, failures(result)
    assets = materialized(result)
    assert set(assets) == {ORDERS, BRANCHES, TOTALS, SALES, NETWORK}

    with connect(Project(shop)) as reporter:
        snapshot_id = table_state(reporter, TableName.qualify("orders")).snapshot_id
    assert assets[ORDERS].tags["dagster/data_version"] == snapshot_id
    assert assets[ORDERS].metadata["dagster/row_count"].value == 4
    columns = assets[ORDERS].metadata["dagster/column_schema"].schema.columns
    assert [column.name for column in columns] == ["id", "branch", "amount", "note"]

    found = evaluations(result, ORDERS)
    warning = found["note_present"]
    assert (warning.passed, warning.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert "1 of 4 rows" in warning.description
    assert warning.metadata["unexpected_percent"] == dg.MetadataValue.float(25.0)
    assert found["mean_amount"].metadata["observed_value"].value == 25

    assert {row["run_by"] for row in ledger(shop)} == {"local:verifier"}
    manifest = shop / ".karhutla/archive" / assets[SALES].metadata["location"].value / "manifest.json"
    assert warning.metadata["validation_id"].value in json.loads(manifest.read_text())["dq_validation_ids"]


def test_a_critical_failure_stops_what_is_built_on_the_table_and_nothing_else(shop):
    result = run(write_files(shop, NEGATIVE_AMOUNT))
    assert set(materialized(result)) == {ORDERS, BRANCHES, NETWORK}
    assert [name for name, check in evaluations(result, ORDERS).items() if not check.passed] == ["amount_positive"]


def test_a_report_materialized_alone_fails_with_the_gates_reasons(shop):
    run(write_files(shop, NEGATIVE_AMOUNT))
    run(shop, only(TOTALS).without_checks())
    result = run(shop, only(SALES))
    assert not materialized(result)
    assert "warehouse.main.orders: failed_critical" in failures(result)
    assert "warehouse.main.totals:" not in failures(result)  # only the first broken link


def test_running_one_check_publishes_the_whole_suite(shop):
    run(write_files(shop, NEGATIVE_AMOUNT), only(ORDERS).without_checks())
    result = run(shop, dg.AssetSelection.checks(dg.AssetCheckKey(ORDERS, "id_unique")))
    assert list(evaluations(result, ORDERS)) == ["id_unique"]
    assert [(row["evaluated"], row["failed_critical"]) for row in ledger(shop)] == [(4, 1)]


def test_a_validation_is_retried_when_the_data_keeps_changing_under_it(shop, monkeypatch):
    monkeypatch.setattr(checks, "RETRY_SECONDS", 0)
    publish, writes = Connection.call, []

    def disturbed(connection, request):
        if isinstance(request, Publish) and len(writes) < 3:  # as often as the client tries by itself
            with connect(Project(shop), "loader") as loader:
                writes.append(loader.execute("UPDATE orders SET amount = amount + 1"))
        return publish(connection, request)

    monkeypatch.setattr(Connection, "call", disturbed)
    result = run(shop, only(ORDERS))
    assert result.success, failures(result)
    assert sum(event.is_step_up_for_retry for event in result.all_events) == 1
    assert evaluations(result, ORDERS)["mean_amount"].metadata["observed_value"].value > 25


def test_a_mistake_in_the_config_is_not_retried(shop):
    definitions = build_definitions(shop)
    assert run(definitions, only(ORDERS)).success
    write_files(shop, {"config/classification.yaml": "it changed : {"})
    result = run(definitions, dg.AssetSelection.checks_for_assets(ORDERS))
    assert "classification.yaml" in failures(result)
    assert "tried" not in failures(result)
    assert not any(event.is_step_up_for_retry for event in result.all_events)


def test_a_run_gives_a_rules_description_as_it_was_written(shop):
    odd = rule("column_values_to_match_regex", column="branch", regex=r"^\*[a-z]_\d")
    write_files(shop, {"suites/warehouse.main.branches.json": suite(odd)})
    (summary,) = run_assets(Project(shop), ["branches"])
    (written,) = Project(shop).suites.of(TableName.qualify("branches"))[0].suite.rules
    assert "*[a-z]_" in written.description
    assert (summary.state, [check.description for check in summary.checks]) == (
        AssetState.FAILED,
        [written.description],
    )


def test_an_external_table_is_observed_and_checked_before_its_report(shop):
    write_files(shop, {"config/tables.yaml": "tables:\n  warehouse.main.orders:\n", "config/reports.yaml": ""})
    (shop / "suites/warehouse.main.orders.json").unlink()
    (shop / "suites/warehouse.main.totals.json").unlink()
    write_files(shop, {"config/reports.yaml": {"reports": {"network": {"sql": "FROM branches"}}}})
    with connect(Project(shop), "loader") as loader:
        loader.ingest(TableName.qualify("orders"), pa.table({"id": [1]}), "create")
        loader.ingest(TableName.qualify("branches"), pa.table({"branch": ["north"]}), "create")
        snapshot_id = table_state(loader, TableName.qualify("branches")).snapshot_id
    result = build_definitions(shop).resolve_job_def("run_project").execute_in_process()
    assert set(materialized(result)) == {NETWORK}
    seen = {
        event.asset_key: event.asset_observation_data.asset_observation
        for event in result.get_asset_observation_events()
    }
    assert seen[BRANCHES].data_version == snapshot_id
    assert seen[BRANCHES].metadata["dagster/row_count"].value == 1


def test_a_view_that_a_report_reads_brings_the_table_behind_it(shop):
    run_assets(Project(shop), ["branches"])
    with connect(Project(shop), "loader") as loader:
        loader.execute("CREATE VIEW places AS FROM branches")
    write_files(shop, {"config/reports.yaml": {"reports": {"network": {"sql": "FROM places"}}}})
    summaries = run_assets(Project(shop), ["network"])
    assert [(each.state, each.rows) for each in summaries] == [(AssetState.DONE, rows) for rows in (2, None, 2)]


def test_tables_whose_rules_read_each_other_are_both_loaded_first_and_neither_hides_the_other(shop):
    def known_in(other):
        query = f"SELECT * FROM {{batch}} WHERE branch NOT IN (SELECT branch FROM warehouse.main.{other})"
        return rule("unexpected_rows_expectation", {"name": "known"}, unexpected_rows_query=query)

    files = {
        "branches.csv": "branch\nnorth\nsouth\neast\n",
        "suites/warehouse.main.orders.json": suite(known_in("branches")),
        "suites/warehouse.main.branches.json": suite(known_in("totals")),
    }
    result = run(write_files(shop, files))
    assert evaluations(result, ORDERS)["known"].passed
    assert evaluations(result, BRANCHES)["known"].metadata["observed_value"].value == 1
    # A rule behind the report reads a table that failed.
    assert set(materialized(result)) == {ORDERS, BRANCHES, TOTALS}


def test_odd_table_and_rule_names_run(shop):
    names = ["warehouse.main.Penjualan 2024", "warehouse.main.penjualan_2024", 'warehouse.région."a.b"']
    rules = [rule("column_values_to_be_unique", {"name": name}, column="branch") for name in ("a.b", "a_b", "a b", "é")]
    sql = " UNION ALL ".join(f"FROM {TableName.parse(name).sql}" for name in names)
    for old in (shop / "suites").iterdir():
        old.unlink()
    files = {f"suites/{name}.json": suite(*rules) for name in names}
    files["config/tables.yaml"] = {"tables": {name: {"file": "branches.csv"} for name in names}}
    files["config/reports.yaml"] = {"reports": {"all-of-them": {"sql": sql}}}
    result = run(write_files(shop, files))
    assert result.success, failures(result)
    assert [len(evaluations(result, table_key(name))) for name in names] == [4, 4, 4]
    assert materialized(result)[report_key("all-of-them")].metadata["dagster/row_count"].value == 6


def test_a_broken_suite_is_a_failing_check_that_blocks_and_the_tables_other_suite_still_runs(shop):
    misspelt = suite(rule("column_values_to_be_uniqe", column="id"), name="extra")
    result = run(write_files(shop, {"suites/warehouse.main.orders/extra.json": misspelt}))
    (broken,) = (check for name, check in evaluations(result, ORDERS).items() if name.startswith("can_be_read"))
    assert (broken.passed, broken.blocking) == (False, True)
    assert "expect_column_values_to_be_unique" in broken.description
    assert evaluations(result, ORDERS)["id_unique"].passed
    assert set(materialized(result)) == {ORDERS, BRANCHES, NETWORK}


def test_with_tables_yaml_broken_no_report_is_issued_from_the_last_load(shop):
    assert run(shop).success
    result = run(write_files(shop, {"config/tables.yaml": "tabels: {}"}))
    assert not materialized(result)
    assert "Did you mean 'tables'" in failures(result)


@pytest.mark.parametrize(
    "edited",
    [
        suite(*ORDER_RULES, rule("column_max_to_be_between", column="amount", max_value=1)),
        suite(*ORDER_RULES[1:]),
        "{",
    ],
    ids=["a new rule fails", "a rule is gone", "the file broke"],
)
def test_a_suite_edited_after_loading_never_passes_unseen(shop, edited):
    definitions = build_definitions(shop)
    write_files(shop, {"suites/warehouse.main.orders.json": edited})
    result = run(definitions, only(ORDERS, TOTALS))
    assert not result.success
    assert TOTALS not in materialized(result)


def test_each_role_can_run_with_no_token_but_its_own(shop, warehouse, monkeypatch):
    server = warehouse({str(path.relative_to(shop)): path.read_bytes() for path in shop.rglob("*") if path.is_file()})
    monkeypatch.setenv("KARHUTLA_URL", server.url)
    for role in ("loader", "verifier", "reporter"):
        with monkeypatch.context() as alone:
            alone.setenv(f"KARHUTLA_{role.upper()}_TOKEN", server.token(role))
            everything = dg.AssetSelection.all() | dg.AssetSelection.all_asset_checks()
            result = run(build_definitions(shop, roles=[role]), everything)
        assert result.success, failures(result)
    assert set(materialized(result)) == {SALES, NETWORK}
    assert not list(shop.rglob("*.duckdb"))

    monkeypatch.setenv("BORROWED", server.token("verifier"))
    borrowed = Reporter(project_dir=str(shop), token=dg.EnvVar("BORROWED"))
    assert "PERMISSION_DENIED" in failures(run(build_definitions(shop, resources={"reporter": borrowed}), only(SALES)))


def test_no_rows_value_reaches_dagsters_storage_from_a_check_a_load_or_a_report(shop, tmp_path, capfd):
    secret, number = "planted-3174-secret", "3174098765432"
    cast = "SELECT CAST(note AS INTEGER) AS n FROM notes"
    leaky = [
        rule("column_values_to_be_in_set", column="note", value_set=["a"], result_format="COMPLETE"),
        rule("column_distinct_values_to_be_in_set", column="note", value_set=["a"]),
        rule("column_max_to_be_between", column="note", max_value=1),
        rule("column_max_to_be_between", column="nik", max_value=1),
        rule("unexpected_rows_expectation", unexpected_rows_query="SELECT * FROM {batch} WHERE note::INTEGER > 0"),
        rule("unexpected_rows_expectation", unexpected_rows_query="SELECT * FROM {batch}"),
    ]
    tables = {
        "warehouse.main.people": {"file": "people.csv"},
        "warehouse.main.notes": {"file": "notes.csv"},
        "warehouse.main.numbers": {"sql": cast},
        "warehouse.main.ragged": {"file": "ragged.csv", "read": {"delimiter": ",", "skip_rows": 0}},
    }
    files = {
        "people.csv": f"nik,note\n{number},{secret}\n",
        "notes.csv": f"id,note\n1,{secret}\n",
        "ragged.csv": f'a,b\n1,2\n3,{secret},4,"5\n',
        "config/tables.yaml": {"tables": TABLES | tables},
        "config/reports.yaml": {"reports": {"numbers": {"sql": cast}}},
        "config/classification.yaml": {
            "tags": {"pii": {"mask": "redact"}},
            "columns": {"warehouse.main.people.nik": "pii"},
        },
        "suites/warehouse.main.people.json": suite(*leaky),
        "suites/warehouse.main.notes.json": suite(rule("table_row_count_to_equal", value=1)),
    }
    (home := tmp_path / "home").mkdir()
    with dg.DagsterInstance.local_temp(str(home), overrides={"telemetry": {"enabled": False}}) as instance:
        result = run(write_files(shop, files), instance=instance)

    assert [check.passed for check in evaluations(result, table_key("warehouse.main.people")).values()] == [False] * 6
    assert failures(result).count("so it is withheld") == 3
    assert files_holding(home, "so it is withheld")
    assert not files_holding(home, secret)
    assert not files_holding(home, number)
    assert secret not in "".join(capfd.readouterr())


def test_a_quarantine_does_not_excuse_a_critical_rule_that_could_not_be_evaluated(shop):
    tables = {"warehouse.main.orders": {"file": "orders.csv", "quarantine": True}}
    misspelt = suite(rule("column_values_to_not_be_null", column="amuont"))
    write_files(shop, {"config/tables.yaml": {"tables": tables}, "suites/warehouse.main.orders.json": misspelt})
    (outcome,) = run_assets(Project(shop), ["orders"], only=True)
    assert outcome.state is AssetState.FAILED


def test_a_run_tells_once_of_a_file_that_blocks_everything(shop):
    outcomes = run_assets(Project(write_files(shop, {"config/tables.yaml": "tables:\n\tx: 1"})))
    assert [each.name for each in outcomes if each.state is not AssetState.SKIPPED] == ["config/tables.yaml"]
    assert {each.blocked_by for each in outcomes[1:]} == {"config/tables.yaml cannot be read"}


def test_a_checkpoint_renews_a_stale_split_only_where_there_is_a_loader(shop):
    tables = {"warehouse.main.orders": {"file": "orders.csv", "quarantine": {"max_rate": 0.9}}}
    daily = {"validations": [{"table": "warehouse.main.orders"}]}
    write_files(shop, NEGATIVE_AMOUNT | {"config/tables.yaml": {"tables": tables}, "config/checkpoints/d.yaml": daily})
    run_assets(Project(shop), ["orders"], only=True)

    def checkpoint(*roles):
        return (
            build_definitions(shop, roles=roles)
            .resolve_job_def("checkpoint_d")
            .execute_in_process(raise_on_error=False)
        )

    assert "this runner has no loader" in failures(checkpoint("verifier"))
    result = checkpoint("verifier", "loader")
    assert result.success, failures(result)
    valid = table_key("warehouse.main.orders_valid")
    assert materialized(result)[valid].metadata["dagster/row_count"].value == 1
    assert evaluations(result, valid)["amount_positive"].passed
