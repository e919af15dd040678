"""Lake tables as assets, and the sensors that follow their commits."""

import dagster as dg
import pyarrow as pa
import pytest

from karhutla_dq.orchestration import build_definitions, report_key, table_key
from karhutla_dq_tests.lakes.projects import LakeProject
from karhutla_dq_tests.orchestration import shop
from karhutla_dq_tests.orchestration.test_automation import Sensor
from karhutla_dq_tests.projects import rule

ROWS = pa.table({"n": [1, 2]})
MART = "warehouse.main.sums"


@pytest.fixture
def project(request, served, new_lake):
    project = LakeProject(served, new_lake(request.param))
    project.lake.create(project.name, ROWS)
    project.suite(rule("column_values_to_be_between", {"name": "positive"}, column="n", min_value=0))
    project.suite(rule("table_row_count_to_equal", value=1), of=MART)
    project.config("tables", tables={MART: {"sql": f"SELECT sum(n)::INTEGER AS n FROM {project.table}"}})
    project.report("FROM sums")
    return project


@pytest.mark.parametrize("project", ["iceberg"], indirect=True)
def test_a_lake_table_is_an_asset_whose_failed_check_stops_the_report(project):
    definitions, key = build_definitions(project.root), table_key(project.table)
    assert project.lake.format in "".join(definitions.resolve_asset_graph().get(key).kinds)
    job = definitions.resolve_job_def("run_project")
    result = job.execute_in_process(raise_on_error=False)
    assert shop.evaluations(result, key)["positive"].passed and report_key("total") in shop.materialized(result)
    project.lake.append(project.name, pa.table({"n": [-1]}))
    result = job.execute_in_process(raise_on_error=False)
    assert not shop.evaluations(result, key)["positive"].passed and report_key("total") not in shop.materialized(result)


@pytest.mark.parametrize("project", ["delta"], indirect=True)
def test_sensors_follow_commits_and_outages_but_not_a_compaction(project):
    lake, name = project.lake, project.name
    assert project.validate()
    project.warehouse.connect("loader").action("dq_build", {"table": MART})
    with dg.instance_for_test(set_dagster_home=False) as instance:
        builds, checks = (Sensor(project, instance, each) for each in ("rebuild_when_stale", "revalidate_when_due"))
        lake.append(name, ROWS)
        assert (checks.work(), builds.work(), checks.work()) == ([project.table], [MART], [MART])
        lake.compact(name)
        assert (checks.work(), builds.work(), project.issue()) == ([], [], {"n": [6]})

        project.config("sources", sources={"lake": {"delta": "unmounted"}})
        assert project.table in checks.work() and not builds.work()
        project.config("sources", sources={"lake": lake.source})
        assert (checks.work(), checks.work()) == ([project.table], [])  # A run that passes ends the alert.
