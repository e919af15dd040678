"""Real runs lead to alerts, which the warehouse records."""

import os
import time
from importlib.util import find_spec

import dagster as dg
import pytest

from karhutla_dq.client.connection import connect
from karhutla_dq.client.local import stop_server
from karhutla_dq.errors import ConfigError, Refused
from karhutla_dq.orchestration import build_definitions
from karhutla_dq.orchestration.alerts import alert_now
from karhutla_dq.orchestration.runs import run_assets, run_checkpoint
from karhutla_dq.project.project import Project
from karhutla_dq_tests.backends.servers import PASSWORD, postgres_server
from karhutla_dq_tests.integrations.receivers import SECRET, webhook
from karhutla_dq_tests.orchestration.branch import BRANCH, CHECKPOINT, load
from karhutla_dq_tests.orchestration.shop import NEGATIVE_AMOUNT, ORDER_RULES, ORDERS, SHOP, TABLES, files_holding, run
from karhutla_dq_tests.projects import needs, run_command, suite, write_files

ALERTS = {"config/alerts.yaml": {"channels": {"team": "${HOOK}"}}}
DAILY = {"config/checkpoints/daily.yaml": {"validations": [{"table": name} for name in TABLES]}}


@pytest.fixture
def hook(monkeypatch):
    with webhook() as server:
        monkeypatch.setenv("HOOK", server.url)
        yield server


@pytest.fixture
def project(shop, hook):
    return Project(write_files(shop, ALERTS | DAILY))


def news(hook):
    """The lines of the messages since it was last asked."""
    messages, hook.received[:] = hook.received[:], []
    return [[line for line in message["message"].splitlines()[1:] if line] for message in messages]


def stored(project, columns, user="reporter"):
    with connect(project, user) as connection:
        rows = connection.query(f"SELECT {columns} FROM karhutla_alerts() ORDER BY raised_at").read_all()
    return [tuple(row.values()) for row in rows.to_pylist()]


def test_a_failure_alerts_once_whichever_runs_see_it_and_is_on_record(project, hook):
    run_assets(project)
    write_files(project.root, NEGATIVE_AMOUNT)
    run_assets(project)
    run_checkpoint(project, "daily", lambda _: None)
    assert news(hook) == [["Failed:", "• warehouse.main.orders, amount_positive (critical): 1 of 2 rows (50%) fails."]]
    write_files(project.root, SHOP)
    run_assets(project, ["orders"])
    assert news(hook) == [["Recovered:", "• warehouse.main.orders, amount_positive"]]

    stop_server(project)
    assert stored(project, "state, table_name, subject, channel, attempts, delivered_at >= raised_at, recorded_by") == [
        (state, "warehouse.main.orders", "amount_positive", "team", 1, True, "local:verifier")
        for state in ("failed", "recovered")
    ]
    assert files_holding(project.root, SECRET) == []
    with connect(project, "reporter") as connection, pytest.raises(Refused, match="dq_runner"):
        connection.action("dq_alert", {})

    roles = {"dq_runner": {"catalogs": {"warehouse": ["read"]}}, "branch": {"catalogs": {"other": ["read"]}}}
    subjects = [
        {"match": {"user": "verifier"}, "roles": ["dq_runner"]},
        {"match": {"user": "ana"}, "roles": ["branch"]},
    ]
    write_files(project.root, {"config/policy.yaml": {"roles": roles, "subjects": subjects}})
    stop_server(project)
    assert stored(project, "summary", "verifier")[0] == ("1 of 2 rows (50%) fails.",)
    assert stored(project, "summary", "ana") == []


def test_an_observed_value_is_in_the_message_and_not_on_the_record(project, hook):
    write_files(project.root, {"orders.csv": "id,branch,amount,note\n1,north,777,a\n"})
    run_assets(project, ["orders"])
    ((_, line),) = news(hook)
    assert line.startswith("• warehouse.main.orders, mean_amount (critical): Observed 777. Expected: ")
    assert "at most 100" in line
    assert stored(project, "summary") == [("Failed.",)]


