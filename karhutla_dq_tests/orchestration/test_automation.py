"""Checkpoints' jobs, schedules and sensors, run in this process against a real warehouse."""

import time
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteInstigatorOrigin,
    RemoteJobOrigin,
    RemotePartitionSetOrigin,
    RemoteRepositoryOrigin,
)
from dagster._core.remote_representation.external_data import RepositorySnap
from dagster._core.scheduler.instigation import InstigatorState, InstigatorStatus, InstigatorType, SensorInstigatorData
from dagster._core.test_utils import create_run_for_test

from karhutla_dq.client.client import Client
from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration import build_definitions, report_key, sensors, table_key
from karhutla_dq.project.checkpoints import BATCHES_TAG, CHECKPOINT_TAG
from karhutla_dq_tests.orchestration.branch import (
    BAD_SALE,
    BRANCH,
    CHECKPOINT,
    GOOD_SALE,
    JOB,
    RULES,
    SALES,
    SHOPS,
    issued,
    ledger,
    load,
)
from karhutla_dq_tests.orchestration.shop import evaluations, failures, materialized
from karhutla_dq_tests.projects import rule, suite, write_files

FILE = "config/checkpoints/close-of-day.yaml"


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse(BRANCH)


@pytest.fixture(scope="module")
def instance(tmp_path_factory):
    with dg.instance_for_test(temp_dir=str(tmp_path_factory.mktemp("home")), set_dagster_home=False) as instance:
        yield instance


@pytest.fixture
def branch(served):
    served.write_files(BRANCH)
    load(served)
    return served


def run(branch, instance=None, job=JOB, **options):
    job = build_definitions(branch.root).resolve_job_def(job)
    return job.execute_in_process(instance=instance, raise_on_error=False, **options)


def slices(result):
    events = [event for event in result.all_events if event.is_expectation_result]
    found = (event.event_specific_data.expectation_result for event in events)
    return [(each.label, each.success) for each in found if "batch" in each.metadata]


class Sensor:
    """Ticks as the daemon does, with the cursor of the tick before."""

    def __init__(self, branch, instance, name):
        self.definitions, self.instance, self.cursor = build_definitions(branch.root), instance, None
        self.sensor = self.definitions.resolve_sensor_def(name)

    def tick(self):
        users = self.definitions.resources
        with dg.build_sensor_context(
            self.instance, self.cursor, definitions=self.definitions, resources=users
        ) as context:
            data = self.sensor.evaluate_tick(context)
        self.cursor = data.cursor
        return data.run_requests

    def work(self):
        """What a tick asks for, once that has run."""
        names = []
        for request in self.tick():
            (config,) = request.run_config["ops"].values()
            job = self.definitions.resolve_job_def(self.sensor.job.name)
            job.execute_in_process(request.run_config, self.instance, raise_on_error=False)
            names += config["config"]["names"]
        return names


def queue(instance, job, more_tags=(), **options):
    """With the tags that a backfill would give it."""
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("here"), "repository"), job.name)
    status, tags = dg.DagsterRunStatus.QUEUED, dict(job.tags) | dict(more_tags)
    return create_run_for_test(instance, job.name, status=status, tags=tags, remote_job_origin=origin, **options)


def test_a_checkpoint_validates_then_reports_and_shows_in_the_tables_own_checks(branch, instance):
    before = branch.connect("loader").action("dq_table", {"table": SALES})
    result = run(branch, instance)
    assert result.success, failures(result)
    assert result.dagster_run.tags[CHECKPOINT_TAG] == "close-of-day"
    checks = [check.asset_check_key for check in result.get_asset_check_evaluations()]
    assert set(checks) == build_definitions(branch.root).resolve_asset_graph().asset_check_keys
    assert [check.asset_key.path[-1] for check in checks] == ["sales"] * 3 + ["shops"]
    assert instance.get_latest_asset_check_evaluation_record(checks[0]).run_id == result.run_id
    (report,) = materialized(result).values()
    assert report.asset_key == report_key("takings")
    assert report.metadata["report_id"].value == issued(branch, "takings")[0]["report_id"]
    assert branch.connect("loader").action("dq_table", {"table": SALES}) == before


