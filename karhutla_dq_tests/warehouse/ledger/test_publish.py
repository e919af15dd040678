"""What the server makes of a result, and what it keeps."""

import copy
import hashlib
import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from karhutla_dq.errors import Refused, SuiteError
from karhutla_dq.formats.registry import read_rule
from karhutla_dq.warehouse.core.ledger.judgement import contradicts_a_pass
from karhutla_dq_tests.projects import reference_cases, rule
from karhutla_dq_tests.warehouse.bank import (
    ACCOUNT_RULES,
    ACCOUNTS,
    FILES,
    HAS_ID,
    IN_CREDIT,
    MODEST,
    POLICY,
    every_byte,
    refusal,
    result_of,
)

NIK_FORMAT = rule("column_values_to_match_regex", column="nik", regex=r"^\d{16}$")


def test_only_a_runner_who_may_read_the_table_can_snapshot_or_publish(bank):
    body = {"table": ACCOUNTS, "snapshot_id": "x", "result": result_of(HAS_ID)}
    assert refusal(bank["reporter"].action, "dq_snapshot", {"table": ACCOUNTS}).status == "PERMISSION_DENIED"
    assert refusal(bank["loader"].action, "dq_publish", body).status == "PERMISSION_DENIED"
    assert refusal(bank.publish, table="elsewhere.main.t").status == "PERMISSION_DENIED"


def test_a_snapshot_has_the_canonical_name_and_refuses_what_is_no_table(bank):
    ask = bank["verifier"].action
    assert ask("dq_snapshot", {"table": "Warehouse.MAIN.Accounts"})["table"] == ACCOUNTS
    assert bank["northerner"].action("dq_snapshot", {"table": ACCOUNTS})["rows"] is None
    assert refusal(ask, "dq_snapshot", {"table": "accounts"}).status == "INVALID_ARGUMENT"
    assert refusal(ask, "dq_snapshot", {"table": "warehouse.main.none"}).status == "NOT_FOUND"
    bank.write("CREATE OR REPLACE VIEW a_view AS FROM accounts")
    assert "view" in refusal(ask, "dq_snapshot", {"table": "warehouse.main.a_view"}).reason


def test_data_that_changed_during_validation_is_refused_and_nothing_is_kept(bank):
    stale, before = bank["verifier"].action("dq_snapshot", {"table": ACCOUNTS})["snapshot_id"], bank.history()
    bank.touch()
    assert refusal(bank.publish, snapshot_id=stale).status == "FAILED_PRECONDITION"
    assert bank.history() == before


def test_history_has_the_documented_columns(bank):
    receipt = bank.publish(result_of(*ACCOUNT_RULES, failing=[MODEST]))
    last = bank.history()[-1]
    assert datetime.now(UTC) - last.pop("validated_at") < timedelta(minutes=5)
    assert json.loads(last.pop("results")) == receipt["results"]
    assert last == {
        "table_name": ACCOUNTS,
        "suite": "checks",
        "validation_id": receipt["validation_id"],
        "snapshot_id": receipt["snapshot_id"],
        "success": False,
        "evaluated": 3,
        "failed_critical": 0,
        "failed_warning": 1,
        "run_by": "local:verifier",
    }


def test_severity_comes_from_the_file_and_success_from_the_rules(bank):
    softened = IN_CREDIT | {"severity": "warning", "meta": {"severity": "warning"}}
    receipt = bank.publish(result_of(HAS_ID, softened, failing=[softened]) | {"success": True})
    assert (receipt["success"], receipt["failed_critical"], receipt["covered"]) == (False, 1, True)


def _passing(**changes):
    result = result_of(*ACCOUNT_RULES)
    result["results"][1] |= changes
    return result


@pytest.mark.parametrize(
    "result",
    [
        _passing(result={"element_count": 3, "unexpected_count": 1}),
        _passing(exception_info={"raised_exception": True}),
        _passing(exception_info={"('column_values.between', ...)": {"raised_exception": True}}),
        _passing(success=None),
        _passing() | {"success": False},
        _passing() | {"statistics": {"unsuccessful_expectations": 1}},
        _passing() | {"results": _passing(success=False)["results"] + _passing()["results"]},
        _passing() | {"results": _passing()["results"] + _passing(success=False)["results"]},
    ],
)
def test_a_result_that_contradicts_itself_or_raised_closes_the_gate(bank, result):
    bank.publish()
    assert not bank.publish(result)["success"]
    assert bank.reasons() == ["failed_critical"]


def test_a_pass_whose_observed_value_is_out_of_bounds_is_a_failure(bank):
    result = result_of(*ACCOUNT_RULES, failing=[MODEST]) | {"success": True}
    result["results"][2]["success"] = True
    assert bank.publish(result)["results"][2]["error"] == "contradictory"


