import openpyxl
import pytest
import yaml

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


def test_a_folder_of_exports_gives_a_table_for_each_file_and_sheet_each_read_in_its_own_way(tmp_path):
    files = {
        "us.csv": 'id,amount\n1,"1,200"\n',
        "eu.csv": "id;Währung;amount\n1;EUR;1.200,50\n".encode("cp1252"),
        **dict.fromkeys(["README.txt", "._eu.csv", "~$book.xlsx"], b"\0\5\xff"),
    }
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name in ("Customers", "Branches"):
        sheet = book.create_sheet(name)
        sheet.append(["id", "city"])
        sheet.append([1, "Bogor"])
    book.save(write_files(tmp_path / "in", files) / "book.xlsx")

    refused = run_command("init", "q", "--from", "in", cwd=tmp_path)
    assert (refused.returncode, (tmp_path / "q").exists()) == (2, False)
    assert all(words in refused.stderr for words in ("--decimal .", "--encoding cp1252", "--from FILE OPTIONS"))

    words = "init q --decimal . --from in/eu.csv --encoding cp1252 --decimal , --from in"
    assert run_command(*words.split(), cwd=tmp_path).returncode == 0
    tables = yaml.safe_load((tmp_path / "q/config/tables.yaml").read_text())["tables"]
    assert {name.rpartition(".")[2]: table["read"] for name, table in tables.items()} == {
        "eu": {"encoding": "cp1252", "decimal": ","},
        "customers": {"decimal": ".", "sheet": "Customers"},
        "branches": {"decimal": ".", "sheet": "Branches"},
        "us": {"decimal": "."},
    }
