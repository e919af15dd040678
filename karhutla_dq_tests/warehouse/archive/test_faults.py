"""What survives a restart, a kill, a failing archive, tampering, and a backup."""

import json
import random
import resource
import shutil
import threading
import time
from contextlib import suppress

import pytest

from karhutla_dq.client.reports import fetch_report, list_reports, verify_report
from karhutla_dq.errors import KarhutlaError
from karhutla_dq.protocol.keys import Keys
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq_tests.projects import run_command, write_files
from karhutla_dq_tests.warehouse.bank import (
    ACCOUNT_RULES,
    ACCOUNTS,
    BRANCHES,
    FILES,
    HAS_CODE,
    HAS_ID,
    IN_CREDIT,
    Bank,
    every_byte,
    refusal,
    result_of,
)


def problems(bank):
    return inspect_archive(bank.warehouse.project).problems


def test_history_reports_and_the_gate_survive_a_restart_a_kill_and_the_loss_of_the_index(new_bank, store, tmp_path):
    bank = new_bank(store.files)
    bank.publish()
    bank.publish(result_of(HAS_CODE, failing=[HAS_CODE]), table=BRANCHES)
    report_id, history = bank.run()["report_id"], bank.history()
    for lose_index in (False, False, True):
        bank.warehouse.stop() if lose_index else bank.warehouse.kill()
        if lose_index:
            shutil.rmtree(bank.root / ".karhutla" / "index")
        bank.restart()
        assert (bank.history(), bank.problems()) == (history, [])
        assert not bank["reporter"].action("dq_gate", {"tables": [BRANCHES]})["open"]
    fetched = fetch_report(bank["reporter"], "totals", report_id, tmp_path / "fetched")
    assert verify_report(fetched, Keys(bank.root / ".karhutla").trusted()).valid
    assert problems(bank) == []


def test_deleting_a_failure_from_the_archive_does_not_reopen_the_gate(new_bank, store):
    bank = new_bank(store.files)
    bank.publish()
    bank.publish(result_of(*ACCOUNT_RULES, failing=[IN_CREDIT]))
    bank.warehouse.stop()
    store.remove(store.all_keys("dq/")[-1])
    shutil.rmtree(bank.root / ".karhutla" / "index")
    bank.restart()
    assert bank.reasons() == ["not_validated"]
    bank.publish()
    assert bank.reasons() == []
    found = run_command("archive", "verify", cwd=bank.root)
    assert found.returncode == 1 and "000000000002.parquet is missing" in found.stdout


def test_archive_verify_finds_each_kind_of_harm(new_bank, store):
    bank = new_bank(store.files)
    receipt, place = bank.publish(), bank.run()["location"]
    bank.warehouse.stop()
    (validation,), (batch,) = store.all_keys("dq/"), store.all_keys("audit/")
    for key, content, expected in [
        (validation, None, f"cites validation {receipt['validation_id']}"),
        (validation, store.read(validation) + b" ", f"{validation} was altered"),
        (batch, None, "audit/ object 000000000001.parquet is missing"),
        (batch, b"", f"{batch} was altered"),
        (place + "result.parquet", b"PAR1", "result.parquet was changed"),
        (place + "manifest.json", None, f"{place} was issued, and is missing"),
    ]:
        sound = store.read(key)
        store.remove(key) if content is None else store.replace(key, content)
        assert expected in "\n".join(problems(bank))
        store.replace(key, sound)
    assert problems(bank) == []
    store.replace(validation + ".forged.parquet", store.read(validation))
    assert problems(bank) == [f"{validation}.forged.parquet was not written by the warehouse"]


def test_the_audit_trail_witnesses_the_ledgers_end_when_the_local_state_is_gone(new_bank):
    bank = new_bank()
    bank.publish()
    bank.warehouse.stop()
    for lost in (bank.archive / "dq", bank.root / ".karhutla" / "heads"):
        shutil.rmtree(lost)
    assert problems(bank) == ["dq/ object 000000000001.parquet is missing"]


