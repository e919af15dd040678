import json
import os
import socket
from importlib.util import find_spec
from unittest import mock

import pytest

import karhutla_dq
from karhutla_dq.client.checkpoints import run_steps
from karhutla_dq.client.steps import Step
from karhutla_dq.engine import openlineage
from karhutla_dq.engine.lineage_names import name_of_data, name_of_table
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.projects import needs, rule, run_command, suite, write_files

CSV = "id,salary,age\n1,918273,30\n2,,41\n3,5,52\n"
SUITE = suite(
    rule("column_values_to_not_be_null", {"name": "paid", "severity": "warning"}, column="salary"),
    rule("column_max_to_be_between", column="salary", min_value=1),
    rule("column_max_to_be_between", column="age", min_value=1),
    rule("column_max_to_be_between", column="age", min_value=1, row_condition="id == 1", condition_parser="pandas"),
)


@pytest.fixture
def staff(tmp_path):
    return write_files(tmp_path, {"staff.csv": CSV, "suite.json": SUITE}) / "staff.csv"


@pytest.fixture
def collector(monkeypatch):
    needs(find_spec("openlineage"), "the extra openlineage")
    # The client copies its settings into variables of its own.
    with webhook() as server, mock.patch.dict(os.environ, OPENLINEAGE_DISABLED="false"):
        os.environ["OPENLINEAGE_URL"] = f"http://{server.address}"
        monkeypatch.setattr(openlineage, "_paused_until", 0.0)
        monkeypatch.setattr(openlineage, "WAIT_SECONDS", 60.0)
        yield server


def ended(collector):
    """Each run's last event. Each must have had a START before it."""
    events = {}
    for event in collector.received:
        events.setdefault(event["run"]["runId"], []).append(event)
    for start, end in events.values():
        assert (start["eventType"], start["job"]) == ("START", end["job"]) and start["eventTime"] < end["eventTime"]
    return [end for _, end in events.values()]


def facets(event):
    return event["inputs"][0]["inputFacets"]


def test_the_command_sends_a_files_verdicts_and_counts_and_no_value(collector, staff):
    assert run_command("validate", staff, "--suite", "suite.json", cwd=staff.parent).returncode == 0
    (event,) = ended(collector)
    assert (event["eventType"], event["inputs"][0]["namespace"]) == ("COMPLETE", "file")
    assert event["inputs"][0]["name"] == str(staff)
    first = facets(event)["dataQualityAssertions"]["assertions"][0]
    assert [first[key] for key in ("name", "column", "success", "severity")] == ["paid", "salary", False, "warn"]
    metrics = facets(event)["dataQualityMetrics"]
    assert (metrics["rowCount"], metrics["columnMetrics"]["salary"]["nullCount"]) == (3, 1)
    assert "918273" not in json.dumps(metrics)


def test_a_rule_that_cannot_run_is_an_error_and_fails_the_event(collector, staff):
    karhutla_dq.validate(staff, suite(rule("column_values_to_not_be_null", column="absent")))
    (event,) = ended(collector)
    assert (event["eventType"], facets(event)["dataQualityAssertions"]["assertions"][0]["status"]) == ("FAIL", "error")


def test_a_table_sends_what_the_warehouse_lets_through_and_a_slice_says_which_it_is(collector, warehouse):
    table = "warehouse.main.staff"
    served = warehouse(
        {
            f"suites/{table}.json": SUITE,
            "config/project.yaml": {"tenant": "hr"},
            "config/tables.yaml": {"tables": {table: {"batches": {"young": "age < 45"}}}},
            "config/classification.yaml": {"tags": {"pay": {"mask": "null"}}, "columns": {f"{table}.salary": "pay"}},
        }
    )
    served.connect("loader").execute(
        "CREATE TABLE staff AS FROM (VALUES (1, 918273, 30), (2, 5, 52)) t(id, salary, age)"
    )
    with karhutla_dq.Client(served.root) as client:
        list(run_steps(client, [Step(TableName.parse(table), None, batches) for batches in ((), ("young",))]))
    whole, young = ended(collector)
    assert (whole["inputs"][0]["namespace"], whole["inputs"][0]["name"]) == ("karhutla://hr", table)
    columns = facets(whole)["dataQualityMetrics"]["columnMetrics"]
    assert columns["age"]["max"] == 52 and "max" not in columns.get("salary", {})
    assert facets(young)["subset"]["inputCondition"]["partitions"][0]["identifier"] == "young"
    assert facets(young)["dataQualityMetrics"]["rowCount"] == 1


