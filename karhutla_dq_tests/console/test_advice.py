"""For each reason of the gate: the report's page marks the broken link, and doing what it says opens the gate."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest
from playwright.sync_api import expect

from karhutla_dq.client.client import Client
from karhutla_dq.client.reports import gate, run_report
from karhutla_dq.protocol.gate import Reason
from karhutla_dq_tests.console.consoles import browser_page, console_of, sign_in
from karhutla_dq_tests.console.month_end import command
from karhutla_dq_tests.projects import rule, suite

DAY = datetime.now(UTC).date() - timedelta(2)
ROWS, TWICE = "id,amount\n1,10\n2,20\n", "id,amount\n1,10\n1,20\n"
UNIQUE = rule("column_values_to_be_unique", {"name": "id_unique"}, column="id")
READS = {"catalogs": {"warehouse": ["read"]}}
# Each reason has a table and a report of its own name.
NAMES = [reason.value for reason in Reason if reason is not Reason.UNKNOWN]
TABLES = {name: {"file": f"{name}.csv"} for name in NAMES} | {
    "data_changed": {},
    "mart": {"sql": "FROM stale"},
    "incomplete": {
        "file": "incomplete-{date}.csv",
        "partition": {"column": "day", "by": "day", "start": str(DAY)},
        "no_file_on": [str(DAY + timedelta(later)) for later in (1, 2)],
    },
}
REPORTS = {name: {"sql": f"SELECT sum(amount) AS total FROM {name.replace('stale', 'mart')}"} for name in NAMES}


def policy(**reporter):
    both = {"match": {"user": "both"}, "roles": ["reporter", "dq_runner"]}
    return {"config/policy.yaml": {"extends": "default", "roles": {"reporter": READS | reporter}, "subjects": [both]}}


def rules_of(name, *rules):
    return {f"suites/warehouse.main.{name}.json": suite(UNIQUE, *rules)}


def writes(files):
    return lambda bank: bank.write_files(files)


def loads(name, files):
    return lambda bank: (bank.write_files(files), command(bank, f"run --only warehouse.main.{name}"))


def inserts(name):
    return lambda bank: bank.connect("loader").execute(f"INSERT INTO {name} VALUES (3, 30)")


def validate_as_issuer(bank):
    with Client(bank.root) as client:
        client.validate("same_identity", connection=bank.connect("both"))


def outlive_the_validation(bank):
    # The limit is as long as can be, since the page must be read again within it.
    time.sleep(max(bank.validated + 10 - time.monotonic(), 0))
    bank.write_files(
        {"config/project.yaml": {"timezone": "UTC", "dq_max_age": f"{time.monotonic() - bank.validated - 1:.0f}s"}}
    )


class Case(NamedTuple):
    spoil: Callable
    words: str = ""
    """What the advice asks for besides its commands."""
    by_hand: dict = {}  # noqa: RUF012
    """The files that do that."""
    user: str = "operator"


DAILY = f"incomplete-{DAY}.csv"
CASES = {
    "not_validated": Case(
        lambda bank: (bank.root / "suites/warehouse.main.not_validated.json").unlink(),
        "Write suites/warehouse.main.not_validated.json",
        {"suites/warehouse.main.not_validated.json": suite(UNIQUE, name="new")},
    ),
    "data_changed": Case(inserts("data_changed")),
    "failed_critical": Case(
        loads("failed_critical", {"failed_critical.csv": TWICE}), "Mend its file", {"failed_critical.csv": ROWS}
    ),
    "same_identity": Case(validate_as_issuer, user="both"),
    "suite_changed": Case(writes(rules_of("suite_changed", rule("column_values_to_not_be_null", column="amount")))),
    "stale": Case(loads("stale", {"stale.csv": ROWS + "3,30\n"})),
    "edited": Case(inserts("edited")),
    "incomplete": Case(
        loads("incomplete", {DAILY: "id,amount,day\n1,10,2001-01-01\n"}),
        "Once each file is there and sound",
        {DAILY: f"id,amount,day\n1,11,{DAY}\n"},
    ),
    "masked": Case(
        writes(
            {
                "config/classification.yaml": {
                    "tags": {"pay": {"mask": "redact"}},
                    "columns": {"warehouse.main.masked.amount": "pay"},
                }
            }
        ),
        "a role with unmask: [pay] in config/policy.yaml",
        policy(unmask=["pay"]),
        user="reporter",
    ),
    "row_filter": Case(
        writes(policy(row_filters={"warehouse.main.row_filter": "id = 1"})),
        "give it allow_row_filters: true",
        {
            "config/reports.yaml": {
                "reports": REPORTS | {"row_filter": REPORTS["row_filter"] | {"allow_row_filters": True}}
            }
        },
        user="reporter",
    ),
    "too_old": Case(outlive_the_validation),
}
SETTINGS = {"config/project.yaml": {"timezone": "UTC"}}


@pytest.fixture(scope="module")
def visit(module_warehouse):
    files = {f"{name}.csv": ROWS for name in NAMES} | {DAILY: f"id,amount,day\n1,10,{DAY}\n"} | SETTINGS | policy()
    files |= {name: content for table in TABLES for name, content in rules_of(table).items()}
    files["config/tables.yaml"] = {"tables": {f"warehouse.main.{name}": each for name, each in TABLES.items()}}
    bank = module_warehouse(files)
    bank.connect("loader").execute("CREATE TABLE data_changed AS SELECT 1 AS id, 10 AS amount")
    loaded = command(bank, "run")
    assert loaded.exit_code == 0, loaded.output
    bank.validated = time.monotonic()
    bank.write_files({"config/reports.yaml": {"reports": REPORTS}})
    with console_of(bank) as console, browser_page(console.url) as page:
        yield bank, page


def test_every_reason_has_a_case():
    assert sorted(CASES) == sorted(NAMES)


@pytest.mark.parametrize("reason", CASES)
def test_following_the_advice_on_a_reports_page_makes_it_ready(visit, reason):
    (bank, page), case = visit, CASES[reason]
    bank.write_files(SETTINGS)
    issuer = bank.connect("reporter" if case.user == "operator" else case.user)
    assert gate(issuer, reason).open
    case.spoil(bank)
    problem = gate(issuer, reason).problems[0]
    assert problem.reason == reason

    sign_in(page, bank.token(case.user), f"/reports/{reason}")
    expect(page.locator("h1 + .badge")).to_have_text("Blocked")
    marked = [] if reason in ("masked", "row_filter") else [problem.table.rpartition(".")[2]]
    assert page.locator(".node.first strong").all_inner_texts() == marked
    advice = page.locator("section").first.locator("td").nth(1)
    assert case.words in advice.inner_text()

    bank.write_files(case.by_hand)
    for line in advice.locator("code").all_inner_texts():
        if line.startswith("karhutla-dq ") and line.split()[1] != "waive":  # That is the other way out.
            done = command(bank, line)
            assert done.exit_code == 0 or line.split()[1] == "explain", done.output
    page.reload()
    expect(page.locator("h1 + .badge")).to_have_text("Ready")
    assert page.locator(".node.bad").count() == 0
    assert run_report(issuer, reason).state == "released"
