import shutil

import pytest
from click.testing import CliRunner

from karhutla_dq.cli import demo
from karhutla_dq.cli.main import main
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder
from karhutla_dq_tests.projects import ROOT, run_command, write_files


def test_the_demo_tells_its_story_leaves_a_report_that_verifies_and_touches_nothing_of_the_users(tmp_path):
    (home := tmp_path / "their-dagster").mkdir()
    folder = tmp_path / "my demo"
    theirs = {"KARHUTLA_URL": "not an address", "DAGSTER_HOME": str(home)}
    done = run_command("demo", folder, env=theirs)
    assert (done.returncode, done.stderr) == (0, "")
    assert all(word in done.stdout for word in ("1,048", "failed_critical", "edited", "same_identity"))
    assert "warehouse.main.weather: failed_critical  <== first broken link" in done.stdout

    (report,) = (line.strip() for line in done.stdout.splitlines() if line.strip().startswith(str(folder)))
    assert run_command("report", "verify", report, cwd=folder).returncode == 0
    assert RunFolder(Project(folder)).find() is None
    assert not list(home.iterdir())
    assert "dq_runner" not in (folder / "config/reports.yaml").read_text()
    assert "1,048 mph reading is in weather_quarantine, tagged wind_speed_plausible" in done.stdout
    assert len(list(folder.glob(".karhutla/archive/reports/weather_delays/*/manifest.json.sig"))) == 1


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("suites/warehouse.main.weather.json", '"max_value": 120', '"max_value": 2000'),
        ("config/project.yaml", "26h", "0"),
    ],
)
def test_the_demo_fails_when_an_act_comes_out_otherwise(tmp_path, monkeypatch, file, old, new):
    for part in demo.PARTS:
        shutil.copytree(ROOT / part, tmp_path / "example" / part)
    write_files(tmp_path / "example", {file: (ROOT / file).read_text().replace(old, new)})
    monkeypatch.setattr(demo, "example_folder", lambda: tmp_path / "example")
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    done = CliRunner().invoke(main, ["demo", str(tmp_path / "demo")])
    assert done.exit_code == 1
    assert "The demo expected" in done.stderr
    assert RunFolder(Project(tmp_path / "demo")).find() is None


def test_the_demo_never_writes_into_a_folder_that_holds_something(tmp_path):
    done = run_command("demo", write_files(tmp_path, {"config/tables.yaml": "mine"}))
    assert done.returncode == 2
    assert "is not empty" in done.stderr
    assert (tmp_path / "config/tables.yaml").read_text() == "mine"
