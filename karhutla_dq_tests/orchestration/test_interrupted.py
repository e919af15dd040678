"""Real processes that are interrupted or killed during a run, and `dev` while its project is edited."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import dagster as dg
import psutil
import pytest

from karhutla_dq.client.connection import connect
from karhutla_dq.orchestration import build_definitions
from karhutla_dq.orchestration.home import dagster_home
from karhutla_dq.orchestration.liveness import fail_dead_runs
from karhutla_dq.orchestration.runs import run_assets
from karhutla_dq.project.project import Project
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.orchestration.daemon import running_daemon
from karhutla_dq_tests.orchestration.shop import ORDER_RULES, ORDERS, SALES, SHOP, TABLES
from karhutla_dq_tests.projects import rule, run_command, suite, write_files
from karhutla_dq_tests.warehouses import wait_until

ALERTS = {"config/alerts.yaml": {"channels": {"team": "${HOOK}"}}}
ORDERS_SUITE = "suites/warehouse.main.orders.json"
Status = dg.DagsterRunStatus


def slow_suite():
    """Its query takes minutes."""
    query = "SELECT * FROM {batch}, range(100000000000) r(n) WHERE amount = 10 AND hash(n + amount) = 7"
    return suite({"type": "unexpected_rows_expectation", "kwargs": {"unexpected_rows_query": query}})


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    with webhook() as server:
        monkeypatch.setenv("HOOK", server.url)
        yield server


@contextmanager
def started(project, *arguments):
    command = [sys.executable, "-m", "karhutla_dq", *arguments]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.wait(80)


def history(project):
    return dg.DagsterInstance.from_config(str(dagster_home(project)))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_is_stopped_leaves_a_failed_run_and_an_alert(shop, hook, how):
    project = Project(write_files(shop, ALERTS | {ORDERS_SUITE: slow_suite()}))
    with history(project) as instance, started(project, "run", "orders") as process:
        wait_until(lambda: instance.get_latest_materialization_event(ORDERS), 60)
        fail_dead_runs(project, instance)
        (run,) = instance.get_runs()
        assert run.status is Status.STARTED
        process.send_signal(how)
        process.wait(60)
        if how == signal.SIGKILL:
            run_assets(project, ["branches"])
        assert instance.get_run_by_id(run.run_id).status is Status.FAILURE
    assert hook.received[0]["type"] == "failure" and run.run_id in hook.received[0]["message"]
    assert list((project.state / "running").iterdir()) == []


@pytest.mark.timeout(300)
def test_a_killed_revalidation_fails_alerts_and_is_done_again_at_once(shop, hook, tmp_path):
    settings = {"sensor_interval": "1s", "idle_timeout": "10m"}
    files = {"config/project.yaml": settings, "config/tables.yaml": {"tables": {}}, ORDERS_SUITE: slow_suite()}
    project = Project(write_files(shop, ALERTS | files))
    with connect(project, "loader") as loader, running_daemon(tmp_path / "home", project.root) as daemon:
        loader.execute("CREATE TABLE orders AS SELECT 10 AS amount")
        (lock, *_) = daemon.until(lambda: list(project.state.glob("running/*.lock")))
        worker = psutil.Process(int(lock.name.split(".")[1]))
        assert os.getpgid(worker.pid) == daemon.process.pid
        worker.kill()
        daemon.until(lambda: hook.received and len(daemon.runs("revalidate")) == 2)
        assert daemon.runs("revalidate")[0].status is Status.FAILURE
    assert "job revalidate (critical): The run crashed" in hook.received[0]["message"]


def ask(url, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    request = Request(f"{url}/graphql", body, {"Content-Type": "application/json"})
    with build_opener(ProxyHandler({})).open(request, timeout=120) as reply:
        return json.load(reply)["data"]


def shown(url):
    fields = "assetKey { path } assetChecksOrError { ... on AssetChecks { checks { name } } }"
    nodes = ask(url, f"{{ assetNodes {{ {fields} }} }}")["assetNodes"]
    return {
        tuple(node["assetKey"]["path"]): [c["name"] for c in node["assetChecksOrError"]["checks"]] for node in nodes
    }


@pytest.mark.timeout(400)
def test_dev_runs_alone_follows_edits_links_to_its_own_port_and_takes_dagster_with_it_when_killed(shop, hook):
    project = Project(write_files(shop, ALERTS))
    with started(project, "dev", "--port=0") as dev:
        url = dev.stdout.readline().split()[1]
        second = run_command("dev", "--port=0", cwd=shop)
        assert second.returncode == 2 and f"already runs on {project.root}, with Dagster at {url}" in second.stderr

        added = rule("column_max_to_be_between", {"name": "small"}, column="amount", max_value=1)
        write_files(shop, {ORDERS_SUITE: suite(added)})
        wait_until(lambda: shown(url).get(tuple(ORDERS.path)) == ["small"], 150)
        run_assets(project, ["orders"])
        assert hook.received[0]["message"].startswith(f"{url}/runs/")

        (dagster,) = (each for each in psutil.Process(dev.pid).children() if "dev_process" in str(each.cmdline()))
        family = [dagster, *dagster.children(recursive=True)]
        dev.kill()
        wait_until(lambda: not [each for each in family if is_alive(each)], 90)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.timeout(300)
def test_a_run_planned_before_the_project_was_edited_does_all_that_is_left_of_it(shop, tmp_path):
    from dagster._core.workspace.context import WorkspaceProcessContext
    from dagster._core.workspace.load_target import ModuleTarget
    from dagster_graphql.test.utils import execute_dagster_graphql

    spare = {"warehouse.main.spare": {"sql": "FROM orders"}}
    reports = SHOP["config/reports.yaml"]["reports"] | {"old": {"sql": "FROM orders"}}
    write_files(shop, {"config/tables.yaml": {"tables": TABLES | spare}, "config/reports.yaml": {"reports": reports}})
    graph = build_definitions(shop).resolve_asset_graph()
    selector = {"repositoryLocationName": "shop", "repositoryName": "__repository__", "jobName": "__ASSET_JOB"}
    selector["assetSelection"] = [{"path": key.path} for key in graph.materializable_asset_keys]
    selector["assetCheckSelection"] = [
        {"assetKey": {"path": key.asset_key.path}, "name": key.name} for key in graph.asset_check_keys
    ]
    launch = "mutation($run: ExecutionParams!) { launchRun(executionParams: $run) { __typename } }"
    write_files(shop, {"location.py": f"from karhutla_dq.orchestration import *\ndefs = build_definitions('{shop}')"})
    settings = {"telemetry": {"enabled": False}, "code_servers": {"local_startup_timeout": 200}}
    with (
        dg.instance_for_test(settings, synchronous_run_coordinator=True) as instance,
        WorkspaceProcessContext(instance, ModuleTarget("location", "defs", str(shop), "shop")) as workspace,
    ):
        added = rule("column_values_to_not_be_null", {"name": "added"}, column="id")
        write_files(shop, {ORDERS_SUITE: suite(*ORDER_RULES[1:], added)})
        (shop / "suites/warehouse.main.branches.json").unlink()
        write_files(shop, {name: SHOP[name] for name in ("config/tables.yaml", "config/reports.yaml")})
        answer = execute_dagster_graphql(workspace.create_request_context(), launch, {"run": {"selector": selector}})
        assert answer.data["launchRun"]["__typename"] == "LaunchRunSuccess"
        wait_until(lambda: instance.get_runs()[0].is_finished, 200)
        events = [each.dagster_event for each in instance.all_logs(instance.get_runs()[0].run_id) if each.dagster_event]
        assert instance.get_latest_materialization_event(SALES), [each.message for each in events]
    checks = [each.event_specific_data for each in events if each.event_type_value == "ASSET_CHECK_EVALUATION"]
    assert {each.check_name for each in checks if each.asset_key == ORDERS} == {
        r["meta"]["name"] for r in ORDER_RULES[1:]
    }
    failed = {each.step_key: each.step_failure_data.error.to_string() for each in events if each.is_step_failure}
    # With no suite left, the gate refuses the report on branches.
    assert set(failed) == {"issue__reports__network", "issue__reports__old", "load__warehouse__main__spare"}
    assert "no longer in config/reports.yaml" in failed["issue__reports__old"]
    assert "no longer in config/tables.yaml" in failed["load__warehouse__main__spare"]
