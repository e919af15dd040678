"""Flight's methods, as calls to the service. Each takes and gives serialized messages."""

import secrets
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import chain

import pyarrow as pa
from google.protobuf.message import Message

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, TableName
from karhutla_dq.protocol import limits
from karhutla_dq.protocol.actions import encode, read_request
from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.frames import gathered, to_bytes, to_frames
from karhutla_dq.protocol.flight.messages import END_MARK, INGEST_MODES, LOAD_CLAIM, REPLACING, pack, parse, unpack
from karhutla_dq.protocol.origins import LoadClaim
from karhutla_dq.warehouse.server.calls import Call
from karhutla_dq.warehouse.server.flight import metadata, sessions, uploads
from karhutla_dq.warehouse.server.parameter_types import parameter_names, parameter_schema
from karhutla_dq.warehouse.server.service import Service

Replies = Generator[bytes, None, None]
Method = Callable[[Service, Call, Iterator[bytes]], Replies]


def _get_flight_info(service: Service, call: Call, requests: Iterator[bytes]) -> Replies:
    descriptor = parse(pb.FlightDescriptor, next(requests, b""))
    command = unpack(descriptor.cmd)
    statement = _statement(service, call, command)
    ticket, schema = descriptor.cmd, None
    if statement is None:
        schema = metadata.schema_of(command)
    elif service.has_effect(statement.query):
        # Run now, since a client need never fetch a ticket, and may fetch it twice.
        outcome = service.run(call, statement.query, uploads.from_bytes(statement.parameters))
        ticket, schema = pack(pb.Outcome(rows=to_bytes(outcome))), outcome.schema
    elif isinstance(command, pb.CommandStatementQuery):
        schema = service.describe(call, statement.query)
    # A prepared query's types may hang on its parameters. Given no schema, a client takes the stream's.
    info = pb.FlightInfo(
        schema=_serialize(schema),
        flight_descriptor=descriptor if len(descriptor.cmd) < limits.MIB else pb.FlightDescriptor(type=descriptor.type),
        endpoint=[pb.FlightEndpoint(ticket=pb.Ticket(ticket=ticket))],
        total_records=-1,
        total_bytes=-1,
    )
    yield info.SerializeToString()


def _get_schema(service: Service, call: Call, requests: Iterator[bytes]) -> Replies:
    command = unpack(parse(pb.FlightDescriptor, next(requests, b"")).cmd)
    statement = _statement(service, call, command)
    schema = metadata.schema_of(command) if statement is None else service.describe(call, statement.query)
    yield pb.SchemaResult(schema=_serialize(schema)).SerializeToString()


def _do_get(service: Service, call: Call, requests: Iterator[bytes]) -> Replies:
    """A ticket is a command, so a client that knows this runs a query in one round trip."""
    command = unpack(parse(pb.Ticket, next(requests, b"")).ticket)
    if statement := _statement(service, call, command):
        with service.query(call, statement.query, uploads.from_bytes(statement.parameters)) as reader:
            yield from to_frames(reader.schema, gathered(reader))
        return
    if isinstance(command, pb.Outcome):
        table = uploads.from_bytes(command.rows)
    else:
        table = metadata.answer(service, call, command)
    if table is None:
        raise Refused(Status.INVALID_ARGUMENT, "The ticket is not one that this warehouse gave")
    yield from to_frames(table.schema, table.to_batches())


def _do_put(service: Service, call: Call, requests: Iterator[bytes]) -> Replies:
    first = parse(pb.FlightData, next(requests, b""))
    frames = chain([first], (parse(pb.FlightData, request) for request in requests))
    result: Message
    match unpack(first.flight_descriptor.cmd):
        case pb.CommandStatementIngest() as command:
            result = pb.DoPutUpdateResult(record_count=_ingest(service, call, command, frames))
        case pb.CommandStatementUpdate(query=query, transaction_id=transaction_id):
            _require_autocommit(service, call, query, transaction_id)
            result = pb.DoPutUpdateResult(record_count=service.update(call, query, None))
        case pb.CommandPreparedStatementUpdate(prepared_statement_handle=handle):
            parameters = uploads.read_table(frames, limits.WRITE_PARAMETER_BYTES)
            rows = service.update(call, parse(pb.Statement, handle).query, parameters)
            result = pb.DoPutUpdateResult(record_count=rows)
        case pb.CommandPreparedStatementQuery(prepared_statement_handle=handle):
            parameters = uploads.read_table(frames, limits.QUERY_PARAMETER_BYTES)
            bound = parse(pb.Statement, handle)
            bound.parameters = b"" if parameters is None else to_bytes(parameters)
            service.bound_values.set(call.identity, bound, bound.parameters)
            result = pb.DoPutPreparedStatementResult(prepared_statement_handle=bound.SerializeToString())
        case other:
            raise Refused(Status.INVALID_ARGUMENT, f"{type(other).__name__} takes no rows")
    yield pb.PutResult(app_metadata=result.SerializeToString()).SerializeToString()


