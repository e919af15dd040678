"""Verdicts and history where columns are tagged, and what else stands between a table and a report."""

import json

import pytest

from karhutla_dq.client.client import Client
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.bank import (
    ACCOUNTS,
    BRANCHES,
    FILES,
    HAS_ID,
    MODEST,
    POLICY,
    READS,
    Bank,
    result_of,
)

CLASSIFICATION = FILES["config/classification.yaml"]


def query(sql):
    return rule("unexpected_rows_expectation", unexpected_rows_query=sql)


def validate(bank, user, table=ACCOUNTS):
    return Client(bank.root).validate(table, connection=bank[user]).published[0].receipt.model_dump()["results"]


def tagging(column, mask="redact"):
    tags, columns = CLASSIFICATION["tags"] | {"late": {"mask": mask}}, CLASSIFICATION["columns"] | {column: "late"}
    return {"config/classification.yaml": {"tags": tags, "columns": columns}}


@pytest.mark.parametrize(
    ("checked", "error"),
    [
        (query("SELECT * FROM {batch} WHERE balance < 0"), None),
        (query("FROM {batch} ANTI JOIN branches ON code = branch"), None),
        (query("SELECT * FROM {batch} WHERE nik LIKE '3174%'"), "masked_column"),
        (query("FROM {batch} a JOIN accounts b ON a.id = b.id WHERE b.nik LIKE '3174%'"), "masked_column"),
        (rule("column_values_to_be_of_type", column="nik", type_="VARCHAR"), "masked_column"),
    ],
)
def test_a_masked_runner_can_pass_only_what_reads_no_masked_column(bank, checked, error):
    bank.suite(checked)
    validate(bank, "verifier", BRANCHES)
    assert [entry["error"] for entry in validate(bank, "masked")] == [error]
    assert bank.reasons() == (["failed_critical"] if error else [])


@pytest.mark.parametrize("mask", ["partial", "hash_hmac", "redact"])
def test_nan_is_missing_under_a_mask_too(bank, mask):
    bank.write("CREATE OR REPLACE TABLE accounts AS SELECT *, if(id = 1, 'NaN', '1')::DOUBLE AS rate FROM accounts")
    bank.edit(tagging(f"{ACCOUNTS}.rate", mask))
    bank.suite(rule("column_values_to_not_be_null", column="rate"))
    (entry,) = validate(bank, "masked")
    assert (entry["success"], entry["error"], entry["result"]["unexpected_count"]) == (False, None, 1)


def test_with_no_policy_the_verifier_can_run_every_suite(warehouse):
    hashed = {"mask": "hash_hmac"}
    columns = {"warehouse.main.people.nik": "a", "warehouse.main.people.mail": "b", "warehouse.main.blocked.nik": "a"}
    rules = rule("column_values_to_be_unique", column="key"), query("FROM {batch}, barred WHERE x = 'N1'")
    files = {
        "config/classification.yaml": {"tags": {"a": hashed, "b": hashed}, "columns": columns},
        "suites/warehouse.main.keys.json": suite(rules[0]),
        "suites/warehouse.main.people.json": suite(rules[1]),
    }
    bank = Bank(warehouse(files))
    bank.write("""CREATE TABLE people AS SELECT 'N' || range AS nik, 'm' AS mail FROM range(3);
        CREATE TABLE keys AS SELECT nik || mail AS key FROM people;
        CREATE TABLE blocked AS SELECT 'N1' AS nik; CREATE VIEW barred AS SELECT nik AS x FROM blocked""")
    found = [validate(bank, "verifier", f"warehouse.main.{table}")[0] for table in ("keys", "people")]
    assert [(entry["success"], entry["error"]) for entry in found] == [(True, None), (False, None)]


@pytest.mark.parametrize("renamed", [False, True])
def test_tagging_a_column_later_hides_what_the_history_observed_of_it(new_bank, renamed):
    bank = new_bank()
    bank.suite(
        HAS_ID, MODEST | {"meta": {"severity": "warning", "name": 'x", "observed_value": 1'}} if renamed else MODEST
    )
    validate(bank, "verifier")
    bank.suite(rule("column_max_to_be_between", column="id", max_value=9), name="other")
    validate(bank, "verifier")

    def observed():
        rows = bank.rows("SELECT results FROM karhutla_dq_ledger() ORDER BY validated_at")
        assert [row["results"] for row in bank.history()] == [row["results"] for row in rows]
        return [json.loads(row["results"])[-1]["result"].get("observed_value") for row in rows]

    assert observed() == [30, 3]
    if renamed:
        bank.write("ALTER TABLE accounts RENAME balance TO amount")
    bank.edit(tagging(f"{ACCOUNTS}.{'amount' if renamed else 'balance'}"))
    assert observed() == [None, 3]
    assert not bank.rows("""FROM karhutla_dq_results() WHERE results LIKE '%": 30%'""")


