"""Starts and stops a project's own warehouse."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from karhutla_dq.environment import URL
from karhutla_dq.errors import Code, DataError, KarhutlaError
from karhutla_dq.project.folder import ProjectFolder
from karhutla_dq.protocol.address import Address, RunFolder

_START_SECONDS = 300  # after a crash, DuckDB first replays its log
_LOG_BYTES = 2**20


def ensure_server(project: ProjectFolder) -> Address:
    """The address of the project's server, which is started if there is none."""
    folder = RunFolder(project)
    if address := folder.find():
        return address
    with folder.turn_to_start():
        return folder.find() or _start(project, folder)


def any_url_is_set() -> bool:
    """True if the environment gives some project's warehouse an address."""
    return any(name.endswith(URL.name) and value for name, value in os.environ.items())


@contextmanager
def warehouse_starting(project: ProjectFolder) -> Iterator[None]:
    """Starts the warehouse in the background. If it does not start, the first step that needs it will say why."""

    def start() -> None:
        with suppress(KarhutlaError, OSError):
            if not any_url_is_set():
                ensure_server(project)

    starter = threading.Thread(target=start, daemon=True)
    starter.start()
    try:
        yield
    finally:
        starter.join()  # After Ctrl-C, the command can stop only a server that it can find.


def stop_server(project: ProjectFolder) -> None:
    """Lets running calls finish, and returns once the project's files are closed. With no server, does nothing."""
    if (project.state / "run").is_dir():
        folder = RunFolder(project)
        with folder.turn_to_start():
            folder.withdraw()
            folder.claim().close()


def _start(project: ProjectFolder, folder: RunFolder) -> Address:
    path = project.state / "server.log"
    if path.exists() and path.stat().st_size > _LOG_BYTES:
        path.replace(path.with_suffix(".log.1"))
    # -P: a file in the current folder must not stand in for a module.
    serve = [sys.executable, "-P", "-m", "karhutla_dq", "serve", "--automatic", "--port=0"]
    with (
        open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as log,
        tempfile.TemporaryFile(dir=project.state) as refusal,  # An automatic server prints only why it cannot start.
    ):
        process = subprocess.Popen(
            [*serve, f"--project={project.root}"],
            stdin=subprocess.DEVNULL,
            stdout=refusal,
            stderr=log,
            cwd=project.root,
            start_new_session=True,  # it serves others too, so this client's Ctrl-C is not for it
        )
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
        give_up = time.monotonic() + _START_SECONDS
        try:
            while (address := folder.find()) is None:
                if process.returncode is not None:
                    refusal.seek(0)
                    cause = refusal.read().decode(errors="replace").strip() or f"see {path}"
                    raise DataError(f"The project's warehouse did not start: {cause}", code=Code.UNREACHABLE)
                if time.monotonic() > give_up:
                    late = f"The project's warehouse did not start within {_START_SECONDS} s: see {path}"
                    raise DataError(late, code=Code.UNREACHABLE)
                time.sleep(0.005)
        except BaseException:
            process.kill()  # On Ctrl-C too: it has served nobody yet.
            raise
        return address
