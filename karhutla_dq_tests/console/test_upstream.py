"""What the gate and the console say of the tables behind a report: a key's parent, and a table in mid-chain."""

import re

import pytest

from karhutla_dq.client.reports import gate
from karhutla_dq.client.waivers import preview_waiver
from karhutla_dq_tests.console.consoles import console_of
from karhutla_dq_tests.console.month_end import command
from karhutla_dq_tests.console.test_states import row, words
from karhutla_dq_tests.projects import rule, suite
from karhutla_dq_tests.warehouse.gate.books import ANY_ROWS, GOOD, UNIQUE, named

KEY = {"known": {"columns": "id", "table": "warehouse.main.debtors"}}
COUNTS = {"agrees": {"reconcile": {"count": "rows", "with": {"table": "warehouse.main.unlisted", "count": "rows"}}}}
TABLES = {
    "debtors": {"file": "debtors.csv"},
    "loans": {"file": "loans.csv", "references": KEY, "quarantine": {"max_rate": 1}},
    "cards": {"file": "loans.csv", "references": KEY, "controls": COUNTS},
    "base": {"file": "loans.csv"},
    **{name: {"sql": "FROM base"} for name in ("middle", "read", "required", "viewed")},
    "top": {"sql": "FROM middle"},
}
CARDS = suite(
    rule("table_row_count_to_equal_other_table", other_table_name="unlisted"),
    {
        "type": "unexpected_rows_expectation",
        "kwargs": {"unexpected_rows_query": 'FROM {batch} ANTI JOIN main."Debtors" USING (id)'},
    },
)
REPORTS = {
    "book": {"sql": "SELECT sum(amt) AS total FROM loans_valid"},
    "top": {"sql": "FROM top"},
    "direct": {"sql": "FROM read UNION ALL FROM a_view", "requires": ["warehouse.main.required"]},
    "cards": {"sql": "FROM cards"},
}
SOME = {"catalogs": {str(named(name)): ["read"] for name in ("cards", "read")}}
POLICY = {
    "extends": "default",
    "roles": {"some": SOME, "approver": SOME},
    "subjects": [{"match": {"user": "some"}, "roles": ["some"]}],
}


@pytest.fixture(scope="module")
def bank(module_warehouse):
    suites = {"debtors": UNIQUE, "loans": UNIQUE, "cards": CARDS, "base": UNIQUE, "top": ANY_ROWS}
    served = module_warehouse(
        {f"suites/{named(name)}.json": each for name, each in suites.items()}
        | {"loans.csv": GOOD, "debtors.csv": "id\n1\n", "config/policy.yaml": POLICY}
        | {"config/tables.yaml": {"tables": {str(named(name)): each for name, each in TABLES.items()}}}
    )
    served.connect("loader").execute("CREATE TABLE unlisted AS SELECT 1 AS id")
    command(served, "run")
    served.connect("loader").execute("CREATE VIEW a_view AS FROM viewed")
    served.write_files({"config/reports.yaml": {"reports": REPORTS}})
    with console_of(served) as console:
        yield console


def test_a_rule_names_no_table_that_the_visitor_may_not_read(bank):
    paths = ["/", "/tables/cards", "/reports/cards", "/control?table=cards&name=agrees"]
    seen = words("".join(bank.text(path, "some") for path in paths))
    assert not re.findall(r"(?i).{0,40}(?:debtors|unlisted)", seen)
    assert "(id) is found in another table" in seen and "ANTI JOIN another table USING" in seen
    assert "(id) is found in warehouse.main.debtors" in bank.text("/tables/cards")


def test_nor_does_a_rule_that_waits_for_a_waiver(bank):
    preview = preview_waiver(bank.warehouse.connect("approver"), "cards", "known")
    waiting = bank.text("/waiting", "approver")
    assert "another table" in preview.demand and preview.demand in waiting
    assert not re.findall(r"(?i).{0,40}(?:debtors|unlisted)", waiting)


def test_a_table_with_sql_needs_a_suite_only_if_a_report_reads_it_directly(bank):
    def badge(name, user="operator"):
        return row(bank.text("/", user), f'data-table="{named(name)}"')[0]

    assert gate(bank.warehouse.connect("reporter"), "top").open
    attention = bank.text("/").partition("Need attention")[2].partition("</details>")[0]
    assert badge("middle") == "Built" and "main.middle" not in attention and "main.read" in attention
    assert "It needs no suite" in bank.text("/tables/middle")
    assert {badge("read"), badge("required"), badge("viewed"), badge("read", "some")} == {"Not validated"}
    bank.warehouse.connect("loader").execute("DELETE FROM middle")
    assert badge("middle") == "Edited"


@pytest.mark.parametrize("change", ["parent", "rule"])
def test_the_one_command_of_a_refusal_also_renews_the_split(bank, change):
    served = bank.warehouse
    assert gate(served.connect("reporter"), "book").open
    if change == "parent":
        served.write_files({"debtors.csv": "id\n1\n2\n"})
        assert command(served, "run --only warehouse.main.debtors").exit_code == 0
    else:
        served.write_files(
            {"suites/warehouse.main.loans.json": suite(rule("column_values_to_not_be_null", column="id"))}
        )
    (problem,) = gate(served.connect("reporter"), "book").problems
    (line,) = re.findall("`(.*?)`", problem.next_step)
    assert (problem.table, line) == ("warehouse.main.loans", "karhutla-dq run warehouse.main.loans_valid")
    assert command(served, line).exit_code == 0
    assert gate(served.connect("reporter"), "book").open
    assert served.connect("reporter").query(REPORTS["book"]["sql"]).read_all()[0].to_pylist() == [300]