def _ingest(service: Service, call: Call, command: pb.CommandStatementIngest, frames: Iterator[pb.FlightData]) -> int:
    if command.transaction_id or (END_MARK not in command.options and service.open_transactions.holds(call)):
        raise sessions.write_in_transaction()
    if command.temporary:
        raise Refused(Status.UNIMPLEMENTED, "The warehouse has no temporary tables: ingest into an ordinary one")
    mode = next((mode for mode, options in INGEST_MODES.items() if options == command.table_definition_options), None)
    if mode is None:
        raise Refused(Status.INVALID_ARGUMENT, f"An ingest's mode is one of {', '.join(INGEST_MODES)}")
    table = TableName(command.catalog or DEFAULT_CATALOG, command.schema or DEFAULT_SCHEMA, command.table)
    if not table.table or "\0" in str(table):
        raise Refused(Status.INVALID_ARGUMENT, "An ingest needs a table's name, with no NUL character in it")
    if END_MARK in command.options:
        frames = _until_end_mark(frames)
    else:
        service.calls.supersede(call, table)
    rows, replacing = uploads.read_rows(frames), command.options.get(REPLACING)
    said = command.options.get(LOAD_CLAIM)
    claim = read_request(LOAD_CLAIM, LoadClaim, uploads.read_json(said.encode())) if said else None
    return service.ingest(call, table, rows, mode, replacing, claim, may_stall=END_MARK not in command.options)


def _until_end_mark(frames: Iterator[pb.FlightData]) -> Iterator[pb.FlightData]:
    for frame in frames:
        yield frame
        if frame.app_metadata == END_MARK.encode():
            return
    raise Refused(Status.CANCELLED, "The upload ended before its end mark, so nothing was written")


def _do_action(service: Service, call: Call, requests: Iterator[bytes]) -> Replies:
    action = parse(pb.Action, next(requests, b""))
    if action.type == "CreatePreparedStatement":
        yield pb.Result(body=pack(_prepare(service, call, unpack(action.body)))).SerializeToString()
    elif action.type == "ClosePreparedStatement":
        if isinstance(closing := unpack(action.body), pb.ActionClosePreparedStatementRequest):
            service.bound_values.set(call.identity, parse(pb.Statement, closing.prepared_statement_handle), b"")
    elif action.type in sessions.ACTIONS:
        if action.type in ("BeginTransaction", "EndTransaction", "CloseSession"):
            service.open_transactions.note(call, is_open=action.type == "BeginTransaction")
        if (result := sessions.ACTIONS[action.type](action.body)) is not None:
            yield pb.Result(body=result).SerializeToString()
    else:
        reply = service.action(call, action.type, lambda: uploads.read_json(action.body))
        yield pb.Result(body=encode(reply)).SerializeToString()


def _prepare(service: Service, call: Call, request: Message) -> Message:
    if not isinstance(request, pb.ActionCreatePreparedStatementRequest):
        raise Refused(Status.INVALID_ARGUMENT, "CreatePreparedStatement takes an ActionCreatePreparedStatementRequest")
    sql, parameters = request.query, None
    _require_autocommit(service, call, sql, request.transaction_id)
    schema = service.describe(call, sql)
    if parameter_names(sql):
        parameters = service.inspect(call, partial(parameter_schema, sql=sql, is_write=service.is_write(sql)))
    return pb.ActionCreatePreparedStatementResult(
        prepared_statement_handle=pb.Statement(query=sql, id=secrets.token_bytes(16)).SerializeToString(),
        dataset_schema=_serialize(schema),
        parameter_schema=_serialize(parameters),
    )


def _list_actions(service: Service, call: Call, requests: Iterator[bytes]) -> Replies:
    for name in ["CreatePreparedStatement", "ClosePreparedStatement", *sessions.ACTIONS, *sorted(service.actions)]:
        yield pb.ActionType(type=name).SerializeToString()


def _handshake(service: Service, call: Call, requests: Iterator[bytes]) -> Replies:
    """The bearer token has been checked by now, and there is nothing more to agree on."""
    yield b""


def _statement(service: Service, call: Call, command: Message) -> pb.Statement | None:
    if isinstance(command, pb.CommandStatementQuery):
        _require_autocommit(service, call, command.query, command.transaction_id)
        return pb.Statement(query=command.query)
    if isinstance(command, pb.CommandPreparedStatementQuery):
        statement = parse(pb.Statement, command.prepared_statement_handle)
        statement.parameters = statement.parameters or service.bound_values.get(call.identity, statement)
        return statement
    return None


def _require_autocommit(service: Service, call: Call, sql: str, transaction_id: bytes) -> None:
    service.open_transactions.note(call, is_open=bool(transaction_id))  # It may have connected anew since it began.
    if transaction_id and service.is_write(sql):
        raise sessions.write_in_transaction()


def _serialize(schema: pa.Schema | None) -> bytes:
    return b"" if schema is None else bytes(schema.serialize())


METHODS: dict[str, Method] = {
    "Handshake": _handshake,
    "GetFlightInfo": _get_flight_info,
    "GetSchema": _get_schema,
    "DoGet": _do_get,
    "DoPut": _do_put,
    "DoAction": _do_action,
    "ListActions": _list_actions,
}
