"""A rule that is too slow or too large gets an error of its own, and holds up nothing else."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from random import Random

import duckdb
import psutil
import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq import Client, ConfigError
from karhutla_dq.engine.text_worker import _linear_search
from karhutla_dq.protocol.tables import SplitTable
from karhutla_dq_tests.projects import rule, suite, write_files
from karhutla_dq_tests.rules.test_regex import ALPHABET, draw_pattern
from karhutla_dq_tests.warehouses import wait_until

WORDS = r"^(\w+\s?){1,20}$"
ADDRESS = "Jalan Jenderal Sudirman Kavling 52 Senayan Kebayoran Baru Jakarta Selatan."
ROWS = pa.table({"address": [ADDRESS, "Jalan Thamrin 1", None], "json": [f'"{ADDRESS}"', '"a"', None]})
QUICK = rule("column_values_to_not_be_null", column="address", mostly=0.5)
ENDLESS_SQL = "SELECT 1 FROM {batch}, range(1000000000000) AS r(i) WHERE hash(i + length(address)) = 7"
HUNGRY_SQL = "SELECT 1 FROM (SELECT list(i) AS every FROM {batch}, range(100000000) AS r(i)) WHERE len(every) = 0"


def matching(regex, **more):
    return rule("column_values_to_match_regex", column="address", regex=regex, **more)


def custom(sql, **more):
    return rule("unexpected_rows_expectation", unexpected_rows_query=sql, **more)


def warning(expectation):
    return expectation | {"severity": "warning"}


ENDLESS_REGEX = matching("(?=J)" + WORDS)  # Only Python runs a lookahead.


def errors(validation):
    return [result.error and result.error.code for result in validation.results]


def busy_worker(pid):
    for child in psutil.Process(pid).children():
        if "karhutla_dq.engine.text_worker" in child.cmdline() and child.cpu_times().user > 0.5:
            return child
    return None


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_regex_that_backtracks_for_years_gets_its_right_answer(monkeypatch):
    monkeypatch.setenv("KARHUTLA_RULE_TIMEOUT", "60s")
    inverse = rule("column_values_to_not_match_regex", column="address", regex=WORDS)
    results = karhutla_dq.validate(ROWS, suite(matching(WORDS), inverse)).results
    assert [each.result["partial_unexpected_list"] for each in results] == [[ADDRESS], ["Jalan Thamrin 1"]]


def test_the_engine_that_takes_over_a_slow_regex_rejects_what_python_rejects():
    random = Random(3)
    texts = ["".join(random.choices(ALPHABET + '"\\', k=random.randint(0, 4))) for _ in range(100)]
    for match_on, accepts in (("any", any), ("all", all), ("none", lambda found: not any(found))) * 3:
        patterns = [f"^(?:{draw_pattern(random, 2).replace('$', '')}){{1,3}}$", r"(\w+\s?){2,20}"]
        expected = [at for at, text in enumerate(texts) if not accepts([re.search(each, text) for each in patterns])]
        assert _linear_search(match_on, *patterns)(texts) == expected, patterns


@pytest.mark.parametrize("in_a_connection", [False, True])
def test_rules_that_run_past_their_time_get_that_error_and_the_others_their_results(monkeypatch, in_a_connection):
    monkeypatch.setenv("KARHUTLA_RULE_TIMEOUT", "1s")
    schema = rule("column_values_to_match_json_schema", column="json", json_schema={"pattern": WORDS})
    with duckdb.connect() as connection:
        connection.from_arrow(ROWS).create("people")
        data = (connection, "people") if in_a_connection else (ROWS, None)
        validation = karhutla_dq.validate(data[0], suite(ENDLESS_REGEX, schema, custom(ENDLESS_SQL), QUICK), data[1])
    assert errors(validation) == ["timed_out"] * 3 + [None] and validation.results[-1].success
    assert "KARHUTLA_RULE_TIMEOUT" in validation.results[0].error.message
    assert not busy_worker(os.getpid())


@pytest.mark.parametrize("written", ["0", "60", "soon"])
def test_a_time_out_that_is_no_duration_is_refused(monkeypatch, written):
    monkeypatch.setenv("KARHUTLA_RULE_TIMEOUT", written)
    with pytest.raises(ConfigError, match="KARHUTLA_RULE_TIMEOUT"):
        karhutla_dq.validate(ROWS, suite(QUICK))


def test_a_rule_that_runs_out_of_memory_gets_that_error(monkeypatch):
    monkeypatch.setenv("KARHUTLA_MEMORY_LIMIT", "100MB")
    assert errors(karhutla_dq.validate(ROWS, suite(custom(HUNGRY_SQL), QUICK))) == ["memory_cap", None]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_command_in_an_endless_regex_stops_at_once_with_its_worker(tmp_path, sent, status):
    write_files(tmp_path, {"people.csv": f"id,address\n1,{ADDRESS}\n", "suite.json": suite(ENDLESS_REGEX)})
    line = [sys.executable, "-m", "karhutla_dq", "validate", "people.csv", "--suite=suite.json"]
    with subprocess.Popen(line, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}) as command:
        try:
            worker = wait_until(lambda: busy_worker(command.pid))
            command.send_signal(sent)
            assert command.wait(10) == status
        finally:
            command.kill()
    wait_until(lambda: has_ended(worker), 10)


def people(warehouse, *rules):
    files = {"config/tables.yaml": {"tables": {"warehouse.main.people": {"quarantine": {"max_rate": 1}}}}}
    served = warehouse(files | {"suites/warehouse.main.people.json": suite(*rules)})
    served.connect("loader").execute(f"CREATE TABLE people AS SELECT unnest(['{ADDRESS}', 'Jalan Thamrin']) AS address")
    return served


def test_in_the_warehouse_slow_and_hungry_warnings_end_neither_a_validation_nor_a_split(warehouse, monkeypatch):
    monkeypatch.setenv("KARHUTLA_MEMORY_LIMIT", "100MB")
    monkeypatch.setenv("KARHUTLA_RULE_TIMEOUT", "4s")
    served = people(warehouse, *map(warning, [ENDLESS_REGEX, custom(ENDLESS_SQL), custom(HUNGRY_SQL)]), matching(WORDS))
    with Client(served.root) as client:
        (published,) = client.validate("warehouse.main.people").published
    assert [each.error for each in published.results] == ["timed_out", "timed_out", "memory_cap", None]
    done = served.connect("loader").call(SplitTable(table="warehouse.main.people"))
    assert done.quarantined == 1 and "KARHUTLA_RULE_TIMEOUT" in "".join(done.skipped.values())


def test_a_split_in_an_endless_regex_holds_up_neither_other_callers_nor_sigterm(warehouse):
    served = people(warehouse, ENDLESS_REGEX)
    with ThreadPoolExecutor() as pool:
        split = pool.submit(served.connect("loader").call, SplitTable(table="warehouse.main.people"))
        try:
            worker = wait_until(lambda: busy_worker(served.process.pid))
            assert served.connect("reporter").query("FROM people").read_all().num_rows == 2
            served.process.terminate()
            assert served.process.wait(20) == 0
        finally:
            served.kill()
    assert "The warehouse is stopping" in str(split.exception()) and has_ended(worker)


def test_a_query_in_no_resource_group_has_a_time_out_too(warehouse, monkeypatch):
    monkeypatch.setenv("KARHUTLA_CALL_TIMEOUT", "1s")
    with pytest.raises(karhutla_dq.Refused, match=r"DEADLINE_EXCEEDED.*KARHUTLA_CALL_TIMEOUT"):
        warehouse().connect("loader").query("SELECT max(hash(i)) FROM range(1000000000000) AS r(i)").read_all()
