"""A project's own code, at its worst."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq.backends.source import QueryError
from karhutla_dq.engine.gx.sandbox import run_sandboxed
from karhutla_dq_tests.projects import rule, suite, write_files
from karhutla_dq_tests.warehouses import wait_until

# Each rule carries the Python that it runs, inside a metric, where GX catches what is raised.
RUNS = """
import ctypes, os, subprocess, sys, time
from great_expectations.execution_engine import PandasExecutionEngine
from great_expectations.expectations.expectation import ColumnMapExpectation
from great_expectations.expectations.metrics import ColumnMapMetricProvider, column_condition_partial

kept = []

class Runs(ColumnMapMetricProvider):
    condition_metric_name = "column_values.run"
    condition_value_keys = ("code",)

    @column_condition_partial(engine=PandasExecutionEngine)
    def _pandas(cls, column, code, **kwargs):
        exec(code)
        return column % 2 == 0

class ExpectColumnValuesToRun(ColumnMapExpectation):
    map_metric = "column_values.run"
    success_keys = ("mostly", "code")
    code: str
"""
FILES = {"own.py": RUNS, "config/project.yaml": {"expectation_modules": ["own"]}}
ROWS = pa.table({"n": [2, 3, 4]})
HANG = (
    "child = subprocess.Popen(['sleep', '600']);"
    "open({0!r} + '.new', 'w').write(f'{{os.getpid()}} {{child.pid}} {{os.getppid()}}');"
    "os.rename({0!r} + '.new', {0!r}); time.sleep(600)"
)


def running(*codes):
    return suite(*(rule("column_values_to_run", column="n", code=code) for code in codes))


@pytest.fixture
def run(tmp_path):
    write_files(tmp_path, FILES)
    return lambda *codes, rows=ROWS: karhutla_dq.validate(rows, running(*codes), project=tmp_path).results


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")


def test_it_holds_none_of_the_callers_variables(tmp_path):
    seen = tmp_path / "seen"
    code = f"open({str(seen)!r}, 'w').write(repr(os.environ) + open('/proc/self/environ').read())"
    write_files(tmp_path, FILES | {"t.csv": "n\n2\n", "s.json": running(code)})
    secrets = {"KARHUTLA_VERIFIER_TOKEN": "s3cret", "PGPASSWORD": "s3cret"}
    command = [sys.executable, "-m", "karhutla_dq", "validate", "t.csv", "--suite", "s.json", "--format", "json"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | secrets, capture_output=True, text=True)
    assert json.loads(done.stdout)["success"], done.stderr
    assert "PATH" in seen.read_text()
    assert "s3cret" not in seen.read_text()


def test_nothing_that_it_prints_reaches_the_result_or_the_caller(run, capfd):
    forged = "'[null, [true, {}]]'"
    results = run(
        f"print({forged}, flush=True); print('x' * 10**7, file=sys.stderr)",
        f"ctypes.CDLL(None).puts(b{forged}); ctypes.CDLL(None).fflush(None)",
        f'os.system("for n in 1 2 3 4 5 6 7 8 9; do echo {forged} >&$n; done")',
        "os.fork()",
        "os.close(1); os.close(2)",
    )
    assert [(each.success, each.result["partial_unexpected_list"]) for each in results] == [(False, [3])] * 5
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("variable", "limit", "code", "error"),
    [
        ("DQ_EXECUTOR_MEMORY_MB", 512, "bytearray(2**30)", "memory_cap"),
        ("DQ_EXECUTOR_MEMORY_MB", 512, "while True: kept.append(bytearray(2**20))", "memory_cap"),
        ("DQ_EXECUTOR_MEMORY_MB", 512, "import numpy; numpy.ones(2**28)", "memory_cap"),
        ("DQ_EXECUTOR_MAX_OPEN_FILES", 40, "for _ in range(50): kept.append(open(os.devnull))", "open_files_cap"),
        ("DQ_EXECUTOR_MAX_FILE_SIZE_MB", 1, "open('big', 'wb').write(bytes(2**21))", "file_size_cap"),
    ],
)
def test_a_cap_is_an_error_that_names_it_and_the_other_rules_keep_their_results(
    run, monkeypatch, variable, limit, code, error
):
    monkeypatch.setenv(variable, str(limit))
    before, capped, after = run("pass", code, "open(os.devnull).close(); bytearray(2**24)")
    assert (capped.success, capped.error.code) == (False, error)
    assert f"{variable}={limit}" in capped.summary
    assert before.result["unexpected_count"] == after.result["unexpected_count"] == 1


def test_a_table_that_does_not_fit_fails_every_rule_with_the_caps_name(run, monkeypatch):
    monkeypatch.setenv("DQ_EXECUTOR_MEMORY_MB", "1")
    results = run("pass", "1", rows=pa.table({"n": pa.arange(0, 4_000_000)}))
    assert ["DQ_EXECUTOR_MEMORY_MB=1" in each.summary for each in results] == [True, True]


def test_a_crash_costs_only_its_own_rule(run):
    results = run(
        "ctypes.string_at(0)", "pass", "os._exit(0)", "sys.exit(3)", "os.fork() and os.abort(); time.sleep(600)", "1"
    )
    assert [each.error.code if each.error else None for each in results].count("engine_failed") == 4
    assert "Segmentation fault" in results[0].summary
    assert "exited with status 0" in results[2].summary
    assert results[1].result["unexpected_count"] == results[5].result["unexpected_count"] == 1


def test_rows_that_stop_half_way_get_no_verdict():
    def cut_short():
        yield from ROWS.to_batches()
        raise ConnectionResetError("the database is gone")

    task = {"type": "expect_table_row_count_to_equal", "kwargs": {"value": 3}, "result_format": "BASIC", "module": None}
    with pytest.raises(QueryError, match="the database is gone"):
        run_sandboxed(
            "karhutla_dq.engine.gx.reference",
            lambda: pa.RecordBatchReader.from_batches(ROWS.schema, cut_short()),
            [task],
        )


def test_a_time_out_leaves_no_process(run, monkeypatch, tmp_path):
    monkeypatch.setenv("DQ_EXECUTOR_TIMEOUT_SECONDS", "5")
    hung, after = run(HANG.format(str(tmp_path / "pids")), "pass")
    assert "DQ_EXECUTOR_TIMEOUT_SECONDS=5" in hung.summary
    assert after.result["unexpected_count"] == 1
    wait_until(lambda: not any(map(alive, (tmp_path / "pids").read_text().split()[:2])))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_caller_that_is_stopped_leaves_no_process(tmp_path, stop):
    pids = tmp_path / "pids"
    write_files(tmp_path, FILES | {"t.csv": "n\n2\n", "s.json": running(HANG.format(str(pids)))})
    script = (
        "import signal, karhutla_dq; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "karhutla_dq.validate('t.csv', 's.json')"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL) as caller:
        try:
            wait_until(pids.exists, 120)
            assert all(map(alive, pids.read_text().split()))
        finally:
            caller.send_signal(stop)
    wait_until(lambda: not any(map(alive, pids.read_text().split())))


def test_each_validation_imports_the_projects_code_afresh(run, tmp_path):
    for divisor in (1, 0):
        Path(tmp_path, "limits.py").write_text(f"DIVISOR = {divisor}")
        (result,) = run("import limits; 1 / limits.DIVISOR")
        assert ("division by zero" in result.summary) == (not divisor)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("DQ_EXECUTOR_BACKEND", "docker"), ("DQ_EXECUTOR_MEMORY_MB", "2GB"), ("DQ_EXECUTOR_MAX_OPEN_FILES", "0")],
)
def test_a_setting_that_makes_no_sense_is_refused_by_name(run, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(karhutla_dq.ConfigError, match=f"{variable} is '{value}'"):
        run("pass")


def test_a_class_from_the_callers_own_script_runs_in_the_caller():
    import great_expectations as gx

    cell = {"__name__": "__main__"}
    exec(RUNS, cell)
    own = cell["ExpectColumnValuesToRun"](column="n", code="kept.append(os.getpid())")
    rules = gx.ExpectationSuite(name="s", expectations=[own, gx.expectations.ExpectColumnValuesToBeUnique(column="n")])
    mine, stock = karhutla_dq.validate(ROWS, rules, engine="gx").results
    assert (mine.result["unexpected_count"], stock.success, set(cell["kept"])) == (1, True, {os.getpid()})
