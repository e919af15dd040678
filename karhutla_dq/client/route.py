"""Finds a warehouse's address, and opens the channel and picks the token for each call to it."""

import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from karhutla_dq.client.local import any_url_is_set, ensure_server
from karhutla_dq.environment import CA_FILE, TOKEN, URL, USER_TOKEN
from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.project.identity import is_loopback
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.bearer_tokens import Sessions
from karhutla_dq.protocol.flight.messages import LONG_STATUS_BYTES, LONG_STATUS_HEADER, STREAM_OPTIONS

_OPTIONS: list[tuple[str, int | str]] = [
    *STREAM_OPTIONS,
    ("grpc.http2.lookahead_bytes", 2**22),
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_metadata_size", 2 * LONG_STATUS_BYTES),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would inherit an old one's back-off
    ("grpc.enable_retries", 0),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("SingleThreadedUnaryStream", 1),  # reads replies in the caller's thread, and starts no other
]


@dataclass(frozen=True)
class Line:
    """An open channel to a warehouse, and the headers that each call on it carries."""

    url: str
    channel: grpc.Channel
    headers: tuple[tuple[str, str], ...]


def warehouse_url(project: Project) -> str | None:
    """The address that the environment gives this project, or None if it is to use its own server."""
    if not any_url_is_set():
        return None
    own = _prefix(project) + URL.name
    if not os.environ.get(own) and URL.value:
        raise ConfigError(f"KARHUTLA_URL may be another project's, and this one has a tenant: set {own} for it")
    return os.environ.get(own) or None


def _prefix(project: Project) -> str:
    """A workspace's code locations share one environment, so each tenant has variables of its own."""
    tenant = project.settings.tenant
    return f"{tenant.upper()}_" if tenant else ""


class Route:
    """Keeps a channel open to `url`. With no `url`, it follows the project's own server across restarts."""

    def __init__(self, project: Project, user: str, url: str | None, token: str | None) -> None:
        self._project, self._user, self._url, self._token = project, user, url, token
        self._lock = threading.Lock()
        self._line: Line | None = None
        self._instance: str | None = None
        self._closed = False
        if url and not token:
            prefix = _prefix(project)
            own = prefix + USER_TOKEN.name.replace("<USER>", re.sub("[^A-Za-z0-9]", "_", user).upper())
            self._token = os.environ.get(own) or os.environ.get(prefix + TOKEN.name)
            if not self._token:
                raise ConfigError(
                    f"{prefix}{URL.name} is set, so {user} needs a token: set {own} or {prefix}{TOKEN.name}"
                )
        if self._token and not re.fullmatch(r"\s*[!-~]+\s*", self._token, re.ASCII):
            raise ConfigError(f"The token for {user} holds a space or a special character. Give the token alone")
        if url:
            self._line = self._to_url(url)

    @property
    def makes_its_tokens(self) -> bool:
        return self._token is None

    @property
    def is_near(self) -> bool:
        return not self._url or is_loopback(urlsplit(self._url.strip()).hostname or "")

    def line(self) -> Line:
        with self._lock:
            if self._closed:
                raise DataError("The connection to the warehouse has been closed", code=Code.UNREACHABLE)
            if self._url:
                self._line = self._line or self._to_url(self._url)
                return self._line
            # Looked up before every call, since another program may take the port of a server that has stopped.
            address = ensure_server(self._project)
            if self._line is None or address.instance != self._instance:
                token = self._token or Sessions(self._project, address.instance).offer(self._user)
                trusted = address.certificate.encode() if address.certificate else None
                self._line, self._instance = _open(address.url, token, trusted, address.server_name), address.instance
            return self._line

    def forget(self, line: Line) -> None:
        """The next call connects afresh. Calls still running on this line keep it alive."""
        with self._lock:
            if self._line is line:
                self._line = None

    def close(self) -> None:
        with self._lock:
            line, self._line, self._closed = self._line, None, True
        if line:
            line.channel.close()

    def _to_url(self, url: str) -> Line:
        authority = CA_FILE.value
        try:
            trusted = Path(authority).read_bytes() if authority else None
        except OSError as error:
            raise ConfigError(f"KARHUTLA_CA_FILE names {authority}, which cannot be read: {error.strerror}") from None
        return _open(url.strip(), (self._token or ""), trusted, None)


def _open(url: str, token: str, trusted: bytes | None, server_name: str | None) -> Line:
    try:
        parts = urlsplit(url)
        if (
            parts.scheme not in ("grpc", "grpc+tcp", "grpc+tls")
            or not parts.hostname
            or not parts.port
            or parts.username
        ):
            raise ValueError
    except ValueError:
        raise ConfigError("KARHUTLA_URL must look like grpc+tls://HOST:PORT, or grpc://127.0.0.1:PORT") from None
    options = list(_OPTIONS)
    if is_loopback(parts.hostname) or server_name:
        options.append(("grpc.enable_http_proxy", 0))
    if server_name:
        options.append(("grpc.ssl_target_name_override", server_name))
    if parts.scheme == "grpc+tls":
        channel = grpc.secure_channel(parts.netloc, grpc.ssl_channel_credentials(trusted), options)
    elif is_loopback(parts.hostname):
        channel = grpc.insecure_channel(parts.netloc, options)
    else:
        raise ConfigError(f"{url} would send the token over the network in the clear. Use grpc+tls://{parts.netloc}")
    return Line(url, channel, (("authorization", f"Bearer {token.strip()}"), (LONG_STATUS_HEADER, "1")))
