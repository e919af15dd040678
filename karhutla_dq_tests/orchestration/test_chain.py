"""Dagster's graph, its sensors, checkpoints, Python assets and lint follow the chain that the gate does."""

from datetime import UTC, datetime

import dagster as dg
import pyarrow as pa

from karhutla_dq.client.checkpoints import ReportIssued, TableRebuilt, run_checkpoint
from karhutla_dq.client.client import Client
from karhutla_dq.orchestration import WarehouseIOManager, build_definitions, report_key, table_input, table_key
from karhutla_dq.project.checkpoints import read_checkpoint
from karhutla_dq.protocol.lineage import GetLineage
from karhutla_dq_tests.orchestration import shop
from karhutla_dq_tests.orchestration.close import (
    CLOSE,
    DUPLICATE,
    GL,
    LOANS,
    MART,
    MORE,
    SOUND,
    UNIQUE,
    figure,
    finds,
    refusals,
    run,
    snapshot,
    tables,
)
from karhutla_dq_tests.orchestration.test_automation import Sensor
from karhutla_dq_tests.projects import run_command, suite

MIDDLE = "warehouse.main.middle"
TWO_DEEP = tables(middle={"sql": "FROM loans"}, mart={"sql": "SELECT sum(amt)::BIGINT AS total FROM middle"})


def load_loans(served, files):
    served.write_files(files)
    assert shop.run(served.root, dg.AssetSelection.assets(table_key(LOANS)).without_checks()).success


def test_the_graph_follows_views_built_from_and_critical_rules(warehouse):
    files = tables(gl={"file": "loans.csv"}, scored={"built_from": [MART]}, mart={"sql": "FROM a_view"})
    served = warehouse(CLOSE | files | {f"suites/{LOANS}.json": suite(UNIQUE, finds("FROM gl WHERE amt < 0"))})
    served.write_files({f"suites/{GL}.json": suite(UNIQUE)})
    run(served, "loans")
    served.connect("loader").execute("CREATE VIEW a_view AS FROM loans")
    served.connect("loader").execute("CREATE TABLE scored AS SELECT 1 AS n")
    definitions = build_definitions(served.root)
    graph = definitions.resolve_asset_graph()
    assert table_key(LOANS) in graph.get(table_key(MART)).parent_keys
    assert graph.get(table_key("warehouse.main.scored")).parent_keys == {table_key(MART)}
    assert graph.get(report_key("book")).parent_keys == {table_key(MART), table_key(GL)}
    before = snapshot(served, LOANS)
    assert report_key("book") in shop.materialized(shop.run(definitions)) and snapshot(served, LOANS) == before


def test_a_sensor_rebuilds_each_stale_table_once_its_inputs_have_passed(warehouse):
    served = warehouse(CLOSE | TWO_DEEP)
    run(served)
    with dg.instance_for_test(set_dagster_home=False) as instance:
        builds, checks = (Sensor(served, instance, name) for name in ("rebuild_when_stale", "revalidate_when_due"))
        load_loans(served, DUPLICATE)
        assert (builds.work(), checks.work(), builds.work()) == ([], [LOANS], [])
        load_loans(served, MORE)
        assert (checks.work(), builds.work(), checks.work()) == ([LOANS], [MIDDLE], [])
        assert (builds.work(), checks.work(), builds.work()) == ([MART], [MART], [])
        assert refusals(served) == []

        agrees = finds("SELECT 1 FROM mart WHERE total <> (SELECT sum(amt) FROM {batch})")
        served.write_files({f"suites/{LOANS}.json": suite(UNIQUE, agrees)})
        load_loans(served, SOUND)
        for _ in range(3):
            checks.work(), builds.work()
        assert refusals(served) == []


def test_a_checkpoint_rebuilds_what_is_stale_behind_its_reports_but_not_from_failed_rows(warehouse):
    checkpoint = {"validations": [{"table": LOANS}], "reports": ["book"]}
    served = warehouse(CLOSE | TWO_DEEP | {"config/checkpoints/close.yaml": checkpoint})
    run(served)
    load_loans(served, DUPLICATE)
    with Client(served.root) as client:
        outcomes = list(run_checkpoint(client, read_checkpoint(served.project, "close")))
    assert not any(isinstance(each, TableRebuilt | ReportIssued) for each in outcomes)
    load_loans(served, MORE)
    result = build_definitions(served.root).resolve_job_def("checkpoint_close").execute_in_process()
    made = shop.materialized(result)
    assert table_key(MIDDLE) in made and figure(served, made[report_key("book")].metadata["location"].value) == 1000


