"""Issuing, fetching and verifying reports."""

import hashlib
import json
import shutil

import pyarrow.parquet as pq
import pytest

from karhutla_dq.client.reports import fetch_report, list_reports, verify_report
from karhutla_dq.errors import DataError
from karhutla_dq.protocol.keys import Keys
from karhutla_dq_tests.projects import run_command
from karhutla_dq_tests.warehouse.bank import ACCOUNTS, NIK, TOTALS, every_byte, refusal


@pytest.fixture
def issued(bank, tmp_path):
    """A copy of a report's folder, and the keys to trust."""
    bank.publish()
    folder = shutil.copytree(bank.archive / bank.run()["location"], tmp_path / "report")
    return folder, Keys(bank.root / ".karhutla").trusted()


def test_a_report_holds_its_rows_and_its_evidence(bank):
    bank.report(asserts=[{"name": "some", "sql": "SELECT count(*) > 0 FROM accounts"}])
    receipt, row = bank.publish(), bank.run()
    folder, manifest = bank.archive / row["location"], bank.manifest(row)
    assert row == {
        "report_id": manifest["report_id"],
        "name": "totals",
        "snapshot_id": receipt["snapshot_id"],
        "rows": 2,
        "location": f"reports/totals/{manifest['report_id']}/",
        "result_sha256": hashlib.sha256((folder / "result.parquet").read_bytes()).hexdigest(),
        "manifest_sha256": hashlib.sha256((folder / "manifest.json").read_bytes()).hexdigest(),
    }
    assert pq.read_table(folder / "result.parquet").to_pydict() == {"branch": ["north", "south"], "total": [30, 30]}
    assert (manifest["run_by"], manifest["snapshots"]) == ("local:reporter", {ACCOUNTS: receipt["snapshot_id"]})
    assert manifest["sql_sha256"] == hashlib.sha256(TOTALS["sql"].encode()).hexdigest()
    assert manifest["gate"] == {"enabled": True, "dq_max_age_seconds": 26 * 3600}
    assert [check["name"] for check in manifest["asserts"]] == ["some"]
    suite_file = f"suites/{ACCOUNTS}.json"
    assert (folder / suite_file).read_bytes() == (bank.root / suite_file).read_bytes()
    assert json.loads((folder / "validations.json").read_text())[0]["results"] == receipt["results"]


def test_a_report_sees_what_its_issuer_sees(bank):
    bank.report(sql="SELECT nik FROM accounts")
    bank.publish()
    assert NIK.encode() not in every_byte(bank.archive / bank.run()["location"])
    assert "row_filter" in refusal(bank.run, "northerner").reason
    bank.report(sql="SELECT nik FROM accounts", allow_row_filters=True)
    assert bank.run("northerner")["rows"] == 2


def test_only_the_reports_roles_may_run_it(bank):
    bank.publish()
    assert refusal(bank.run, "loader").status == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        ("SELECT count(*) = 0 FROM accounts", "is false"),
        ("SELECT NULL::BOOLEAN", "is NULL"),
        ("SELECT true WHERE false", "no row"),
        ("SELECT true FROM accounts", "several rows"),
        ("SELECT 1", "BOOLEAN"),
        ("SELECT true, true", "one BOOLEAN"),
    ],
)
def test_an_assert_must_give_exactly_one_true(bank, sql, why):
    bank.report(asserts=[{"name": "first", "sql": sql}, {"name": "second", "sql": "SELECT false"}])
    bank.publish()
    refused = refusal(bank.run)
    assert refused.status == "FAILED_PRECONDITION" and why in refused.reason and "'second'" in refused.reason


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT CASE WHEN range > 900000 THEN branch::INTEGER END AS n FROM range(1000000), accounts",
        "SELECT id, id FROM accounts",
        "SELECT INTERVAL 1 DAY AS wait FROM accounts",
        "DELETE FROM accounts",
        "SELECT * FROM accounts WHERE id = ?",
    ],
)
def test_a_query_that_fails_leaves_no_report(bank, sql):
    bank.report(sql=sql)
    bank.publish()
    before = sorted(bank.archive.glob("reports/*/*"))
    assert refusal(bank.run).status in ("INVALID_ARGUMENT", "PERMISSION_DENIED", "FAILED_PRECONDITION")
    assert sorted(bank.archive.glob("reports/*/*")) == before
    assert not list(bank.root.glob(".karhutla/drafts/*"))


