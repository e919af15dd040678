"""With no KARHUTLA_URL, clients start and find the project's own warehouse."""

import os
import select
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from karhutla_dq.client.connection import connect
from karhutla_dq.client.local import ensure_server, stop_server
from karhutla_dq.errors import DataError
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder
from karhutla_dq_tests.projects import write_files
from karhutla_dq_tests.warehouse.served import rows
from karhutla_dq_tests.warehouses import start_warehouse, wait_until


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    stop_server(project)


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_many_first_clients_start_one_server_and_leave_no_token(project):
    together = threading.Barrier(12)

    def first_call(_):
        with connect(project, "verifier") as connection:
            together.wait()
            return connection.action("dq_whoami", {})["identity"]

    with ThreadPoolExecutor(12) as pool:
        assert set(pool.map(first_call, range(12))) == {"local:verifier"}
    assert (project.state / "server.log").read_text().count("Serving") == 1
    assert {path.name for path in (project.state / "run").iterdir()} == {"address.json", "server.lock", "start.lock"}
    assert not (project.state / "tokens").exists()


def test_it_stops_when_idle_and_a_client_carries_on(project):
    write_files(project.root, {"config/project.yaml": {"idle_timeout": "1s"}})
    with connect(project, "loader") as loader:
        loader.execute("CREATE TABLE t AS SELECT 7 AS n")
        pid = ensure_server(project).pid
        wait_until(lambda: is_gone(pid))
        assert rows(loader, "FROM t") == [(7,)]


def test_it_stops_when_its_project_is_deleted(project):
    pid = ensure_server(project).pid
    shutil.rmtree(project.root)
    wait_until(lambda: is_gone(pid))
    assert not project.root.exists()


def test_after_a_kill_nothing_is_sent_to_the_ports_new_owner(project):
    with connect(project, "loader") as loader:
        loader.execute("CREATE TABLE t AS SELECT 7 AS n")
        address = ensure_server(project)
        os.kill(address.pid, signal.SIGKILL)
        wait_until(lambda: is_gone(address.pid))
        with socket.create_server(("127.0.0.1", int(address.url.rpartition(":")[2]))) as newcomer:
            assert rows(loader, "FROM t") == [(7,)]
            assert select.select([newcomer], [], [], 0.2)[0] == []


def test_a_copy_of_a_served_project_is_not_taken_for_served(project, tmp_path_factory):
    ensure_server(project)
    copy = shutil.copytree(project.root, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    assert RunFolder(Project(copy)).find() is None


def test_serve_takes_over_and_clients_follow(project):
    with connect(project, "loader") as loader:
        loader.execute("CREATE TABLE t AS SELECT 7 AS n")
        served = start_warehouse(project.root, {})
        try:
            assert rows(loader, "FROM t") == [(7,)]
            assert ensure_server(project).pid == served.process.pid
        finally:
            served.stop()


def test_a_server_that_cannot_start_says_why(project):
    write_files(project.root, {"config/project.yaml": {"idle_timout": "1s"}})
    with pytest.raises(DataError, match=r"did not start: config/project.yaml.*Did you mean 'idle_timeout'"):
        ensure_server(project)


def test_ctrl_c_while_the_server_starts_leaves_no_process(project, monkeypatch):
    started, popen = [], subprocess.Popen

    def start_and_interrupt(*arguments, **options):
        started.append(popen(*arguments, **options))
        threading.Timer(0.03, os.kill, [os.getpid(), signal.SIGINT]).start()
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ensure_server(project)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert started[0].wait(30) == -signal.SIGKILL
