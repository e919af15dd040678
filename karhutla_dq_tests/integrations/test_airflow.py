"""The operators in real Airflow, on PostgreSQL, MariaDB, SQLite, a frame and a warehouse. All tests share one run."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import certifi
import pytest

from karhutla_dq.client.loading import load_table
from karhutla_dq_tests.backends.servers import PASSWORD, mariadb_server, postgres_server
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.projects import ROOT, needs, rule, suite, write_files
from karhutla_dq_tests.warehouse.bank import ACCOUNTS, FILES, NIK, Bank

pytestmark = pytest.mark.timeout(900)

WRONG = "n0t/the${PASS}word"
PRIVATE, LARGEST = "Order of Siti Rahayu", 918273645
ROWS = [(PRIVATE, 10), ("Second", LARGEST)]
SUITES = {
    # As GX 0.15 wrote it.
    "strawberry_suite.json": {
        "expectation_suite_name": "strawberry_suite",
        "expectations": [{"expectation_type": "expect_table_row_count_to_be_between", "kwargs": {"min_value": 2}}],
    },
    "fruit/strict.json": suite(
        rule("column_values_to_be_in_set", {"name": "known_name"}, column="name", value_set=["Second"]),
        rule("column_max_to_be_between", {"severity": "warning"}, column="amount", max_value=10),
    ),
}
REPORTS = {
    "totals": {"sql": "SELECT $day AS day, count(*) AS n FROM accounts", "parameters": {"day": {"type": "date"}}},
    "count": {"sql": "SELECT count(*) AS n FROM accounts"},
    "cast": {"sql": "SELECT CAST(branch || '-' || 1234 * balance AS INTEGER) AS n FROM accounts"},
}
# An Airflow provider whose hook has only `get_uri`, as those of Snowflake and BigQuery do.
PROVIDER = {
    "shop_provider-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: shop-provider\nVersion: 1\n",
    "shop_provider-1.dist-info/entry_points.txt": "[apache_airflow_provider]\nprovider_info = shop_provider:about\n",
    "shop_provider.py": """
def about():
    hook = {"connection-type": "shop", "hook-class-name": "shop_hook.ShopHook"}
    return {"package-name": "shop-provider", "name": "Shop", "description": "A shop", "connection-types": [hook]}
""",
    "shop_hook.py": """
from airflow.providers.common.sql.hooks.sql import DbApiHook

class ShopHook(DbApiHook):
    conn_name_attr, default_conn_name, conn_type, hook_name = "shop_conn_id", "shop", "shop", "Shop"

    def get_uri(self):
        return super().get_uri().replace("shop://", "mysql+pymysql://")
