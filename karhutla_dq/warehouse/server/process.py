"""The life of the server's process: claim the project, listen, watch, and stop."""

import logging
import os
import secrets
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from typing import IO

import grpc
import pyarrow as pa

from karhutla_dq.errors import ConfigError, Status, log_fault
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.address import Address, RunFolder
from karhutla_dq.protocol.bearer_tokens import Sessions
from karhutla_dq.warehouse.server.assembly import Warehouse
from karhutla_dq.warehouse.server.flight.transport import create_server
from karhutla_dq.warehouse.server.identity import Authenticator
from karhutla_dq.warehouse.server.listening import Listening
from karhutla_dq.warehouse.server.memory import MemoryGuard
from karhutla_dq.warehouse.server.service import Service

log = logging.getLogger("karhutla_dq.warehouse")

_TICK_SECONDS = 0.05
# How long running calls have to finish: after a signal, and after a client's or another server's request to stop.
_SIGNAL_GRACE_SECONDS, _REQUEST_GRACE_SECONDS = 3, 30
_UNWIND_SECONDS = 5


def serve(
    project: Project,
    listening: Listening,
    max_age: timedelta | None,
    *,
    automatic: bool,
    announce: Callable[[str], None],
) -> None:
    """Returns when the server has stopped. An automatic one is started by a client, which holds the turn to start."""
    os.umask(0o077)
    _configure_log()
    idle_timeout = project.settings.idle_timeout if automatic else None
    folder = RunFolder(project)
    instance = secrets.token_hex(8)
    sessions = Sessions(project, instance)
    with ExitStack() as running:
        with ExitStack() as starting:
            if not automatic:
                starting.enter_context(folder.turn_to_start())
            claim = running.enter_context(_claim(project, folder, listening))
            sessions.clear_offers()
            running.callback(sessions.clear_offers)
            warehouse = running.enter_context(closing(Warehouse(project, max_age)))
            service = Service(warehouse, Authenticator(project, sessions))
            server = create_server(service)
            url = _listen(server, listening)
            lines = [f"Serving {project.root} at {url}"]
            if listening.metrics_port is not None:
                from karhutla_dq.warehouse.server.prometheus import serving_metrics

                lines.append(f"Metrics at {running.enter_context(serving_metrics(service, listening))}/metrics")
            watch = _Watch(service, folder, claim)
            server.start()
            certificate = listening.certificate.read_text() if listening.certificate else None
            address = Address(url, instance, os.getpid(), automatic, certificate, listening.server_name())
            published = running.enter_context(folder.publish(address))
        announce("\n".join(lines))
        # pyarrow and DuckDB import pandas when they first meet a Python value, which would be in someone's first call.
        threading.Thread(target=pa.array, args=([0],), name="warm-up").start()
        watch.until_stop(published, idle_timeout)
        watch.drain(server)


def _claim(project: Project, folder: RunFolder, listening: Listening) -> IO[bytes]:
    other = folder.find()
    if other and not other.automatic:
        raise ConfigError(f"{project.root} is already served at {other.url}, by process {other.pid}. Stop that first")
    listening.require_free_ports()
    if other:
        log.info("taking over from the warehouse that a client started")
        folder.withdraw()
    return folder.claim()


def _listen(server: grpc.Server, listening: Listening) -> str:
    target = listening.target(listening.port)
    try:
        if listening.certificate and listening.key:
            pair = (listening.key.read_bytes(), listening.certificate.read_bytes())
            scheme, port = "grpc+tls", server.add_secure_port(target, grpc.ssl_server_credentials([pair]))
        else:
            scheme, port = "grpc", server.add_insecure_port(target)
    except RuntimeError:
        raise ConfigError(f"Cannot listen on {target}") from None
    return f"{scheme}://{listening.target(port, for_clients=True)}"


class _Watch:
    """The main thread's work while others take the calls."""

    def __init__(self, service: Service, folder: RunFolder, claim: IO[bytes]) -> None:
        self._calls = service.calls
        self._memory = MemoryGuard(service.warehouse.storage.memory_limit())
        self._folder = folder
        self._claim = claim
        self._cut_off = float("inf")
        self._signalled = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
                signal.signal(number, self._on_signal)

    def until_stop(self, published: IO[bytes], idle_timeout: timedelta | None) -> None:
        while not self._signalled and self._folder.is_published(published):
            if idle_timeout is not None and self._calls.idle_seconds() > max(idle_timeout.total_seconds(), 1):
                break
            self._tick()
        self._tick(0)
        self._folder.withdraw()
        self._tick()  # a client may have read the address a moment ago

    def drain(self, server: grpc.Server) -> None:
        self._cut_off = min(self._cut_off, time.monotonic() + _REQUEST_GRACE_SECONDS)
        server.stop(_REQUEST_GRACE_SECONDS + _UNWIND_SECONDS)
        while calls := self._calls.running():
            if time.monotonic() > self._cut_off + _UNWIND_SECONDS:
                log.warning("a call would not stop; what was acknowledged is safe")
                os._exit(1)
            if time.monotonic() > self._cut_off:
                for call in calls:
                    call.stop(Status.UNAVAILABLE, "The warehouse is stopping")
            self._tick()
        if self._calls.idle_seconds() < 2 * _TICK_SECONDS:
            self._tick()  # the last replies are on their way out
        server.stop(0).wait()
        log.info("stopped")

    def _on_signal(self, *_: object) -> None:
        self._cut_off = time.monotonic() + (0 if self._signalled else _SIGNAL_GRACE_SECONDS)
        self._signalled = True

    def _tick(self, seconds: float = _TICK_SECONDS) -> None:
        time.sleep(seconds)
        if not self._folder.is_claimed(self._claim):
            # Closing the databases would write by path, perhaps into the files of a new server.
            log.warning("stopping, because the project's folder is gone")
            os._exit(0)
        with suppress(MemoryError, OSError):  # It is tried again at the next tick.
            self._memory.enforce()
        for call in self._calls.running():
            try:
                call.enforce()
            except Exception as error:
                log_fault("interrupting a call", error)


def _configure_log() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    # Only our own lines: a library's may quote a request or carry a traceback.
    handler.addFilter(logging.Filter("karhutla_dq"))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    threading.excepthook = lambda hook: log_fault("a thread failed", hook.exc_value or hook.exc_type())
