"""What is shown of a waived table: on its batches, on a run's page, and to those who may not read all its rows."""

import json
from datetime import date, timedelta

import pytest

from karhutla_dq.client import reports, waivers
from karhutla_dq.client.checkpoints import run_checkpoint
from karhutla_dq.client.client import Client
from karhutla_dq.client.planning import describe_loads
from karhutla_dq.names import TableName
from karhutla_dq.project.checkpoints import read_checkpoint
from karhutla_dq.protocol.status import GetOverview
from karhutla_dq_tests.console.consoles import console_of
from karhutla_dq_tests.console.month_end import command
from karhutla_dq_tests.console.test_states import row, words
from karhutla_dq_tests.projects import rule, suite

SALES = "warehouse.main.sales"
PARTITION = {"column": "day", "by": "day", "start": "2024-03-01", "end": "2024-03-07"}
AMOUNTS = {1: [5], 2: [-1, 5], 3: [-1], 5: [5], 6: [5], 7: [5]}
FILES = {
    "config/policy.yaml": {
        "extends": "default",
        "roles": {"few": {"catalogs": {"warehouse": ["read"]}, "row_filters": {SALES: "day = '2024-03-01'"}}},
        "subjects": [{"match": {"user": "few"}, "roles": ["few"]}],
    },
    "config/tables.yaml": {"tables": {SALES: {"file": "{date}.csv", "partition": PARTITION}}},
    "config/reports.yaml": {
        "reports": {"mean": {"sql": "SELECT avg(amount) AS mean FROM sales", "formats": {"mean": '"Rp" 0.0'}}}
    },
    "config/checkpoints/daily.yaml": {"validations": [{"table": SALES}]},
    f"suites/{SALES}.json": suite(
        rule("column_values_to_be_between", {"name": "positive"}, column="amount", min_value=0),
        rule("column_sum_to_be_between", {"name": "gains"}, column="amount", min_value=1),
    ),
    **{
        f"2024-03-0{day}.csv": "day,amount\n" + "".join(f"2024-03-0{day},{each}\n" for each in amounts)
        for day, amounts in AMOUNTS.items()
    },
}


@pytest.fixture(scope="module")
def console(module_warehouse):
    """The rule `positive` is waived, and so is the fourth day, whose file never came."""
    bank = module_warehouse(FILES)
    command(bank, "run")
    approver = bank.connect("approver")
    for what in ("positive", "2024-03-04"):
        waivers.waive(approver, waivers.preview_waiver(approver, SALES, what), "Agreed", date.today() + timedelta(9))
    with console_of(bank) as console:
        yield console


def test_a_batch_names_its_waivers_and_is_waived_only_if_they_cover_all_that_failed(console):
    with Client(console.warehouse.root) as client:
        list(run_checkpoint(client, read_checkpoint(client.project, "daily"), ["2024-03-01..2024-03-04"]))
    page = console.text("/checkpoints/daily")
    badges, said = zip(*(row(page, f'data-batch="2024-03-0{day}"') for day in (1, 2, 3, 4)), strict=True)
    assert badges == ("Passed", "Waived", "Failed", "Failed")
    assert ["the rule positive. Waived by local:approver" in each for each in said] == [False, True, True, False]
    assert "covers the missing day 2024-03-04" in said[3]
    assert "Failed batches: 2024-03-03, 2024-03-04 Batches with a waiver: 3" in words(console.text("/checkpoints"))


def test_a_runs_page_follows_the_formats_that_were_signed(console):
    run = reports.run_report(console.warehouse.connect("reporter"), "mean").report_id
    console.warehouse.write_files({"config/reports.yaml": {"reports": {"mean": {"sql": "FROM sales"}}}})
    assert f"Rp 3.3 exactly {23 / 7}" in words(console.text(f"/reports/mean/runs/{run}"))


@pytest.mark.parametrize(("user", "counted"), [("reporter", True), ("few", False)])
def test_the_chain_the_loads_and_the_waivers_count_rows_only_for_those_who_may_read_them_all(console, user, counted):
    caller = console.warehouse.connect(user)
    (sales,) = reports.lineage(caller, "mean").chain
    loads = describe_loads(caller, TableName("warehouse", "main", "sales"), with_days=True)
    assert {day.rows for day in (*sales.days, *loads.days.values())} == ({1, 2} if counted else {None})
    overview = caller.call(GetOverview())
    for listed in (
        sales.waivers,
        waivers.list_waivers(caller),
        reports.gate(caller, "mean").waivers,
        overview.reports[0].waivers,
        overview.tables[0].waivers,
    ):
        (waiver,) = (json.dumps([each.found, each.covers]) for each in listed if each.kind == "rule")
        assert ("2 of 7 rows" in waiver, "at most 2" in waiver) == (counted, counted)
    printed = command(console.warehouse, f"lineage mean --as {user}").output
    assert ("7 rows" in printed, "0 rows" in printed) == (counted, False)
