"""The guide to a month's close runs, and prints what the page shows."""

import openpyxl

from karhutla_dq_tests.guides import Reader, blocks
from karhutla_dq_tests.projects import ROOT

GUIDE = "docs/month-end.md"


def test_the_guide_closes_a_month_and_the_auditor_checks_it(tmp_path):
    def nothing_leaves_unapproved(command):
        if "approve exposure FIRST" in command:
            assert not (tmp_path / "close/outbox").exists()

    reader = Reader(tmp_path).follow(GUIDE, before_each=nothing_leaves_unapproved)
    folder, ids = reader.folder, reader.ids
    statuses = [(command.split(" exposure")[0].split()[-1], status) for command, status in reader.statuses if status]
    assert statuses == [("run", 2), ("run", 1), ("loan_book", 1), ("run", 2), ("diff", 1)]

    first, second = (openpyxl.load_workbook(folder / f"outbox/exposure-{each}/result.xlsx") for each in ids.values())
    assert first.sheetnames == ["result", "Non-performing loans", "Cover"]
    assert [[row[2] for row in book["result"].values if row[0] == "Medan"] for book in (first, second)] == [
        [2733169.19],
        [2731919.19],
    ]
    assert "FAILED on agrees_with_ledger, which was waived" in str(list(first["Cover"].values))
    assert "FAILED" not in str(list(second["Cover"].values))

    reader.statuses.clear()
    assert [status for _, status in reader.follow("docs/auditor.md").statuses] == [0, 0, 0, 1, 0, 0]


def test_the_guide_quotes_the_examples_control():
    (quoted,) = blocks(GUIDE, "yaml")
    assert "".join(quoted.split()) in "".join((ROOT / "examples/month-end/config/tables.yaml").read_text().split())
