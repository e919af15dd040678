"""A report's workbook: more sheets, number formats and the cover."""

import json

import openpyxl
import pyarrow.parquet as pq
import pytest

from karhutla_dq.project.reports import Report
from karhutla_dq_tests.projects import run_command
from karhutla_dq_tests.warehouse.bank import ACCOUNTS, BRANCHES, NIK, refusal


def issued(bank, **definition):
    bank.report(**definition)
    folder = bank.archive / bank.run()["location"]
    return folder, openpyxl.load_workbook(folder / "result.xlsx")


def test_each_sheet_is_signed_formatted_and_wide_enough(bank):
    bank.publish()
    detail = "SELECT nik, balance * 1e9::BIGINT AS Total, DATE '2024-09-25' AS day FROM accounts ORDER BY id"
    formats = {"total": '"Rp" #,##0.00', "day": "dddd d mmmm yyyy"}
    folder, book = issued(bank, sheets={"Rincian & =1": detail}, formats=formats, copies=["csv"])
    assert book.sheetnames == ["result", "Rincian & =1", "Cover"]
    sheet = book["Rincian & =1"]
    assert [cell.value for cell in sheet[2]][:2] == ["*" * 12 + NIK[-4:], 10**10]
    assert [book["result"]["B2"].number_format, sheet["B2"].number_format, sheet["C2"].number_format] == [
        *[formats["total"]] * 2,
        formats["day"],
    ]
    assert sheet.freeze_panes == "A2"
    assert sheet.column_dimensions["B"].width > len("Rp 30,000,000,000.00")
    assert sheet.column_dimensions["C"].width > len("Wednesday 25 September 2024")
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["sheets"] == [{"name": "Rincian & =1", "sql": detail, "file": "sheets/1.parquet", "rows": 3}]
    assert {"sheets/1.parquet", "sheets/1.csv", "result.xlsx"} <= manifest["files"].keys()
    assert pq.read_table(folder / "sheets/1.parquet")["Total"].to_pylist() == [10**10, 2 * 10**10, 3 * 10**10]


def test_the_cover_says_who_verified_and_issued_and_who_must_approve(bank):
    bank.publish()
    folder, book = issued(bank, copies=["xlsx"], approvers=["auditor"], description="=1+1")
    cover = [(label.value, fact.value) for label, fact in book["Cover"].iter_rows() if fact.value]
    facts = dict(reversed(cover))
    assert (facts["Id"], facts["Description"]) == (folder.name, "=1+1")
    assert facts["Issued by"].startswith("local:reporter")
    assert facts["Needs approval by"].startswith("auditor. It is a draft")
    assert facts[ACCOUNTS].startswith("Suite checks, by local:verifier")
    assert (ACCOUNTS, "The column nik was masked (partial).") in cover
    assert {cell.data_type for row in book["Cover"] for cell in row if cell.value} == {"s"}


def test_a_sheet_is_under_the_gate_and_the_checks_of_masks(bank):
    bank.publish()
    bank.report(sheets={"Branches": "FROM branches"})
    assert [problem["table"] for problem in bank.problems()] == [BRANCHES]
    bank.report(sheets={"People": "SELECT count(DISTINCT nik) AS people FROM accounts"})
    assert "The sheet 'People'" in refusal(bank.run).reason


@pytest.mark.parametrize(
    ("formats", "cause"),
    [
        ({"totl": "0"}, "Did you mean 'total'"),
        ({"total": "yyyy"}, "is for a DATE"),
        ({"branch": "0"}, "is for a number"),
    ],
)
def test_a_format_that_fits_no_column_is_refused(bank, formats, cause):
    bank.publish()
    bank.report(formats=formats)
    assert cause in refusal(bank.run).reason


@pytest.mark.parametrize(
    "written",
    [
        *("General", "0.00E+00", "0.0%", "# ?/?", "#,##0.00;[Red](#,##0.00);-;@", "[$Rp-421] #,##0", '[>=1000]0,"k";0'),
        *('_(* #,##0_);_(* (#,##0);_(* "-"_);_(@_)', "dd/mm/yyyy hh:mm:ss.000 AM/PM", "[h]:mm", "\\R\\p0"),
    ],
)
def test_excels_own_formats_are_taken(written):
    assert Report(sql="", formats={"x": written}).formats == {"x": written}


@pytest.mark.parametrize(
    "definition",
    [
        *({"sheets": {name: ""}} for name in ("", "x" * 32, "P/L", "[a]", "'a", "Result", "cover", "History")),
        *({"formats": {"x": each}} for each in (None, 0.0, "Rp 0", '"0', "[Pink]0", "0;0;0;0;0", "0 d", "@;0", "0\\")),
        {"sheets": {"a": "", "A": ""}},
    ],
    ids=str,
)
def test_what_excel_would_refuse_is_refused_first(definition):
    with pytest.raises(ValueError, match=r"sheet|format|date|text|taken"):
        Report(sql="", **definition)


def test_lint_names_a_bad_sheet_or_format(bank):
    bank.report(sheets={"P/L": "FROM accounts"}, formats={"total": "Rp #,##0"})
    done = run_command("lint", cwd=bank.root)
    assert done.returncode
    assert "a sheet's name cannot hold" in done.stdout
    assert "does not take 'R'" in done.stdout
