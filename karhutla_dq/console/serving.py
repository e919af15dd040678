"""The console as a server, for as long as a block lasts."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

import uvicorn

from karhutla_dq.client.route import warehouse_url
from karhutla_dq.console.app import create_app
from karhutla_dq.errors import ConfigError
from karhutla_dq.orchestration.dev import HOST
from karhutla_dq.project.policy import OPERATOR, local_users
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.bearer_tokens import Tokens


@contextmanager
def serving(project: Project, port: int, dagster_url: str | None, more_hosts: Sequence[str] = ()) -> Iterator[str]:
    """Serves the console, and gives its address. It speaks no TLS, so it listens on loopback only."""
    app = create_app(project, dagster_url, more_hosts)
    config = uvicorn.Config(
        app, log_level="error", access_log=False, server_header=False, ws="none", timeout_graceful_shutdown=3
    )
    server = uvicorn.Server(config)
    with socket.create_server((HOST, port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def sign_in_link(project: Project, url: str) -> Iterator[str]:
    """Gives a link that signs in as the local operator, if there is one, for as long as the block lasts.

    The token stands after the #, which a browser sends to no server.
    """
    has_operator = False
    with suppress(ConfigError):  # The first page says what is wrong with the policy.
        has_operator = OPERATOR in local_users(project) and not warehouse_url(project)
    with Tokens(project).held(OPERATOR) if has_operator else nullcontext() as token:
        yield f"{url}/#token={token}" if token else f"{url}/  (sign in with a token: `karhutla-dq token USER`)"
