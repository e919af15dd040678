"""Reports that take parameters, and their CSV and xlsx copies."""

import csv
import json
import shutil
import zipfile
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import openpyxl
import pyarrow.parquet as pq
import pytest

from karhutla_dq.client.reports import fetch_report, list_reports, run_report, verify_report
from karhutla_dq.protocol.keys import Keys
from karhutla_dq_tests.projects import run_command
from karhutla_dq_tests.warehouse.bank import ACCOUNTS, refusal

BRANCH = {
    "sql": "SELECT id FROM accounts WHERE branch = $Branch AND balance >= $least ORDER BY id",
    "parameters": {"branch": {"type": "text"}, "least": {"type": "decimal", "default": 0}},
    "asserts": [{"name": "small", "sql": "SELECT $least < 100"}],
}


@pytest.fixture
def verified(bank):
    bank.publish()
    bank.report(**BRANCH)
    return bank


def issue(bank, **parameters):
    folder = bank.archive / run_report(bank["reporter"], "totals", parameters).location
    return folder, pq.read_table(folder / "result.parquet").to_pylist()


def recorded(folder):
    return json.loads((folder / "manifest.json").read_text())["parameters"]


def test_values_reach_the_query_and_its_asserts_and_are_signed(verified):
    folder, rows = issue(verified, branch="north", least="10.50")
    assert (rows, recorded(folder)) == ([{"id": 2}], {"branch": "north", "least": "10.50"})
    assert "assert 'small' is false" in refusal(issue, verified, branch="north", least=100).reason


@pytest.mark.parametrize("text", ["north' OR true --", "'); DROP TABLE accounts; --", "$least", "a\\", "\u00a0é\n", ""])
def test_text_stays_a_value(verified, text):
    folder, rows = issue(verified, branch=text)
    assert (rows, recorded(folder)["branch"]) == ([], text)


def test_a_period_is_cut_at_midnight_in_the_projects_zone(verified):
    verified.edit({"config/project.yaml": {"timezone": "Asia/Jakarta"}})
    verified.report(
        sql="""SELECT id, $month.last_day AS day FROM accounts, (VALUES (1, TIMESTAMPTZ '2024-01-31 16:59:59Z'),
            (2, '2024-01-31 17:00:00Z'), (3, '2024-02-29 17:00:00Z')) t(n, paid)
            WHERE n = id AND paid >= $month.start AND paid < $month.end""",
        parameters={"month": {"type": "period", "default": "last month"}},
    )
    folder, rows = issue(verified, month="2024-02")
    assert rows == [{"id": 2, "day": date(2024, 2, 29)}]
    assert recorded(folder)["month"] == {
        "first_day": "2024-02-01",
        "last_day": "2024-02-29",
        "start": "2024-02-01T00:00:00+07:00",
        "end": "2024-03-01T00:00:00+07:00",
    }
    folder = issue(verified)[0]
    issued_at = datetime.fromisoformat(json.loads((folder / "manifest.json").read_text())["issued_at"])
    assert (
        recorded(folder)["month"]["end"] == f"{issued_at.astimezone(ZoneInfo('Asia/Jakarta')):%Y-%m}-01T00:00:00+07:00"
    )


@pytest.mark.parametrize(
    ("arguments", "bound"),
    [
        ("'totals', branch := 'north', least => 10.5", None),
        ("'totals' /* c */, \"BRANCH\" = 'north', least := +11", None),
        ("?, branch := ?, least := ?", ("totals", "north", Decimal("10.5"))),
        ("'totals', least := $2, branch := $1", ("north", 11)),
    ],
)
def test_a_stock_client_gives_literals_or_bound_values(verified, arguments, bound):
    with verified.warehouse.adbc("reporter").cursor() as cursor:
        cursor.execute(f"CALL karhutla_report_run({arguments});", bound)
        assert cursor.fetch_arrow_table()["rows"].to_pylist() == [1]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (")", "--param branch=VALUE"),
        (", brunch := 'north')", "Did you mean 'branch'"),
        (", branch := 'north', least := '1,5')", "least cannot have that value: its type is decimal"),
        (", branch := 'a', branch := 'b')", "each parameter once"),
        (", branch := (SELECT nik FROM accounts))", "as a literal"),
        (", branch := NULL)", "not as NULL"),
        (", branch := ?)", "bound value"),
        (", 'north')", "period :="),
        (", branch := 'north'); DROP TABLE accounts", "by itself"),
        (", branch := 'north", "by itself"),
    ],
)
def test_a_bad_call_is_told_why(verified, rest, cause):
    refused = refusal(verified.rows, f"CALL karhutla_report_run('totals'{rest}")
    assert (refused.status, cause in refused.reason) == ("INVALID_ARGUMENT", True), refused


