"""The guide to a month's close runs, and prints what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import openpyxl

from karhutla_dq_tests.projects import ROOT
from karhutla_dq_tests.test_docs import blocks

GUIDE = "docs/month-end.md"
ID = re.compile("FIRST|SECOND")


def test_the_guide_closes_a_month(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    steps = re.split(r"^\$ ", "".join(blocks(GUIDE, "console")), flags=re.MULTILINE)[1:]
    folder, ids, statuses = tmp_path, {}, []
    for command, *shown in map(str.splitlines, steps):
        if command.startswith("cd "):
            folder /= command.removeprefix("cd ")
            continue
        if "approve exposure FIRST" in command:
            assert not (folder / "outbox").exists()
        command = ID.sub(lambda name: ids[name[0]], command)
        done = subprocess.run(
            ["bash", "-c", command], cwd=folder, env=environment, input="", capture_output=True, text=True
        )
        statuses += [(command.split(" exposure")[0].split()[-1], done.returncode)] * bool(done.returncode)
        for line in shown:
            pattern = ".*".join(map(re.escape, line.split("...")))
            pattern = ID.sub(lambda name: ids.get(name[0], rf"(?P<{name[0]}>\S+)"), pattern)
            found = re.search(f"^{pattern}$", done.stdout + done.stderr, re.MULTILINE)
            assert found, (command, line, done.stdout, done.stderr)
            ids.update(found.groupdict())
    assert statuses == [("run", 2), ("run", 1), ("loan_book", 1), ("run", 2), ("diff", 1)]

    first, second = (openpyxl.load_workbook(folder / f"outbox/exposure-{each}/result.xlsx") for each in ids.values())
    assert first.sheetnames == ["result", "Non-performing loans", "Cover"]
    assert [[row[2] for row in book["result"].values if row[0] == "Medan"] for book in (first, second)] == [
        [2733169.19],
        [2731919.19],
    ]
    assert "FAILED on agrees_with_ledger, which was waived" in str(list(first["Cover"].values))
    assert "FAILED" not in str(list(second["Cover"].values))


def test_the_guide_quotes_the_examples_control():
    (quoted,) = blocks(GUIDE, "yaml")
    assert "".join(quoted.split()) in "".join((ROOT / "examples/month-end/config/tables.yaml").read_text().split())
