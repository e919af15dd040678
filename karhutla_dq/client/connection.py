"""One identity's connection to a warehouse."""

import json
import queue
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

import grpc

from karhutla_dq.client.route import Line, Route, warehouse_url
from karhutla_dq.errors import Code, ConfigError, DataError, KarhutlaError, Refused, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.protocol.actions import Action, AnyReply, encode
from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.messages import (
    CODE_HEADER,
    END_MARK,
    INGEST_MODES,
    LOAD_CLAIM,
    REPLACING,
    SERVICE,
    IngestMode,
    descriptor,
    pack,
)
from karhutla_dq.protocol.status import WhoAmI

if TYPE_CHECKING:
    import pyarrow as pa

    from karhutla_dq.protocol.origins import LoadClaim

OnSent = Callable[[Callable[[], object]], None]
"""Is given a function with which any thread can cancel the call."""


def connect(
    project: Project, user: str = "reporter", *, url: str | None = None, token: str | None = None
) -> "Connection":
    """To `url` or KARHUTLA_URL, with `token`, KARHUTLA_<USER>_TOKEN or KARHUTLA_TOKEN.

    A tenant's variables have its name in front.

    With no address, to the project's own server as the local `user`. The first call starts that server if need be.
    """
    return Connection(Route(project, user, url or warehouse_url(project), token))


class Connection:
    """Threads may share it. The warehouse's refusals raise `Refused`, and a warehouse out of reach `DataError`."""

    def __init__(self, route: Route) -> None:
        self._route = route

    @property
    def is_near(self) -> bool:
        """Whether the warehouse is on this machine, where rows cost little to fetch."""
        return self._route.is_near

    def call(self, request: Action[AnyReply]) -> AnyReply:
        """Sends one of the actions that `karhutla_dq.protocol` declares, and gives its reply."""
        return request.reply_type().model_validate(self._send(request.action, encode(request, exclude_unset=True)))

    def action(self, name: str, body: dict[str, Any]) -> dict[str, Any]:
        """The same as plain JSON, as any Flight client would send it."""
        return self._send(name, json.dumps(body).encode())

    def _send(self, name: str, body: bytes) -> dict[str, Any]:
        request = pb.Action(type=name, body=body)
        (result,) = self._call("DoAction", request.SerializeToString())
        reply: dict[str, Any] = json.loads(pb.Result.FromString(result).body)
        return reply

    def query(self, sql: str, on_sent: OnSent | None = None) -> "pa.RecordBatchReader":
        """Any statement's rows, as they arrive. Dropping the reader cancels the query."""
        import pyarrow as pa

        from karhutla_dq.protocol.flight.frames import from_frames, unframe

        ticket = pb.Ticket(ticket=pack(pb.CommandStatementQuery(query=_encodable(sql))))
        reader = from_frames(map(unframe, self._call("DoGet", ticket.SerializeToString(), on_sent)))
        return pa.RecordBatchReader.from_batches(reader.schema, reader)

    def execute(self, sql: str) -> int:
        """The number of rows written."""
        request = pb.FlightData(flight_descriptor=descriptor(pb.CommandStatementUpdate(query=_encodable(sql))))
        (result,) = self._call("DoPut", request.SerializeToString())
        return _rows_written(result)

    def ingest(
        self,
        table: TableName,
        rows: "pa.RecordBatchReader | pa.Table",
        mode: IngestMode = "create",
        replacing: str | None = None,
        claim: "LoadClaim | None" = None,
    ) -> int:
        """All of the rows or, if reading or sending them fails, none. An append deletes those that meet `replacing`."""
        import pyarrow as pa

        from karhutla_dq.protocol.flight.frames import to_frames

        if mode not in INGEST_MODES:
            raise ConfigError(f"{mode!r} is not a mode of ingest: use one of {', '.join(INGEST_MODES)}")
        command = pb.CommandStatementIngest(
            catalog=table.catalog,
            schema=table.schema,
            table=table.table,
            table_definition_options=INGEST_MODES[mode],
            options={END_MARK: "required"}
            | ({REPLACING: replacing} if replacing else {})
            | ({LOAD_CLAIM: encode(claim).decode()} if claim else {}),
        )
        frames = to_frames(rows.schema, rows.to_batches() if isinstance(rows, pa.Table) else rows)
        # Two serialized messages, joined, read as one with the fields of both.
        first = pb.FlightData(flight_descriptor=descriptor(command)).SerializeToString() + next(frames)
        last = pb.FlightData(app_metadata=END_MARK.encode()).SerializeToString()
        self.call(WhoAmI())  # rows can be read once only, so any reconnecting happens first
        line = self._route.line()
        try:
            return _rows_written(_upload(line, chain([first], frames, [last])))
        except grpc.RpcError as error:
            raise self._failure(line, error) from None

    def close(self) -> None:
        """Cancels whatever is still running."""
        self._route.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, request: bytes, on_sent: OnSent | None = None) -> Generator[bytes, None, None]:
        for may_retry in (True, False):
            line = self._route.line()
            send: Callable[..., Any] = line.channel.unary_stream(SERVICE + method)
            replies = send(request, metadata=line.headers)
            try:
                if on_sent:
                    on_sent(replies.cancel)
                yield from replies
                return
            except grpc.RpcError as error:
                if on_sent and error.code() == grpc.StatusCode.CANCELLED:  # The line still serves other threads.
                    raise Refused(Status.CANCELLED, "The query was cancelled") from None
                # Only what the server cannot have begun is sent again, so that nothing runs twice.
                forgotten = error.code() == grpc.StatusCode.UNAUTHENTICATED and self._route.makes_its_tokens
                failure = self._failure(line, error)
                if not (may_retry and (forgotten or _never_connected(error))):
                    raise failure from None
                self._route.forget(line)
            finally:
                replies.cancel()

    def _failure(self, line: Line, error: grpc.RpcError) -> KarhutlaError:
        name, details = error.code().name, error.details() or ""
        if details.startswith(f"{name}: ") and name in Status.__members__ and not _never_connected(error):
            trailers: Any = error.trailing_metadata() or ()
            code = next((code for code in Code if (CODE_HEADER, code) in trailers), None)
            return Refused(Status[name], details.removeprefix(f"{name}: "), code)
        if name == Status.RESOURCE_EXHAUSTED:  # gRPC's own limit on a message
            return Refused(Status.RESOURCE_EXHAUSTED, details)
        self._route.forget(line)
        if not _never_connected(error):
            return DataError(
                f"The connection to the warehouse at {line.url} was lost in mid-call ({details})", code=Code.UNREACHABLE
            )
        advice = "Check that it is running, and KARHUTLA_URL"
        if "handshake" in details.lower() or "verif" in details.lower():
            advice = "If its certificate is from a private authority, name that one's PEM file in KARHUTLA_CA_FILE"
        return DataError(
            f"Cannot reach the warehouse at {line.url} ({details.rpartition('last error: ')[2]}). {advice}",
            code=Code.UNREACHABLE,
        )