@pytest.mark.parametrize(
    ("sql", "cause"),
    [("FROM accounts", "no query uses the parameter branch"), ("SELECT $branch, $brunch", "$brunch is not under")],
)
def test_a_parameter_that_is_ignored_or_undeclared_stops_the_report_and_lint(verified, sql, cause):
    verified.report(**BRANCH | {"sql": sql})
    assert cause in refusal(issue, verified, branch="north").reason
    assert cause in run_command("lint", cwd=verified.root).stdout


def test_the_command_passes_values_as_typed_and_verify_shows_them(verified):
    verified.report(**BRANCH, copies=["csv"])
    assert "reports.yaml" not in run_command("lint", cwd=verified.root).stdout
    ran = run_command("report", "run", "totals", "--param", "branch=1.50", "--format=json", cwd=verified.root)
    shown = run_command("report", "verify", json.loads(ran.stdout)["path"], cwd=verified.root).stdout
    assert "Parameter branch: 1.50\nParameter least: 0\nResults: result.csv, result.parquet." in shown


def test_text_in_a_copy_never_becomes_a_formula(verified):
    texts = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "{=1}", "<r></r></is></c><c><f>1</f></c><r></r>", 'é, "x"']
    listed = ", ".join(f"'{text}'" for text in texts)
    verified.report(sql=f'SELECT unnest([{listed}]) AS "=name", -5 AS n', copies=["csv", "xlsx"], requires=[ACCOUNTS])
    folder = issue(verified)[0]
    with (folder / "result.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["'=name", "n"]] + [["'" * (n < 6) + t, "-5"] for n, t in enumerate(texts)]
    cells = [row[0] for row in openpyxl.load_workbook(folder / "result.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *texts]]
    assert cells[1].quotePrefix
    assert b"<f>" not in zipfile.ZipFile(folder / "result.xlsx").read("xl/worksheets/sheet1.xml")


def test_a_sheet_holds_as_text_what_excel_would_round(verified):
    cells = {
        "12": 12,
        "1250.50": 1250.5,
        "true": True,
        "DATE '2024-01-31'": datetime(2024, 1, 31),
        "TIMESTAMP '2024-01-31 10:20:30'": datetime(2024, 1, 31, 10, 20, 30),
        "NULL::INT": None,
        "3174012345678901": "3174012345678901",
        "12345678901234567.89": "12345678901234567.89",
        "'nan'::DOUBLE": "nan",
        "'007'": "007",
        "DATE '1899-12-31'": "1899-12-31",
        "TIMESTAMP '2024-01-31 10:20:30.123456'": "2024-01-31 10:20:30.123456",
        "TIMESTAMPTZ '2024-01-31 07:00+07'": "2024-01-31 00:00:00.000000Z",
        "[1, 2]": "[1, 2]",
    }
    columns = ", ".join(f"{sql} AS c{place}" for place, sql in enumerate(cells))
    verified.report(sql=f"SELECT {columns} FROM accounts", copies=["xlsx"])
    assert list(openpyxl.load_workbook(issue(verified)[0] / "result.xlsx").active.values)[1] == tuple(cells.values())


@pytest.mark.parametrize(
    ("sql", "cause"), [("FROM range(1048576)", "1,048,575 rows"), ("SELECT repeat('x', 32768) AS memo", "'memo'")]
)
def test_a_sheet_is_never_cut_short(verified, sql, cause):
    verified.report(sql=sql, copies=["xlsx"], requires=[ACCOUNTS])
    before = list_reports(verified["reporter"])
    assert cause in refusal(issue, verified).reason
    assert list_reports(verified["reporter"]) == before
    assert not list((verified.root / ".karhutla" / "drafts").iterdir())


@pytest.mark.parametrize("name", ["result.csv", "result.xlsx"])
def test_a_copy_is_fetched_with_its_report_and_a_change_to_it_shows(verified, tmp_path, name):
    verified.report(copies=["csv", "xlsx"])
    folder = fetch_report(verified["reporter"], "totals", issue(verified)[0].name, tmp_path / "report")
    keys = Keys(verified.root / ".karhutla").trusted()
    assert verify_report(folder, keys).valid
    shutil.copy(folder / "report.sql", folder / name)
    assert verify_report(folder, keys).problems == [f"{name} was changed"]
