import itertools
import json
import os
import pty
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from karhutla_dq import Client
from karhutla_dq.client.checkpoints import issue_report
from karhutla_dq.errors import Refused, Status
from karhutla_dq.protocol.approvals import unfilled
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq_tests.warehouse.reports.desk import FILES, Desk
from karhutla_dq_tests.warehouse.served import refusal, rows


@pytest.fixture(scope="module")
def _desk(module_warehouse):
    return Desk(module_warehouse(FILES))


@pytest.fixture
def desk(_desk):
    return _desk.declare()


def test_a_draft_is_released_by_its_last_approval_and_only_then_verifies(desk):
    issued = desk.command("report", "run", desk.name)
    (draft,) = desk.listed("cleo")
    assert "Issued a draft" in issued and "signed" not in issued and "approval by risk_head, cfo" in issued
    assert draft in desk.command("report", "waiting", "--as", "cleo")
    assert "still a draft" in desk.command("report", "approve", desk.name, draft, "--as", "rita")
    half = desk.command("report", "verify", desk.fetch(draft, "cleo"), status=1)
    assert half.startswith("DRAFT") and "lacks approval by cfo" in half
    assert not inspect_archive(desk.served.project).problems
    assert "It is released" in desk.command("report", "approve", desk.name, draft, "--as", "cleo")
    whole = desk.command("report", "verify", desk.fetch(draft))
    assert "Approved by local:rita (risk_head)" in whole and "Approved by local:cleo (cfo)" in whole
    hashes = [(who, facts["manifest_sha256"]) for who, facts in desk.events("report_approved")]
    assert hashes == [(who, desk.listed()[draft]["manifest_sha256"]) for who in ("local:rita", "local:cleo")]
    assert f"{draft}  2024-01  released" in desk.command("report", "list", desk.name)