def test_no_failure_hides_a_later_validation_and_no_report_follows_one(branch):
    branch.connect("loader").execute(BAD_SALE)
    result = run(branch)
    assert "Critical rules failed on warehouse.main.sales" in failures(result)
    assert not evaluations(result, table_key(SALES))["amount_positive"].passed
    assert evaluations(result, table_key(SHOPS))["shop_once"].passed and not materialized(result)

    missing = [{"table": "warehouse.main.nothing"}, {"table": SALES, "suite": "nope"}, {"table": SHOPS}]
    branch.write_files({FILE: CHECKPOINT | {"validations": missing}})
    result = run(branch)
    assert "nothing has no suite" in failures(result) and "no suite named 'nope'" in failures(result)
    assert evaluations(result, table_key(SHOPS))["shop_once"].passed and not materialized(result)


def test_the_log_names_the_rule_that_blocks_a_report_and_a_passing_day_has_only_warnings(branch, instance):
    branch.connect("loader").execute(f"{BAD_SALE}, ('2024-03-02 05:00:00+00', 'south', 2000)")
    logged = [entry.user_message for entry in instance.all_logs(run(branch, instance).run_id)]
    assert any(f"{SALES} blocks" in line and "amount_positive fails: 1 of 4 rows" in line for line in logged)
    events = run(branch, tags={BATCHES_TAG: "2024-03-02..2024-03-03"}).all_events
    results = (event.event_specific_data.expectation_result for event in events if event.is_expectation_result)
    good, bad = (each.description.replace("\\", "") for each in results if "batch" in each.metadata)
    assert good.endswith("pass. Warnings: largest.") and bad.endswith("pass. Failed: amount_positive.")


def test_a_backfilled_day_fails_its_own_run_and_touches_no_check_or_report(branch):
    branch.connect("loader").execute(BAD_SALE)
    days = build_definitions(branch.root).resolve_job_def(JOB).partitions_def.get_partition_keys()
    assert (len(days), days[0], days[-1]) == (31, "2024-03-01", "2024-03-31")
    good, bad = (run(branch, partition_key=day) for day in ("2024-03-02", "2024-03-03"))
    assert (good.success, slices(good)) == (True, [("2024-03-02", True)])
    assert (bad.success, slices(bad)) == (False, [("2024-03-03", False)])
    listed = run(branch, tags={BATCHES_TAG: "2024-03-01..2024-03-02,north"})
    assert slices(listed) == [("2024-03-01", True), ("2024-03-02", True), ("north", True)]
    assert not any(each.get_asset_check_evaluations() or materialized(each) for each in (good, bad, listed))


def test_a_schedule_is_on_in_its_own_zone_until_its_checkpoint_is_deleted(branch, instance):
    branch.write_files({FILE: CHECKPOINT | {"schedule": {"cron": "0 6 * * *", "timezone": "Europe/Oslo"}}})
    branch.write_files({"config/checkpoints/other.yaml": CHECKPOINT | {"schedule": {"cron": "@daily"}}})
    files = Sensor(branch, instance, "watch_checkpoint_files")
    definitions = files.definitions
    RepositorySnap.from_def(definitions.get_repository_def())
    assert {each.default_status.value for each in (*definitions.schedules, *definitions.sensors)} == {"RUNNING"}
    assert [each.execution_timezone for each in definitions.schedules] == ["Europe/Oslo", "Asia/Jakarta"]

    schedule = definitions.resolve_schedule_def("checkpoint_other_schedule")
    context = dg.build_schedule_context(instance, repository_def=definitions.get_repository_def())
    assert len(schedule.evaluate_tick(context).run_requests) == 1
    past = run(branch, instance, "checkpoint_other")
    kept = queue(instance, definitions.resolve_job_def(JOB))
    gone = queue(instance, definitions.resolve_job_def("checkpoint_other"), {"dagster/backfill": "march"})
    days = RemotePartitionSetOrigin(repository_origin=gone.remote_job_origin.repository_origin, partition_set_name="d")
    about = {"from_failure": False, "tags": {}, "backfill_timestamp": time.time(), "partition_names": ["2024-03-01"]}
    about["partition_set_origin"] = days
    instance.add_backfill(PartitionBackfill(backfill_id="march", status=BulkActionStatus.REQUESTED, **about))
    history = len(ledger(branch))
    (branch.root / "config/checkpoints/other.yaml").unlink()
    assert not schedule.evaluate_tick(context).run_requests and not files.tick()
    statuses = [instance.get_run_by_id(each.run_id).status.value for each in (past, kept, gone)]
    assert statuses == ["SUCCESS", "QUEUED", "CANCELED"]
    assert instance.get_backfill("march").status is BulkActionStatus.CANCELING
    assert len(build_definitions(branch.root).schedules) == 1 and len(ledger(branch)) == history


