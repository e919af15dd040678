"""What clients send, checked before anything else touches it."""

import json
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from karhutla_dq.errors import Refused, Status
from karhutla_dq.protocol import limits
from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.frames import from_frames
from karhutla_dq.protocol.flight.messages import parse

_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3  # members of the MessageHeader union in Arrow's Message.fbs


def read_json(body: bytes) -> dict[str, Any]:
    limits.require_size(len(body), limits.PAYLOAD_BYTES, "The payload", "Publish with result_format SUMMARY or BASIC")
    too_deep = Refused(Status.INVALID_ARGUMENT, f"The payload is nested more than {limits.PAYLOAD_DEPTH} levels deep")
    try:
        payload = json.loads(body or b"{}")
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        place = f": {error.msg} at character {error.pos}" if isinstance(error, json.JSONDecodeError) else ""
        raise Refused(Status.INVALID_ARGUMENT, f"The payload is not JSON in UTF-8{place}") from None
    if not isinstance(payload, dict):
        raise Refused(Status.INVALID_ARGUMENT, "The payload must be a JSON object")
    level: list[Any] = [payload]
    for _ in range(limits.PAYLOAD_DEPTH):
        inside = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
        level = [value for value in inside if isinstance(value, dict | list)]
        if not level:
            return payload
    raise too_deep


def read_rows(frames: Iterable[pb.FlightData]) -> pa.RecordBatchReader:
    """DuckDB trusts Arrow's offsets and lengths, so each batch is validated in full first."""
    with _arrow_errors():
        reader = from_frames(map(_uncompressed, frames))
        _ = reader.schema.names  # raises unless they are UTF-8

    def batches() -> Iterator[pa.RecordBatch]:
        with _arrow_errors():
            for batch in reader:
                batch.validate(full=True)
                yield batch

    return pa.RecordBatchReader.from_batches(reader.schema, batches())


def read_table(frames: Iterable[pb.FlightData], limit: int) -> pa.Table | None:
    """Parameters, whole. None if there are none."""
    kept, size = [], 0
    for frame in frames:
        size += len(frame.data_header) + len(frame.data_body)
        limits.require_size(size, limit, "The set of parameters", "Send many rows with an ingest")
        if frame.data_header:
            kept.append(frame)
    if not kept:
        return None
    table = read_rows(kept).read_all()
    if table.num_rows > limits.PARAMETER_ROWS:
        message = f"A statement takes at most {limits.PARAMETER_ROWS:,} rows of parameters. Send more with an ingest"
        raise Refused(Status.RESOURCE_EXHAUSTED, message)
    return table if table.num_columns else None


def from_bytes(content: bytes) -> pa.Table | None:
    """The table that `frames.to_bytes` wrote. It has been in a client's hands since."""
    frames = (parse(pb.FlightData, frame) for frame in parse(pb.Frames, content).frames)
    return read_table(frames, limits.QUERY_PARAMETER_BYTES)


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, struct.error):
        # Arrow's own message may quote the data.
        raise Refused(Status.INVALID_ARGUMENT, "The rows are not a valid Arrow stream") from None


def _uncompressed(frame: pb.FlightData) -> pb.FlightData:
    """A few compressed bytes can stand for more than the server's memory. pyarrow cannot be asked, so look."""
    header = frame.data_header
    if header:
        message = _follow(header, 0)
        kind, batch = _field(header, message, 1), _field(header, message, 2)
        union = struct.unpack_from("B", header, kind)[0] if kind else None
        if batch and union == _DICTIONARY_BATCH:
            batch = _field(header, _follow(header, batch), 1)
        if batch and union in (_DICTIONARY_BATCH, _RECORD_BATCH) and _field(header, _follow(header, batch), 3):
            raise Refused(Status.UNIMPLEMENTED, "The warehouse takes no compressed Arrow batches: turn compression off")
    return frame


def _follow(flatbuffer: bytes, position: int) -> int:
    return position + int(struct.unpack_from("<I", flatbuffer, position)[0])


def _field(flatbuffer: bytes, table: int, number: int) -> int | None:
    """Where a table's field is, or None if it is not set."""
    vtable = table - struct.unpack_from("<i", flatbuffer, table)[0]
    slot = 4 + 2 * number
    if slot >= struct.unpack_from("<H", flatbuffer, vtable)[0]:
        return None
    offset = int(struct.unpack_from("<H", flatbuffer, vtable + slot)[0])
    return table + offset if offset else None
