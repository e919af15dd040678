"""/metrics for Prometheus and /healthz for a probe. Neither asks for a token, and neither holds a row's value."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from karhutla_dq.errors import log_fault
from karhutla_dq.warehouse.server.listening import Listening
from karhutla_dq.warehouse.server.service import Service
from karhutla_dq.warehouse.status.overview import health


class _Figures(Collector):
    """Read at each scrape, so the verdicts are the ledger's, right after a restart too."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        failed = GaugeMetricFamily(
            "karhutla_dq_expectations_failed", "Rules that failed when last validated.", labels=["table", "severity"]
        )
        success = GaugeMetricFamily(
            "karhutla_dq_last_success_timestamp", "Last validation with no critical failure.", labels=["table"]
        )
        for table, failures, last_success in health(self._service.warehouse.gate):
            for severity in ("critical", "warning"):
                failed.add_metric([str(table), severity], sum(each.severity == severity for each in failures))
            # 0 and not absent, so that an alert on age fires for a table that has never passed.
            success.add_metric([str(table)], last_success.timestamp() if last_success else 0)

        calls = CounterMetricFamily("karhutla_calls", "Calls that have ended.", labels=["call", "status"])
        spent = CounterMetricFamily("karhutla_call_seconds", "Time spent in calls that have ended.", labels=["call"])
        counts, seconds = self._service.calls.totals()
        for labels, count in counts.items():
            calls.add_metric(labels, count)
        for name, total in seconds.items():
            spent.add_metric([name], total)

        groups = GaugeMetricFamily("karhutla_group_calls", "Calls in a resource group.", labels=["group", "state"])
        for name, (running, waiting) in self._service.admission.load().items():
            groups.add_metric([name, "running"], running)
            groups.add_metric([name, "waiting"], waiting)

        yield from (failed, success, calls, spent, groups)
        yield GaugeMetricFamily("karhutla_calls_running", "Calls in progress.", len(self._service.calls.running()))
        yield GaugeMetricFamily("karhutla_healthy", "1 when /healthz says ok.", not self._service.warehouse.trouble())


@contextmanager
def serving_metrics(service: Service, listening: Listening) -> Iterator[str]:
    """On the warehouse's own host, under its own TLS. Gives the address."""
    registry = CollectorRegistry()
    registry.register(_Figures(service))
    ProcessCollector(registry=registry)

    def page(path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(registry)
        if path != "/healthz":
            return HTTPStatus.NOT_FOUND, b"There is /metrics and /healthz\n"
        trouble = service.warehouse.trouble()
        return (HTTPStatus.SERVICE_UNAVAILABLE, f"{trouble}\n".encode()) if trouble else (HTTPStatus.OK, b"ok\n")

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(OSError):  # the client left, or does not speak TLS
                super().handle()

        def do_GET(self) -> None:
            try:
                status, body = page(self.path.partition("?")[0])
            except Exception as error:
                log_fault("collecting metrics", error)
                status, body = HTTPStatus.INTERNAL_SERVER_ERROR, b"The warehouse's log has the place of the fault\n"
            self.send_response(status)
            self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """A line for each scrape would bury the rest."""

    class Server(ThreadingHTTPServer):
        address_family = listening.family

    with Server((listening.host, listening.metrics_port or 0), Handler) as server:
        if tls := listening.tls_context():
            # The handshake then happens in the request's thread, where a silent client holds up nobody.
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://{listening.target(server.server_port, for_clients=True)}"
        finally:
            server.shutdown()
