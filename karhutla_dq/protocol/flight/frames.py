"""Arrow batches to and from FlightData messages: an IPC stream, with each of its messages in a frame of its own."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import pyarrow as pa

from karhutla_dq.errors import Refused, Status
from karhutla_dq.protocol.flight import flight_pb2 as pb

# Well under the 4 MiB that a gRPC client takes by default, and small enough to stay in the processor's cache.
FRAME_BYTES = 2**20
_LARGEST_FRAME_BYTES = 3 * FRAME_BYTES // 2

_HEADER_TAG, _BODY_TAG = b"\x12", b"\xc2\x3e"  # FlightData's fields 2 and 1000
_CONTINUATION = b"\xff\xff\xff\xff"
_FLAT = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class Frame(NamedTuple):
    data_header: bytes
    data_body: pa.Buffer


def to_frames(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    """Serialized FlightData: the schema, then each batch's dictionaries and its rows."""
    # A slice of a view column still carries all of its text, so it could never be cut to size.
    flat = pa.schema([field.with_type(_FLAT.get(field.type, field.type)) for field in schema], schema.metadata)
    has_views = flat != schema
    sink = _Sink()
    writer = None
    for batch in batches:
        for piece in _split(batch.cast(flat) if has_views else batch):
            writer = writer or pa.ipc.new_stream(sink, flat)
            writer.write_batch(piece)
            yield from map(_frame, pa.ipc.MessageReader.open_stream(sink.take()))
    if writer is None:
        yield _frame(pa.ipc.read_message(flat.serialize()))


def gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins small batches, since each message has a cost of its own."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        more = batch.get_total_buffer_size()
        if held and size + more > _LARGEST_FRAME_BYTES:
            yield _joined(held)
            held, size = [], 0
        held.append(batch)
        size += more
        if size >= FRAME_BYTES:
            yield _joined(held)
            held, size = [], 0
    if held:
        yield _joined(held)


def from_frames(frames: Iterable[pb.FlightData | Frame]) -> pa.RecordBatchReader:
    """Reads the schema at once, and each batch when asked. Whatever `frames` raises, the reader raises."""
    return pa.ipc.open_stream(pa.PythonFile(_Source(frames), mode="r"))


def unframe(frame: bytes) -> Frame:
    """Undoes `_frame`, without copying the body."""
    size, start = _read_varint(frame, len(_HEADER_TAG))
    _, body = _read_varint(frame, start + size + len(_BODY_TAG))
    return Frame(frame[start : start + size], pa.py_buffer(frame)[body:])


def to_bytes(table: pa.Table) -> bytes:
    """A small table as one string of bytes, to sit inside a ticket or a handle."""
    frames = to_frames(table.schema, table.to_batches())
    return pb.Frames(frames=frames).SerializeToString()


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def _split(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    size = pa.ipc.get_record_batch_size(batch)
    if size <= _LARGEST_FRAME_BYTES or batch.num_rows <= 1:
        yield batch
        return
    step = max(1, batch.num_rows * FRAME_BYTES // size)
    for start in range(0, batch.num_rows, step):
        piece = batch.slice(start, step)
        # Rows differ in size, so a piece may need cutting again, unless its bulk is shared by all the rows.
        if pa.ipc.get_record_batch_size(piece.slice(0, 0)) > size // 2:
            yield batch.slice(start)
            return
        yield from _split(piece)


def _frame(message: pa.ipc.Message) -> bytes:
    """Written by hand, because protobuf would copy the body twice more."""
    header, body = message.metadata, message.body or b""
    body_start = _BODY_TAG + _varint(len(body))
    # Zeros after the header put the body on a boundary of 16 bytes, so that a reader can use it where it lies.
    for padding in count():
        header_start = _HEADER_TAG + _varint(len(header) + padding)
        if (len(header_start) + len(header) + padding + len(body_start)) % 16 == 0:
            break
    return b"".join([header_start, header, bytes(padding), body_start, body])


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _read_varint(content: bytes, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    end = next(position for position in count(start) if content[position] < 0x80) + 1
    return sum((digit & 0x7F) << 7 * place for place, digit in enumerate(content[start:end])), end


class _Sink:
    """The file that an IPC writer writes to."""

    closed = False

    def __init__(self) -> None:
        self._pieces: list[bytes | pa.Buffer] = []
        self.write = self._pieces.append

    def take(self) -> bytes:
        content = b"".join(self._pieces)
        self._pieces.clear()
        return content


class _Source:
    """The file that an IPC reader reads. It asks for a marker, a length, a header and a body, in turn."""

    closed = False

    def __init__(self, frames: Iterable[pb.FlightData | Frame]) -> None:
        self._frames = (frame for frame in frames if frame.data_header)
        self._pieces: deque[bytes | pa.Buffer] = deque()

    def read(self, size: int) -> bytes | pa.Buffer:
        if size == 0:
            return b""
        if not self._pieces:
            frame = next(self._frames, None)
            if frame is None:
                return b""
            header, body = frame.data_header, frame.data_body
            self._pieces.extend([_CONTINUATION, struct.pack("<i", len(header)), header, *([body] if body else [])])
        piece = self._pieces.popleft()
        if len(piece) != size:
            raise Refused(Status.INVALID_ARGUMENT, "An Arrow message's body is not as long as its header says")
        return piece

    def close(self) -> None:
        self.closed = True
