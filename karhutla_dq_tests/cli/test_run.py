import signal
import subprocess
import sys

import duckdb
import pytest

from karhutla_dq_tests.orchestration.shop import NEGATIVE_AMOUNT, SHOP, TABLES, files_holding
from karhutla_dq_tests.projects import run_command, write_files


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    return write_files(tmp_path, SHOP)


def line_of(name, done):
    (line,) = (line for line in done.stdout.splitlines() if name in line.split()[1:2])
    return line


def test_a_run_with_only_warnings_exits_0_and_says_where_each_report_is(shop):
    done = run_command("run", cwd=shop)
    assert (done.returncode, done.stderr) == (0, "")
    assert "4 rows" in line_of("warehouse.main.orders", done)
    assert "note_present" in done.stdout
    assert (shop / line_of("sales", done).split()[-1] / "manifest.json.sig").is_file()
    assert len(done.stdout.splitlines()) < 15


def test_a_critical_failure_exits_1_and_so_does_the_closed_gate_after_it(shop):
    done = run_command("--project", write_files(shop, NEGATIVE_AMOUNT), "run", "sales")
    assert done.returncode == 1
    assert "1 of 2 rows" in done.stdout
    assert "warehouse.main.orders failed its checks" in line_of("sales", done)
    assert "branches" not in done.stdout

    write_files(shop, {"config/reports.yaml": {"reports": {"sales": {"sql": "FROM orders"}}}})
    alone = run_command("run", "--only", "sales", cwd=shop)
    assert alone.returncode == 1
    assert "failed_critical" in alone.stdout


def test_a_load_error_exits_2_and_shows_on_the_terminal_what_dagster_may_not_store(shop):
    tables = {
        "warehouse.main.numbers": {"sql": "SELECT note::INTEGER FROM staged"},
        "warehouse.main.staged": {"duckdb": {"path": "staging.duckdb", "table": "notes"}},
        "warehouse.main.nonsense": {"duckdb": {"path": "orders.txt", "table": "orders"}},
    }
    with duckdb.connect(shop / "staging.duckdb") as staging:
        staging.execute("CREATE TABLE notes AS SELECT 'planted-secret' AS note")
    staged = (shop / "staging.duckdb").read_bytes()
    write_files(shop, {"config/tables.yaml": {"tables": TABLES | tables}, "orders.txt": "no database"})
    done = run_command("run", "numbers", "nonsense", cwd=shop)
    assert done.returncode == 2
    assert "1 row" in line_of("warehouse.main.staged", done)
    assert "planted-secret" in done.stdout
    assert "orders.txt is not a DuckDB database" in done.stdout
    assert "Traceback" not in done.stdout + done.stderr
    assert not files_holding(shop / ".karhutla/dagster", "planted-secret")
    assert (shop / "staging.duckdb").read_bytes() == staged


def test_a_broken_file_exits_2_and_the_rest_still_runs(shop):
    done = run_command("run", cwd=write_files(shop, {"suites/warehouse.main.totals.json": "{", "suites/x.json": "{}"}))
    assert done.returncode == 2
    assert "not valid JSON at line 1" in done.stdout
    assert "suites/x.json belongs to no table" in done.stdout
    assert line_of("network", done).startswith("signed")
    assert line_of("sales", done).startswith("blocked")


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({}, [], "has nothing to run"),
        (SHOP, ["slaes"], "Did you mean 'sales'"),
        (SHOP | {"suites/warehouse.main.sales.json": "{}"}, ["sales"], "reports/sales or warehouse.main.sales"),
    ],
)
def test_a_mistake_gets_one_message(tmp_path, files, arguments, message):
    done = run_command("run", *arguments, cwd=write_files(tmp_path, files))
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_a_load_waits_for_the_staging_files_writer_and_ctrl_c_ends_the_wait(shop):
    staged = {"warehouse.main.staged": {"duckdb": {"path": "staging.duckdb", "table": "notes"}}}
    write_files(shop, {"config/tables.yaml": {"tables": staged}})

    def start():
        # A shell's background job, such as this test run may be, hands on an ignored SIGINT.
        command = "import runpy, signal; signal.signal(2, signal.default_int_handler); runpy.run_module('karhutla_dq')"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([sys.executable, "-c", command, "run", "staged"], cwd=shop, **pipes)
        assert b"Close that program" in process.stderr.readline()
        return process

    with duckdb.connect(shop / "staging.duckdb") as writer:
        writer.execute("CREATE TABLE notes AS SELECT 1 AS n")
        with start() as interrupted:
            interrupted.send_signal(signal.SIGINT)
            assert interrupted.wait(60) == 130
        patient = start()
    with patient:
        assert b"1 row" in patient.stdout.read()
    assert patient.returncode == 0