def test_a_failed_load_and_a_broken_file_alert_without_the_row_at_fault(project, hook):
    tables = TABLES | {"warehouse.main.totals": {"sql": "SELECT (branch || '-row-value')::INT AS n FROM branches"}}
    write_files(project.root, {"config/tables.yaml": {"tables": tables}, "config/reports.yaml": "reprots: {}"})
    (project.root / "orders.csv").unlink()
    run_assets(project)
    ((_, *lines),) = news(hook)
    subjects = ["config/reports.yaml", "warehouse.main.orders, load", "warehouse.main.totals, load"]
    assert sorted(line.partition(" (critical)")[0] for line in lines) == [f"• {each}" for each in subjects]
    assert "orders.csv" in str(lines)
    assert "north" not in str(lines)
    write_files(project.root, SHOP)
    run_assets(project)
    ((heading, *lines),) = news(hook)
    assert (heading, sorted(lines)) == ("Recovered:", [f"• {each}" for each in subjects])


def test_a_checkpoint_says_which_table_could_not_be_validated(project, hook):
    rules = [{"checkpoints": "daily", "tables": "warehouse.main.totals"}]
    write_files(project.root, {"config/alerts.yaml": ALERTS["config/alerts.yaml"] | {"rules": rules}})
    run_checkpoint(project, "daily", lambda _: None)
    ((_, line),) = news(hook)
    assert line.startswith("• warehouse.main.totals, validation (critical): NOT_FOUND")
    run_assets(project)
    assert news(hook) == [["Recovered:", "• warehouse.main.totals, validation"]]


def test_an_alert_goes_out_when_the_warehouse_is_what_failed_and_is_recorded_later(project, hook, monkeypatch, caplog):
    with monkeypatch.context() as patch, webhook() as not_a_warehouse:
        patch.setenv("KARHUTLA_URL", f"grpc://{not_a_warehouse.address}")
        patch.setenv("KARHUTLA_TOKEN", "token")
        run_assets(project, ["branches"])
    assert "warehouse.main.branches, load" in str(news(hook))
    assert "waits to be recorded" in caplog.text
    run_assets(project, ["branches"])
    assert stored(project, "state") == [("failed",), ("recovered",)]


def test_a_crash_and_a_strangers_exception_alert_and_a_cancelled_run_does_not(project, hook):
    @dg.asset(key=ORDERS)
    def orders():
        raise ValueError("a row's value")

    theirs = build_definitions(project.root, defined_elsewhere=["warehouse.main.orders"])
    job = theirs.resolve_job_def("checkpoint_daily")
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        run(dg.Definitions.merge(theirs, dg.Definitions(assets=[orders])), dg.AssetSelection.assets(ORDERS), instance)
        instance.report_run_canceled(instance.create_run_for_job(job, tags=job.run_tags))
        instance.report_run_failed(crashed := instance.create_run_for_job(job, tags=job.run_tags))
        alert_now(project, instance)
    assert hook.received[1]["message"].startswith(f"http://127.0.0.1:3000/runs/{crashed.run_id}\n")
    assert news(hook) == [
        ["Failed:", "• warehouse.main.orders, load (critical): It failed with ValueError."],
        ["Failed:", "• checkpoint daily (critical): The run crashed, or could not start."],
    ]


def test_a_checkpoint_that_crashes_still_alerts_what_it_found_before(project, hook, monkeypatch):
    def crash(*_, **__):
        raise ValueError("a row's value")

    run(write_files(project.root, NEGATIVE_AMOUNT))
    monkeypatch.setattr(dg.DagsterInstance, "fetch_materializations", crash)
    with pytest.raises(ConfigError, match="could not finish"):
        run_checkpoint(project, "daily", lambda _: None)
    ((_, *lines),) = news(hook)
    assert sorted(lines) == [
        "• checkpoint daily (critical): It failed with ValueError.",
        "• warehouse.main.orders, amount_positive (critical): 1 of 2 rows (50%) fails.",
    ]