def test_a_broken_checkpoint_fails_one_run_and_leaves_the_project_standing(branch, instance):
    branch.write_files({FILE: "validations: [{tabel: x}]"})
    files = Sensor(branch, instance, "watch_checkpoint_files")
    assert [request.job_name for request in files.tick()] == [JOB]
    assert not files.tick()
    assert "Did you mean 'table'" in failures(run(branch))
    assert files.definitions.resolve_asset_graph().has(table_key(SALES))


def test_checks_run_again_once_for_each_change_of_the_table_its_suite_or_what_it_reads(branch, instance):
    sensor, loader = Sensor(branch, instance, "revalidate_when_due"), branch.connect("loader")
    assert (sensor.work(), sensor.work()) == ([SALES, SHOPS], [])
    loader.execute(BAD_SALE)
    assert (sensor.work(), sensor.work()) == ([SALES], [])
    loader.execute("INSERT INTO shops VALUES ('east')")  # only a warning reads it
    assert (sensor.work(), sensor.work()) == ([SALES, SHOPS], [])
    extra = rule("column_values_to_not_be_null", {"severity": "warning"}, column="shop")
    branch.write_files({f"suites/{SALES}.json": suite(*RULES, extra)})
    assert (sensor.work(), sensor.work()) == ([SALES], [])

    loader.execute(GOOD_SALE)
    with Client(branch.root) as client:
        client.validate(SALES)
    assert not sensor.tick()
    assert not Sensor(branch, instance, "revalidate_when_due").tick()


def test_checks_run_again_half_way_to_a_short_dq_max_age(branch, instance):
    sensor = Sensor(branch, instance, "revalidate_when_due")
    sensor.work()
    branch.write_files({"config/project.yaml": {"dq_max_age": "20m"}})
    assert not sensor.tick()
    age = time.time() - ledger(branch, f"table_name = '{SALES}'")[-1]["validated_at"].timestamp()
    branch.write_files({"config/project.yaml": {"dq_max_age": f"{2 * age:.3f}s"}})
    assert SALES in sensor.work()


def test_what_a_run_leaves_due_is_tried_ever_less_often_and_never_twice_at_once(branch, instance, monkeypatch):
    sensor, start = Sensor(branch, instance, "revalidate_when_due"), time.time()
    tried = []
    for minute in (0, 1, 4, 6, 20, 27, 100, 110):
        monkeypatch.setattr(sensors, "time", type("Clock", (), {"time": lambda at=start + 60 * minute: at}))
        tried += [minute] * len(requests := sensor.tick())  # as if each run crashed
    assert tried == [0, 6, 27, 110]

    waiting = queue(instance, sensor.definitions.resolve_job_def("revalidate"), run_config=requests[0].run_config)
    branch.connect("loader").execute(GOOD_SALE)
    assert not sensor.tick()
    instance.report_run_canceled(waiting)
    assert sensor.work() == [SALES]


def test_a_marked_report_is_issued_once_for_the_same_snapshots_whatever_forgets(branch, instance):
    checks, reports = (Sensor(branch, instance, name) for name in ("revalidate_when_due", "issue_when_open"))
    before = len(issued(branch, "live"))
    assert not reports.tick()
    checks.work()
    assert (reports.work(), reports.work()) == (["live"], [])

    branch.restart()
    branch.write_files({FILE: CHECKPOINT | {"reports": ["live"]}})
    assert run(branch).success
    assert not Sensor(branch, instance, "issue_when_open").tick()
    assert len(issued(branch, "live")) == before + 1

    branch.connect("loader").execute(BAD_SALE)
    checks.work()
    assert not reports.tick()
    load(branch)
    checks.work()
    assert reports.work() == ["live"] and len(issued(branch, "live")) == before + 2


