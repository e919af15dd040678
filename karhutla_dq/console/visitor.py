"""Identifies the visitor. The warehouse is asked on every request, so a revoked token is refused at once."""

import hmac
from dataclasses import dataclass
from typing import Annotated, Any

from cryptography.fernet import Fernet, InvalidToken
from fastapi import Depends, HTTPException, Request, Response

from karhutla_dq.client.connection import Connection, connect
from karhutla_dq.console.dagster import Dagster
from karhutla_dq.errors import Refused, Status
from karhutla_dq.project.identity import is_loopback
from karhutla_dq.project.policy import OPERATOR
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.status import WhoAmI

_SESSION_SECONDS = 12 * 3600
_COOKIE_BYTES = 4000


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
        """True for an operator. Pages use it only to hide buttons: the warehouse checks each change itself."""
        return OPERATOR in self.roles

    def rows(self, sql: str) -> list[dict[str, Any]]:
        return list(self.warehouse.query(sql).read_all().to_pylist())


async def _visit(request: Request) -> Visit:
    visit: Visit = request.state.visit
    return visit


Visitor = Annotated[Visit, Depends(_visit)]


class BrowserSessions:
    """Signs browsers in and out, and finds the visitor behind each request.

    A browser sends a host's cookies to all its ports, so any other local server may be handed ours.

    The cookie is therefore sealed, and of no use at the warehouse. Nor is it enough for a change, which also needs the
    proof that signing in gave. The page keeps that in storage that belongs to this port alone.
    """

    def __init__(self, project: Project, dagster: Dagster) -> None:
        self._project, self._dagster = project, dagster
        self._key = Fernet.generate_key()

    def identify(self, request: Request) -> Visit:
        token = self._token(request)
        # Given no token, `connect` would make one of its own.
        if not token or not token.isascii() or not token.isprintable() or " " in token:
            raise Refused(Status.UNAUTHENTICATED, "Sign in, or send the header `Authorization: Bearer TOKEN`")
        warehouse = connect(self._project, token=token)
        try:
            who = warehouse.call(WhoAmI())
        except BaseException:
            warehouse.close()
            raise
        return Visit(self._project, self._dagster, warehouse, who.identity, who.roles)

    def sign_in(self, request: Request, response: Response) -> dict[str, str]:
        sealed = Fernet(self._key).encrypt(self._token(request).encode()).decode()
        if len(sealed) > _COOKIE_BYTES:
            raise HTTPException(400, "This token is too long for a cookie. Ask its issuer for one with fewer claims")
        secure = not is_loopback(request.url.hostname or "")
        response.set_cookie(_cookie(request), sealed, httponly=True, samesite="strict", secure=secure)
        return {"proof": self._proof(sealed)}

    def sign_out(self, request: Request, response: Response) -> None:
        response.delete_cookie(_cookie(request))

    def _token(self, request: Request) -> str:
        if "authorization" in request.headers:
            scheme, _, token = request.headers["authorization"].partition(" ")
            return token.strip() if scheme.lower() == "bearer" else ""
        sealed = request.cookies.get(_cookie(request), "")
        try:
            token = Fernet(self._key).decrypt(sealed.encode(), _SESSION_SECONDS).decode()
        except InvalidToken:
            return ""
        proven = hmac.compare_digest(request.headers.get("x-karhutla-proof", "").encode(), self._proof(sealed).encode())
        if request.method != "GET" and not proven:
            raise HTTPException(403, "This did not come from the console's own page. Sign in again")
        return token

    def _proof(self, sealed: str) -> str:
        return hmac.digest(self._key, sealed.encode(), "sha256").hex()


def _cookie(request: Request) -> str:
    """The cookie's name. It holds the port, so that two consoles on one host do not sign each other out."""
    return f"karhutla_{request.url.port or 0}"
