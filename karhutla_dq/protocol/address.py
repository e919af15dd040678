"""How a project's clients find its server, through files under .karhutla/run.

The server holds a lock on its address file for as long as it lives, and the system drops that lock when it dies.
So an address that is not locked is stale, whoever listens on that port by now. Removing the file asks the server to
stop.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from karhutla_dq.errors import ConfigError, DataError
from karhutla_dq.project.folder import ProjectFolder

_STOP_SECONDS = 60


@dataclass(frozen=True)
class Address:
    url: str
    instance: str
    """New at each start."""
    pid: int
    automatic: bool
    certificate: str | None = None
    """Under TLS, the server's own, which its project's clients trust and no other."""
    server_name: str | None = None
    version: int = 1


def private_folder(project: ProjectFolder, name: str) -> Path:
    """A folder of the project's state that only its owner can enter."""
    folder = project.state / name
    try:
        project.state.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"{folder} cannot be created: {error.strerror}") from None
    return folder


class RunFolder:
    def __init__(self, project: ProjectFolder) -> None:
        self._project = project
        self._address = project.state / "run" / "address.json"
        self._lock = project.state / "run" / "server.lock"

    def find(self) -> Address | None:
        """Where the server takes calls, if it does."""
        try:
            with self._address.open("rb") as file:
                return None if try_lock(file, fcntl.LOCK_SH) else Address(**json.load(file))
        except FileNotFoundError:
            return None
        except OSError as error:
            advice = "To reach another account's warehouse, set KARHUTLA_URL and KARHUTLA_TOKEN"
            raise DataError(f"{self._address} cannot be read: {error.strerror}. {advice}") from None

    @contextmanager
    def turn_to_start(self) -> Iterator[None]:
        """Held by whoever starts or stops the server, so that one does at a time."""
        with self._open("start.lock") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # closing would not do, had the process forked meanwhile

    def claim(self) -> IO[bytes]:
        """The sole right to open the project's data, until the file is closed. Waits for a server that is stopping."""
        file = self._open(self._lock.name)
        give_up = time.monotonic() + _STOP_SECONDS
        while not try_lock(file, fcntl.LOCK_EX):
            if time.monotonic() > give_up:
                file.close()
                raise DataError(f"The warehouse of {self._project.root} has not stopped after {_STOP_SECONDS} s")
            time.sleep(0.01)
        return file

    def publish(self, address: Address) -> IO[bytes]:
        """The address is live until the file is closed or withdrawn."""
        draft = self._address.with_suffix(".new")
        file = draft.open("wb", buffering=0)
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(json.dumps(asdict(address)).encode())
        draft.replace(self._address)
        return file

    def withdraw(self) -> None:
        self._address.unlink(missing_ok=True)

    def is_published(self, file: IO[bytes]) -> bool:
        return _is_at(file, self._address)

    def is_claimed(self, file: IO[bytes]) -> bool:
        """False once the project's folder has been deleted or moved."""
        return _is_at(file, self._lock)

    def _open(self, name: str) -> IO[bytes]:
        path = private_folder(self._project, "run") / name
        try:
            return path.open("ab")
        except OSError as error:
            raise ConfigError(f"{path} cannot be written: {error.strerror}") from None


def try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_at(file: IO[bytes], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False