@pytest.mark.parametrize("other", ["rita", "cleo"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_person_with_two_roles_fills_exactly_one_whichever_is_left(desk, other, order):
    draft, (first, second) = desk.issue(), ["both", other][::order]
    assert desk.approve(draft, first).report.state == "draft"
    assert "already approved" in refusal(desk.approve, draft, first).reason
    assert not desk.waiting(first) and list(desk.waiting(second)) == [draft]
    assert desk.approve(draft, second).report.state == "released"
    assert desk.verify(desk.fetch(draft)).valid


def test_roles_are_filled_exactly_when_some_order_of_the_people_fills_them():
    chance = random.Random(7)
    for _ in range(500):
        needed = chance.choices("abcd", k=chance.randint(1, 4))
        people = [chance.sample("abcd", chance.randint(1, 3)) for _ in range(chance.randint(0, 5))]
        orders = itertools.permutations(people, len(needed))
        possible = any(all(role in held for role, held in zip(needed, order, strict=True)) for order in orders)
        assert (not unfilled(needed, people)) == possible


def test_a_refused_sign_off_names_its_cause_and_changes_nothing(desk):
    draft = desk.issue("boss")
    desk.approve(draft, "rita")
    desk.edit(approvers=["auditor"])  # The signed manifest's roles count, and not today's.
    for report_id, user, status, cause in [
        (draft, "boss", Status.PERMISSION_DENIED, "someone else must"),
        (draft, "auditor", Status.PERMISSION_DENIED, "needs the roles risk_head, cfo"),
        (draft, "loader", Status.PERMISSION_DENIED, "its approvers (risk_head, cfo)"),
        (draft, "ravi", Status.FAILED_PRECONDITION, "already approved for risk_head. It needs cfo"),
        ("20240101-nope", "cleo", Status.NOT_FOUND, "There is no"),
        ("../x", "cleo", Status.INVALID_ARGUMENT, "report_id"),
    ]:
        refused = refusal(desk.approve, report_id, user)
        assert refused.status is status and cause in refused.reason
    assert "reason" in refusal(desk.reject, draft, "cleo", "  ").reason
    assert refusal(desk.reject, draft, "boss").status is Status.PERMISSION_DENIED
    assert [each.by for each in desk.verify(desk.fetch(draft, "boss")).sign_offs] == ["local:rita"]
    assert desk.state(draft) == "draft" and not desk.listed("loader")


def test_a_rejected_or_replaced_draft_cannot_be_approved_nor_a_released_one_rejected(desk):
    old, february, new = desk.issue(), desk.issue(period="2024-02"), desk.issue(period="2024-01-01..2024-01-31")
    assert new in refusal(desk.approve, old, "rita").reason
    assert list(desk.waiting("rita")) == [february, new]
    desk.approve(new, "rita")
    desk.command("report", "reject", desk.name, new, "--reason", "Medan\x1b[2J is wrong", "--as", "cleo")
    assert "rejected by local:cleo" in refusal(desk.approve, new, "both").reason
    shown = desk.command("report", "verify", desk.fetch(new), status=1)
    assert shown.startswith("REJECTED") and "Medan\\x1b[2J is wrong" in shown
    desk.approve(february, "rita", "cleo")
    assert "released" in refusal(desk.reject, february, "both").reason
    assert [desk.state(each) for each in (old, february, new)] == ["replaced", "released", "rejected"]
    assert [who for who, _ in desk.events("report_rejected")] == ["local:cleo"]


def test_a_decimal_written_another_way_is_the_same_parameter(desk):
    desk.edit(sql="FROM loans WHERE balance > $least", parameters={"least": {"type": "decimal"}})
    old, other, _ = desk.issue(least="1.50"), desk.issue(least="15"), desk.issue(least="1.5")
    assert (desk.state(old), desk.state(other)) == ("replaced", "draft")


def test_approvals_that_are_stripped_swapped_duplicated_or_edited_do_not_verify(desk):
    first, second = desk.issue(), desk.issue(period="2024-02")
    desk.approve(first, "both", "rita")
    desk.approve(second, "both", "rita")
    other = desk.fetch(second) / "approvals"

    def copy(source, target):
        for ending in (".json", ".json.sig"):
            shutil.copy(f"{source}{ending}", f"{target}{ending}")

    for tamper in (
        shutil.rmtree,
        lambda at: [path.unlink() for path in at.glob("2.*")],
        lambda at: (at / "2.json.sig").unlink(),
        lambda at: (at / "2.json").unlink(),
        lambda at: copy(other / "2", at / "2"),
        lambda at: copy(at / "1", at / "2"),
        lambda at: copy(at / "1", at / "3"),
        lambda at: copy(at.parent / "manifest", at / "2"),
        lambda at: (at / "2.json").write_text((at / "2.json").read_text().replace("rita", "cleo")),
        lambda at: (at / "result.csv").write_text("1"),
    ):
        folder = desk.fetch(first)
        assert desk.verify(folder).valid
        tamper(folder / "approvals")
        assert not desk.verify(folder).valid


def test_an_approver_is_told_of_data_that_has_moved_and_the_record_says_so(desk):
    draft = desk.issue()
    assert desk.waiting("rita")[draft].moved == () == desk.approve(draft, "rita").sign_off.moved
    desk.load(Bandung="100.10", Medan="201.00")
    assert desk.waiting("cleo")[draft].moved == ("warehouse.main.loans",)
    told = desk.command("report", "approve", desk.name, draft, "--as", "cleo")
    assert "has moved since this draft was issued: warehouse.main.loans" in told
    assert [each.moved for each in desk.verify(desk.fetch(draft)).sign_offs] == [(), ("warehouse.main.loans",)]


def test_an_approval_and_a_rejection_at_once_never_both_hold(desk):
    for month in range(1, 6):
        draft = desk.issue(period=f"2024-0{month}")
        desk.approve(draft, "rita")
        with ThreadPoolExecutor() as pool:
            calls = [pool.submit(desk.approve, draft, "cleo"), pool.submit(desk.reject, draft, "both")]
        assert [isinstance(call.exception(), Refused) for call in calls].count(True) == 1


def test_restating_an_approved_report_takes_a_reason_and_names_it(desk):
    first = desk.issue()
    desk.approve(first, "rita", "cleo")
    assert "--reason" in refusal(desk.issue).reason and list(desk.listed()) == [first]
    quarter = desk.issue(period="2024-Q1")
    assert desk.listed()[quarter]["supersedes"] is None
    ((second, *_),) = rows(desk.by("reporter"), f"CALL karhutla_report_run('{desk.name}', _reason := 'Late file')")
    assert desk.listed()[first]["superseded_by"] is None
    desk.approve(second, "rita", "cleo")
    listed = desk.listed()
    assert (listed[first]["superseded_by"], listed[second]["supersedes"]) == (second, first)
    manifest = json.loads((desk.fetch(second) / "manifest.json").read_text())
    assert (manifest["supersedes"], manifest["reason"]) == (first, "Late file")


def test_with_no_approvers_a_report_is_released_at_once_and_restated_with_no_reason(desk):
    first, second = desk.edit(approvers=[]).issue(), desk.issue()
    assert desk.listed()[second]["supersedes"] == first and desk.verify(desk.fetch(second)).valid
    assert "has no approvers" in refusal(desk.approve, second, "auditor").reason


def test_a_key_that_is_not_a_column_is_refused(desk):
    assert "key names 'brnch'" in refusal(desk.edit(key=["brnch"]).issue).reason


def test_run_and_a_checkpoint_call_a_draft_a_draft(desk):
    checkpoint = {"validations": [{"table": "warehouse.main.loans"}], "reports": [desk.name]}
    desk.served.write_files({"config/checkpoints/close.yaml": checkpoint})
    for words in (["run", desk.name], ["checkpoint", "run", "close"]):
        shown = desk.command(*words)
        assert f"draft    {desk.name}" in shown and "signed" not in shown and "released" not in shown
    shutil.rmtree(desk.root / "config/checkpoints")


def test_a_draft_whose_rejection_was_removed_from_the_archive_cannot_be_approved(warehouse):
    desk = Desk(warehouse(FILES)).declare()
    draft = desk.issue()
    desk.reject(draft, "cleo")
    desk.served.stop()
    shutil.rmtree(desk.root / ".karhutla/archive/signoffs")
    desk.served.start()
    assert "archive verify" in refusal(desk.approve, draft, "rita").reason
    assert "signoffs/" in inspect_archive(desk.served.project).problems[0]
    assert desk.approve(desk.issue(), "rita", "cleo").report.state == "released"


def test_an_unattended_run_undoes_no_approval_and_fails_only_once_approved_figures_change(desk):
    def run():
        with Client(desk.root) as client:
            return issue_report(client, desk.name, {"period": "2024-02"})

    desk.load(Bandung="100.10", Medan="200.00")
    draft = run().report.report_id
    desk.approve(draft, "rita")
    desk.load(Medan="200.00", Bandung="100.10")
    assert (run().new, run().report.awaiting) == (False, ("cfo",))
    desk.load(Bandung="100.10", Medan="200.01")
    second = run()
    assert second.new and desk.state(draft) == "replaced"
    desk.edit(approvers=["cfo"])
    third = run()
    assert third.new and desk.state(second.report.report_id) == "replaced"
    desk.approve(third.report.report_id, "cleo")
    assert (run().report.report_id, run().report.state) == (third.report.report_id, "released")
    desk.load(Bandung="100.10", Medan="200.00")
    assert "To restate it" in refusal(run).reason
    restated = desk.issue(reason="Medan was right at first", period="2024-02")
    assert run().report.report_id == restated and len(desk.listed()) == 4


def test_at_a_terminal_an_approver_hears_that_the_data_has_moved_before_signing(desk):
    draft = desk.issue()
    desk.load(Bandung="100.10", Medan="200.00")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    command = [sys.executable, "-m", "karhutla_dq", "report", "approve", desk.name, draft, "--as", "rita"]
    done = subprocess.run(command, cwd=desk.root, stdin=terminal, capture_output=True, text=True)
    os.close(keyboard), os.close(terminal)
    assert done.returncode and "has moved" in done.stderr and not desk.events("report_approved")
