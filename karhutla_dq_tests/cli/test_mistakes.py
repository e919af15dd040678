"""Each common mistake gets one message that says what to do next, and leaves nothing behind."""

import shlex
import socket
import subprocess
import sys
import threading

import duckdb
import pytest
from click.testing import CliRunner

from karhutla_dq.cli.main import main
from karhutla_dq_tests.projects import rule, run_command, suite, write_files
from karhutla_dq_tests.warehouse.test_identity import Issuer

FILES = {
    "data/orders.csv": "id,amount\n1,5\n",
    "suites/warehouse.main.orders.json": suite(rule("column_values_to_not_be_null", column="id")),
    "typo.json": suite(rule("column_values_to_not_be_null", column="amuont")),
    "config/tables.yaml": "tables:\n  warehouse.main.orders: { file: data/orders.csv }\n",
    "config/reports.yaml": "reports:\n  total: { sql: SELECT sum(amount) FROM orders }\n",
    "signed/first/manifest.json": "{}",
}
SUITE = "--suite suites/warehouse.main.orders.json"


def invoke(line, **environment):
    return CliRunner().invoke(main, shlex.split(line), env=environment, catch_exceptions=False)


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse(FILES)


@pytest.fixture
def project(served, monkeypatch):
    monkeypatch.chdir(served.root)
    yield served
    served.write_files(FILES)


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("valdate", "Did you mean 'validate'?"),
        ("init new --from data/order.csv", "Did you mean 'orders.csv'?"),
        ("init new --from config", "holds no CSV"),
        ("suggest data/order.csv", "Did you mean 'orders.csv'?"),
        ("suggest data/orders.csv --table t", "Leave it out"),
        (f"validate data --table orders {SUITE}", "Leave it out"),
        ("suggest orders --skip-rows 0", "--skip-rows is for a file"),
        ("explain orders --table t", "--table is for a file"),
        ("validate ordrs", "Did you mean 'warehouse.main.orders'?"),
        ("validate orders", "karhutla-dq run warehouse.main.orders"),
        ("explain orders", "karhutla-dq run warehouse.main.orders"),
        ("suggest orders", "karhutla-dq run warehouse.main.orders"),
        ("validate orders -o suites/warehouse.main.orders.json", "would overwrite an input"),
        ("explain orders --export data/orders.csv", "would overwrite an input"),
        ("gate totl", "Did you mean 'total'?"),
        ("report verify signed", "Give one, such as signed/first"),
    ],
)
def test_a_wrong_name_or_option(project, line, step):
    done = invoke(line)
    assert (done.exit_code, done.stdout, step in done.stderr) == (2, "", True), done.output
    assert not (project.root / "new").exists()


@pytest.mark.parametrize(
    "line",
    [
        "init new --from postgresql://ani:secret@localhost/shop",
        "init new --from 'host=localhost password=secret'",
        f"validate 'host=localhost password=secret' {SUITE}",
        "suggest 'host=localhost password=secret'",
    ],
)
def test_a_connection_string_in_the_wrong_place_is_not_repeated(project, line):
    done = invoke(line)
    assert (done.exit_code, "URL" in done.stderr, "secret" in done.output) == (2, True, False), done.output


def test_a_wrong_column_fails_its_rule_and_names_the_right_one(project):
    done = invoke("validate data/orders.csv --suite typo.json")
    assert (done.exit_code, "Did you mean 'amount'?" in done.stdout) == (1, True)


@pytest.mark.parametrize(
    ("text", "step"),
    [("tables:\n\tx: 1\n", "Indent with spaces"), ("tables:\n  a.b.c: { fiel: x.csv }\n", "Did you mean 'file'?")],
)
@pytest.mark.parametrize("line", ["lint --offline", "validate orders"])
def test_bad_yaml(project, line, text, step):
    project.write_files({"config/tables.yaml": text})
    done = invoke(line)
    assert done.exit_code and "config/tables.yaml" in done.output and step in done.output


@pytest.mark.parametrize("line", ["gate total", "report run total", "checkpoint run daily", "sql 'SELECT 1'", "dev"])
@pytest.mark.parametrize(("folder", "meant"), [(".", "quality"), ("quality/config", "..")])
def test_the_wrong_folder_starts_no_empty_warehouse(tmp_path, line, folder, meant):
    write_files(tmp_path / "quality", FILES)
    done = run_command(*shlex.split(line), cwd=tmp_path / folder, timeout=60)
    assert (done.returncode, f"Did you mean --project {meant}?" in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.rglob(".karhutla"))


@pytest.mark.parametrize("line", ["serve --port", "serve --port 0 --metrics-port", "console --port"])
def test_a_port_in_use(tmp_path, line):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = run_command(*line.split(), taken.getsockname()[1], cwd=tmp_path, timeout=60)
    (message,) = done.stderr.splitlines()
    assert (done.returncode, line.split()[-1] in message) == (2, True), message


def test_an_expired_or_revoked_token(project):
    revoked = invoke("token reporter").stdout.strip()
    invoke("token --revoke reporter")
    with Issuer() as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        project.write_files({"config/identity.yaml": {"oidc": {"issuer": issuer.url, "audience": "warehouse"}}})
        tokens = {"expired": issuer.token(exp=1000), "revoked": revoked}
        answers = {why: invoke("gate total", KARHUTLA_URL=project.url, KARHUTLA_TOKEN=t) for why, t in tokens.items()}
        issuer.shutdown()
    for why, done in answers.items():
        assert (done.exit_code, why in done.stderr, "KARHUTLA_TOKEN" in done.stderr) == (2, True, True), done.stderr
        assert tokens[why] not in done.output


def test_a_duckdb_file_that_another_program_has_open(tmp_path):
    write_files(tmp_path, FILES)
    with duckdb.connect(tmp_path / "shop.duckdb") as holder:
        holder.execute("CREATE TABLE orders AS SELECT 1 AS id")
        for line in (f"validate shop.duckdb {SUITE}", "init new --from shop.duckdb"):
            done = run_command(*line.split(), cwd=tmp_path)
            assert (done.returncode, "Close that program" in done.stderr) == (2, True), done


def test_a_fault_of_our_own_is_not_taken_for_a_verdict():
    script = "from karhutla_dq.cli.main import main\nmain.callback = lambda: 1 / 0\nmain(['lint'])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "ZeroDivisionError" in done.stderr) == (2, True)