def test_the_scheduled_load_catches_up_the_days_that_are_due(warehouse):
    partition = {"column": "day", "start": "2024-01-01", "end": "2024-01-02"}
    daily = {"file": "{date}.csv", "partition": partition, "schedule": {"cron": "0 6 * * *"}}
    files = {f"2024-01-0{day}.csv": f"id,day,amt\n{day},2024-01-0{day},1\n" for day in (1, 2)}
    served = warehouse(CLOSE | tables(loans=daily) | files)
    definitions, name = build_definitions(served.root), "files__warehouse__main__loans"
    tick = dg.build_schedule_context(
        None, datetime(2024, 1, 3, 6, tzinfo=UTC), repository_def=definitions.get_repository_def()
    )
    (request,) = definitions.resolve_schedule_def(f"{name}_schedule").evaluate_tick(tick).run_requests
    definitions.resolve_job_def(name).execute_in_process(tags=request.tags)
    assert served.connect("loader").query("FROM loans").read_all().num_rows == 2


def test_a_python_assets_table_is_held_to_the_snapshots_that_it_read(warehouse):
    served, meanwhile = warehouse(CLOSE | tables(mart={})), []

    @dg.asset(key=table_key(MART), io_manager_key="warehouse", ins={"loans": table_input(LOANS)})
    def read(loans: pa.Table) -> pa.Table:
        for sql in meanwhile:
            served.connect("loader").execute(sql)
        return pa.table({"total": [sum(loans["amt"].to_pylist())]})

    @dg.asset(key=table_key(MART), io_manager_key="warehouse", deps=[table_key(LOANS)])
    def upstream() -> pa.Table:
        return pa.table({"total": [1]})

    def materialize(asset):
        own = dg.Definitions(assets=[asset], resources={"warehouse": WarehouseIOManager(project_dir=str(served.root))})
        return shop.run(dg.Definitions.merge(build_definitions(served.root, defined_elsewhere=[MART]), own))

    for asset in (upstream, read):
        served.write_files(SOUND)
        assert materialize(asset).success
        served.write_files(MORE)
        run(served, "loans")
        assert refusals(served) == [(MART, "stale")]
    meanwhile.append("CREATE OR REPLACE TABLE loans AS SELECT 7 AS id, 7 AS amt")
    materialize(read)
    with Client(served.root) as client:
        lineage = client.connection("reporter").call(GetLineage(report="book"))
    assert (MART, "stale") in [(each.table, each.reason) for table in lineage.chain for each in table.problems]


def test_lint_checks_built_from(warehouse):
    circle = {"a": {"built_from": ["warehouse.main.b"]}, "b": {"sql": "FROM a"}}
    served = warehouse(CLOSE | tables(**circle, c={"built_from": ["warehouse.main.lons"]}))
    run(served, "loans")
    said = run_command("lint", cwd=served.root).stdout
    assert "built from one another" in said and "warehouse.main.lons is neither in the warehouse nor in" in said


def test_running_a_report_brings_in_the_tables_that_only_a_row_filter_reads(warehouse):
    everything = {"catalogs": {"warehouse": ["read", "write"]}}
    own = everything | {"row_filters": {LOANS: "id IN (SELECT id FROM gl)"}}
    users = {"loader": "loader", "verifier": "dq_runner", "reporter": "reporter"}
    policy = {
        "roles": {"loader": everything, "dq_runner": everything, "reporter": own},
        "subjects": [{"match": {"user": user}, "roles": [role]} for user, role in users.items()],
    }
    book = {"sql": "SELECT sum(amt)::BIGINT FROM loans", "allow_row_filters": True}
    files = {"config/policy.yaml": policy, "config/reports.yaml": {"reports": {"book": book}}}
    served = warehouse(CLOSE | tables(gl={"file": "gl.csv"}) | files | {f"suites/{GL}.json": suite(UNIQUE)})
    for shown, total in ((1, 100), (2, 200)):
        served.write_files({"gl.csv": f"id\n{shown}\n"})
        assert figure(served, run(served, "book")["book"].location) == total
