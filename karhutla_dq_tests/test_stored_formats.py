"""What an earlier version stored still opens, whole.

Each file in stored/ is a project as that version left it, less its secret keys: `init --from examples/orders.csv`,
`run`, an update of three rows, and `validate orders`. When a format changes, add a file. Never remake one.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from karhutla_dq_tests.projects import ROOT, run_command


@pytest.mark.parametrize("stored", sorted(Path(__file__).parent.glob("stored/*.tar.xz")), ids=lambda path: path.name)
def test_its_tables_history_and_report_are_whole_and_the_work_goes_on(tmp_path, stored):
    with tarfile.open(stored) as archive:
        archive.extractall(tmp_path, filter="data")

    def succeeds(*arguments):
        done = run_command(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def rows(query):
        return [tuple(row.values()) for row in json.loads(succeeds("sql", query, "--format", "json"))]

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