def test_a_new_report_cites_an_old_validation_without_what_is_now_tagged(bank):
    bank.publish()
    bank.edit(tagging(f"{ACCOUNTS}.balance"))
    bank.report(sql="SELECT count(*) FROM accounts")
    assert "observed_value" not in (bank.archive / bank.run()["location"] / "validations.json").read_text()


def test_a_table_that_the_callers_row_filter_reads_is_behind_the_report(bank):
    north = {"catalogs": READS, "row_filters": {ACCOUNTS: "branch IN (SELECT code FROM branches)"}}
    bank.edit({"config/policy.yaml": POLICY | {"roles": POLICY["roles"] | {"north": north}}})
    bank.report(allow_row_filters=True)
    bank.publish()
    bank.publish(table=BRANCHES)
    assert set(bank.manifest(bank.run("northerner"))["snapshots"]) == {ACCOUNTS, BRANCHES}
    bank.write("DELETE FROM branches WHERE code = 'south'")
    assert (bank.reasons("northerner"), bank.reasons()) == (["data_changed"], [])


def test_redefining_a_view_that_a_report_reads_closes_the_gate_until_the_next_validation(bank):
    define = "CREATE OR REPLACE VIEW inner_view AS SELECT branch, balance * {} AS balance FROM accounts"
    bank.write(define.format(1) + "; CREATE OR REPLACE VIEW outer_view AS FROM inner_view")
    bank.report(sql="SELECT sum(balance) AS total FROM outer_view")
    validate(bank, "verifier")
    bank.write(define.format(1))
    assert bank.reasons() == []
    bank.write("DROP VIEW inner_view;" + define.format(1000))
    assert bank.reasons() == ["data_changed"] and "inner_view was redefined" in bank.problems()[0]["message"]
    assert ACCOUNTS in [each["table"] for each in bank["verifier"].action("dq_tables_due", {})["tables"]]
    validate(bank, "verifier")
    assert bank.reasons() == []


def test_a_view_cannot_take_the_place_of_a_table_that_has_a_suite(new_bank):
    bank = new_bank()
    bank.write("DROP TABLE accounts; CREATE VIEW accounts AS SELECT code AS branch, -1 AS balance FROM branches")
    bank.publish(result_of(rule("column_values_to_not_be_null", column="code")), table=BRANCHES)
    assert bank.reasons() == ["not_validated"] and "is a view" in bank.problems()[0]["message"]


def test_redefining_a_view_of_typed_in_values_closes_the_gate_too(bank):
    define = "CREATE OR REPLACE VIEW rates AS SELECT {} AS rate"
    bank.write(define.format(1))
    bank.report(sql="SELECT sum(balance * rate) AS total FROM accounts, rates")
    validate(bank, "verifier")
    assert bank.reasons() == []
    bank.write(define.format(1000))
    assert bank.reasons() == ["data_changed"]
    assert ACCOUNTS in [each["table"] for each in bank["verifier"].action("dq_tables_due", {})["tables"]]
    validate(bank, "verifier")
    assert bank.reasons() == []


def test_a_view_that_the_callers_row_filter_reads_is_watched_like_the_reports_own(bank):
    north = {"catalogs": READS, "row_filters": {ACCOUNTS: "branch IN (SELECT code FROM mine)"}}
    bank.edit({"config/policy.yaml": POLICY | {"roles": POLICY["roles"] | {"north": north}}})
    bank.report(allow_row_filters=True)
    define = "CREATE OR REPLACE VIEW mine AS FROM branches WHERE code = '{}'"
    bank.write(define.format("north"))
    bank.publish()
    bank.publish(table=BRANCHES)
    assert bank.reasons("northerner") == []
    bank.write(define.format("south"))
    assert (bank.reasons("northerner"), bank.reasons()) == (["data_changed"], [])


@pytest.mark.parametrize("late", [False, True])
def test_the_days_of_a_masked_column_are_not_in_the_history(new_bank, late):
    partition = {"column": "born", "by": "day", "start": "1980-01-01"}
    bank = new_bank({"config/tables.yaml": {"tables": {ACCOUNTS: {"partition": partition}}}})
    bank.write("CREATE OR REPLACE TABLE accounts AS SELECT *, DATE '1980-02-03' + id AS born FROM accounts")
    tagged = tagging(f"{ACCOUNTS}.born")
    tagged["config/classification.yaml"]["columns"][f"{ACCOUNTS}.born"] = "pii.nik"
    bank.edit({} if late else tagged)
    bank.publish(result_of(HAS_ID, rows=1), batch="1980-02-04")
    bank.edit(tagged)

    def days(user):
        labels = bank.rows("SELECT batch FROM karhutla_dq_ledger() WHERE batch LIKE '1980%'", user)
        dates = bank.rows("SELECT CAST(event_date AS VARCHAR) AS batch FROM dq_expectations_summary", user)
        return [row["batch"] for row in labels + dates]

    assert (days("verifier"), days("reporter")) == (["1980-02-04"] * 2, [])
