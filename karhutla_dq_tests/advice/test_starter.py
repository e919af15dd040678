import pytest

from karhutla_dq_tests.advice.shop import orders_csv
from karhutla_dq_tests.projects import run_command, write_files


@pytest.mark.parametrize("faults", [False, True])
def test_a_new_project_signs_its_report_unedited_or_names_the_faults(tmp_path, faults):
    write_files(
        tmp_path, {"Órders 2026.csv": orders_csv(faults=faults), "order.csv": "code,city\n007,Bogor\n012,Depok\n"}
    )
    started = run_command("init", "quality", "--from", "Órders 2026.csv", "order.csv", cwd=tmp_path)
    assert started.returncode == 0, started.stderr
    project = tmp_path / "quality"
    assert run_command("lint", cwd=project).returncode == 0
    ran = run_command("run", cwd=project)
    assert (ran.returncode, "status_known" in ran.stdout) == (int(faults), faults), ran.stdout + ran.stderr
    assert len(list(project.glob(".karhutla/archive/reports/overview/*/manifest.json.sig"))) == int(not faults)
    seen = run_command("sql", "SELECT contact, nik FROM orders_2026 LIMIT 3", cwd=project)
    assert seen.returncode == 0 and "buyer" not in seen.stdout and "320100" not in seen.stdout


def test_it_never_overwrites_a_file(tmp_path):
    write_files(tmp_path, {"orders.csv": orders_csv(), ".gitignore": "mine\n"})
    assert "Kept  .gitignore" in run_command("init", "--from", "orders.csv", cwd=tmp_path).stdout
    (tmp_path / "suites/warehouse.main.orders.json").write_text("edited")
    again = run_command("init", "--from", "orders.csv", cwd=tmp_path)
    assert (again.returncode, "nothing was written" in again.stderr) == (2, True)
    assert [(tmp_path / name).read_text() for name in (".gitignore", "suites/warehouse.main.orders.json")] == [
        "mine\n",
        "edited",
    ]


def test_a_data_file_given_as_the_folder_points_to_from(tmp_path):
    write_files(tmp_path, {"orders.csv": orders_csv()})
    done = run_command("init", "orders.csv", cwd=tmp_path)
    assert (done.returncode, "--from orders.csv" in done.stderr) == (2, True)


def test_with_no_data_it_writes_an_outline_that_lints(tmp_path):
    assert run_command("init", cwd=tmp_path).returncode == 0
    assert run_command("lint", cwd=tmp_path).returncode == 0
