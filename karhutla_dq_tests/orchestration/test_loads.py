"""Daily files and a report's parameters, through Dagster and through `run`."""

import json
from datetime import UTC, datetime

import dagster as dg
import pytest

from karhutla_dq.orchestration import build_definitions, report_key, table_key
from karhutla_dq.orchestration.alerts import alert_now
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.orchestration.shop import failures, materialized
from karhutla_dq_tests.projects import rule, run_command, suite

TABLE, JOB = "warehouse.main.payments", "files__warehouse__main__payments"
PAYMENTS = {
    "file": "drop/{date:%Y%m%d}.csv",
    "partition": {"column": "day", "start": "2024-01-01", "end": "2024-01-04"},
    "schedule": {"cron": "0 6 * * *"},
}
TOTAL = {
    "sql": "SELECT sum(amount) AS total FROM payments WHERE day BETWEEN $period.first_day AND $period.last_day",
    "parameters": {"period": {"type": "period", "default": "last month"}},
}
FILES = {
    "config/project.yaml": {"timezone": "Asia/Jakarta"},
    "config/tables.yaml": {"tables": {TABLE: PAYMENTS}},
    "config/reports.yaml": {"reports": {"total": TOTAL}},
    f"suites/{TABLE}.json": suite(rule("column_values_to_not_be_null", column="amount")),
    **{f"drop/2024010{day}.csv": f"day,amount\n2024-01-0{day},{day}\n" for day in (1, 2, 4)},
}


@pytest.fixture
def served(warehouse):
    return warehouse(FILES)


def amounts(served):
    return served.connect("reporter").query("SELECT amount FROM payments ORDER BY 1").read_all()[0].to_pylist()


def test_the_job_backfills_a_partition_and_names_a_file_that_has_not_arrived(served):
    job = build_definitions(served.root).resolve_job_def(JOB)
    results = [job.execute_in_process(partition_key=key, raise_on_error=False) for key in job.get_partition_keys(None)]
    assert [result.success for result in results] == [True, True, False, True]
    assert "drop/20240103.csv has not arrived" in failures(results[2])
    assert materialized(results[3])[table_key(TABLE)].metadata["dagster/row_count"].value == 3


def test_the_schedule_asks_for_the_day_that_has_just_ended_in_the_projects_zone(served):
    definitions = build_definitions(served.root)
    schedule = definitions.resolve_schedule_def(f"{JOB}_schedule")
    assert (schedule.default_status.value, schedule.execution_timezone) == ("RUNNING", "Asia/Jakarta")

    def asked(day):
        moment, repository = datetime(2024, 1, day, 23, tzinfo=UTC), definitions.get_repository_def()
        tick = schedule.evaluate_tick(dg.build_schedule_context(None, moment, repository_def=repository))
        return [request.partition_key for request in tick.run_requests]

    assert (asked(2), asked(5)) == (["2024-01-02"], [])


def test_a_report_takes_its_parameters_from_run_config(served):
    definitions = dg.Definitions.merge(build_definitions(served.root), dg.Definitions(jobs=[dg.define_asset_job("j")]))

    def run(period):
        config = {"ops": {"issue__reports__total": {"config": {"period": period}}}}
        return definitions.resolve_job_def("j").execute_in_process(config, raise_on_error=False)

    served.write_files({"drop/20240103.csv": "day,amount\n2024-01-03,3\n"})
    location = materialized(run(2024))[report_key("total")].metadata["location"].value
    manifest = json.loads((served.root / ".karhutla/archive" / location / "manifest.json").read_text())
    assert manifest["parameters"]["period"]["last_day"] == "2024-12-31"
    assert amounts(served) == [1, 2, 3, 4]  # with no batch, every day that is due
    assert "Parameter period cannot have that value" in failures(run("soon"))


def test_run_backfills_a_range_and_a_missing_file_fails_it_and_alerts(served):
    with webhook() as hook:
        served.write_files({"config/alerts.yaml": {"channels": {"team": "${HOOK}"}}})
        ran = run_command("run", "--batch", "2024-01-01..2024-01-04", cwd=served.root, env={"HOOK": hook.url})
    assert (ran.returncode, amounts(served)) == (2, [1, 2, 4])
    assert "drop/20240103.csv has not arrived" in ran.stdout + ran.stderr
    assert "has not arrived" in json.dumps(hook.received)
    (served.root / "config/alerts.yaml").unlink()
    served.write_files({"drop/20240103.csv": "day,amount\n2024-01-03,3\n"})
    ran = run_command("run", "--batch", "2024-01-02,2024-01-03", cwd=served.root)
    assert (ran.returncode, amounts(served)) == (0, [1, 2, 3, 4]), ran.stdout + ran.stderr
    assert run_command("lint", cwd=served.root).returncode == 0


def test_a_missing_day_recovers_only_when_that_day_is_loaded(served, monkeypatch):
    definitions = build_definitions(served.root)
    with webhook() as hook, dg.instance_for_test(set_dagster_home=False) as instance:
        monkeypatch.setenv("HOOK", hook.url)
        served.write_files({"config/alerts.yaml": {"channels": {"team": "${HOOK}"}}})

        def told(day):
            hook.received.clear()
            job = definitions.resolve_job_def(JOB)
            job.execute_in_process(partition_key=day, instance=instance, raise_on_error=False)
            alert_now(served.project, instance)
            return [line for each in hook.received for line in each["message"].splitlines()[2:]]

        heading, line = told("2024-01-03")
        assert heading == "Failed:" and "20240103.csv has not arrived" in line and line.endswith("--batch 2024-01-03")
        assert told("2024-01-04") == []
        served.write_files({"drop/20240102.csv": "day,amount\n2024-01-02,1,s3cret,2\n"})
        heading, line = told("2024-01-02")
        assert heading == "Failed:" and "2024-01-02, load" in line and "s3cret" not in line
        served.write_files({"drop/20240103.csv": "day,amount\n2024-01-03,3\n"})
        assert told("2024-01-03") == ["Recovered:", f"• {TABLE}, 2024-01-03, load"]
