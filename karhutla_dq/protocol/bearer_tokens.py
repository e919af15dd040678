"""Local bearer tokens. Only a token's hash is stored, as the name of a file that says whose it is."""

import fcntl
import hashlib
import json
import os
import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from karhutla_dq.disk import sync, unavailable
from karhutla_dq.errors import ConfigError
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import private_folder, try_lock

PREFIX = "kdq_"
_ID_LENGTH = 12
_MAX_SESSIONS = 4096


@dataclass(frozen=True)
class IssuedToken:
    id: str
    """The start of the token's hash: safe to show."""
    user: str
    created: str
    path: Path


def _new_token() -> str:
    return PREFIX + secrets.token_urlsafe(32)


def _digest(token: str) -> str:
    # 256 random bits cannot be guessed, so a slow password hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def _write_private(path: Path, text: str) -> None:
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def _entry(user: str, **more: bool) -> str:
    return json.dumps({"version": 1, "user": user, "created": datetime.now(UTC).isoformat(timespec="seconds"), **more})


def _read(path: Path) -> IssuedToken | None:
    try:
        with path.open("rb") as file:
            entry = json.load(file)
            if "held" in entry and try_lock(file, fcntl.LOCK_SH):  # The process that held it has died.
                with suppress(OSError):
                    path.unlink()
                return None
        return IssuedToken(path.stem[:_ID_LENGTH], entry["user"], entry["created"], path)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


class Tokens:
    """Tokens that last until they are revoked. Each call reads the file, so revoking takes effect at once."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._folder = project.state / "tokens"

    def issue(self, user: str) -> str:
        token = _new_token()
        _write_private(self._new_path(token), _entry(user))
        return token

    @contextmanager
    def held(self, user: str) -> Iterator[str]:
        """A token that counts only while this process holds a lock on its file, and so ends even with a kill."""
        token = _new_token()
        _write_private(path := self._new_path(token), "")
        with path.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            print(_entry(user, held=True), file=file, flush=True)
            try:
                yield token
            finally:
                path.unlink(missing_ok=True)

    def _new_path(self, token: str) -> Path:
        return private_folder(self._project, "tokens") / f"{_digest(token)}.json"

    def user_of(self, token: str) -> str | None:
        issued = _read(self._folder / f"{_digest(token)}.json")
        return issued.user if issued else None

    def issued(self) -> list[IssuedToken]:
        found = filter(None, map(_read, self._folder.glob("*.json")))
        return sorted(found, key=lambda token: (token.user, token.created, token.id))

    def revoke(self, which: str) -> list[IssuedToken]:
        """By a token's id, by the token itself, or all of a user's."""
        chosen = [one for one in self.issued() if which in (one.id, one.user) or one.path.stem == _digest(which)]
        if not chosen:
            shown = "that token" if which.startswith(PREFIX) else repr(which)
            raise ConfigError(f"No token matches {shown}. `karhutla-dq token --list` shows the ids and users")
        for token in chosen:
            token.path.unlink(missing_ok=True)
        sync(self._folder)  # a power cut must not bring a revoked token back
        return chosen


class Sessions:
    """Tokens of the project's own clients, good for one run of the server.

    A client proves that it owns the project by leaving a token's hash in the project's private folder. At the token's
    first use the server moves the hash into its memory.
    """

    def __init__(self, project: Project, instance: str) -> None:
        self._folder = project.state / "run"
        self._instance = instance
        self._users: OrderedDict[str, str] = OrderedDict()
        self._lock = threading.Lock()

    def offer(self, user: str) -> str:
        token = _new_token()
        with unavailable("The project's .karhutla folder cannot be written"):
            _write_private(self._offer_path(_digest(token)), user)
        return token

    def user_of(self, token: str) -> str | None:
        digest = _digest(token)
        with self._lock:
            if digest not in self._users:
                try:
                    self._users[digest] = self._offer_path(digest).read_text()
                except FileNotFoundError:
                    return None
                self._offer_path(digest).unlink()
                if len(self._users) > _MAX_SESSIONS:
                    self._users.popitem(last=False)  # its client, if alive, offers another
            self._users.move_to_end(digest)
            return self._users[digest]

    def clear_offers(self) -> None:
        """Those of clients that died before their first call."""
        for path in self._folder.glob("*.offer"):
            path.unlink(missing_ok=True)

    def _offer_path(self, digest: str) -> Path:
        return self._folder / f"{self._instance}-{digest}.offer"
