"""No way to a table's values, or to a report, is off the record."""

import json
from datetime import UTC, datetime

import pytest

from karhutla_dq_tests.warehouse.bank import ACCOUNTS, BRANCHES, refusal

FAILING = "SELECT CAST(branch AS INTEGER) FROM accounts"


def events_of(bank, work):
    started = datetime.now(UTC)
    work()
    since = f"occurred_at >= '{started.isoformat()}' AND identity <> 'local:auditor'"
    return bank.rows(f"FROM karhutla_audit() WHERE {since} ORDER BY occurred_at", "auditor")


@pytest.mark.parametrize(
    ("user", "sql"),
    [
        ("reporter", FAILING),
        ("loader", f"CREATE TABLE copied AS {FAILING}"),
        ("loader", "UPDATE accounts SET id = CAST(branch AS INTEGER)"),
        ("reporter", "CALL karhutla_report_run('totals')"),
    ],
)
def test_a_statement_whose_error_quotes_a_value_is_recorded_with_its_table(bank, user, sql):
    bank.report(sql=FAILING)
    bank.publish()

    def fail():
        assert "north" in refusal(bank.rows, sql, user).reason

    assert [(each["event"], each["table_name"]) for each in events_of(bank, fail)] == [("refused", ACCOUNTS)]


def test_a_table_that_was_allowed_is_not_named_in_the_refusal_of_another(bank):
    (event,) = events_of(bank, lambda: refusal(bank.rows, "FROM accounts, no_such_table"))
    assert (event["status"], event["table_name"]) == ("NOT_FOUND", None)


def test_preparing_is_a_read_only_if_values_become_column_names(bank):
    with bank.warehouse.adbc("reporter") as connection, connection.cursor() as cursor:

        def describe():
            assert cursor.adbc_execute_schema("FROM accounts").names[0] == "id"
            assert "east" in cursor.adbc_execute_schema("PIVOT branches ON code").names

        assert {(each["event"], each["table_name"]) for each in events_of(bank, describe)} == {("read", BRANCHES)}


def test_fetching_a_report_from_its_second_byte_is_recorded(bank):
    bank.publish()
    body = {"name": "totals", "report_id": bank.run()["report_id"], "file": "result.parquet", "offset": 1}
    (event,) = events_of(bank, lambda: bank["reporter"].action("dq_report_fetch", body))
    assert (event["event"], json.loads(event["facts"])) == ("report_fetched", body)


def test_an_alerts_observed_value_is_not_kept_whoever_sends_it(bank):
    finding = {"table_name": ACCOUNTS, "subject": "balance_max", "summary": "Failed.", "observed": "It is 987654."}
    alert = dict.fromkeys(("checkpoint", "run_id", "link")) | {"alert_id": "a", "channel": "desk"}
    alert |= {"raised_at": "2024-01-01T00:00:00Z", "findings": [finding]}
    (event,) = events_of(bank, lambda: bank["verifier"].action("dq_alert", alert))
    assert "balance_max" in event["facts"] and "987654" not in event["facts"]