def test_two_tenants_in_one_dagster_share_no_alert(project, hook, tmp_path):
    write_files(project.root, NEGATIVE_AMOUNT | {"config/project.yaml": {"tenant": "north"}})
    other = Project(
        write_files(tmp_path / "other", SHOP | ALERTS | DAILY | {"config/project.yaml": {"tenant": "south"}})
    )
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        for each in (project, other):
            run(each.root, instance=instance)
            build_definitions(each.root).resolve_job_def(
                f"{each.settings.tenant}__checkpoint_daily"
            ).execute_in_process(instance=instance, raise_on_error=False)
        for each in (other, project):
            alert_now(each, instance)
    assert [message["title"].partition(":")[0] for message in hook.received] == ["north", "north, daily"]
    assert stored(other, "state") == []


def test_commands_alert_and_a_channel_that_is_down_changes_no_exit_status(project, hook):
    tables = TABLES | {"warehouse.main.orders": {"file": "orders.csv", "batches": {"north": "branch = 'north'"}}}
    warnings = ALERTS["config/alerts.yaml"] | {"rules": [{"severity": "warning"}]}
    write_files(project.root, {"config/tables.yaml": {"tables": tables}, "config/alerts.yaml": warnings})
    hook.down = True
    done = run_command("run", cwd=project.root)
    assert (done.returncode, hook.received) == (0, [])
    assert "An alert waits for the channel team" in done.stderr
    assert stored(project, "delivered_at") == [(None,)]
    hook.down = False
    assert run_command("checkpoint", "run", "daily", "--batch", "north", cwd=project.root).returncode == 0
    assert news(hook) == [
        ["Failed:", "• warehouse.main.orders, note_present (warning): 1 of 4 rows (25%) fails."],
        ["Failed:", "• warehouse.main.orders, north, note_present (warning): 1 of 2 rows (50%) fails."],
    ]
    assert stored(project, "attempts, batch") == [(2, None), (1, "north")]


def test_lint_finds_a_rule_that_can_never_match(project):
    rules = [{"checkpoints": ["dialy"], "tables": ["warehouse.main.order"]}]
    write_files(project.root, {"config/alerts.yaml": ALERTS["config/alerts.yaml"] | {"rules": rules}})
    done = run_command("lint", cwd=project.root)
    assert done.returncode
    assert "Did you mean 'daily'" in done.stdout
    assert "Did you mean 'warehouse.main.orders'" in done.stdout


def test_a_refused_report_recovers_even_if_it_needs_no_new_issue(warehouse, hook):
    served = warehouse(BRANCH | ALERTS | {"config/checkpoints/live.yaml": CHECKPOINT | {"reports": ["live"]}})
    load(served)
    for max_age, heading in [("26h", None), ("0.001s", "Failed:"), ("26h", "Recovered:")]:
        served.write_files({"config/project.yaml": {"dq_max_age": max_age}})
        run_checkpoint(served.project, "live", lambda _: None)
        assert [(lines[0], lines[1][:13]) for lines in news(hook)] == ([(heading, "• report live")] if heading else [])


NEGATIVE = "• warehouse.main.orders, amount_positive"
REMOVED = ": It was removed from the project."


def test_alerts_are_sent_with_dagsters_storage_on_a_postgresql_west_of_utc(project, hook, tmp_path, monkeypatch):
    needs(find_spec("dagster_postgres"), "dagster-postgres")
    with postgres_server() as postgres:
        postgres.run("ALTER DATABASE postgres SET timezone = 'Pacific/Pago_Pago'")
        database = {"hostname": "127.0.0.1", "port": postgres.port, "username": "owner", "password": PASSWORD}
        database |= {"db_name": "postgres", "scheme": "postgresql+psycopg2"}
        settings = {"telemetry": {"enabled": False}, "storage": {"postgres": {"postgres_db": database}}}
        monkeypatch.setenv("DAGSTER_HOME", str(write_files(tmp_path / "home", {"dagster.yaml": settings})))
        run_assets(Project(write_files(project.root, NEGATIVE_AMOUNT)), ["orders"])
    assert NEGATIVE in str(news(hook))