""",
}


@pytest.fixture(scope="module")
def example(module_warehouse):
    files = [path for folder in ("config", "suites", "data") for path in (ROOT / folder).rglob("*") if path.is_file()]
    served = module_warehouse({path.relative_to(ROOT): path.read_bytes() for path in files})
    for table in (table for table, config in served.project.tables.items() if config.file):
        load_table(served.project, served.connect("loader"), table, None)
    return served


@pytest.fixture(scope="module")
def airflow(request, tmp_path_factory, module_warehouse):
    needs(find_spec("airflow"), "the extra airflow")
    folder = tmp_path_factory.mktemp("airflow")
    home = write_files(folder / "home/great_expectations/expectations", SUITES).parents[1]
    (home / "dags").mkdir()
    shutil.copy(Path(__file__).with_name("airflow_dags.py"), home / "dags/cases.py")
    shutil.copy(ROOT / "examples/airflow_dag.py", home / "dags/example.py")
    write_files(folder, {"strawberries.csv": "name,amount\n" + "".join(f"{name},{n}\n" for name, n in ROWS)})
    with closing(sqlite3.connect(folder / "shop.db")) as shop, shop:
        shop.execute("CREATE TABLE strawberries (name TEXT, amount INT)")
        shop.executemany("INSERT INTO strawberries VALUES (?, ?)", ROWS)
    more = {"config/reports.yaml": {"reports": REPORTS}}
    more["config/checkpoints/daily.yaml"] = {"validations": [{"table": ACCOUNTS}]}
    for name, reports in {"closing": ["count"], "miscast": ["cast", "count"]}.items():
        more[f"config/checkpoints/{name}.yaml"] = {"validations": [{"table": ACCOUNTS}], "reports": reports}
    more["config/tables.yaml"] = {"tables": {ACCOUNTS: {"batches": {"odd": "CAST(nik || 'x' AS INTEGER) > 0"}}}}
    more["config/alerts.yaml"] = {"channels": {"team": "${HOOK}"}}
    bank = Bank(module_warehouse(FILES | more)).load()

    with (
        postgres_server() as postgres,
        mariadb_server() as mariadb,
        webhook() as collector,
        webhook() as hook,
        (folder / "log").open("w+") as log,
    ):
        mariadb.run("CREATE TABLE strawberries AS SELECT seq FROM seq_1_to_2")
        mysql = {"conn_type": "mysql", "host": "127.0.0.1", "port": mariadb.port, "login": "owner"}
        mysql |= {"schema": "shop", "password": PASSWORD}
        table = f"CREATE TABLE sweet_treats.strawberries (name, amount) AS VALUES {', '.join(map(str, ROWS))}"
        postgres.run("CREATE SCHEMA sweet_treats", table)
        login = {"conn_type": "postgres", "host": "127.0.0.1", "port": postgres.port, "login": "owner"}
        login |= {"schema": "postgres", "password": PASSWORD}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "false",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
            "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps({"type": "http", "url": f"http://{collector.address}"}),
            "AIRFLOW__OPENLINEAGE__NAMESPACE": "scheduler",
            "AIRFLOW_CONN_POSTGRES_DEFAULT": json.dumps(login),
            "AIRFLOW_CONN_WRONG": json.dumps(login | {"password": WRONG}),
            "AIRFLOW_CONN_TLS": json.dumps(login | {"extra": {"sslmode": "require"}}),
            "AIRFLOW_CONN_SHOP": json.dumps({"conn_type": "sqlite", "host": str(folder / "shop.db")}),
            "AIRFLOW_CONN_MYSQL": json.dumps(mysql | {"extra": {"charset": "utf8mb4", "cursor": "sscursor"}}),
            "AIRFLOW_CONN_MYSQL_TLS": json.dumps(mysql | {"extra": {"ssl": {"ca": certifi.where()}}}),
            "AIRFLOW_CONN_PROVIDED": json.dumps(mysql | {"conn_type": "shop"}),
            "AIRFLOW_CONN_UNPROVIDED": json.dumps(mysql | {"conn_type": "unheard"}),
            "PYTHONPATH": str(write_files(folder / "provider", PROVIDER)),
            "AIRFLOW_VAR_KARHUTLA_PROJECT": str(request.getfixturevalue("example").root),
            "OPENLINEAGE_DISABLED": "false",
            "HOOK": hook.url,
            "BANK": str(bank.root),
        }
        for command in (["-m", "airflow", "db", "migrate"], [home / "dags/cases.py", folder / "outcome.json"]):
            ran = subprocess.run([sys.executable, *command], env=environment, cwd=folder, stdout=log, stderr=log)
            assert ran.returncode == 0, (folder / "log").read_text()[-5000:]
    outcome = json.loads((folder / "outcome.json").read_text())
    log = (folder / "log").read_text()
    outcome["alerts"] = hook.received
    return SimpleNamespace(**outcome, log=log, home=home, bank=bank, events=collector.received, port=postgres.port)


def test_each_task_ends_as_its_data_deserves(airflow):
    succeeding = "tutorial templated lenient sqlite mysql provided frame checkpoint report closing"
    failing = "failing wrong_password needs_tls mysql_tls unprovided no_suite early_report bad_cast miscast bad_batch"
    assert {task: state for task, state in airflow.states.items() if task.startswith("cases.")} == {
        f"cases.{task}": state
        for state, tasks in {"success": succeeding, "failed": failing}.items()
        for task in tasks.split()
    }


def test_the_example_dag_issues_its_report(airflow):
    assert airflow.states["carrier_punctuality.report"] == "success"
    assert airflow.xcom["carrier_punctuality.report"]["rows"] > 1


@pytest.mark.parametrize("task", ["tutorial", "templated", "sqlite", "mysql", "provided", "frame"])
def test_the_tutorials_suite_runs_unchanged(airflow, task):
    result = airflow.xcom[f"cases.{task}"]
    assert (result["success"], result["validations"][0]["results"][0]["result"]) == (True, {"observed_value": 2})


def test_a_failure_is_in_xcom_whether_or_not_it_fails_the_task(airflow):
    result = airflow.xcom["cases.failing"]
    assert result == airflow.xcom["cases.lenient"]
    first = result["validations"][0]["results"][0]
    assert (result["passed"], first["name"], first["result"]["unexpected_count"]) == (False, "known_name", 1)


@pytest.mark.parametrize(
    "cause",
    [
        "Critical rules failed: known_name",
        "password authentication failed",
        "server does not support SSL",
        "SSL is required",
        "Install that database's Airflow provider",
        "Did you mean 'strawberry_suite'",
        "The gate is closed for report 'totals'",
        "cast: INVALID_ARGUMENT: the message may quote a row, so it is withheld",
        f"{ACCOUNTS}: bad_data: the message may quote a row, so it is withheld",
    ],
)
def test_the_log_says_why_a_task_failed(airflow, cause):
    assert cause in airflow.log


def test_a_checkpoint_opens_the_gate_for_a_report_with_templated_parameters(airflow):
    manifest = airflow.bank.manifest(airflow.xcom["cases.report"])
    assert manifest["parameters"] == {"day": "2024-01-30"}  # the day that has ended, as in the docs
    assert "{{ macros.ds_add(ds, -1) }}" in (ROOT / "docs/airflow.md").read_text()
    assert manifest["dq_validation_ids"] == [airflow.xcom["cases.checkpoint"]["validations"][0]["validation_id"]]


@pytest.mark.parametrize("task", ["closing", "miscast"])
def test_a_checkpoint_issues_its_reports_even_if_another_is_refused(airflow, task):
    (issued,) = airflow.xcom[f"cases.{task}"]["reports"]
    assert airflow.bank.manifest(issued)["dq_validation_ids"] and issued["name"] == "count"


def test_no_password_and_no_rows_value_reaches_airflow_or_the_collector(airflow):
    stored = b"".join(path.read_bytes() for path in airflow.home.rglob("*") if path.is_file())
    seen = stored + airflow.log.encode() + json.dumps([airflow.events, airflow.alerts]).encode()
    assert b"known_name" in stored
    for secret in (PASSWORD, WRONG, PRIVATE, str(LARGEST), NIK, "north-12340"):
        assert secret.encode() not in seen and quote(secret, safe="").encode() not in seen, secret


def test_lineage_follows_airflows_settings_unless_the_task_turns_it_off(airflow):
    ours = [event for event in airflow.events if event["producer"] == "urn:karhutla-dq"]
    events = {event["job"]["name"].split(".")[1]: event for event in ours}
    assert "lenient" not in events
    event = events["tutorial"]
    assert (event["job"]["namespace"], event["inputs"][0]["namespace"], event["inputs"][0]["name"]) == (
        "scheduler",
        f"postgres://127.0.0.1:{airflow.port}",
        "postgres.sweet_treats.strawberries",
    )


def test_a_validations_parent_is_the_run_that_airflow_reports_for_its_task(airflow):
    needs(find_spec("airflow.providers.openlineage"), "Airflow's OpenLineage provider")
    (task,) = {event["run"]["runId"] for event in airflow.events if event["job"]["name"] == "cases.tutorial"}
    ours = [event for event in airflow.events if event["job"]["name"].startswith("cases.tutorial.")]
    assert [event["eventType"] for event in ours] == ["START", "COMPLETE"]
    for parent in (event["run"]["facets"]["parent"] for event in ours):
        assert (parent["run"]["runId"], parent["job"]["name"]) == (task, "cases.tutorial")
        assert (parent["job"]["namespace"], parent["root"]["job"]["name"]) == ("scheduler", "cases")


def test_a_checkpoint_sends_the_projects_alerts_with_a_link_to_its_task(airflow):
    (alert,) = airflow.alerts
    assert alert["title"].endswith("miscast: 1 failed") and "• report cast (critical)" in alert["message"]
    assert "/tasks/miscast" in alert["message"].splitlines()[0]


def test_what_is_not_supported_is_refused_by_name_when_the_dag_is_read(airflow):
    names = ["checkpoint_config", "SparkDFExecutionEngine", "With checkpoint_name", "expectation_suite_name is needed"]
    for name, refusal in zip([*names, "nothing to validate"], airflow.refusals, strict=True):
        assert name in refusal
