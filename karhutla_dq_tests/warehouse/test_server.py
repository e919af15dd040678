"""`karhutla-dq serve`: starting, stopping, metrics, and what it records."""

import logging
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.error import HTTPError

import pytest

from karhutla_dq.client.connection import connect
from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder
from karhutla_dq.protocol.bearer_tokens import Sessions, Tokens
from karhutla_dq.warehouse.server.assembly import Warehouse
from karhutla_dq.warehouse.server.calls import Call
from karhutla_dq.warehouse.server.identity import Authenticator
from karhutla_dq.warehouse.server.service import Service
from karhutla_dq_tests.projects import run_command
from karhutla_dq_tests.warehouse.served import ENDLESS, FILES, load_and_verify, metric, page, raw_channel, refusal, rows
from karhutla_dq_tests.warehouses import wait_until


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse(FILES, "--metrics-port=0")


def test_a_port_in_use_gets_one_clear_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run_command("serve", "--port", port, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, f"Error: Port {port} is in use. Choose another with --port\n")


def test_a_project_is_served_once(served):
    done = run_command("serve", "--port=0", cwd=served.root)
    assert done.returncode == 2
    assert f"already served at {served.url}" in done.stderr


def test_a_wrong_maximum_age_is_explained(tmp_path):
    done = run_command("serve", "--port=0", "--dq-max-age", "26", cwd=tmp_path)
    assert done.returncode == 2
    assert "write a number and its unit" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_in_mid_query_and_leaves_no_lock(warehouse, how):
    served = warehouse(FILES, "--metrics-port=0")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(refusal, rows, served.connect("reporter"), ENDLESS)
        wait_until(lambda: metric(served, "karhutla_calls_running"))
        served.process.send_signal(how)
        assert served.process.wait(30) == 0
        assert running.result().status == Status.UNAVAILABLE
    assert not (served.project.state / "run" / "address.json").exists()
    RunFolder(served.project).claim().close()
    assert "Traceback" not in served.log.read_text()


def test_verdict_metrics_are_right_after_a_restart_too(served):
    def figures():
        table = 'table="warehouse.main.accounts"'
        failed = [f'karhutla_dq_expectations_failed{{severity="{kind}",{table}}}' for kind in ("critical", "warning")]
        return [metric(served, name) for name in [*failed, f"karhutla_dq_last_success_timestamp{{{table}}}"]]

    before = time.time()
    load_and_verify(served)
    *failed, passed_at = figures()
    assert failed == [0, 1]
    assert before - 1 <= passed_at <= time.time()
    load_and_verify(served, ids=[1, None, 3])
    assert figures() == [1, 1, passed_at]
    served.kill()
    served.restart()
    assert figures() == [1, 1, passed_at]


def test_the_health_check_fails_while_the_policy_is_broken(served):
    with raw_channel(served) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert (page(served, "/healthz"), check(b"")) == ("ok\n", b"\x08\x01")
        served.write_files({"config/policy.yaml": "roles: ["})
        try:
            assert check(b"") == b"\x08\x02"
            with pytest.raises(HTTPError, match="503"):
                page(served, "/healthz")
        finally:
            served.write_files(FILES)


def test_reads_writes_and_refusals_are_audited_without_their_sql(served):
    served.connect("loader").execute("CREATE TABLE audited AS SELECT 'planted-literal' AS text")
    reporter = served.connect("reporter")
    rows(reporter, "FROM audited WHERE text = 'planted-literal'")
    refusal(reporter.execute, "DELETE FROM audited WHERE text = 'planted-literal'")
    with connect(served.project, url=served.url, token="planted-literal") as stranger:
        refusal(stranger.query, "SELECT 1")
    events = served.connect("auditor").query("FROM karhutla_audit()").read_all().to_pylist()
    seen = {
        (event["event"], event["identity"], event["status"], "audited" in str(event["table_name"])) for event in events
    }
    assert seen >= {
        ("write", "local:loader", None, True),
        ("read", "local:reporter", None, True),
        ("refused", "local:reporter", "PERMISSION_DENIED", False),
        ("refused", None, "UNAUTHENTICATED", False),
    }
    assert "planted-literal" not in f"{events}{served.log.read_text()}"


def test_an_internal_error_shows_its_place_and_never_its_message(tmp_path, caplog):
    project = Project(tmp_path)
    token = Tokens(project).issue("reporter")
    call = Call("DoGet", "peer", lambda: True, lambda: None)
    with (
        closing(Warehouse(project, None)) as opened,
        caplog.at_level(logging.ERROR),
        pytest.raises(Refused) as raised,
        Service(opened, Authenticator(project, Sessions(project, "run"))).serving(call, f"Bearer {token}"),
    ):
        raise KeyError("planted-value")
    assert raised.value.status == Status.INTERNAL
    assert f"{raised.value.reason.split()[-1]} in DoGet: KeyError at test_server.py:" in caplog.text
    assert "planted-value" not in caplog.text + raised.value.reason


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to list a process's libraries")
def test_the_first_call_does_not_wait_for_pandas_to_be_imported(warehouse):
    libraries = Path(f"/proc/{warehouse().process.pid}/maps")
    wait_until(lambda: "/pandas/" in libraries.read_text())