def test_no_honest_gx_pass_is_taken_for_a_contradiction():
    corpus = reference_cases("gx/cases.jsonl")
    passes = 0
    for case in map(json.loads, corpus.read_text().splitlines()):
        try:
            parsed = read_rule(case["expectation"])
        except SuiteError:
            continue
        if case["expected"].get("success"):
            passes += 1
            assert not contradicts_a_pass(parsed, case["expected"].get("result") or {}), case["id"]
    assert passes > 200


def test_one_demand_made_twice_keeps_both_names_and_severities(bank):
    rules = HAS_ID | {"severity": "warning"}, HAS_ID | {"meta": {"name": "strictly"}}
    bank.suite(*rules)
    receipt = bank.publish(result_of(*rules))
    assert [(each["name"], each["severity"]) for each in receipt["results"]] == [
        ("id_not_null", "warning"),
        ("strictly", "critical"),
    ]
    assert bank.reasons() == []


def test_parameters_come_from_the_file_and_a_clock_may_be_an_hour_behind(bank):
    def between(column, bound):
        return rule("column_values_to_be_between", column=column, min_value=bound)

    def covered(floor, minutes_ago):
        moment = (datetime.now(UTC) - timedelta(days=1, minutes=minutes_ago)).isoformat()
        return bank.publish(result_of(between("balance", floor), between("id", moment)))["covered"]

    floor, yesterday = {"$PARAMETER": "floor"}, {"$PARAMETER": "now() - timedelta(days=1)"}
    bank.suite(between("balance", floor), between("id", yesterday), suite_parameters={"floor": 5})
    assert [covered(4, 0), covered(5, 90), covered(5.0, 30)] == [False, False, True]
    assert bank.reasons() == []


def test_a_result_with_no_row_count_is_partial_and_says_what_to_send(bank):
    critical = MODEST | {"meta": {}}
    bank.suite(critical)
    receipt = bank.publish(result_of(critical))
    assert receipt["partial"] and "`rows`" in receipt["notes"][0]
    assert not bank.publish(result_of(critical), rows=3)["partial"]


def test_a_reviewed_row_condition_is_still_the_whole_table(bank):
    north = copy.deepcopy(IN_CREDIT)
    north["kwargs"] |= {"row_condition": 'branch == "north"', "condition_parser": "pandas"}
    bank.suite(HAS_ID, north)
    result = result_of(HAS_ID, north)
    result["results"][1]["result"]["element_count"] = 2
    bank.publish(result)
    assert bank.reasons() == []


@pytest.mark.parametrize(
    ("mask", "checked", "counts"),
    [
        ("partial", rule("column_values_to_not_be_null", column="nik"), True),
        ("null", rule("column_values_to_be_null", column="nik"), False),
        ("hash_hmac", rule("column_values_to_be_unique", column="NIK"), True),
        ("partial", rule("column_values_to_be_unique", column="nik"), False),
        ("hash_hmac", NIK_FORMAT, False),
        ("redact", rule("column_values_to_be_of_type", column="nik", type_="VARCHAR"), False),
        ("redact", rule("column_values_to_be_in_type_list", column="nik", type_list=["VARCHAR"]), False),
        ("redact", rule("column_type_to_be", column="nik", type_="VARCHAR"), False),
        ("redact", rule("column_to_exist", column="nik"), True),
        ("redact", rule("column_values_to_not_be_null", column="id", row_condition='nik == "1"'), False),
        ("redact", rule("unexpected_rows_expectation", unexpected_rows_query="FROM {batch} WHERE nik = '1'"), False),
    ],
)
def test_under_a_mask_only_the_rules_that_it_cannot_sway_count(bank, mask, checked, counts):
    classification = FILES["config/classification.yaml"] | {"tags": {"pii.nik": {"mask": mask}}}
    bank.edit({"config/classification.yaml": classification})
    bank.suite(HAS_ID, checked)
    receipt = bank.publish(result_of(HAS_ID, checked), user="masked")
    assert bank.reasons() == ([] if counts else ["failed_critical"])
    if not counts:
        assert receipt["results"][1]["error"] == "masked_column"
        assert "pii.nik" in receipt["notes"][0] and "pii.nik" in bank.problems()[0]["message"]
        assert bank.publish(result_of(HAS_ID, checked))["success"]


def test_a_mask_lifted_after_the_rows_were_read_still_counts(bank):
    bank.suite(NIK_FORMAT)
    body = {"table": ACCOUNTS, "result": result_of(NIK_FORMAT)}
    body["snapshot_id"] = bank["masked"].action("dq_snapshot", {"table": ACCOUNTS})["snapshot_id"]
    promoted = [*POLICY["subjects"], {"match": {"user": "masked"}, "roles": ["clear"]}]
    bank.edit({"config/policy.yaml": POLICY | {"subjects": promoted}})
    assert not bank["masked"].action("dq_publish", body)["success"]
    assert bank.publish(result_of(NIK_FORMAT), user="masked")["success"]


