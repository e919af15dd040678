"""A waived fault blocks nothing in a run, a checkpoint or Dagster, and is shown as waived in each."""

import json

import dagster as dg
import openpyxl
import pytest

from karhutla_dq.client.checkpoints import ReportIssued, StepOutcome
from karhutla_dq.client.waivers import preview_waiver, revoke_waiver, waive
from karhutla_dq.orchestration import build_definitions
from karhutla_dq.orchestration.runs import run_checkpoint
from karhutla_dq_tests.integrations.receivers import webhook
from karhutla_dq_tests.orchestration.close import CLOSE, DUPLICATE, LOANS, MORE, SOUND, run, signed, snapshot, tables
from karhutla_dq_tests.projects import run_command
from karhutla_dq_tests.warehouse.gate.books import in_days

DAYS = ["2024-01-30", "2024-01-31"]
DAILY = {"file": "{date}.csv", "partition": {"column": "day", "start": DAYS[0], "end": DAYS[-1]}}


@pytest.fixture
def served(warehouse):
    served = warehouse()
    served.write_files(CLOSE)
    return served


def waived(served, what, days=None, reason="Known"):
    approver = served.connect("approver")
    return waive(approver, preview_waiver(approver, LOANS, what), reason, None if days is None else in_days(days))


def test_the_commands_sign_a_waiver_and_show_it_as_text(served):
    def command(*words, status=0):
        done = run_command(*words, cwd=served.root)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    served.write_files(
        DUPLICATE | {"config/reports.yaml": {"reports": {"book": {"sql": "FROM mart", "copies": ["xlsx"]}}}}
    )
    run(served)
    digest = json.loads(command("waive", "loans", "id_unique", "--preview", "--format", "json"))["digest"]
    signing = ["waive", "loans", "id_unique", "--reason", "=1+1\x1b[2J", "--until", str(in_days(5)), "--digest"]
    assert "preview it again" in command(*signing, "0" * 32, status=2)
    assert "at most 2 failing" in command(*signing, digest)
    assert "waived   warehouse.main.loans" in command("run")
    (folder,) = (served.root / ".karhutla/archive/reports/book").iterdir()
    verified = command("report", "verify", str(folder))
    assert "waived  id_unique" in verified and "set aside" not in verified
    for shown in (
        verified,
        command("lineage", "book"),
        command("waive", "--list"),
        command("validate", LOANS, status=1),
    ):
        assert f"local:approver until {in_days(5)}" in shown or "in use" in shown
        assert r"=1+1\x1b[2J" in shown and "\x1b" not in shown
    cells = [cell for sheet in openpyxl.load_workbook(folder / "result.xlsx") for row in sheet.rows for cell in row]
    assert any("Waived by local:approver" in str(cell.value) and cell.data_type == "s" for cell in cells)


def test_alerts_tell_of_a_waiver_once_of_its_lapse_and_of_the_failure_after_it(served, monkeypatch):
    def headings():
        run(served)
        messages, hook.received[:] = hook.received[:], []
        return [line for each in messages for line in each["message"].splitlines() if line.endswith(":")]

    with webhook() as hook:
        monkeypatch.setenv("HOOK", hook.url)
        served.write_files(DUPLICATE | {"config/alerts.yaml": {"repeat_after": 0, "channels": {"team": "${HOOK}"}}})
        assert headings() == ["Failed:"]
        waiver = waived(served, "id_unique", 1)
        assert headings() == ["Waived:", "Lapsing:"]
        assert headings() == []
        revoke_waiver(served.connect("approver"), waiver.waiver_id)
        assert headings() == ["Failed:"]


def test_dagster_shows_a_waived_check_as_failed_and_builds_on(served):
    served.write_files(DUPLICATE)
    run(served)
    waiver = waived(served, "id_unique", 5)
    job = build_definitions(served.root).resolve_implicit_global_asset_job_def()
    result = job.execute_in_process()
    (check,) = (each for each in result.get_asset_check_evaluations() if each.check_name == "id_unique")
    assert (check.passed, check.severity) == (False, dg.AssetCheckSeverity.WARN)
    assert check.metadata["waiver_id"].value == waiver.waiver_id
    assert "book" in {event.asset_key.path[-1] for event in result.get_asset_materialization_events()}


def test_a_checkpoint_builds_and_reports_past_a_waived_failure_in_the_table_and_its_slice(served):
    steps = [{"table": LOANS}, {"table": LOANS, "batch": DAYS[0]}]
    files = {f"{day}.csv": f"day,id,amt\n{day},1,1\n{day},1,2\n" for day in DAYS}
    served.write_files(
        tables(loans=DAILY) | files | {"config/checkpoints/close.yaml": {"validations": steps, "reports": ["book"]}}
    )
    run(served)
    waived(served, "id_unique", 5)
    assert signed(served) == 6
    served.write_files({f"{DAYS[1]}.csv": f"day,id,amt\n{DAYS[1]},2,7\n"})
    run(served, LOANS, only=True)
    outcomes = []
    run_checkpoint(served.project, "close", outcomes.append)
    verdicts = [verdict for each in outcomes if isinstance(each, StepOutcome) for verdict in each.verdicts]
    assert [(each.batch, list(each.waivers)) for each in verdicts[:2]] == [
        (None, ["id_unique"]),
        (DAYS[0], ["id_unique"]),
    ]
    assert isinstance(outcomes[-1], ReportIssued)


def test_a_run_keeps_a_waived_edit_until_the_file_changes(served):
    served.write_files(SOUND)
    run(served)
    served.connect("loader").execute("UPDATE loans SET amt = 101 WHERE id = 1")
    waiver, edited = waived(served, "edited"), snapshot(served, LOANS)
    assert signed(served) == 301 and snapshot(served, LOANS) == edited
    assert run(served)["loans"].waivers == [waiver]
    served.write_files(MORE)
    assert signed(served) == 1000


def test_a_run_does_not_fail_on_a_waived_day_and_loads_it_once_it_is_sound(served):
    served.write_files(tables(loans=DAILY) | {f"{DAYS[0]}.csv": f"day,id,amt\n{DAYS[0]},1,5\n"})
    assert run(served)["loans"].errors
    waived(served, DAYS[1])
    for text, total in [(None, 5), ("day,id,amt\n1,2,3,4\n5\n", 5), (f"day,id,amt\n{DAYS[1]},2,7\n", 12)]:
        served.write_files({f"{DAYS[1]}.csv": text} if text else {})
        loans = run(served, batches=DAYS[1:] if text is None else ())["loans"]
        assert (loans.errors, bool(loans.waivers), signed(served)) == ([], total == 5, total)