def test_callers_who_race_for_a_marked_report_get_the_same_one(branch):
    assert run(branch).success
    reporter = branch.connect("reporter")
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: reporter.action("dq_report_once", {"name": "live"}), range(4)))
    assert sum(each["new"] for each in replies) == len({each["report"]["report_id"] for each in replies}) == 1


def test_a_validation_that_left_a_rule_out_is_not_taken_for_current(branch, instance):
    sensor = Sensor(branch, instance, "revalidate_when_due")
    sensor.work()
    with Client(branch.root) as client:
        client.validate(SALES, suite(*RULES[:1]))
    assert sensor.work() == [SALES]


def test_two_tenants_with_the_same_tables_share_no_name_in_dagster(tmp_path):
    def names(tenant):
        daily = CHECKPOINT | {"schedule": {"cron": "@daily"}}
        scheduled = {f"config/checkpoints/{'x-' * 50}.yaml": daily, "suites/odd.json": "{"}
        folder = write_files(tmp_path / tenant, BRANCH | scheduled | {"config/project.yaml": {"tenant": tenant}})
        repository = build_definitions(folder).get_repository_def()
        RepositorySnap.from_def(repository)
        graph = repository.asset_graph
        assert graph.get(report_key("live", tenant)).parent_keys == {table_key(SALES, tenant)}
        named = (*repository.get_all_jobs(), *repository.schedule_defs, *repository.sensor_defs)
        return {*graph.get_all_asset_keys(), *graph.asset_check_keys, *(e.name for e in named if e.name[:2] != "__")}

    assert not names("bank") & names("insurer")


def test_two_projects_with_no_tenant_in_one_workspace_are_told_to_name_one(branch, instance):
    def tick(location):
        origin, users = RegisteredCodeLocationOrigin(location), sensor.definitions.resources
        named = {"sensor_name": name, "code_location_origin": origin, "definitions": sensor.definitions}
        with dg.SensorEvaluationContext(None, instance=instance, resources=users, **named) as context:
            return sensor.sensor.evaluate_tick(context)

    name = "revalidate_when_due"
    sensor, repository = Sensor(branch, instance, name), RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("a"), "r")
    ticked = SensorInstigatorData(last_tick_timestamp=time.time())
    origin = RemoteInstigatorOrigin(repository, name)
    instance.add_instigator_state(InstigatorState(origin, InstigatorType.SENSOR, InstigatorStatus.RUNNING, ticked))
    assert tick("a").run_requests
    with pytest.raises(ConfigError, match="its own `tenant`"):
        tick("b")


def test_a_tenant_uses_its_own_warehouse_and_tokens_and_no_others(branch, warehouse, monkeypatch):
    insurer = warehouse(BRANCH | {"config/project.yaml": {"tenant": "insurer"}})
    load(insurer)
    history = len(ledger(branch))
    monkeypatch.setenv("KARHUTLA_URL", branch.url)
    monkeypatch.setenv("KARHUTLA_TOKEN", branch.token("verifier"))
    assert "set INSURER_KARHUTLA_URL" in failures(run(insurer, job=f"insurer__{JOB}"))
    monkeypatch.setenv("INSURER_KARHUTLA_URL", insurer.url)
    assert "set INSURER_KARHUTLA_VERIFIER_TOKEN" in failures(run(insurer, job=f"insurer__{JOB}"))
    for user in ("verifier", "reporter"):
        monkeypatch.setenv(f"INSURER_KARHUTLA_{user.upper()}_TOKEN", insurer.token(user))
    for job in (JOB, "run_project"):
        result = run(insurer, job=f"insurer__{job}")
        assert result.success, failures(result)
        assert evaluations(result, table_key(SALES, "insurer"))
        assert report_key("takings", "insurer") in materialized(result)
    assert (len(ledger(insurer)), len(ledger(branch))) == (4, history)
