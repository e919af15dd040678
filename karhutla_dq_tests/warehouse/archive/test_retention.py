"""`compact` and `prune`."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from karhutla_dq.client.reports import list_reports
from karhutla_dq.errors import KarhutlaError, Refused
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq.warehouse.core.archive.store import LocalArchive
from karhutla_dq.warehouse.server.retention import compact, prune
from karhutla_dq_tests.projects import rule, run_command, suite, write_files
from karhutla_dq_tests.warehouse.bank import ACCOUNT_RULES, ACCOUNTS, BRANCHES, IN_CREDIT, every_byte, result_of
from karhutla_dq_tests.warehouse.reports import desk as desks

ERASED = "Wulandari Kusumaningrum"


def problems(bank):
    return inspect_archive(bank.warehouse.project).problems


def prune_all(bank, **options):
    bank.warehouse.stop()
    return prune(bank.warehouse.project, datetime.now(UTC), **{"dry_run": False} | options)


def issue_runs(bank, count):
    runs = []
    for _ in range(count):
        bank.touch()
        bank.publish()
        runs.append(bank.run())
    return runs


def test_compact_returns_space_and_erases_a_deleted_value_and_the_verdicts_stay(new_bank):
    bank = new_bank()
    name = f"if(range % 100_000 = 7, '{ERASED}', 'other')"
    bank.write(f"CREATE TABLE people AS SELECT range AS id, {name} AS name FROM range(300_000)")
    bank.write(f"CREATE TABLE few AS FROM (VALUES ('{ERASED}'), ('other')) t(name)")
    bank.write("CREATE TABLE dropped AS SELECT hash(range) FROM range(600_000)")
    bank.restart()
    bank.write("DELETE FROM people WHERE name <> 'other'; UPDATE few SET name = 'other'; DROP TABLE dropped")
    bank.publish()
    snapshot_id, project = bank.run()["snapshot_id"], bank.warehouse.project
    with pytest.raises(KarhutlaError, match="Stop it"):
        compact(project)
    bank.warehouse.kill()
    write_files(project.state, {"metrics/old": ERASED, "spill/old": ERASED})
    assert ERASED[:8].encode() in (project.state / "warehouse.duckdb").read_bytes()
    before, after = compact(project)
    assert after < before / 2 and ERASED[:8].encode() not in every_byte(project.state)
    bank.restart()
    assert bank.run()["snapshot_id"] == snapshot_id and problems(bank) == []
    assert bank.rows("SELECT count(*) AS n FROM people") == [{"n": 299_997}]
    assert "may have been changed" not in bank.warehouse.log.read_text()


def test_prune_leaves_an_archive_that_verifies_and_still_shows_any_other_removal(new_bank, tmp_path):
    bank = new_bank()
    issue_runs(bank, 2)
    bank.restart()
    *_, newest = issue_runs(bank, 2)
    counted = prune_all(bank, dry_run=True).removed
    assert not prune(bank.warehouse.project, datetime.now(UTC) - timedelta(hours=1), dry_run=False).removed
    assert len(list(bank.archive.glob("reports/*/*"))) == 4
    assert prune_all(bank).removed == counted == {"report": 3, "record": 3, "audit batch": 1}
    assert problems(bank) == [] and len(list(bank.archive.glob("reports/*/*"))) == 1
    bank.restart()
    assert [each["report_id"] for each in list_reports(bank["reporter"])] == [newest["report_id"]]
    assert len(bank.history()) == 1 and bank.reasons() == []
    issue_runs(bank, 1)

    assert run_command("backup", tmp_path / "backup", cwd=bank.root).returncode == 0
    (tmp_path / "clone").mkdir()
    assert run_command("restore", tmp_path / "backup", "--project", tmp_path / "clone", cwd=tmp_path).returncode == 0
    assert run_command("archive", "verify", cwd=tmp_path / "clone").returncode == 0

    bank.warehouse.stop()
    for victim in (
        min(bank.archive.glob("dq/*/*")),
        *bank.archive.glob("pruned/*/*"),
        bank.archive / newest["location"],
    ):
        shutil.move(victim, tmp_path / "aside")
        assert problems(bank), victim
        with pytest.raises(Refused, match="Nothing was pruned"):
            prune_all(bank)
        shutil.move(tmp_path / "aside", victim)
    assert prune_all(bank).removed["report"] == 2 and problems(bank) == []


def test_a_prune_that_was_interrupted_breaks_nothing_and_the_next_finishes_it(new_bank, monkeypatch):
    bank = new_bank()
    issue_runs(bank, 4)
    for count in (1, 3):
        removed, real = [], LocalArchive.remove

        def remove(archive, key, removed=removed, real=real, count=count):
            if len(removed) == count:
                raise KeyboardInterrupt
            removed.append(real(archive, key))

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(LocalArchive, "remove", remove)
            prune_all(bank)
        assert problems(bank) == []
    bank.restart()
    assert len(list_reports(bank["reporter"])) == 1
    prune_all(bank)
    assert len(list(bank.archive.glob("reports/*/*"))) == len(list(bank.archive.glob("dq/*/*"))) == 1


def test_a_failure_outlasts_a_prune(new_bank):
    bank = new_bank()
    bank.publish()
    bank.publish(result_of(*ACCOUNT_RULES, failing=[IN_CREDIT]), table=ACCOUNTS)
    bank.publish(table=BRANCHES)
    prune_all(bank)
    bank.restart()
    assert bank.reasons() == ["failed_critical"]


def test_sign_offs_go_with_their_report_and_a_kept_report_keeps_its_own_and_what_it_restated(warehouse):
    desk = desks.Desk(warehouse(desks.FILES)).declare()
    runs = []
    for period, reason in (("2024-01", None), ("2024-02", None), ("2024-02", "Medan was wrong")):
        desk.load(Medan=str(len(runs)))
        runs.append(desk.issue(period=period, reason=reason))
        desk.approve(runs[-1], "rita", "cleo")
    states = {run: desk.state(run) for run in runs[1:]}
    desk.served.stop()
    prune(desk.served.project, datetime.now(UTC) + timedelta(days=1), dry_run=False)
    assert len(list(desk.root.glob(".karhutla/archive/signoffs/*/*"))) == 4
    assert inspect_archive(desk.served.project).problems == []
    desk.served.restart()
    assert {run: about["state"] for run, about in desk.listed().items()} == states
    assert desk.verify(desk.fetch(runs[-1])).valid


def test_a_period_whose_approved_report_was_pruned_is_restated_only_with_a_reason(warehouse):
    desk = desks.Desk(warehouse(desks.FILES)).declare(approvers=["cfo"])
    desk.approve(approved := desk.issue(period="2024-01"), "cleo")
    desk.reject(desk.issue(period="2024-02"), "cleo")
    desk.approve(newest := desk.issue(period="2024-03"), "cleo")
    desk.served.stop()
    prune(desk.served.project, datetime.now(UTC) + timedelta(days=1), dry_run=False)
    desk.served.restart()
    assert list(desk.listed()) == [newest]
    with pytest.raises(Refused, match=f"was approved for 2024-01, as {approved}"):
        desk.issue(period="2024-01")
    restated, never_released = desk.issue(period="2024-01", reason="Medan was wrong"), desk.issue(period="2024-02")
    assert [desk.listed()[each]["supersedes"] for each in (restated, never_released)] == [approved, None]
    desk.approve(restated, "cleo")
    assert desk.verify(desk.fetch(restated)).valid and inspect_archive(desk.served.project).problems == []


def test_object_lock_keeps_what_it_locks_and_the_rest_is_pruned(new_bank, s3):
    client, settings = s3
    bank = new_bank({"config/archive.yaml": {"s3": settings}})
    (locked,) = issue_runs(bank, 1)
    bank.edit({"config/archive.yaml": {"s3": settings | {"lock": None}}})
    bank.restart()
    gone, newest = issue_runs(bank, 2)
    done = prune_all(bank)
    assert done.locked[locked["location"]] > datetime.now(UTC) and done.removed == {"report": 1, "record": 1}
    assert "Versions" not in client.list_object_versions(Bucket=settings["bucket"], Prefix=f"bank/{gone['location']}")
    assert problems(bank) == []
    bank.restart()
    assert [each["report_id"] for each in list_reports(bank["reporter"])] == [newest["report_id"], locked["report_id"]]


def test_the_command_keeps_what_a_month_end_copy_rests_on_and_removes_old_runs(tmp_path):
    has_id = suite(rule("column_values_to_not_be_null", column="id"))
    tables = {
        "warehouse.main.loans": {"file": "loans.csv"},
        "warehouse.main.mart": {"sql": "FROM loans"},
        "warehouse.main.january": {"sql": "FROM mart", "as_built": True},
    }
    files = {
        "config/tables.yaml": {"tables": tables},
        "config/reports.yaml": {"reports": {"r": {"sql": "FROM january"}}},
    }
    write_files(tmp_path, files | {f"suites/{table}.json": has_id for table in tables})

    def succeeds(*arguments):
        done = run_command(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    for number, names in enumerate([["january"], ["mart"], ["mart"]]):
        write_files(tmp_path, {"loans.csv": f"id\n{number}\n"})
        succeeds("run", *names)
    said = succeeds("prune", "--older-than", "0")
    assert "ledger objects: 2," in said and "origins: 1," in said and "Dagster runs: 1." in said
    succeeds("compact")
    succeeds("report", "run", "r")
    succeeds("archive", "verify")
