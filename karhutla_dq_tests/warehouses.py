"""A real warehouse, in a process of its own, for tests to share."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from karhutla_dq_tests.projects import write_files


class Warehouse:
    """`karhutla-dq serve` on a free port. Clients that are given only the project's folder find it too."""

    def __init__(self, root, serve_args):
        from karhutla_dq.project.project import Project

        self.project = Project(root)
        self.root = self.project.root
        self.log = self.root / "serve.log"
        self.serve_args = serve_args
        self.process = self.url = None
        self._tokens = {}
        self._connections = {}
        self._adbc = []

    def start(self):
        from karhutla_dq.protocol.address import RunFolder

        command = [sys.executable, "-m", "karhutla_dq", "serve", "--port=0", f"--project={self.root}"]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen([*command, *map(str, self.serve_args)], stdout=log, stderr=log)
        while (address := RunFolder(self.project).find()) is None or address.pid != self.process.pid:
            assert self.process.poll() is None, f"the warehouse did not start:\n{self.log.read_text()}"
            time.sleep(0.01)
        self.url = address.url
        return self

    def token(self, user):
        from karhutla_dq.protocol.bearer_tokens import Tokens

        if user not in self._tokens:
            self._tokens[user] = Tokens(self.project).issue(user)
        return self._tokens[user]

    def connect(self, user):
        """A connection to this run of the server: ask again after a restart."""
        from karhutla_dq.client.connection import connect

        connection = connect(self.project, url=self.url, token=self.token(user))
        self._connections[id(connection)] = connection
        return connection

    def adbc(self, user, **options):
        from adbc_driver_flightsql import dbapi

        options["adbc.flight.sql.authorization_header"] = f"Bearer {self.token(user)}"
        self._adbc.append(dbapi.connect(self.url, db_kwargs=options, autocommit=True))
        return self._adbc[-1]

    def write_files(self, files):
        write_files(self.root, files)

    def restart(self, *serve_args):
        """After `kill` or `stop` too. Arguments, if any, replace the first ones."""
        self.stop()
        self.serve_args = serve_args or self.serve_args
        return self.start()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        for connection in [*self._connections.values(), *self._adbc]:
            connection.close()
        self._connections, self._adbc = {}, []
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                self.process.wait(30)
            finally:
                self.kill()


def start_warehouse(folder, files, *serve_args):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Warehouse(write_files(folder, files), serve_args).start()


def _warehouses(tmp_path_factory):
    started = []

    def start(files=None, *serve_args):
        started.append(start_warehouse(tmp_path_factory.mktemp("warehouse"), files or {}, *serve_args))
        return started[-1]

    yield start
    for one in started:
        one.stop()


@pytest.fixture
def warehouse(tmp_path_factory):
    """`warehouse(files, *serve_args)` starts one, until the test ends."""
    yield from _warehouses(tmp_path_factory)


@pytest.fixture(scope="module")
def module_warehouse(tmp_path_factory):
    """The same, until the module's last test ends."""
    yield from _warehouses(tmp_path_factory)


@pytest.fixture(scope="module", autouse=True)
def _stop_automatic_warehouses(tmp_path_factory):
    """Those that a module's clients started would otherwise idle on for minutes."""
    yield
    base = tmp_path_factory.getbasetemp()
    for pattern in ("*/.karhutla/run/address.json", "*/*/.karhutla/run/address.json"):
        for path in base.glob(pattern):
            from karhutla_dq.client.local import stop_server
            from karhutla_dq.project.project import Project
            from karhutla_dq.protocol.address import RunFolder

            project = Project(path.parents[2])
            if (address := RunFolder(project).find()) and address.automatic:
                stop_server(project)


def wait_until(condition, seconds=30):
    """Gives the condition's first true value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.02)
    return value
