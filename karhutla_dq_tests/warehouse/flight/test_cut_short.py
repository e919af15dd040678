"""An upload that does not reach its end writes nothing, however it is cut."""

import queue
import subprocess
import sys
import time

import grpc
import pyarrow as pa
import pytest
from adbc_driver_manager import Error as AdbcError

from karhutla_dq.names import TableName
from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.frames import to_frames
from karhutla_dq.protocol.flight.messages import END_MARK, INGEST_MODES, descriptor
from karhutla_dq_tests.warehouse.served import FILES, metric, raw_call, raw_channel, rows
from karhutla_dq_tests.warehouses import wait_until

KEPT = TableName.qualify("kept")
BATCH = pa.record_batch({"n": range(1000)})


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse(FILES, "--metrics-port=0")


@pytest.fixture(autouse=True)
def the_table_is_untouched(served):
    loader = served.connect("loader")
    loader.ingest(KEPT, pa.table({"n": [-1]}), "replace")
    yield
    wait_until(lambda: metric(served, "karhutla_calls_running") == 0)
    assert rows(loader, "SELECT count(*), min(n) FROM kept") == [(1, -1)]


def upload(mode, **options):
    command = pb.CommandStatementIngest(table="kept", table_definition_options=INGEST_MODES[mode], options=options)
    return [pb.FlightData(flight_descriptor=descriptor(command)).SerializeToString(), *to_frames(BATCH.schema, [BATCH])]


def failing_source():
    def batches():
        yield BATCH
        time.sleep(0.1)
        raise OSError("the disk went away")

    return pa.RecordBatchReader.from_batches(BATCH.schema, batches())


@pytest.mark.parametrize("mode", ["append", "replace"])
@pytest.mark.parametrize("cut", ["cancel", "disconnect"])
def test_when_the_client_cancels_or_disconnects(served, mode, cut):
    for round_ in range(15):
        outbox = queue.Queue()
        for frame in upload(mode):
            outbox.put(frame)
        with raw_channel(served) as channel:
            call = raw_call(channel, "DoPut", iter(outbox.get, None), served.token("loader"))
            time.sleep(0.004 * round_)
            if cut == "cancel":
                call.cancel()
        outbox.put(None)


def test_when_the_clients_process_is_killed(served):
    script = """if True:
        import os, sys, time, pyarrow as pa
        from adbc_driver_flightsql import dbapi
        def batches():
            yield pa.record_batch({"n": range(1000)})
            time.sleep(0.3)
            os.kill(os.getpid(), 9)
        header = {"adbc.flight.sql.authorization_header": "Bearer " + sys.argv[2]}
        source = pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches())
        dbapi.connect(sys.argv[1], db_kwargs=header, autocommit=True).cursor().adbc_ingest("kept", source, "replace")
    """
    assert subprocess.run([sys.executable, "-c", script, served.url, served.token("loader")]).returncode == -9


def test_when_our_clients_source_fails_the_error_is_the_sources_own(served):
    with pytest.raises(OSError, match="the disk went away"):
        served.connect("loader").ingest(KEPT, failing_source(), "replace")


def test_when_adbcs_source_fails_and_a_retry_is_not_held_up(served):
    with served.adbc("loader") as connection, connection.cursor() as cursor:
        with pytest.raises((AdbcError, OSError)):
            cursor.adbc_ingest("kept", failing_source(), "replace")
        assert cursor.adbc_ingest("kept", BATCH.slice(0, 0), "append") == 0


def test_when_adbcs_source_fails_and_other_writers_are_not_held_up(served):
    with served.adbc("loader") as connection, connection.cursor() as cursor:
        with pytest.raises((AdbcError, OSError)):
            cursor.adbc_ingest("kept", failing_source(), "replace")
        assert served.connect("loader").execute("UPDATE kept SET n = n") == 1
        assert metric(served, "karhutla_calls_running") >= 1  # the abandoned upload is still open


def test_when_a_promised_end_mark_never_comes(served):
    with raw_channel(served) as channel, pytest.raises(grpc.RpcError, match="before its end mark"):
        list(raw_call(channel, "DoPut", upload("replace", **{END_MARK: "required"}), served.token("loader")))


def test_when_a_later_batch_is_damaged(served):
    frames = upload("replace")
    with raw_channel(served) as channel, pytest.raises(grpc.RpcError) as raised:
        list(raw_call(channel, "DoPut", [*frames, frames[-1][:-10]], served.token("loader")))
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
