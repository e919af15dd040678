import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from karhutla_dq.errors import Refused, Status
from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.frames import FRAME_BYTES, from_frames, to_frames, unframe
from karhutla_dq.warehouse.server.flight.uploads import read_json, read_rows


def frames_of(table):
    return list(to_frames(table.schema, table.to_batches()))


@given(st.lists(st.lists(st.none() | st.text(max_size=200), max_size=20), max_size=4), st.text(max_size=300))
def test_rows_arrive_as_they_were_sent(chunks, name):
    text = pa.chunked_array(chunks, pa.string())
    coded = pa.chunked_array([chunk.dictionary_encode() for chunk in text.chunks], pa.dictionary("int32", "string"))
    table = pa.table([text, coded], names=[name, "coded"])
    frames = frames_of(table)
    assert from_frames(map(unframe, frames)).read_all().to_pylist() == table.to_pylist()
    assert read_rows(map(pb.FlightData.FromString, frames)).read_all().to_pylist() == table.to_pylist()


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()])
def test_frames_stay_small_though_rows_differ_in_size(kind):
    table = pa.table({"text": pa.array(["x" * 100_000] * 100 + [""] * 50_000, kind)})
    frames = frames_of(table)
    assert max(map(len, frames)) < 2 * FRAME_BYTES
    assert from_frames(map(unframe, frames)).read_all().to_pylist() == table.to_pylist()


def test_text_that_all_rows_share_is_not_sent_again_with_each_row():
    table = pa.table({"nested": pa.array([["x" * 10_000]] * 500, pa.list_(pa.string_view()))})
    assert sum(map(len, frames_of(table))) < 3 * 500 * 10_000


def test_a_frames_body_can_be_used_where_it_lies():
    batch = from_frames(map(unframe, frames_of(pa.table({"n": range(1000)})))).read_next_batch()
    assert batch[0].buffers()[1].address % 8 == 0


def test_a_body_shorter_than_its_header_says_is_refused():
    schema, batch = map(pb.FlightData.FromString, frames_of(pa.table({"n": range(1000)})))
    batch.data_body = batch.data_body[:-8]
    with pytest.raises(Refused, match="INVALID_ARGUMENT"):
        read_rows([schema, batch]).read_all()


@pytest.mark.parametrize("depth", [101, 100_000])
def test_a_deeply_nested_payload_is_refused(depth):
    assert read_json(b'{"a":' * 100 + b"1" + b"}" * 100)
    with pytest.raises(Refused, match="nested more than 100") as raised:
        read_json(b'{"a":' * depth + b"1" + b"}" * depth)
    assert raised.value.status == Status.INVALID_ARGUMENT
