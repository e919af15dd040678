"""What a checkpoint does with Koality suites, and with reports that take parameters."""

import pytest

from karhutla_dq.client.checkpoints import Note, StepOutcome, run_checkpoint
from karhutla_dq.client.client import Client
from karhutla_dq.client.reports import run_report
from karhutla_dq.client.steps import checkpoint_problems, steps_of
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.checkpoints import Checkpoint
from karhutla_dq_tests.orchestration.branch import BRANCH, PARTITION, SALES, load

REFUNDS = "warehouse.main.refunds"
COUNTS = [{"check_type": "CountCheck", "table": table, "lower_threshold": 1} for table in ("sales", "refunds")]
SINCE = "SELECT count(*) AS n FROM sales WHERE sold_at >= $period.start"
REPORTS = {
    "monthly": {"sql": SINCE, "auto": True, "parameters": {"period": {"type": "period", "default": "last month"}}},
    "asked": {"sql": SINCE, "parameters": {"period": {"type": "period"}}},
}
FILES = BRANCH | {
    "config/tables.yaml": {"tables": {table: {"partition": PARTITION} for table in (SALES, REFUNDS)}},
    "config/checks/counts.yaml": {"name": "counts", "check_bundles": [{"name": "all", "checks": COUNTS}]},
    "config/reports.yaml": {"reports": REPORTS},
}


@pytest.fixture(scope="module")
def branch(module_warehouse):
    served = module_warehouse(FILES)
    load(served)
    return served


def run(branch, validations, *batches):
    with Client(branch.root) as client:
        outcomes = list(run_checkpoint(client, Checkpoint(validations=validations), batches))
    notes = [each.text for each in outcomes if isinstance(each, Note)]
    return [each.passed for each in outcomes if isinstance(each, StepOutcome)], notes


def test_a_backfill_leaves_koality_suites_out_and_says_so(branch):
    validations = [{"table": SALES}, {"table": SALES, "suite": "checks/counts"}, {"table": REFUNDS}]
    passed, notes = run(branch, validations, "2024-03-01")
    assert passed == [True]
    assert {note.partition(" is left out")[0] for note in notes} == {
        f"{SALES}: checks/counts",
        f"{REFUNDS}: every suite",
    }


def test_a_backfill_with_only_koality_suites_does_not_pass(branch):
    with pytest.raises(ConfigError, match="Nothing in this checkpoint can run on a batch"):
        run(branch, [{"table": REFUNDS}], "2024-03-01")


def test_a_mistyped_range_is_refused_before_there_is_a_run_to_alert_on(branch):
    with pytest.raises(ConfigError, match="ends before it starts"):
        steps_of(branch.project, Checkpoint(validations=[{"table": SALES}]), ["2024-03-09..2024-03-01"])


def test_lint_finds_a_report_whose_parameter_a_checkpoint_cannot_give(branch):
    checkpoint = Checkpoint(validations=[{"table": SALES}], reports=list(REPORTS))
    (problem,) = checkpoint_problems(branch.project, checkpoint)
    assert "give period of the report asked a default" in problem


def test_a_report_for_another_period_does_not_stand_in_for_the_automatic_one(branch):
    assert run(branch, [{"table": SALES}])[0] == [True]
    reporter = branch.connect("reporter")
    run_report(reporter, "monthly", {"period": "2024-03"})
    assert [each["name"] for each in reporter.action("dq_reports_due", {})["reports"]] == ["monthly"]
    assert [reporter.action("dq_report_once", {"name": "monthly"})["new"] for _ in range(2)] == [True, False]
