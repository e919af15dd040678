"""Flight's actions on sessions and transactions, and what little the server keeps between a client's calls."""

import threading
from collections.abc import Callable

from google.protobuf.message import Message

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, fold
from karhutla_dq.protocol import limits
from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.messages import pack, parse
from karhutla_dq.warehouse.server.calls import Call

_OPTIONS = {"catalog": DEFAULT_CATALOG, "schema": DEFAULT_SCHEMA}
"""What an unqualified name means. It is the same in every session, as in the project's own SQL."""
_KEPT_BYTES = 4 * limits.QUERY_PARAMETER_BYTES
_KEPT_STATEMENTS = 10_000


def write_in_transaction() -> Refused:
    """A client's transaction can only read, so that its rollback never has anything to undo."""
    cause = "Nothing was written, since a write commits by itself and could not be rolled back"
    advice = "Connect with autocommit, and send statements that belong together as one script"
    return Refused(Status.FAILED_PRECONDITION, f"{cause}. {advice}")


class OpenTransactions:
    """The connections that are in a transaction. ADBC names its transaction in every statement but an ingest."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connections: dict[tuple[str, str], None] = {}

    def note(self, call: Call, *, is_open: bool) -> None:
        with self._lock:
            self._connections.pop((call.identity, call.peer), None)
            if is_open:
                self._connections[call.identity, call.peer] = None
            if len(self._connections) > _KEPT_STATEMENTS:  # of clients that died, and never said so
                del self._connections[next(iter(self._connections))]

    def holds(self, call: Call) -> bool:
        return (call.identity, call.peer) in self._connections


class BoundValues:
    """The values last bound to each prepared statement, for a client that ignores the new handle that holds them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values: dict[tuple[str, bytes], bytes] = {}
        self._size = 0

    def get(self, identity: str, statement: pb.Statement) -> bytes:
        return self._values.get((identity, statement.id), b"")

    def set(self, identity: str, statement: pb.Statement, values: bytes) -> None:
        """With no values, forgets them. The oldest make way, and their statements then fail for want of values."""
        with self._lock:
            self._size += len(values) - len(self._values.pop((identity, statement.id), b""))
            if values:
                self._values[identity, statement.id] = values
            while self._size > _KEPT_BYTES or len(self._values) > _KEPT_STATEMENTS:
                self._size -= len(self._values.pop(next(iter(self._values))))


def _set_options(body: bytes) -> Message:
    result = pb.SetSessionOptionsResult()
    for name, value in parse(pb.SetSessionOptionsRequest, body).session_options.items():
        if name not in _OPTIONS:
            result.errors[name].value = pb.SetSessionOptionsResult.INVALID_NAME
        elif fold(value.string_value) not in ("", _OPTIONS[name]):
            result.errors[name].value = pb.SetSessionOptionsResult.INVALID_VALUE
    return result


def _options() -> Message:
    values = {name: pb.SessionOptionValue(string_value=value) for name, value in _OPTIONS.items()}
    return pb.GetSessionOptionsResult(session_options=values)


ACTIONS: dict[str, Callable[[bytes], bytes | None]] = {
    "BeginTransaction": lambda _: pack(pb.ActionBeginTransactionResult(transaction_id=b"read only")),
    "EndTransaction": lambda _: None,
    "SetSessionOptions": lambda body: _set_options(body).SerializeToString(),
    "GetSessionOptions": lambda _: _options().SerializeToString(),
    "CloseSession": lambda _: pb.CloseSessionResult(status=pb.CloseSessionResult.CLOSED).SerializeToString(),
}
"""Each takes an action's body, and gives its result's, if it has one."""