def test_no_report_cites_a_validation_that_the_archive_has_lost(new_bank):
    bank = new_bank()
    bank.publish()
    shutil.rmtree(bank.archive / "dq")
    assert "missing from the archive" in refusal(bank.run).reason


def test_an_archive_that_cannot_be_written_is_unavailable_and_nothing_is_lost(new_bank):
    bank = new_bank()
    bank.publish()
    # Permissions do not stop root, so a file stands where each write needs a folder.
    shutil.rmtree(bank.archive / ".staging")
    (bank.archive / ".staging").touch()
    assert [refusal(call).status for call in (bank.publish, bank.run)] == ["UNAVAILABLE"] * 2
    bank.touch(BRANCHES)
    bank.restart()
    assert (len(bank.history()), bank.problems(), list_reports(bank["reporter"])) == (1, [], [])
    (bank.archive / ".staging").unlink()
    bank.publish()
    bank.run()
    bank.restart()
    events = [row["event"] for row in bank.rows("FROM karhutla_audit()", "auditor")]
    assert [events.count(event) for event in ("write", "refused", "dq_published", "report_run")] == [3, 2, 2, 1]
    assert problems(bank) == []


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit a running server's files")
def test_a_disk_that_fills_in_mid_write_leaves_nothing_half_stored(new_bank):
    bank = new_bank()
    bank.publish()
    pid, kind = bank.warehouse.process.pid, resource.RLIMIT_FSIZE
    soft, hard = resource.prlimit(pid, kind)
    for room, sql in ((100, "FROM accounts"), (100_000, "SELECT hash(range, id) AS h FROM range(99999), accounts")):
        bank.report(sql=sql)
        resource.prlimit(pid, kind, (room, hard))
        assert refusal(bank.run).status == "UNAVAILABLE"
        if room == 100:
            assert refusal(bank.publish).status == refusal(bank.rows, "FROM accounts").status == "UNAVAILABLE"
    resource.prlimit(pid, kind, (soft, hard))
    assert (len(bank.history()), list_reports(bank["reporter"])) == (1, [])
    bank.publish()
    assert bank.reasons() == problems(bank) == []


def test_a_refusal_names_the_table_that_was_denied_unless_the_name_is_made_up(new_bank):
    bank = new_bank()
    for sql in ("FROM ACCOUNTS", "FROM a_secret_literal"):
        assert refusal(bank.rows, sql, "auditor").status == "PERMISSION_DENIED"
    trail = bank.rows("SELECT table_name FROM karhutla_audit() WHERE event = 'refused' ORDER BY occurred_at", "auditor")
    assert [row["table_name"] for row in trail] == [ACCOUNTS, None]


def test_the_audit_trail_tells_who_did_what_to_an_auditor_alone(new_bank):
    bank = new_bank()
    bank.rows("FROM accounts WHERE branch = 'a-secret-literal'")
    receipt, row = bank.publish(), bank.run()
    assert refusal(bank.rows, "FROM karhutla_audit()").status == "PERMISSION_DENIED"
    sql = "FROM karhutla_audit() WHERE identity <> 'local:auditor' ORDER BY occurred_at"
    trail = bank.rows(sql, "auditor")
    assert [(each["event"], each["identity"], each["table_name"], each["status"]) for each in trail] == [
        ("write", "local:loader", ACCOUNTS, None),
        ("write", "local:loader", BRANCHES, None),
        ("read", "local:reporter", ACCOUNTS, None),
        ("dq_published", "local:verifier", ACCOUNTS, None),
        ("report_run", "local:reporter", ACCOUNTS, None),
        ("refused", "local:reporter", None, "PERMISSION_DENIED"),
    ]
    assert json.loads(trail[3]["facts"])["validation_id"] == receipt["validation_id"]
    assert json.loads(trail[4]["facts"])["report_id"] == row["report_id"]
    bank.warehouse.kill()
    for _ in range(2):  # from the spool, then from the archive
        bank.restart()
        assert bank.rows(sql, "auditor") == trail
    assert b"a-secret-literal" not in every_byte(bank.archive)