def _never_connected(error: grpc.RpcError) -> bool:
    starts = ("failed to connect to all addresses", "DNS resolution failed", "errors resolving")
    return error.code() == grpc.StatusCode.UNAVAILABLE and (error.details() or "").startswith(starts)


def _upload(line: Line, frames: Iterable[bytes]) -> bytes:
    """gRPC sends from a thread of its own. The rows are read in this one, where their errors belong."""
    outbox: queue.Queue[bytes | None] = queue.Queue(2)
    requests: Iterator[bytes] = iter(outbox.get, None)
    send: Any = line.channel.stream_unary(SERVICE + "DoPut")
    call = send.future(requests, metadata=line.headers)
    try:
        for frame in chain(frames, [None]):
            while not call.done():
                with suppress(queue.Full):
                    outbox.put(frame, timeout=0.05)
                    break
            else:
                break
        result: bytes = call.result()
        return result
    finally:
        call.cancel()
        with suppress(queue.Full):
            outbox.put_nowait(None)  # lets the sending thread end


def _rows_written(result: bytes) -> int:
    return pb.DoPutUpdateResult.FromString(pb.PutResult.FromString(result).app_metadata).record_count


def _encodable(sql: str) -> str:
    try:
        sql.encode()
    except UnicodeEncodeError:
        raise Refused(Status.INVALID_ARGUMENT, "The SQL is not valid Unicode text") from None
    return sql
