"""The command, on the example project."""

import json
import shutil

import dagster as dg
import pytest

from karhutla_dq.client.loading import load_table
from karhutla_dq.names import TableName
from karhutla_dq.project.checkpoints import CHECKPOINT_TAG
from karhutla_dq_tests.projects import ROOT, rule, run_command, suite


@pytest.fixture(scope="module")
def example(module_warehouse):
    served = module_warehouse()
    for folder in ("config", "suites", "data"):
        shutil.copytree(ROOT / folder, served.root / folder)
    for name in ("flights", "airlines", "airports", "weather"):
        load_table(served.project, served.connect("loader"), TableName.qualify(name), None)
    return served


def checkpoint(example, *arguments):
    return run_command("checkpoint", *arguments, cwd=example.root)


def test_a_backfill_over_february_finds_the_two_days_of_mass_cancellations(example):
    done = checkpoint(example, "run", "flights-daily", "--batch", "2013-02-01..2013-02-28")
    assert done.returncode == 1, done.stderr
    assert done.stdout.endswith("26 passed, 2 failed. Failed: 2013-02-08, 2013-02-09.\n")
    assert "most_flights_departed: 472 of 930 rows" in done.stdout
    assert "warehouse.main.airlines has no such batch" in done.stderr
    assert "not_validated" in run_command("gate", "carrier_punctuality", cwd=example.root).stdout


def test_a_list_of_passing_batches_exits_with_0_and_prints_a_line_of_json_each(example):
    done = checkpoint(example, "run", "flights-daily", "--batch=2013-02-01,jfk", "--batch=latest", "--format=json")
    assert done.returncode == 0, done.stderr
    lines = [(line["batch"], line["rows"], line["status"]) for line in map(json.loads, done.stdout.splitlines())]
    assert lines == [("2013-02-01", 926, "passed"), ("jfk", 8421, "passed"), ("2013-02-28", 964, "passed")]


def test_a_checkpoint_runs_through_dagster_and_reports_only_if_all_passed(example):
    done = checkpoint(example, "run", "flights-daily")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "signed   carrier_punctuality" in done.stdout

    tables = [{"table": f"warehouse.main.{name}"} for name in ("weather", "airlines")]
    example.write_files({"config/checkpoints/windy.yaml": {"validations": tables, "reports": ["carrier_punctuality"]}})
    done = checkpoint(example, "run", "windy")
    assert done.returncode == 1, done.stdout + done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines() if line[:1].isalpha()] == [
        "FAILED",
        "passed",
        "blocked",
    ]
    with dg.DagsterInstance.from_config(str(example.project.state / "dagster")) as instance:
        runs = [(run.tags[CHECKPOINT_TAG], run.is_success) for run in instance.get_runs(ascending=True)]
    assert runs == [("flights-daily", True), ("windy", False)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["flight-daily"], "Did you mean 'flights-daily'"),
        (["flights-daily", "--batch", "2013-02-30"], "not in the calendar"),
        (["flights-daily", "--batch", "jkf"], "Did you mean 'jfk'"),
        (["flights-daily", "--batch", "2013-01-01..2013-02-02"], "before the partition's start"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(example, arguments, message):
    done = checkpoint(example, "run", *arguments)
    assert done.returncode == 2 and message in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_list_and_lint_tell_of_a_checkpoint_that_cannot_run(example):
    wrong = {"validations": [{"table": "warehouse.main.flights", "suite": "flight"}], "reports": ["carrier"]}
    example.write_files({"config/checkpoints/wrong.yaml": wrong, "config/checkpoints/broken.yaml": "validations: []"})
    listed, linted = checkpoint(example, "list"), run_command("lint", cwd=example.root)
    assert "at 0 6 * * * (America/New_York)" in listed.stdout and "ERROR config/checkpoints/broken" in listed.stdout
    assert all(words in linted.stdout for words in ("broken.yaml", "no suite named 'flight'", "no report 'carrier'"))
    assert "flights-daily" not in linted.stdout


def test_a_mistake_in_a_report_gives_status_2_whichever_command_issues_it(warehouse):
    unused = {"sql": "SELECT count(*) AS n FROM t", "parameters": {"day": {"type": "date", "default": "2024-01-01"}}}
    files = {
        "suites/warehouse.main.t.json": suite(rule("column_values_to_not_be_null", column="n")),
        "config/reports.yaml": {"reports": {"total": unused}},
        "config/checkpoints/daily.yaml": {"validations": [{"table": "warehouse.main.t"}], "reports": ["total"]},
    }
    served = warehouse(files)
    served.connect("loader").execute("CREATE TABLE t AS SELECT 1 AS n")
    for line in ("checkpoint run daily", "report run total"):
        done = run_command(*line.split(), cwd=served.root)
        assert done.returncode == 2 and "$day" in done.stdout + done.stderr, done.stdout + done.stderr
        assert "REFUSED" not in done.stdout
