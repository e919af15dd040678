"""The processes behind `dev`: the project's warehouse, and Dagster's UI and daemon. Each ends with its block."""

import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from karhutla_dq.client.connection import connect
from karhutla_dq.client.local import ensure_server, stop_server
from karhutla_dq.client.route import warehouse_url
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.orchestration import dev_process
from karhutla_dq.orchestration.edits import file_stamps
from karhutla_dq.orchestration.home import dagster_home
from karhutla_dq.project.alerts import dev_url_file
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import RunFolder, private_folder
from karhutla_dq.protocol.status import WhoAmI

# The UI has no login, and whoever reaches it can launch runs.
HOST = "127.0.0.1"


@dataclass(frozen=True)
class DagsterUI:
    port: int
    log: Path
    process: "subprocess.Popen[bytes]"

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def check(self) -> None:
        if self.process.poll() is not None:
            lines = self.log.read_text(errors="replace").strip().splitlines()
            cause = max(
                (number for number, line in enumerate(lines) if re.match(r"[\w.]*(Error|Exception):", line)), default=-3
            )
            ending = "\n".join(textwrap.shorten(line, 200) for line in lines[cause:][:3])
            raise KarhutlaError(f"Dagster stopped by itself:\n{ending}\nIts log is {self.log}")


def stop_on_signals() -> None:
    """Treats each stop signal as Ctrl-C. A shell's background job ignores SIGINT, and Dagster would inherit that."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def free_port(port: int, option: str = "--port") -> int:
    """Returns the port, or raises if it is in use. For 0, it finds a free one."""
    try:
        with socket.create_server((HOST, port)) as trial:
            return int(trial.getsockname()[1])
    except PermissionError:
        raise ConfigError(f"This account may not listen on port {port}. Choose another with {option}") from None
    except OSError:
        raise ConfigError(f"Port {port} is in use. Stop what listens there, or choose another with {option}") from None


@contextmanager
def warehouse_kept_up(project: Project) -> Iterator[str]:
    """Keeps the warehouse running through the block, and gives its URL. It stops only one that it started."""
    if url := warehouse_url(project):
        yield url
        return
    was_running = RunFolder(project).find()
    pause = max(project.settings.idle_timeout.total_seconds(), 1) / 3
    leaving = threading.Event()

    def keep_from_idling() -> None:
        with connect(project) as connection:
            while not leaving.wait(pause):
                with suppress(KarhutlaError):
                    connection.call(WhoAmI())

    keeper = threading.Thread(target=keep_from_idling, daemon=True)
    keeper.start()
    try:
        yield ensure_server(project).url
    finally:
        leaving.set()
        keeper.join()
        if not was_running:
            stop_server(project)


@contextmanager
def sole_dev(project: Project) -> Iterator[IO[bytes]]:
    """Raises if another `dev` has the project. The lock that it gives lasts until all who hold it have ended."""
    with (private_folder(project, "dagster") / "dev.lock").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            place = ""
            with suppress(OSError):
                place = f", with Dagster at {dev_url_file(project).read_text()}"
            raise ConfigError(f"`dev` already runs on {project.root}{place}. Use that one, or stop it first") from None
        yield lock


class Edits:
    """Notices changes to the files that Dagster's definitions are built from."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._followed = self._seen = file_stamps(self._project)

    def have_settled(self) -> bool:
        """True once for each change, at the first call that finds no further one."""
        before, self._seen = self._seen, file_stamps(self._project)
        if self._seen != before or self._seen == self._followed:
            return False
        self._followed = self._seen
        return True


@contextmanager
def dagster_ui(project: Project, port: int, lock: IO[bytes]) -> Iterator[DagsterUI]:
    """Dagster holds `lock` too, since it outlives a `dev` that is killed by some seconds."""
    from karhutla_dq.orchestration.execution import end_abandoned_runs

    dev_url_file(project).write_text(f"http://{HOST}:{port}")
    end_abandoned_runs(project)
    environment = os.environ | {"DAGSTER_HOME": str(dagster_home(project)), "KARHUTLA_PROJECT": str(project.root)}
    log = private_folder(project, "dagster") / "dev.log"
    # A project's own workspace.yaml may list more code locations.
    target = [] if (project.root / "workspace.yaml").exists() else ["--module-name", "karhutla_dq.definitions"]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", dev_process.__name__, "dev", "--host", HOST, "--port", str(port), *target],
            cwd=project.root,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
            pass_fds=[lock.fileno()],
        )
    try:
        ui = DagsterUI(port, log, process)
        while not _listening(port):
            ui.check()
            time.sleep(0.1)
        yield ui
    finally:
        try:
            with suppress(subprocess.TimeoutExpired):
                process.send_signal(signal.SIGINT)
                process.wait(dev_process.STOP_SECONDS)
        finally:
            # Its code servers and runs would linger. A second Ctrl-C comes straight here.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
        end_abandoned_runs(project)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
