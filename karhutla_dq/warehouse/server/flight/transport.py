"""gRPC: listens, hands each call to its method, and turns what went wrong into a status."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any
from urllib.parse import quote_from_bytes, unquote

import grpc

from karhutla_dq.errors import Refused, Status
from karhutla_dq.protocol import limits
from karhutla_dq.protocol.flight.messages import (
    CODE_HEADER,
    LONG_STATUS_BYTES,
    LONG_STATUS_HEADER,
    SERVICE,
    STREAM_OPTIONS,
)
from karhutla_dq.warehouse.server.calls import Call
from karhutla_dq.warehouse.server.flight.methods import METHODS
from karhutla_dq.warehouse.server.identity import token_in
from karhutla_dq.warehouse.server.service import Service

_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_SERVING, _NOT_SERVING = b"\x08\x01", b"\x08\x02"
_STATUS_BYTES = 7000
_SENT_AS_IS = bytes(byte for byte in range(0x20, 0x7F) if byte != ord("%"))

_OPTIONS = [
    *STREAM_OPTIONS,
    ("grpc.so_reuseport", 0),  # or a second server would share the port, and half of the calls
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.max_metadata_size", 64 * 1024),  # an OIDC token with many groups passes the default of 8 KiB
    # Finds a client whose machine vanished without closing its connection.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
]


def create_server(service: Service) -> grpc.Server:
    # A few threads more than the limit, so that the call over it is told so at once.
    threads = ThreadPoolExecutor(limits.CALLS_AT_ONCE + 16, thread_name_prefix="call")
    return grpc.server(threads, [_Router(service)], options=_OPTIONS)


class _Router(grpc.GenericRpcHandler):
    def __init__(self, service: Service) -> None:
        self._service = service

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        if handler_call_details.method == _HEALTH_CHECK:
            return grpc.stream_unary_rpc_method_handler(self._health)
        # On the wire one message is a stream of one. Taking it so lets the token be checked before it is read.
        name = handler_call_details.method.removeprefix(SERVICE)
        return grpc.stream_stream_rpc_method_handler(partial(self._handle, name if name in METHODS else "other"))

    def _health(self, requests: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        return _NOT_SERVING if self._service.warehouse.trouble() else _SERVING

    def _handle(self, name: str, requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        headers = dict(context.invocation_metadata())
        call = Call(name, context.peer(), context.is_active, context.cancel)
        authorization = str(headers.get("authorization", ""))
        try:
            with self._service.serving(call, authorization):
                if name == "Handshake":  # A client that logs in with a password takes its token from here.
                    context.send_initial_metadata((("authorization", f"Bearer {token_in(authorization)}"),))
                if name not in METHODS:
                    raise Refused(Status.UNIMPLEMENTED, f"The warehouse answers only {', '.join(METHODS)}")
                with closing(METHODS[name](self._service, call, _received(requests, call))) as replies:
                    yield from replies
        except Refused as refusal:
            context.set_code(grpc.StatusCode[refusal.status])
            context.set_trailing_metadata(((CODE_HEADER, refusal.code.value),))
            context.set_details(
                _fit(str(refusal), LONG_STATUS_BYTES if LONG_STATUS_HEADER in headers else _STATUS_BYTES)
            )


def _received(requests: Iterator[bytes], call: Call) -> Iterator[bytes]:
    """Ends only if the client ended its stream, and raises if it was cut."""
    try:
        # grpcio reports a cut as a clean end first, and as a cancellation a moment later. So ask again.
        for _ in range(3):
            while True:
                with call.waiting_for_client():
                    request = next(requests, None)
                if request is None:
                    break
                yield request
    except grpc.RpcError:
        call.stop(Status.CANCELLED, "The client went away")
    call.check()


def _fit(message: str, size: int) -> str:
    """A status travels percent-encoded, and a client that finds it too long reports another one."""
    encoded = quote_from_bytes(message[: size + 1].encode(errors="replace"), _SENT_AS_IS)
    return unquote(encoded) if len(encoded) <= size else unquote(encoded[: size - 20], errors="ignore") + " [cut short]"
