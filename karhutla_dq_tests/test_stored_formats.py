"""What an earlier version stored still opens, whole.

Each file in stored/ is a project as that version left it, less its secret keys. When a format changes, add a file and
its test. Never remake one.
"""

import json
import shutil
import tarfile
from pathlib import Path

from karhutla_dq_tests.projects import ROOT, run_command


class Stored:
    def __init__(self, name, folder):
        self.folder = folder
        with tarfile.open(Path(__file__).parent / "stored" / name) as archive:
            archive.extractall(folder, filter="data")

    def succeeds(self, *arguments):
        done = run_command(*arguments, cwd=self.folder)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def rows(self, query):
        return [tuple(row.values()) for row in json.loads(self.succeeds("sql", query, "--format", "json"))]


def test_the_first_formats_tables_history_and_report_are_whole_and_the_work_goes_on(tmp_path):
    """Made by `init --from examples/orders.csv`, `run`, an update of three rows, and `validate orders`."""
    stored = Stored("formats-1.tar.xz", tmp_path)
    rows, succeeds = stored.rows, stored.succeeds
    assert rows("SELECT count(*), count(*) FILTER (status = 'shiped') FROM orders") == [(300, 3)]
    history = rows("SELECT evaluated, failed_critical, run_by FROM karhutla_dq_results() ORDER BY validated_at")
    assert history == [(20, 0, "local:verifier"), (20, 1, "local:verifier")]
    (report,) = tmp_path.glob(".karhutla/archive/reports/overview/*")
    assert "Verified by local:verifier" in succeeds("report", "verify", report)

    closed = run_command("gate", "overview", cwd=tmp_path)
    assert closed.returncode == 1 and "failed_critical" in closed.stdout
    assert "data_changed" not in closed.stdout and "edited" not in closed.stdout
    shutil.copy(ROOT / "examples/orders.csv", tmp_path)
    succeeds("run")
    succeeds("archive", "verify")


def test_a_close_keeps_its_chain_waiver_approval_and_inputs_and_its_draft_can_be_released(tmp_path):
    """Made by the month-end guide, up to the restatement's draft."""
    stored = Stored("formats-2.tar.xz", tmp_path)
    first, second = sorted(tmp_path.glob(".karhutla/archive/reports/exposure/*"))
    assert stored.rows("SELECT count(*) FROM loans") == [(6200,)]
    assert "Repayment after cut-off" in stored.succeeds("waive", "--list", "--as", "controller")

    stored.succeeds("report", "fetch", "exposure", first.name, "--as", "auditor", "--into", "fetched")
    evidence = stored.succeeds("report", "verify", "fetched")
    for fact in ("Approved by local:cfo", "Signed under 1 waiver", "built from warehouse.main.loans", "Tied out"):
        assert fact in evidence
    assert "AGREES" in stored.succeeds("report", "reperform", "exposure", first.name, "--as", "auditor")

    assert "It is released" in stored.succeeds("report", "approve", "exposure", second.name, "--as", "cfo")
    assert [each.name for each in (tmp_path / "outbox").glob("exposure-*")] == [f"exposure-{second.name}"]
    assert "superseded" in stored.succeeds("report", "list")
    stored.succeeds("archive", "verify")
