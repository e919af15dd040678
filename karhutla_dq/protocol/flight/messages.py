"""Flight SQL's commands, to and from bytes, and the few conventions that our client and server share."""

from typing import Literal, TypeVar

from google.protobuf.message import DecodeError, Message

from karhutla_dq.errors import Refused, Status
from karhutla_dq.protocol.flight import flight_pb2 as pb

IngestMode = Literal["create", "append", "replace", "create_append"]

CODE_HEADER = "karhutla-code"
"""The trailer that carries a refusal's `errors.Code`."""

SERVICE = "/arrow.flight.protocol.FlightService/"
_TYPE_PREFIX = "type.googleapis.com/arrow.flight.protocol.sql."

# For both ends: a frame then crosses in a few system calls, not in dozens.
STREAM_OPTIONS = [
    ("grpc.http2.max_frame_size", 2**24 - 1),
    ("grpc.experimental.tcp_max_read_chunk_size", 2**22),
]
# gRPC clients drop a status over 8 KiB. One that sends this header has raised its limit, and gets every reason.
LONG_STATUS_HEADER = "karhutla-long-status"
LONG_STATUS_BYTES = 2**20
# An ingest with this option commits only if its last message has this as its `app_metadata`.
END_MARK = "karhutla.end_mark"
# An append with this option takes the place of the rows that meet its value, an SQL condition, in one transaction.
REPLACING = "karhutla.replace_where"
# This option holds a `protocol.origins.LoadClaim`: which files, or which snapshots, the rows were made from.
LOAD_CLAIM = "karhutla.load"

_Options = pb.CommandStatementIngest.TableDefinitionOptions
INGEST_MODES: dict[IngestMode, _Options] = {
    "create": _Options(if_not_exist=_Options.NOT_EXIST_CREATE, if_exists=_Options.EXISTS_FAIL),
    "append": _Options(if_not_exist=_Options.NOT_EXIST_FAIL, if_exists=_Options.EXISTS_APPEND),
    "replace": _Options(if_not_exist=_Options.NOT_EXIST_CREATE, if_exists=_Options.EXISTS_REPLACE),
    "create_append": _Options(if_not_exist=_Options.NOT_EXIST_CREATE, if_exists=_Options.EXISTS_APPEND),
}

Kind = TypeVar("Kind", bound=Message)


def parse(kind: type[Kind], content: bytes) -> Kind:
    try:
        return kind.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        raise Refused(Status.INVALID_ARGUMENT, f"The request is not a valid {kind.__name__} message") from None


def pack(command: Message) -> bytes:
    name = type(command).__name__
    return pb.Packed(type_url=_TYPE_PREFIX + name, value=command.SerializeToString()).SerializeToString()


def unpack(content: bytes) -> Message:
    try:
        packed = pb.Packed.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        packed = pb.Packed()
    if not packed.type_url.startswith(_TYPE_PREFIX):
        raise Refused(Status.INVALID_ARGUMENT, "The request is not a Flight SQL command. Send SQL with an ADBC client")
    name = packed.type_url.removeprefix(_TYPE_PREFIX)
    if name not in pb.DESCRIPTOR.message_types_by_name:
        raise Refused(Status.UNIMPLEMENTED, f"The warehouse does not support the command {name[:80]!r}")
    kind: type[Message] = getattr(pb, name)
    return parse(kind, packed.value)


def descriptor(command: Message) -> pb.FlightDescriptor:
    return pb.FlightDescriptor(type=pb.FlightDescriptor.CMD, cmd=pack(command))