def test_a_validation_that_cannot_run_ends_its_run_as_failed(collector, tmp_path):
    with pytest.raises(karhutla_dq.KarhutlaError):
        karhutla_dq.validate(tmp_path / "absent.csv", SUITE)
    assert [event["eventType"] for event in ended(collector)] == ["FAIL"]


@pytest.mark.parametrize(
    ("data", "table", "expected"),
    [
        ("postgresql://me:pw@DB.invalid/shop", "orders", "postgres://db.invalid:5432 shop.public.orders"),
        ("postgres://me@db.invalid:6/shop?sslmode=require", "s.orders", "postgres://db.invalid:6 shop.s.orders"),
        ("mariadb+pymysql://me@db.invalid/shop", "orders", "mysql://db.invalid:3306 shop.orders"),
        ("mysql://me@db.invalid/shop", "other.orders", "mysql://db.invalid:3306 other.orders"),
        ("mssql+pyodbc://me@db.invalid/shop", "orders", "mssql://db.invalid:1433 shop.dbo.orders"),
        ("oracle://me@db.invalid/?service_name=shop", "ORDERS", "oracle://db.invalid:1521 shop.ME.ORDERS"),
        ("snowflake://me@org-account/SHOP/SALES", "ORDERS", "snowflake://org-account SHOP.SALES.ORDERS"),
        ("bigquery://shop/sales", "orders", "bigquery shop.sales.orders"),
        ("sqlite:////srv/shop.db", "orders", "file /srv/shop.db/orders"),
        ("s3://shop/2024/orders.csv", None, "s3://shop 2024/orders.csv"),
        ([], "orders", "inmemory:// orders"),
    ],
)
def test_datasets_are_named_by_the_naming_conventions(data, table, expected):
    assert " ".join(name_of_data(data, table)) == expected


def test_a_sources_table_has_the_name_that_other_producers_give_it(tmp_path):
    sources = {"sources": {"core": {"url": "postgresql://me:${UNSET_PASSWORD}@db.invalid/shop"}}}
    project = Project(write_files(tmp_path, {"config/sources.yaml": sources}))
    name = name_of_table(project, TableName.parse("core.sales.orders"))
    assert name == ("postgres://db.invalid:5432", "shop.sales.orders")


def test_it_can_be_turned_off(collector, staff):
    os.environ["OPENLINEAGE_DISABLED"] = "true"
    assert karhutla_dq.validate(staff, SUITE).passed
    assert collector.received == []


@pytest.mark.parametrize("trouble", ["refuses", "is silent", "is misconfigured"])
def test_a_collector_in_trouble_fails_nothing_and_is_waited_for_once(collector, staff, monkeypatch, caplog, trouble):
    monkeypatch.setattr(openlineage, "WAIT_SECONDS", 0.5)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if trouble == "is silent":
            listener.listen()
        scheme = "" if trouble == "is misconfigured" else "http://"
        monkeypatch.setenv("OPENLINEAGE_CONFIG", str(staff.with_name("lineage.yml")))
        transport = {"type": "http", "url": f"{scheme}127.0.0.1:{listener.getsockname()[1]}/k3y", "retry": {"total": 0}}
        write_files(staff.parent, {"lineage.yml": {"transport": transport}})
        del os.environ["OPENLINEAGE_URL"]
        assert all(karhutla_dq.validate(staff, SUITE).passed for _ in range(3))
    assert caplog.text.count("OpenLineage was not told") == 1 and "k3y" not in caplog.text