def test_an_observed_value_is_kept_only_if_it_is_a_number_from_no_tagged_column(bank):
    def kept(observed, **kwargs):
        result = result_of(rule("column_max_to_be_between", **kwargs))
        result["results"][0]["result"] = {"observed_value": observed}
        return bank.publish(result)["results"][0]["result"].get("observed_value")

    assert (kept(30, column="balance"), kept(True, column="balance")) == (30, True)
    assert kept("south", column="branch") is kept([1], column="id") is kept(7, column="NIK") is None
    assert kept(7, column="no_such") is kept(7, column="balance", row_condition='nik == "1"') is None


def test_observed_values_are_hidden_from_whoever_may_not_read_the_whole_table(bank):
    bank.publish()
    shown = {
        user: "observed_value" in bank.history(user)[-1]["results"] for user in ("reporter", "northerner", "auditor")
    }
    assert shown == {"reporter": True, "northerner": False, "auditor": False}
    bank.report(sql="SELECT count(*) AS n FROM accounts", allow_row_filters=True)
    for user in ("reporter", "northerner"):
        evidence = (bank.archive / bank.run(user)["location"] / "validations.json").read_text()
        assert ("observed_value" in evidence) == shown[user]


def _places(value, path=()):
    yield path
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield from _places(member, (*path, key))


def _with(body, path, value):
    body = holder = copy.deepcopy(body)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return body


def _full_body(bank):
    result = result_of(*ACCOUNT_RULES, failing=[IN_CREDIT]) | {"meta": {"batch": "b"}, "statistics": {}}
    entry = result["results"][1]
    entry["result"] |= {"unexpected_list": [1], "unexpected_percent": 1.0, "observed_value": 1, "missing_count": 0}
    entry["exception_info"] = {"raised_exception": False, "exception_message": "m", "code": "c"}
    entry["expectation_config"] |= {"meta": {"name": "n"}, "description": "d", "severity": "critical"}
    entry["expectation_config"]["kwargs"] |= {"row_condition": "id > 0", "mostly": 1}
    snapshot_id = bank["verifier"].action("dq_snapshot", {"table": ACCOUNTS})["snapshot_id"]
    return {"table": ACCOUNTS, "snapshot_id": snapshot_id, "result": result, "rows": 3, "batch": None, "reads": {}}


def test_text_planted_anywhere_in_a_payload_reaches_neither_the_archive_nor_the_log(new_bank):
    bank, planted, kept = new_bank(), "Siti-Planted-77", 0
    body = _full_body(bank)
    for path in list(_places(body))[1:]:
        for value in (planted, {planted: planted}, f'branch == "{planted}"', f"warehouse.main.{planted}"):
            try:
                bank["verifier"].action("dq_publish", _with(body, path, value))
                kept += 1
            except Refused as refused:
                assert refused.status != "INTERNAL"
    bank.warehouse.stop()
    assert kept > 100
    assert (
        planted.lower().encode() not in (every_byte(bank.root / ".karhutla") + bank.warehouse.log.read_bytes()).lower()
    )


def test_a_mangled_payload_gets_a_clean_status(bank):
    chance, body = random.Random(4), _full_body(bank)
    places = list(_places(body))[1:]
    odd = [None, True, -1, 10**400, 1e308, float("nan"), float("inf"), "", "\ud800", "\0", [], [[]], {}, {"a": {}}]
    statuses = set()
    for _ in range(400):
        try:
            bank["verifier"].action("dq_publish", _with(body, chance.choice(places), chance.choice(odd)))
        except Refused as refused:
            statuses.add(refused.status)
    assert {"INVALID_ARGUMENT"} <= statuses <= {"INVALID_ARGUMENT", "FAILED_PRECONDITION"}
    assert bank.history()


def test_a_runner_with_another_version_of_a_projects_own_type_does_not_cover_it(bank):
    own = rule("column_values_to_be_even", column="id")
    module = "class ExpectColumnValuesToBeEven: divisor = {}"
    bank.edit({"own_rules.py": module.format(2), "config/project.yaml": {"expectation_modules": ["own_rules"]}})
    bank.suite(HAS_ID, own)
    for divisor, reasons in ((1, ["suite_changed"]), (2, [])):
        code = {own["type"]: hashlib.sha256(module.format(divisor).encode()).hexdigest()}
        bank.publish(result_of(HAS_ID, own), code=code)
        assert bank.reasons() == reasons
        assert (ACCOUNTS in [each["table"] for each in bank["verifier"].action("dq_tables_due", {})["tables"]]) == bool(
            reasons
        )
