"""Doing a report's work again on its kept inputs."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from karhutla_dq import Client
from karhutla_dq.client.reperformance import reperform_report
from karhutla_dq.client.reports import run_report
from karhutla_dq.client.waivers import preview_waiver, waive
from karhutla_dq.protocol.publishing import Publish
from karhutla_dq.protocol.tables import TakeSnapshot
from karhutla_dq.warehouse.reperformance.input_store import InputStore
from karhutla_dq.warehouse.server.retention import prune
from karhutla_dq_tests.projects import rule, run_command, suite, write_files
from karhutla_dq_tests.warehouse.bank import ACCOUNTS, BRANCHES, HAS_ID, IN_CREDIT, NIK, refusal, result_of

MART = "warehouse.main.mart"
HAS_ROWS = suite(rule("table_row_count_to_be_between", min_value=1))


@pytest.fixture
def kept(bank):
    bank.edit({"config/tables.yaml": {"tables": {}}})
    bank.suite(HAS_ID, IN_CREDIT)
    bank.report(keep_inputs="30d")
    return bank


def validate(bank, *tables):
    with Client(bank.root) as client:
        for table in tables or [ACCOUNTS]:
            assert client.validate(table, connection=bank["verifier"])


def build(bank, sql, **more):
    bank.edit({"config/tables.yaml": {"tables": {MART: {"sql": sql, **more}}}})
    bank["loader"].action("dq_build", {"table": MART})
    bank.edit({f"suites/{MART}.json": HAS_ROWS})
    validate(bank, MART)


def again(bank, report_id=None):
    return reperform_report(bank["auditor"], "totals", report_id or bank.run()["report_id"])


def steps(found, outcome):
    return [(step.kind, step.name) for step in found.steps if step.outcome == outcome]


def command(bank, report_id):
    return run_command("report", "reperform", "totals", report_id, "--as", "auditor", cwd=bank.root)


def test_a_report_agrees_after_its_tables_and_files_have_moved_on(kept):
    kept.write("CREATE OR REPLACE VIEW northern AS FROM accounts WHERE branch = 'north'")
    build(kept, "SELECT branch, sum(balance) AS total FROM northern GROUP BY ALL")
    validate(kept)
    kept.report(
        sql="SELECT *, $month AS month, $least AS least, now() AS at, current_date FROM mart WHERE total > $least",
        sheets={"Detail": "FROM northern", "Wide": "PIVOT accounts ON branch USING sum(balance) GROUP BY id"},
        asserts=[{"name": "some", "sql": "SELECT count(*) > $least FROM accounts"}],
        parameters={"month": {"type": "period", "default": "last month"}, "least": {"type": "decimal"}},
        keep_inputs="30d",
    )
    report_id = run_report(kept["reporter"], "totals", {"least": "1.50"}).report_id
    for sql in ("DROP VIEW northern", "DROP TABLE mart", "UPDATE accounts SET balance = -1"):
        kept.write(sql)
    kept.suite(HAS_ID)
    kept.edit({"config/reports.yaml": {"reports": {}}})
    found = again(kept, report_id)
    assert found, found
    assert steps(found, "agrees") == [
        *[("suite", f"{ACCOUNTS} checks"), ("suite", f"{MART} checks")],
        ("build", MART),
        *[("query", "totals"), ("sheet", "Detail"), ("sheet", "Wide"), ("assert", "some")],
    ]
    trail = kept.rows("FROM karhutla_audit() WHERE event = 'report_reperformed'", "auditor")
    assert [row for row in trail if report_id in str(row) and "local:auditor" in str(row) and "agrees" in str(row)]


def test_a_forged_pass_is_caught_and_no_value_is_shown(kept):
    short = rule("column_value_lengths_to_equal", {"name": "short"}, column="nik", value=3)
    numeric = {"type": "unexpected_rows_expectation", "meta": {"name": "numeric"}}
    numeric["kwargs"] = {"unexpected_rows_query": "SELECT * FROM {batch} WHERE CAST(nik AS TINYINT) = 1"}
    kept.suite(HAS_ID, short, numeric)
    forged = result_of(HAS_ID, short, numeric)
    forged["results"][1]["result"] = {"element_count": 3, "unexpected_count": 0}
    kept.publish(forged)
    report_id = kept.run()["report_id"]
    found = again(kept, report_id)
    assert steps(found, "differs") == [("rule", f"{ACCOUNTS} checks short"), ("rule", f"{ACCOUNTS} checks numeric")]
    done = command(kept, report_id)
    assert (done.returncode, "published as passed, and it fails (validated by local:verifier)" in done.stdout) == (
        1,
        True,
    )
    assert NIK[:8] not in done.stdout + done.stderr + found.model_dump_json() + kept.warehouse.log.read_text()


def test_an_understated_failure_is_caught(kept):
    rich = rule("column_values_to_be_between", {"severity": "warning"}, column="balance", min_value=100)
    kept.suite(HAS_ID, rich)
    kept.publish(result_of(HAS_ID, rich, failing=[rich]))
    (step,) = (step for step in again(kept).steps if step.outcome == "differs")
    assert "another number of rows" in step.detail


def test_a_larger_break_that_was_published_as_the_waived_one_is_caught(kept):
    controls = {"books": {"reconcile": {"sum": "balance", "with": {"table": "warehouse.main.ledger", "sum": "amount"}}}}
    kept.edit({"config/tables.yaml": {"tables": {ACCOUNTS: {"controls": controls}}}})
    kept.edit({"suites/warehouse.main.ledger.json": HAS_ROWS})
    kept.write("CREATE OR REPLACE TABLE ledger AS SELECT 61 AS amount")
    validate(kept, "ledger")
    with Client(kept.root) as client:
        seen = client.validate(ACCOUNTS, connection=kept["verifier"]).published[-1].validation.to_json_dict()
    policy = yaml.safe_load((kept.root / "config/policy.yaml").read_text())
    policy["roles"]["approver"] = {"catalogs": {"warehouse": ["read"]}}
    policy["subjects"].append({"match": {"user": "approver"}, "roles": ["approver"]})
    kept.edit({"config/policy.yaml": policy})
    waive(kept["approver"], preview_waiver(kept["approver"], ACCOUNTS, "books"), "Rounding", "1d")
    assert again(kept)
    kept.write("UPDATE ledger SET amount = 9000")
    validate(kept, "ledger")
    snapshot = kept["verifier"].call(TakeSnapshot(table=ACCOUNTS))
    kept["verifier"].call(
        Publish(table=ACCOUNTS, snapshot_id=snapshot.snapshot_id, reads=snapshot.reads, rows=3, result=seen)
    )
    (step,) = (step for step in again(kept).steps if step.outcome == "differs")
    assert "its breaks are not those" in step.detail


def test_the_issuers_masks_and_filters_apply_as_they_were(kept):
    tags = {"tags": {"pii.nik": {"mask": "hash_hmac"}}, "columns": {f"{ACCOUNTS}.nik": "pii.nik"}}
    kept.edit({"config/classification.yaml": tags})
    kept.report(sql="FROM accounts", allow_row_filters=True, keep_inputs="30d")
    validate(kept)
    runs = [kept.run(), kept.run("northerner")]
    assert [run["rows"] for run in runs] == [3, 2]
    kept.edit({"config/classification.yaml": tags | {"tags": {"pii.nik": {"mask": "redact"}}}})
    assert [again(kept, run["report_id"]).outcome for run in runs] == ["agrees", "agrees"]


def test_rules_and_sql_see_the_clock_as_it_was(kept):
    soon = datetime.now(UTC) + timedelta(seconds=4)
    kept.write(f"CREATE OR REPLACE TABLE accounts AS SELECT 1 AS id, '' AS nik, TIMESTAMPTZ '{soon}' AS due")
    late = {
        "type": "unexpected_rows_expectation",
        "kwargs": {"unexpected_rows_query": "FROM {batch} WHERE due < now()"},
    }
    kept.suite(HAS_ID, late, rule("column_values_to_be_between", column="due", min_value={"$PARAMETER": "now()"}))
    validate(kept)
    kept.report(
        sql="SELECT due > current_timestamp AS open, localtimestamp, ago('1 day') FROM accounts", keep_inputs="1d"
    )
    report_id = kept.run()["report_id"]
    time.sleep(max((soon - datetime.now(UTC)).total_seconds(), 0))
    assert (found := again(kept, report_id)), found


def test_splits_keys_and_controls_are_done_again(kept):
    controls = {
        "books": {"reconcile": {"sum": "balance", "with": {"table": "warehouse.main.ledger", "sum": "amount"}}},
        "steady": {"movement": {"sum": "balance", "within": "50%"}},
    }
    config = {
        "quarantine": {"max_rate": 0.5},
        "references": {"known": {"columns": "branch", "table": BRANCHES, "to": "code"}},
    }
    kept.edit({"config/tables.yaml": {"tables": {ACCOUNTS: config | {"controls": controls}}}})
    kept.edit({"suites/warehouse.main.ledger.json": suite(rule("column_values_to_not_be_null", column="amount"))})
    kept.write("CREATE OR REPLACE TABLE ledger AS SELECT 60 AS amount")
    validate(kept, ACCOUNTS, BRANCHES, "ledger")
    kept.write("UPDATE accounts SET balance = CASE id WHEN 1 THEN -5 WHEN 2 THEN 35 ELSE 30 END")
    kept["loader"].action("dq_split", {"table": ACCOUNTS})
    with Client(kept.root) as client:
        assert not client.validate(ACCOUNTS, connection=kept["verifier"])
    validate(kept, f"{ACCOUNTS}_valid")
    kept.report(sql="SELECT sum(balance) AS total FROM accounts_valid", keep_inputs="1d")
    found = again(kept)
    assert found, found
    assert {("split", ACCOUNTS), ("suite", f"{ACCOUNTS} controls")} <= set(steps(found, "agrees"))


def test_the_days_that_a_control_judged_are_judged_again(kept):
    config = {"partition": {"column": "day", "start": "2024-01-01"}}
    config |= {"controls": {"steady": {"movement": {"sum": "balance", "within": 1}, "severity": "warning"}}}
    kept.edit({"config/tables.yaml": {"tables": {ACCOUNTS: config}}})
    kept.report(sql="SELECT sum(balance) FROM accounts", keep_inputs="1d")
    for days in (2, 4):
        rows = "range AS id, '' AS nik, if(range < 2, 9, 90) AS balance, DATE '2024-01-01' + range::INT AS day"
        kept.write(f"CREATE OR REPLACE TABLE accounts AS SELECT {rows} FROM range({days})")
        with Client(kept.root) as client:
            (result,) = client.validate(ACCOUNTS, connection=kept["verifier"]).published[-1].results
    assert not result.success and again(kept)


def test_what_cannot_be_done_again_is_named_and_is_no_pass(kept):
    validate(kept)
    build(kept, "SELECT id, balance FROM accounts", as_built=True)
    kept.touch()
    kept.report(sql="FROM mart", sheets={"Lots": "SELECT random() AS lot FROM mart"}, keep_inputs="1d")
    report_id = kept.run()["report_id"]
    found = again(kept, report_id)
    assert (found.outcome, steps(found, "agrees")) == (
        "not_performed",
        [("suite", f"{MART} checks"), ("query", "totals")],
    )
    assert steps(found, "not_performed") == [("sheet", "Lots"), ("build", MART), ("table", ACCOUNTS)]
    done = command(kept, report_id)
    assert (done.returncode, "INCOMPLETE" in done.stdout) == (2, True)


def test_a_projects_own_rule_is_named_as_not_done(kept):
    module = "import great_expectations.expectations as gxe\nclass ExpectIds(gxe.ExpectColumnValuesToNotBeNull): ...\n"
    write_files(kept.root, {"own.py": module, "config/project.yaml": {"expectation_modules": ["own"]}})
    own = rule("ids", {"name": "own"}, column="id")
    kept.suite(HAS_ID, own)
    kept.publish(result_of(HAS_ID, own))
    assert steps(again(kept), "not_performed") == [("rule", f"{ACCOUNTS} checks own")]


def test_only_an_auditor_may_ask_and_only_of_a_report_with_inputs(kept):
    validate(kept)
    report_id = kept.run()["report_id"]
    assert "role auditor" in refusal(reperform_report, kept["reporter"], "totals", report_id).reason
    assert refusal(again, kept, "nothing").status == "NOT_FOUND"
    assert refusal(again, kept, "../x").status == "INVALID_ARGUMENT"
    kept.report()
    assert "were not kept" in refusal(again, kept).reason


def test_changed_inputs_are_refused(kept):
    validate(kept)
    report_id = kept.run()["report_id"]
    folder = kept.root / ".karhutla" / "inputs"
    assert not [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077]
    (record,) = folder.glob(f"reports/{report_id}*")
    (table,) = json.loads(record.read_text())["tables"]
    (folder / "pieces" / f"{table['pieces'][0]['sha256']}.parquet").write_bytes(b"PAR1")
    assert f"damaged: a piece of {ACCOUNTS}" in refusal(again, kept, report_id).reason
    kept.run()  # It keeps the same snapshot, and so mends the piece.
    assert again(kept, report_id)
    record.write_text(record.read_text().replace("sum(", "max("))
    assert "damaged: their record" in refusal(again, kept, report_id).reason


def test_inputs_go_at_their_term_or_by_prune_and_shared_ones_stay(new_bank):
    bank = new_bank()
    bank.suite(HAS_ID)
    validate(bank)
    ids = []
    for term in ("1s", "1d", "1d"):
        bank.report(keep_inputs=term)
        ids.append(bank.run()["report_id"])
    store = InputStore(bank.root / ".karhutla")
    assert len(list(store.folder.rglob("*.parquet"))) == 1
    time.sleep(2)
    assert "are gone: their term ended" in refusal(again, bank, ids[0]).reason
    assert (store.report_ids(), again(bank, ids[1]).outcome) == (ids[1:], "agrees")
    bank.warehouse.stop()
    assert not prune(bank.warehouse.project, datetime.now(UTC) - timedelta(hours=1), dry_run=False).removed
    assert "kept inputs: 2," in run_command("prune", "--older-than", "1s", cwd=bank.root).stdout
    bank.restart()
    assert [path.name for path in store.folder.rglob("*") if path.is_file()] == ["lock"]
    assert "are gone: the report was pruned" in refusal(again, bank, ids[1]).reason
    done = command(bank, ids[2])  # As the newest, it stays.
    assert (done.returncode, "are gone" in done.stderr) == (2, True)


def test_a_restored_backup_can_be_reperformed(new_bank, warehouse, tmp_path):
    bank = new_bank()
    bank.suite(HAS_ID)
    bank.report(keep_inputs="1d")
    validate(bank)
    report_id = bank.run()["report_id"]
    assert run_command("backup", tmp_path / "backup", "--as", "loader", cwd=bank.root).returncode == 0
    bank.warehouse.stop()
    (bank.root / ".karhutla").rename(tmp_path / "lost")
    assert run_command("restore", tmp_path / "backup", cwd=bank.root).returncode == 0
    bank.warehouse._tokens.clear()
    bank.restart()
    assert again(bank, report_id)
