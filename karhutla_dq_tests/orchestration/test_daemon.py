"""A project left running under the real Dagster daemon."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from karhutla_dq.project.checkpoints import CHECKPOINT_TAG
from karhutla_dq_tests.orchestration.branch import BRANCH, GOOD_SALE, SALES, issued, ledger, load
from karhutla_dq_tests.orchestration.daemon import running_daemon
from karhutla_dq_tests.projects import rule, suite

SENSORS = ("revalidate_when_due", "issue_when_open")
RATES = "warehouse.main.rates"


@pytest.mark.timeout(900)
def test_a_schedule_fires_a_write_leads_to_checks_and_one_report_and_a_restart_repeats_nothing(warehouse, tmp_path):
    # Every minute of this hour and the next in Kathmandu, which is never this hour in UTC.
    hour = datetime.now(ZoneInfo("Asia/Kathmandu")).hour
    schedule = {"cron": f"* {hour},{(hour + 1) % 24} * * *", "timezone": "Asia/Kathmandu"}
    often = {
        "config/checkpoints/often.yaml": {"validations": [{"table": RATES}], "schedule": schedule},
        f"suites/{RATES}.json": suite(rule("table_row_count_to_equal", value=1)),
    }
    branch = warehouse(BRANCH | often)
    loader = load(branch)
    loader.execute("CREATE TABLE rates AS SELECT 1 AS rate")

    def validated():
        return [row["snapshot_id"] for row in ledger(branch, f"table_name = '{SALES}'")]

    def snapshot():
        return loader.action("dq_table", {"table": SALES})["snapshot_id"]

    def reported():
        return [report["snapshot_id"] for report in reversed(issued(branch, "live"))]

    with running_daemon(tmp_path, branch.root) as daemon:
        snapshots = [snapshot()]
        daemon.until(reported)
        loader.execute(GOOD_SALE)
        snapshots.append(snapshot())
        daemon.until(lambda: len(reported()) > 1)
        assert validated() == reported() == snapshots

        (fired, *_) = daemon.until(lambda: [run for run in daemon.runs("checkpoint_often") if run.is_finished])
        assert fired.is_success and fired.tags[CHECKPOINT_TAG] == "often"
        assert fired.tags["dagster/schedule_name"] == "checkpoint_often_schedule"
        (branch.root / "config/checkpoints/often.yaml").unlink()
        daemon.until_quiet(*SENSORS)
        asked = [len(daemon.runs(job)) for job in ("revalidate", "issue_reports")]
        assert asked == [2, 2]

        daemon.restart()
        daemon.until_quiet(*SENSORS)
        assert [len(daemon.runs(job)) for job in ("revalidate", "issue_reports")] == asked
        assert validated() == reported() == snapshots