def test_a_kill_at_any_moment_loses_nothing_acknowledged_and_shows_no_partial_report(new_bank):
    bank, chance = new_bank(), random.Random(9)
    published, issued = [bank.publish()["validation_id"]], []

    def repeat(step):
        with suppress(KarhutlaError):
            while True:
                step()

    steps = lambda: published.append(bank.publish()["validation_id"]), lambda: issued.append(bank.run()["report_id"])
    for _ in range(4):
        bank.run()
        threads = [threading.Thread(target=repeat, args=(step,)) for step in steps]
        for thread in threads:
            thread.start()
        time.sleep(chance.uniform(0.1, 0.5))
        bank.warehouse.kill()
        for thread in threads:
            thread.join()
        assert problems(bank) == []
        assert all((folder / "manifest.json").exists() for folder in bank.archive.glob("reports/*/*"))
        bank.restart()
        assert set(published) <= {row["validation_id"] for row in bank.history()}
    assert issued and set(issued) <= {each["report_id"] for each in list_reports(bank["reporter"], limit=10_000)}
    audited = bank.rows("SELECT facts->>'report_id' AS id FROM karhutla_audit()", "auditor")
    assert set(issued) <= {row["id"] for row in audited}


def test_a_backup_of_a_running_warehouse_restores_history_reports_and_the_gate(new_bank, warehouse, store, tmp_path):
    bank = new_bank()
    bank.publish()
    bank.publish(table=BRANCHES)
    bank.touch(BRANCHES)
    bank.run()
    Keys(bank.root / ".karhutla").rotate()

    def state(bank):
        closed = bank["reporter"].action("dq_gate", {"tables": [BRANCHES]})
        return bank.history(), list_reports(bank["reporter"]), bank.problems(), closed, bank.rows("FROM accounts")

    before = state(bank)
    assert run_command("backup", tmp_path / "backup", cwd=bank.root).returncode == 0
    bank.touch()
    restored = warehouse(FILES | store.files)
    restored.stop()
    shutil.rmtree(restored.root / ".karhutla")
    for _ in range(2):  # as after an interruption
        done = run_command("restore", tmp_path / "backup", cwd=restored.root)
        assert done.returncode == 0, done.stderr
    again = Bank(restored.start())
    assert state(again) == before
    assert again.rows("FROM karhutla_audit() WHERE event = 'report_run'", "auditor")
    again.publish()
    assert again.reasons() == problems(again) == []


def test_backup_and_restore_replace_nothing_and_refuse_a_damaged_backup(new_bank, tmp_path):
    bank, backup = new_bank(), tmp_path / "backup"
    bank.publish()

    def error(*arguments, cwd=bank.root):
        done = run_command(*arguments, cwd=cwd)
        assert done.returncode == 2 and "Traceback" not in done.stderr
        return done.stderr

    assert refusal(bank["loader"].action, "dq_backup", {"folder": "0" * 32}).status == "PERMISSION_DENIED"
    assert refusal(bank["loader"].action, "dq_backup", {"folder": str(tmp_path)}).status == "INVALID_ARGUMENT"
    assert run_command("backup", backup, cwd=bank.root).returncode == 0
    assert backup.stat().st_mode & 0o077 == 0
    assert "not empty" in error("backup", backup)
    assert "is running" in error("restore", backup)
    bank.touch()
    bank.warehouse.stop()
    assert "holds a warehouse already" in error("restore", backup)
    fresh = write_files(tmp_path / "fresh", FILES)
    next(backup.glob("archive/dq/*/*")).write_bytes(b"")
    assert "damaged" in error("restore", backup, cwd=fresh)
    assert "not a finished backup" in error("restore", backup / "state", cwd=fresh)
    assert not (fresh / ".karhutla").exists()


def test_a_rule_whose_name_is_not_unicode_cannot_stop_the_ledger(new_bank):
    bank, odd = new_bank(), HAS_ID | {"meta": {"name": "id\ud800"}}
    bank.suite(odd)
    bank.publish(result_of(odd))
    bank.suite(*ACCOUNT_RULES)
    bank.restart()
    bank.publish()
    assert bank.reasons() == []
