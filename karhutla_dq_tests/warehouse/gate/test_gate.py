"""The gate, through the real server. `reasons()` also runs the report, which must agree."""

import pytest

from karhutla_dq_tests.projects import rule, run_command, suite
from karhutla_dq_tests.warehouse.bank import (
    ACCOUNT_RULES,
    ACCOUNTS,
    BRANCHES,
    HAS_ID,
    IN_CREDIT,
    MODEST,
    refusal,
    result_of,
)

FAILED = result_of(*ACCOUNT_RULES, failing=[IN_CREDIT])
UNIQUE = rule("column_values_to_be_unique", column="id")
KNOWN_BRANCH = rule(
    "unexpected_rows_expectation", unexpected_rows_query="FROM {batch} WHERE branch NOT IN (SELECT code FROM branches)"
)


def test_it_opens_once_someone_else_has_validated(new_bank):
    bank = new_bank()
    assert bank.reasons() == ["not_validated"]
    assert f"karhutla-dq validate {ACCOUNTS}" in bank.problems()[0]["message"]
    receipt = bank.publish()
    assert bank.reasons() == []
    assert bank.manifest(bank.run())["dq_validation_ids"] == [receipt["validation_id"]]


def test_a_write_closes_it_even_if_the_rows_come_back_the_same(bank):
    bank.publish()
    bank.load()
    assert bank.reasons() == ["data_changed"]


def test_a_write_to_another_table_leaves_it_open(bank):
    bank.publish()
    bank.touch(BRANCHES)
    assert bank.reasons() == []


def test_the_latest_verdict_counts_and_warnings_never_block(bank):
    bank.publish()
    bank.publish(FAILED)
    assert bank.reasons() == ["failed_critical"]
    assert "balance_between" in bank.problems()[0]["message"]
    receipt = bank.publish(result_of(*ACCOUNT_RULES, failing=[MODEST]))
    assert (receipt["success"], receipt["failed_critical"], receipt["failed_warning"]) == (False, 0, 1)
    assert bank.reasons() == []


def test_an_old_validation_closes_it(bank):
    bank.publish()
    bank.edit({"config/project.yaml": {"dq_max_age": "1ms"}})
    assert bank.reasons() == ["too_old"]


def test_the_verifier_is_refused_its_own_report(bank):
    bank.publish(user="both")
    assert (bank.reasons("both"), bank.reasons("reporter")) == (["same_identity"], [])


def test_all_reasons_come_at_once_each_with_a_next_step(bank):
    bank.publish(FAILED, user="both")
    bank.touch()
    bank.suite(*ACCOUNT_RULES, UNIQUE)
    bank.edit({"config/project.yaml": {"dq_max_age": "1ms"}, f"suites/{ACCOUNTS}/new.json": suite(HAS_ID, name="new")})
    everything = ["data_changed", "failed_critical", "not_validated", "same_identity", "suite_changed", "too_old"]
    assert bank.reasons("both") == everything
    assert all("`karhutla-dq validate" in problem["message"] for problem in bank.problems("both"))


def test_max_age_zero_turns_it_off_and_the_manifest_says_so(new_bank):
    bank = new_bank({}, "--dq-max-age", "0")
    bank.publish(FAILED)
    row = bank.run()
    manifest = bank.manifest(row)
    assert (manifest["gate"]["enabled"], manifest["dq_validation_ids"]) == (False, [])
    assert "turned off" in run_command("gate", "totals", cwd=bank.root).stdout
    assert "turned off" in run_command("report", "verify", row["location"], cwd=bank.root).stdout


@pytest.mark.parametrize(
    ("edited", "reasons"),
    [
        ([HAS_ID, IN_CREDIT, MODEST, UNIQUE], ["suite_changed"]),
        ([HAS_ID, rule("column_values_to_be_between", column="balance", min_value=1)], ["suite_changed"]),
        ([HAS_ID, IN_CREDIT, MODEST | {"meta": {}}], ["suite_changed"]),
        ([IN_CREDIT, HAS_ID, UNIQUE | {"severity": "warning"}], []),
        ([HAS_ID], []),
    ],
)
def test_a_suite_edit_closes_it_only_if_a_critical_rule_is_not_covered(bank, edited, reasons):
    bank.publish()
    bank.suite(*edited)
    assert bank.reasons() == reasons


@pytest.mark.parametrize(
    "files",
    [
        {f"suites/{ACCOUNTS}.json": "{"},
        {f"suites/{ACCOUNTS}.json": suite()},
        {f"suites/{ACCOUNTS}.json": suite(rule("column_values_to_not_be_nul", column="id"))},
        {f"suites/{ACCOUNTS}/again.json": suite(UNIQUE)},
        {"suites/accounts.json": suite(UNIQUE, name="strict")},
        {f"suites/{ACCOUNTS}.yaml": suite(UNIQUE, name="strict")},
    ],
)
def test_a_broken_or_misnamed_suite_file_closes_it_and_is_named(bank, files):
    bank.publish()
    bank.edit(files)
    assert set(bank.reasons()) == {"suite_changed"}
    assert next(iter(files)) in bank.problems()[-1]["message"]


