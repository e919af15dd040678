"""What the command loads, and how it ends."""

import subprocess
import sys

import duckdb
import pytest

from karhutla_dq_tests.projects import rule, suite, write_files

HEAVY = {"dagster", "great_expectations", "grpc", "jinja2", "numpy", "pandas", "pyarrow", "rich", "sqlglot", "yaml"}


def python(script, *arguments, cwd=None):
    return subprocess.run([sys.executable, "-c", script, *arguments], cwd=cwd, capture_output=True, text=True)


def loaded(*arguments, cwd=None):
    script = "import sys\nfrom karhutla_dq.cli.main import main\ntry: main()\nfinally: print('\\0', *sys.modules)"
    done = python(script, *arguments, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.rpartition("\0")[2].split())


@pytest.mark.parametrize("file", ["orders.csv", "orders.parquet", "orders.duckdb"])
def test_a_file_and_a_suite_need_no_project_no_other_command_and_no_heavy_library(tmp_path, file):
    write_files(tmp_path, {"s.json": suite(rule("column_values_to_be_unique", column="id"))})
    with duckdb.connect(tmp_path / "orders.duckdb") as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS id")
        for ending in ("csv", "parquet"):
            connection.execute(f"COPY t TO '{tmp_path}/orders.{ending}'")
    modules = loaded("validate", file, "--suite", "s.json", cwd=tmp_path)
    assert not modules & {*HEAVY, "karhutla_dq.project.project", "karhutla_dq.client", "karhutla_dq.warehouse"}
    assert [name for name in modules if ".cli.commands." in name] == ["karhutla_dq.cli.commands.validate"]


def test_help_loads_no_library_but_click():
    assert not loaded("--help") & {*HEAVY, "duckdb", "pydantic"}


def test_the_quick_exit_keeps_the_status_the_output_and_exit_handlers(tmp_path):
    script = (
        "import atexit, sys\nfrom karhutla_dq.cli.main import main\nsys.stdout.reconfigure(write_through=False)\n"
        "main.callback = lambda: atexit.register(print, 'the handler ran', end='')\nmain()"
    )
    write_files(tmp_path, {f"{name}.json": suite(rule("column_to_exist", column=name)) for name in "ab"})
    done = python(script, "suite", "diff", "a.json", "b.json", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stdout.endswith("let more through.\nthe handler ran")