def test_failures_wait_for_an_alerts_file_that_was_broken_from_the_start(project, hook, caplog):
    tables = TABLES | {"warehouse.main.orders": {"file": "orders.csv", "batches": {"north": "branch = 'north'"}}}
    write_files(project.root, NEGATIVE_AMOUNT | {"config/alerts.yaml": "chanels: {}"})
    write_files(project.root, {"config/tables.yaml": {"tables": tables}})
    run_assets(project, ["orders"])
    assert "No alert was sent" in run_command("checkpoint", "run", "daily", "--batch", "north", cwd=project.root).stderr
    write_files(project.root, ALERTS)
    os.utime(project.root / "config/alerts.yaml", (time.time() + 5,) * 2)
    run_assets(project, ["branches"])
    lines = [line.partition(" (critical)")[0] for _, line in news(hook)]
    assert lines == [NEGATIVE, "• warehouse.main.orders, north, amount_positive"]


def test_a_removed_rule_or_table_ends_its_failure_and_a_suite_that_cannot_be_read_does_not(project, hook):
    file, more = "suites/warehouse.main.orders.json", {"warehouse.main.extra": {"file": "absent.csv"}}
    write_files(project.root, NEGATIVE_AMOUNT | {"config/tables.yaml": {"tables": TABLES | more}})
    run_assets(project, ["orders", "extra"])
    news(hook)
    write_files(project.root, {file: "{"})
    run_assets(project, ["branches"])
    assert news(hook) == []
    write_files(project.root, {file: suite(ORDER_RULES[0]), "config/tables.yaml": {"tables": TABLES}})
    run_assets(project, ["branches"])
    ((heading, *lines),) = news(hook)
    assert (heading, sorted(lines)) == ("Recovered:", [f"• warehouse.main.extra, load{REMOVED}", NEGATIVE + REMOVED])


def test_a_deleted_checkpoint_ends_its_failure_and_its_last_runs_raise_none(project, hook):
    job = build_definitions(project.root).resolve_job_def("checkpoint_daily")
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        instance.report_run_failed(instance.create_run_for_job(job, tags=job.run_tags))
        alert_now(project, instance)
        assert "checkpoint daily (critical)" in str(news(hook))
        (project.root / "config/checkpoints/daily.yaml").unlink()
        alert_now(project, instance)
        assert news(hook) == [["Recovered:", f"• checkpoint daily{REMOVED}"]]
        # A backfill's run that had left the queue: with the job still loaded, and with the job gone.
        assert not job.execute_in_process(instance=instance, raise_on_error=False).success
        instance.report_run_failed(instance.create_run_for_job(job, tags=job.run_tags))
        alert_now(project, instance)
    assert news(hook) == []


def test_rows_that_were_set_aside_are_a_warning_whichever_run_finds_them(project, hook):
    tables = {"warehouse.main.orders": {"file": "orders.csv", "quarantine": {"max_rate": 0.9}}}
    files = {"config/tables.yaml": {"tables": tables}, "config/reports.yaml": {"reports": {}}}
    alerts = ALERTS["config/alerts.yaml"] | {"rules": [{"severity": "warning"}], "repeat_after": "0s"}
    write_files(project.root, NEGATIVE_AMOUNT | files | {"config/alerts.yaml": alerts})
    run_assets(project, ["orders"])
    line = f"{NEGATIVE} (warning): 1 of 2 rows (50%) fails. Set aside in warehouse.main.orders_quarantine."
    assert news(hook) == [["Failed:", line]]
    with connect(project, "loader") as loader:
        loader.execute("UPDATE orders SET note = 'c'")
    with dg.instance_for_test({"telemetry": {"enabled": False}}) as instance:
        job = build_definitions(project.root).resolve_job_def("revalidate")
        only = {"ops": {"validate_due": {"config": {"names": ["warehouse.main.orders"]}}}}
        assert job.execute_in_process(only, instance).success
        alert_now(project, instance)
    assert news(hook) == [["Still failing:", line]]