def test_an_empty_and_a_large_report_are_fetched_whole(bank, tmp_path):
    bank.publish()
    for count in (0, 1_200_000):
        bank.report(sql=f"SELECT hash(range, id) AS a, md5(range::TEXT) AS b FROM range({count // 3}), accounts")
        row = bank.run()
        folder = fetch_report(bank["reporter"], "totals", row["report_id"], tmp_path / str(count))
        assert verify_report(folder, Keys(bank.root / ".karhutla").trusted()).valid
        assert pq.read_metadata(folder / "result.parquet").num_rows == row["rows"] == count
    assert pq.read_metadata(folder / "result.parquet").num_row_groups > 1


def test_only_its_issuer_and_an_auditor_may_list_or_fetch_it(bank, tmp_path):
    bank.publish()
    report_id = bank.run()["report_id"]
    assert list_reports(bank["auditor"], limit=1)[0]["report_id"] == report_id
    assert list_reports(bank["colleague"]) == []
    assert refusal(fetch_report, bank["colleague"], "totals", report_id, tmp_path / "a").status == "PERMISSION_DENIED"
    fetch_report(bank["auditor"], "totals", report_id, tmp_path / "a")
    with pytest.raises(DataError, match="not empty"):
        fetch_report(bank["auditor"], "totals", report_id, tmp_path / "a")
    for wrong in ({"file": "../../../../keys/signing.pem"}, {"report_id": ".."}, {"name": "../dq"}, {"report_id": "x"}):
        body = {"name": "totals", "report_id": report_id} | wrong
        assert refusal(bank["reporter"].action, "dq_report_fetch", body).status in ("NOT_FOUND", "INVALID_ARGUMENT")


def test_any_changed_missing_or_extra_byte_fails_verification(issued):
    folder, keys = issued
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        sound = path.read_bytes()
        places = {*range(0, len(sound), 1 if path.suffix == ".sig" else 37), len(sound) - 1}
        flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in places]
        for content in [*flipped, sound + b"\n", sound[:-1], b""]:
            path.write_bytes(content)
            assert not verify_report(folder, keys).valid, path
        path.unlink()
        assert verify_report(folder, keys).problems == [f"{path.relative_to(folder)} is missing"]
        path.write_bytes(sound)
    assert verify_report(folder, keys).valid
    (folder / "suites" / ".extra").touch()
    assert verify_report(folder, keys).problems == ["'suites/.extra' is not part of the report"]


def test_a_report_signed_again_with_another_key_is_not_trusted(issued, tmp_path):
    folder, keys = issued
    other = Keys(tmp_path / "other")
    (folder / "manifest.json.sig").write_bytes(other.signer().sign((folder / "manifest.json").read_bytes()))
    assert verify_report(folder, other.trusted()).valid
    found = verify_report(folder, keys)
    assert (found.valid, found.manifest, found.validations) == (False, {}, [])


def test_the_commands_issue_list_fetch_and_verify_across_a_key_change(bank, tmp_path):
    def command(*arguments, cwd=bank.root, status=0):
        done = run_command(*arguments, cwd=cwd)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + (done.stderr if status == 2 else "")

    bank.publish()
    old = command("report", "run", "totals").splitlines()[1]
    (tmp_path / "old.pem").write_text(command("archive", "key"))
    command("archive", "rotate-key")
    new = bank.run()
    assert new["report_id"] in command("report", "list").splitlines()[0]
    command("report", "fetch", "totals", "--into", tmp_path / "new")
    command("report", "verify", tmp_path / "new")
    shown = command("report", "verify", old)
    assert all(fact in shown for fact in ("local:reporter", "local:verifier", ACCOUNTS, "balance_between", "UTC"))
    assert command("report", "verify", old, "--key", "old.pem", cwd=tmp_path) == shown
    assert "not trusted" in command("report", "verify", "new", "--key", "old.pem", cwd=tmp_path, status=1)
    assert "--key" in command("report", "verify", "new", cwd=tmp_path, status=2)
    assert "public key" in command("report", "verify", "new", "--key", "new/report.sql", cwd=tmp_path, status=2)
    assert "intact" in command("archive", "verify")