def test_deleting_the_suite_does_not_open_it(bank):
    bank.publish()
    (bank.root / f"suites/{ACCOUNTS}.json").unlink()
    assert bank.reasons() == ["not_validated"]


@pytest.mark.parametrize(
    "definition",
    [
        {"asserts": [{"name": "some", "sql": "SELECT count(*) > 0 FROM branches"}]},
        {"sql": "WITH accounts AS (FROM branches) SELECT * FROM accounts"},
        {"sql": "SELECT id FROM accounts WHERE branch IN (SELECT code FROM BRANCHES)"},
        {"sql": "FROM outer_view"},
        {"requires": [BRANCHES]},
        {"requires": ["warehouse.main.outer_view"]},
    ],
)
def test_a_table_counts_however_the_report_reaches_it(bank, definition):
    bank.write("CREATE OR REPLACE VIEW inner_view AS FROM branches")
    bank.write("CREATE OR REPLACE VIEW outer_view AS FROM inner_view")
    bank.report(**definition)
    bank.publish()
    assert bank.reasons()
    assert {problem["table"] for problem in bank.problems()} == {BRANCHES}
    bank.publish(table=BRANCHES)
    assert bank.reasons() == []


@pytest.mark.parametrize(
    "definition",
    [
        {"sql": "SELECT 42 AS answer"},
        {"sql": "FROM range(3)"},
        {"sql": "SELECT count(*) AS n FROM accounts, karhutla_dq_results()"},
        {"sql": "FROM accounts, not_loaded_yet"},
        {"requires": ["warehouse.main.not_loaded_yet"]},
    ],
)
def test_what_nobody_can_have_verified_closes_it(bank, definition):
    bank.publish()
    bank.report(**definition)
    assert bank.reasons() == ["not_validated"]


@pytest.mark.parametrize(
    ("result", "more", "reasons"),
    [
        (result_of(*ACCOUNT_RULES, rows=2), {}, ["failed_critical"]),
        (result_of(*ACCOUNT_RULES), {"rows": 2}, ["failed_critical"]),
        (result_of(*ACCOUNT_RULES), {"batch": "2024-01"}, ["failed_critical"]),
        (result_of(*ACCOUNT_RULES), {"user": "northerner"}, ["failed_critical"]),
        (result_of(*ACCOUNT_RULES, name="other"), {}, ["failed_critical"]),
        (result_of(HAS_ID), {}, ["suite_changed"]),
        (result_of(HAS_ID, IN_CREDIT | {"kwargs": IN_CREDIT["kwargs"] | {"mostly": 0.5}}), {}, ["suite_changed"]),
    ],
)
def test_a_lesser_pass_does_not_undo_a_failure(bank, result, more, reasons):
    bank.publish(FAILED)
    receipt = bank.publish(result, **more)
    assert receipt["success"] and receipt["notes"]
    assert bank.reasons() == reasons


def test_a_failed_slice_is_kept_and_does_not_close_it(bank):
    bank.publish()
    receipt = bank.publish(FAILED, batch="2024-01")
    assert bank.reasons() == []
    last = bank.rows("FROM karhutla_dq_ledger() ORDER BY validated_at")[-1]
    assert (last["validation_id"], last["partial"]) == (receipt["validation_id"], "batch")


def test_a_failure_of_an_unknown_suite_closes_it_until_a_known_suite_is_validated(bank):
    bank.publish()
    assert not bank.publish(result_of(UNIQUE, failing=[UNIQUE], name="mine"))["known_suite"]
    assert bank.reasons() == ["failed_critical"]
    bank.publish(result_of(UNIQUE, name="mine"))
    assert bank.reasons() == ["failed_critical"]
    bank.publish()
    assert bank.reasons() == []


def test_a_suite_added_after_its_result_was_published_is_not_validated(bank):
    bank.publish()
    bank.publish(result_of(UNIQUE, name="later"))
    bank.edit({f"suites/{ACCOUNTS}/later.json": suite(UNIQUE, name="later")})
    assert bank.reasons() == ["not_validated"]


def test_a_verdict_lapses_when_a_table_that_its_critical_rules_read_changes(bank):
    bank.suite(HAS_ID, KNOWN_BRANCH)
    result = result_of(HAS_ID, KNOWN_BRANCH)
    bank.publish(table=BRANCHES)
    assert "`reads`" in bank.publish(result)["notes"][0]
    assert bank.reasons() == ["data_changed"]
    reads = bank["verifier"].action("dq_snapshot", {"table": ACCOUNTS})["reads"]
    assert list(reads) == [BRANCHES]
    bank.publish(result, reads=reads)
    assert bank.reasons() == []
    bank.touch(BRANCHES)
    bank.publish(table=BRANCHES)
    assert bank.reasons() == ["data_changed"]
    assert refusal(bank.publish, result, reads=reads).status == "FAILED_PRECONDITION"


