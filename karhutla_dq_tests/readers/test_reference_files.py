"""Small files after faults seen in public ones. Each gives the result that is stored beside it."""

import json
import runpy
import shutil

import pytest
from click.testing import CliRunner

from karhutla_dq.cli.main import main
from karhutla_dq_tests.projects import SHARED, reference_cases

CASES = sorted(path.parent.name for path in SHARED.glob("files/*/expected.json"))


def command(*arguments):
    return CliRunner().invoke(main, arguments)


@pytest.mark.parametrize("case", CASES or ["absent"])
def test_a_file_as_people_save_it_gets_the_right_verdict(case, tmp_path, monkeypatch):
    folder = shutil.copytree(reference_cases(f"files/{case}"), tmp_path / case)
    monkeypatch.chdir(folder)
    if (folder / "make.py").exists():
        runpy.run_path("make.py", run_name="__main__")
    expected = json.loads((folder / "expected.json").read_text())
    if expected.get("draft"):
        assert command("suggest", expected["target"], "--output", "suite.json").exit_code == 0
    done = command("validate", expected["target"], "--suite", "suite.json", "--format", "json", *expected["args"])
    if done.exit_code == 2 and "or_refused_naming" in expected:
        assert expected["or_refused_naming"] in done.stderr
        return
    assert done.exit_code == expected["exit"], done.output
    if unwanted := expected.get("stderr_must_not_contain"):
        assert unwanted not in done.stderr
    if counts := expected.get("unexpected_counts"):
        results = json.loads(done.stdout)["results"][: len(counts)]
        assert [each["result"]["unexpected_count"] for each in results] == counts
