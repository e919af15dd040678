"""Ctrl-C, sent as a terminal sends it, to the command's whole process group."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from karhutla_dq.client.local import stop_server
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import rule, run_command, suite, write_files
from karhutla_dq_tests.warehouses import wait_until

SLOW = "SELECT 1 FROM {batch}, range(1000000000000) AS r(i) WHERE hash(i + id) = 7"
QUICK = suite(rule("column_values_to_not_be_null", column="id"))
FILES = {
    "orders.csv": "id\n1\n",
    "suites/warehouse.main.orders.json": suite(rule("unexpected_rows_expectation", unexpected_rows_query=SLOW)),
    "config/tables.yaml": {"tables": {"warehouse.main.orders": {"file": "orders.csv"}}},
    "config/checkpoints/daily.yaml": {"validations": [{"table": "warehouse.main.orders"}]},
}


def started_under(folder):
    """The command line of each live process that inherited this TMPDIR."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"TMPDIR={folder}\0".encode() in (process / "environ").read_bytes():
                found[int(process.name)] = (process / "cmdline").read_bytes().replace(b"\0", b" ").decode()
        except OSError:  # it has ended, or is another user's
            continue
    return found


def busy(scratch):
    """Whether one of them runs on a thread of DuckDB's: longer than any import takes on a thread but the first."""
    for pid in started_under(scratch):
        for thread in Path(f"/proc/{pid}/task").glob("*"):
            try:
                ticks = int((thread / "stat").read_text().rpartition(")")[2].split()[11])
            except OSError:
                continue
            if thread.name != str(pid) and ticks > 0.7 * os.sysconf("SC_CLK_TCK"):
                return True
    return False


def interrupt(line, folder, when):
    """Gives what is still running once the command has ended."""
    (scratch := folder.parent / "tmp").mkdir()
    command = subprocess.Popen(
        [sys.executable, "-m", "karhutla_dq", *line.split()],
        cwd=folder,
        env=os.environ | {"TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        wait_until(lambda: command.poll() is not None or when(scratch), 120)
        os.killpg(command.pid, signal.SIGINT)
        said, _ = command.communicate(timeout=60)
        assert command.returncode == (0 if line.startswith("dev") else 130) and "Traceback" not in said, said
        wait_until(lambda: not started_under(scratch), 20)
    finally:
        for pid in started_under(scratch):
            os.kill(pid, signal.SIGKILL)
    assert not [path.name for path in scratch.iterdir() if path.name.startswith("karhutla")]


@pytest.fixture
def folder(tmp_path):
    if not Path("/proc/self/environ").exists():
        pytest.skip("needs /proc to list processes")
    return write_files(tmp_path / "project", FILES)


def test_validating_a_file_stops_at_once_and_frees_it(folder):
    with duckdb.connect(folder / "shop.duckdb") as connection:
        connection.execute("CREATE TABLE orders AS SELECT 1 AS id")
    interrupt("validate shop.duckdb --suite suites/warehouse.main.orders.json", folder, busy)
    duckdb.connect(folder / "shop.duckdb").close()


@pytest.mark.parametrize("line", ["run", "validate orders", "checkpoint run daily"])
def test_a_command_takes_the_warehouse_that_it_started_with_it_and_the_next_one_runs(folder, line):
    assert run_command("sql", "--as=loader", "CREATE TABLE orders AS SELECT 1 AS id", cwd=folder).returncode == 0
    stop_server(Project(folder))
    interrupt(line, folder, busy)
    duckdb.connect(folder / ".karhutla/warehouse.duckdb").close()
    write_files(folder, {"suites/warehouse.main.orders.json": QUICK})
    assert run_command(*line.split(), cwd=folder).returncode == 0


@pytest.mark.parametrize(("line", "child"), [("demo story", " serve "), ("dev --port 0", ".dev_process dev ")])
def test_while_starting_up(folder, line, child):
    interrupt(line, folder, lambda scratch: any(child in words for words in started_under(scratch).values()))
