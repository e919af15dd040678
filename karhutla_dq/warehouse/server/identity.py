"""From a call's `authorization` header to who is asking."""

import base64
from contextlib import suppress

from karhutla_dq.errors import ConfigError, Refused, Status
from karhutla_dq.names import did_you_mean
from karhutla_dq.project.identity import Identity
from karhutla_dq.project.policy import local_users
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.bearer_tokens import PREFIX, Sessions, Tokens
from karhutla_dq.warehouse.core.access.caller import Caller


def require_local_user(project: Project, user: str) -> None:
    users = sorted(local_users(project))
    if user not in users:
        hint = did_you_mean(user, users) or f" It has: {', '.join(users) or 'none'}."
        raise ConfigError(f"The project's policy has no local user {user!r}.{hint}")


def token_in(authorization: str) -> str:
    """The bearer token, or else the password of a Basic login, whose user name means nothing. Empty if neither."""
    scheme, _, credentials = authorization.strip().partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials.strip() + "==").decode("ascii").partition(":")[2].strip()
    return credentials.strip() if scheme.lower() == "bearer" else ""


class Authenticator:
    def __init__(self, project: Project, sessions: Sessions) -> None:
        self._project = project
        self._sessions = sessions
        self._tokens = Tokens(project)

    def caller(self, authorization: str) -> Caller:
        if not (token := token_in(authorization)):
            reason = "Send `authorization: Bearer TOKEN`, or TOKEN as the password. `karhutla-dq token USER` prints one"
            raise Refused(Status.UNAUTHENTICATED, reason)
        if token.startswith(PREFIX):
            if user := self._sessions.user_of(token) or self._tokens.user_of(token):
                return Caller(f"local:{user}")
        elif oidc := self._identity().oidc:
            from karhutla_dq.warehouse.server.oidc import verify

            return verify(token, oidc, self._project.root)
        raise Refused(
            Status.UNAUTHENTICATED, "The token is unknown or revoked. `karhutla-dq token USER` prints a new one"
        )

    def _identity(self) -> Identity:
        try:
            return self._project.config("identity", Identity) or Identity()
        except ConfigError:
            # Whoever asks is still a stranger, and is not shown the file's contents.
            reason = "The warehouse cannot read its config/identity.yaml. `karhutla-dq lint` says why"
            raise Refused(Status.UNAUTHENTICATED, reason) from None
