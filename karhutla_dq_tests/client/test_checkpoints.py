"""Slices, through a real warehouse."""

import json

import pytest

from karhutla_dq.client.checkpoints import run_steps
from karhutla_dq.client.client import Client
from karhutla_dq.client.connection import Connection
from karhutla_dq.client.reports import gate
from karhutla_dq.client.steps import Step
from karhutla_dq.errors import Refused
from karhutla_dq.names import TableName
from karhutla_dq.warehouse.core.archive.inspection import inspect_archive
from karhutla_dq_tests.orchestration.branch import BAD_SALE, BRANCH, RULES, SALES, ledger, load


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse(BRANCH)


@pytest.fixture
def branch(served):
    load(served)
    yield served
    for name in ("classification", "policy"):
        (served.root / f"config/{name}.yaml").unlink(missing_ok=True)


def run(branch, *batches, suite=None):
    with Client(branch.root) as client:
        (result,) = run_steps(client, [Step(TableName.parse(SALES), suite, batches)])
    return result


def tag(branch, column):
    tags = {"tags": {"secret": {"mask": "null"}}, "columns": {f"{SALES}.{column}": "secret"}}
    branch.write_files({"config/classification.yaml": tags})


def test_each_slice_has_a_result_under_its_label_in_the_history_even_an_empty_one(branch):
    branch.connect("loader").execute(BAD_SALE)
    result = run(branch, "2024-03-01..2024-03-04", "north")
    expected = [("2024-03-01", 1, True), ("2024-03-02", 1, True), ("2024-03-03", 1, False), ("2024-03-04", 0, True)]
    assert [(each.batch, each.rows, each.passed) for each in result.verdicts] == [*expected, ("north", 1, True)]
    assert [entry.name for entry in result.verdicts[2].failed] == ["amount_positive"]
    for _ in range(2):
        kept = ledger(branch, f"snapshot_id = '{result.verdicts[0].snapshot_id}'")
        assert [(row["batch"], row["validation_id"], row["failed_critical"], row["evaluated"]) for row in kept] == [
            (each.batch, each.validation_id, int(not each.passed), 3) for each in result.verdicts
        ]
        assert len({row["object"] for row in kept}) == 1
        branch.kill()
        branch.restart()
    assert not inspect_archive(branch.project).problems


def test_a_slice_neither_opens_nor_closes_the_gate_even_if_it_holds_every_row(branch):
    (month,) = run(branch, "2024-03").verdicts
    assert (month.rows, month.passed) == (2, True)
    assert not gate(branch.connect("reporter"), "takings")

    assert run(branch).passed
    verifier = branch.connect("verifier")
    snapshot = verifier.action("dq_snapshot", {"table": SALES})
    body = {key: snapshot[key] for key in ("table", "snapshot_id", "reads")} | {"suite_name": "checks"}
    failure = {"success": False, "result": {"element_count": 2, "unexpected_count": 1}}
    slices = [{"batch": label, "results": [failure]} for label in ("2024-03", "a row's value")]
    reply = verifier.action("dq_publish_slices", body | {"expectations": RULES[:1], "slices": slices})
    assert [each["failed_critical"] for each in reply["slices"]] == [1, 1]
    assert gate(branch.connect("reporter"), "takings")
    assert [row["batch"] for row in ledger(branch)[-2:]] == ["2024-03", None]

    for user, change, status in [
        ("verifier", {"expectations": RULES}, "INVALID_ARGUMENT"),
        ("verifier", {"snapshot_id": "old"}, "FAILED_PRECONDITION"),
        ("reporter", {}, "PERMISSION_DENIED"),
    ]:
        with pytest.raises(Refused, match=status):
            branch.connect(user).action(
                "dq_publish_slices", body | {"expectations": RULES[:1], "slices": slices} | change
            )


@pytest.mark.parametrize(("column", "batch"), [("sold_at", "2024-03-01"), ("shop", "north")])
def test_a_slice_is_not_chosen_through_a_mask(branch, column, batch):
    tag(branch, column)
    roles = {"dq_runner": {"catalogs": {"warehouse": ["read"]}}}
    subjects = [{"match": {"user": "verifier"}, "roles": ["dq_runner"]}]
    branch.write_files({"config/policy.yaml": {"roles": roles, "subjects": subjects}})
    result = run(branch, batch)
    assert not result.verdicts and "add secret to its role's unmask" in str(result.errors[0])


def test_a_slice_that_a_tagged_column_picks_out_keeps_no_observed_value(branch):
    tag(branch, "shop")
    assert run(branch, "2024-03-01", "north").passed
    largest = {row["batch"]: json.loads(row["results"])[1]["result"] for row in ledger(branch)[-2:]}
    assert largest == {"2024-03-01": {"observed_value": 10}, "north": {}}


def test_a_month_of_days_takes_the_warehouse_no_more_queries_than_two_days(branch, monkeypatch):
    queries, query = [], Connection.query
    monkeypatch.setattr(Connection, "query", lambda self, sql, *more: queries.append(sql) or query(self, sql, *more))
    assert run(branch, "2024-03-01..2024-03-02").passed
    for_two = len(queries)
    assert len(run(branch, "2024-03-01..2024-03-31").verdicts) == 31
    assert 0 < for_two == len(queries) - for_two


def test_a_misspelt_suite_or_batch_is_an_error_and_no_pass(branch):
    assert "Did you mean 'checks'" in str(run(branch, suite="check").errors[0])
    assert "Did you mean 'north'" in str(run(branch, "nort").errors[0])
