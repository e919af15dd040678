"""Identifies the visitor. The warehouse is asked on every request, so a revoked token is refused at once."""

import hmac
import secrets
import threading
import time
from dataclasses import dataclass, replace
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Response

from karhutla_dq.client.connection import Connection, connect
from karhutla_dq.console.dagster import Dagster
from karhutla_dq.disk import sha256
from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.checkpoints import CheckpointFile, read_checkpoints
from karhutla_dq.project.identity import is_loopback
from karhutla_dq.project.policy import OPERATOR
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.status import ListReadable, WhoAmI

SESSION_SECONDS = 12 * 3600
_MOST_SESSIONS = 10_000


@dataclass(frozen=True)
class Visit:
    """One request's visitor, with a connection to the warehouse in their name."""

    project: Project
    dagster: Dagster
    warehouse: Connection
    identity: str
    roles: list[str]

    @property
    def operates(self) -> bool:
        """True for an operator. The warehouse checks each change itself."""
        return OPERATOR in self.roles

    def checkpoints(self) -> dict[str, CheckpointFile]:
        """An operator sees them all. Anyone else sees those whose tables they may all read, and no file's error."""
        files = read_checkpoints(self.project)
        if self.operates:
            return files
        named = {table for file in files.values() for table in file.tables}
        readable = set(self.warehouse.call(ListReadable(tables=sorted(named))).tables)
        return {
            name: replace(file, problem=file.problem and f"{file.label} needs mending.")
            for name, file in files.items()
            if readable.issuperset(file.tables)
        }

    def rows(self, sql: str) -> list[dict[str, Any]]:
        return list(self.warehouse.query(sql).read_all().to_pylist())


async def _visit(request: Request) -> Visit:
    visit: Visit = request.state.visit
    return visit


Visitor = Annotated[Visit, Depends(_visit)]


@dataclass(frozen=True)
class _Session:
    token: str
    proof: str
    ends: float


class BrowserSessions:
    """Signs browsers in and out, and finds the visitor behind each request.

    A browser sends a host's cookies to all its ports, so any other local server may be handed ours.

    The cookie is therefore a random name for a session in this process, and of no use at the warehouse. Nor is it
    enough for a change, which also needs the proof that signing in gave. The page keeps that in storage that belongs
    to this port alone.
    """

    def __init__(self, project: Project, dagster: Dagster) -> None:
        self._project, self._dagster = project, dagster
        self._sessions: dict[str, _Session] = {}
        """By the hash of their cookies, oldest first."""
        self._lock = threading.Lock()

    def identify(self, request: Request) -> Visit:
        token = self._token(request)
        # Given no token, `connect` would make one of its own.
        if not token or not token.isascii() or not token.isprintable() or " " in token:
            raise Refused(Status.UNAUTHENTICATED, "Sign in, or send the header `Authorization: Bearer TOKEN`")
        warehouse = connect(self._project, token=token)
        try:
            who = warehouse.call(WhoAmI())
        except BaseException as error:
            warehouse.close()
            is_refused = isinstance(error, Refused) and error.status is Status.UNAUTHENTICATED
            if is_refused and "authorization" not in request.headers:
                self._end(request)
            raise
        return Visit(self._project, self._dagster, warehouse, who.identity, who.roles)

    def sign_in(self, request: Request, response: Response) -> dict[str, str]:
        if "authorization" not in request.headers:  # Or a session could renew itself for ever.
            raise Refused(Status.UNAUTHENTICATED, "Signing in takes a token")
        self._end(request)
        name, session = (
            secrets.token_urlsafe(32),
            _Session(self._token(request), secrets.token_hex(), time.time() + SESSION_SECONDS),
        )
        with self._lock:
            self._sessions[sha256(name.encode())] = session
            if len(self._sessions) > _MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
        secure = request.url.scheme == "https" or not is_loopback(request.url.hostname or "")
        response.set_cookie(_cookie(request), name, httponly=True, samesite="strict", secure=secure)
        return {"proof": session.proof}

    def sign_out(self, request: Request, response: Response) -> None:
        self._end(request)
        response.delete_cookie(_cookie(request))

    def _end(self, request: Request) -> None:
        with self._lock:
            self._sessions.pop(_session_key(request), None)

    def _token(self, request: Request) -> str:
        if "authorization" in request.headers:
            scheme, _, token = request.headers["authorization"].partition(" ")
            return token.strip() if scheme.lower() == "bearer" else ""
        session = self._sessions.get(_session_key(request))
        if session is None or time.time() > session.ends:
            self._end(request)
            return ""
        proven = hmac.compare_digest(request.headers.get("x-karhutla-proof", "").encode(), session.proof.encode())
        if request.method != "GET" and not proven:
            raise HTTPException(403, "This did not come from the console's own page. Sign in again")
        return session.token


def had_session(request: Request) -> bool:
    return _cookie(request) in request.cookies


def _session_key(request: Request) -> str:
    return sha256(request.cookies.get(_cookie(request), "").encode())


def _cookie(request: Request) -> str:
    """The cookie's name. It holds the port, so that two consoles on one host do not sign each other out."""
    return f"karhutla_{request.url.port or 0}"