def test_a_verdict_lapses_when_a_view_that_its_critical_rules_read_is_redefined(bank):
    query = "FROM {batch} WHERE branch NOT IN (FROM open_branches)"
    through_view = rule("unexpected_rows_expectation", unexpected_rows_query=query)
    bank.write("CREATE OR REPLACE VIEW open_branches AS FROM branches")
    bank.suite(HAS_ID, through_view)
    bank.report(asserts=[{"name": "some", "sql": "SELECT count(*) > 0 FROM open_branches"}])
    bank.publish(table=BRANCHES)
    reads = bank["verifier"].action("dq_snapshot", {"table": ACCOUNTS})["reads"]
    bank.publish(result_of(HAS_ID, through_view), reads=reads)
    assert "branches" in bank.manifest(bank.run())["views"]["warehouse.main.open_branches"]
    bank.write("CREATE OR REPLACE VIEW open_branches AS FROM branches WHERE code = 'east'")
    assert [(each["table"], each["reason"]) for each in bank.problems()] == [
        (ACCOUNTS, "data_changed"),
        (BRANCHES, "data_changed"),  # the report reads it through that view
    ]
    assert refusal(bank.publish, result_of(HAS_ID, through_view), reads=reads).status == "FAILED_PRECONDITION"


def test_a_rule_over_a_table_that_the_runner_cannot_have_read_never_passes(bank):
    bank.suite(HAS_ID, KNOWN_BRANCH)
    bank.write("DROP TABLE branches")
    assert bank.publish(result_of(HAS_ID, KNOWN_BRANCH))["results"][1]["error"] == "query_failed"
    assert bank.reasons() == ["failed_critical"]


def test_a_table_that_only_a_warning_reads_does_not_matter(bank):
    rules = HAS_ID, KNOWN_BRANCH | {"severity": "warning"}
    bank.suite(*rules)
    bank.publish(result_of(*rules))
    bank.touch(BRANCHES)
    assert bank.reasons() == []


def test_it_answers_for_tables_too_but_only_to_their_readers(bank):
    bank.publish()
    ask = bank["reporter"].action
    assert ask("dq_gate", {"tables": [ACCOUNTS.upper()]})["open"]
    assert [problem["table"] for problem in ask("dq_gate", {"tables": [ACCOUNTS, BRANCHES]})["problems"]] == [BRANCHES]
    for body in ({}, {"tables": []}, {"tables": ["accounts"]}, {"report": "totals", "tables": [ACCOUNTS]}):
        assert refusal(ask, "dq_gate", body).status == "INVALID_ARGUMENT"
    assert "Did you mean 'totals'" in refusal(ask, "dq_gate", {"report": "total"}).reason
    for body in ({"tables": [ACCOUNTS]}, {"report": "totals"}):
        assert refusal(bank["auditor"].action, "dq_gate", body).status == "PERMISSION_DENIED"


def test_the_commands_exit_with_1_on_a_closed_gate(bank):
    bank.publish(user="both")
    assert run_command("gate", "totals", cwd=bank.root).returncode == 0
    for command in (["gate"], ["report", "run"]):
        closed = run_command(*command, "totals", "--as", "both", cwd=bank.root)
        assert closed.returncode == 1 and f"{ACCOUNTS}: same_identity" in closed.stdout
    assert run_command("gate", "nothing", cwd=bank.root).returncode == 2
    bank.edit({"config/reports.yaml": "reports: ["})
    broken = run_command("report", "run", "totals", cwd=bank.root)
    assert broken.returncode == 2 and "config/reports.yaml" in broken.stderr


def test_a_table_that_is_missing_gets_the_next_step_that_fits(bank):
    bank.publish()
    bank.publish(table=BRANCHES)
    bank.report(sql="FROM accounts, branchs")
    assert "Did you mean 'branches'?" in bank.problems()[0]["message"]
    bank.edit({"config/tables.yaml": {"tables": {"warehouse.main.branchs": {"sql": "FROM branches"}}}})
    try:
        assert "`karhutla-dq run warehouse.main.branchs`" in bank.problems()[0]["message"]
    finally:
        (bank.root / "config/tables.yaml").unlink()


def test_it_is_not_open_for_a_report_whose_table_is_refused_for_a_misplaced_tag(bank):
    bank.publish()
    tagged = {"tags": {"pii.nik": {"mask": "redact"}}, "columns": {f"{ACCOUNTS}.nikk": "pii.nik"}}
    bank.edit({"config/classification.yaml": tagged})
    assert refusal(bank.problems).reason == refusal(bank.run).reason


def test_sql_that_cannot_be_parsed_is_refused_with_its_reports_name(bank):
    bank.report(sql="SELEC 1 FORM accounts x y")
    for ask in (bank.problems, bank.run):
        assert "config/reports.yaml: totals: " in refusal(ask).reason
