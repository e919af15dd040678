"""Resource groups, and what becomes of a query whose client has left."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from karhutla_dq.errors import DataError, Status
from karhutla_dq.names import TableName
from karhutla_dq.protocol.limits import CALLS_AT_ONCE
from karhutla_dq_tests.warehouse.served import ENDLESS, FILES, metric, raw_call, raw_channel, refusal, rows, with_group
from karhutla_dq_tests.warehouses import wait_until

HUGE = "SELECT i FROM range(1000000000000) t(i)"


@pytest.fixture(scope="module")
def server(module_warehouse):
    return module_warehouse(FILES, "--metrics-port=0")


@pytest.fixture
def served(server):
    server.write_files(with_group(max_concurrent=1, queue_size=2, queue_timeout="60s", timeout="60s"))
    yield server
    wait_until(lambda: metric(server, "karhutla_calls_running") == 0)


def await_group(served, state, count):
    wait_until(lambda: metric(served, f'karhutla_group_calls{{group="desk",state="{state}"}}') == count)


def test_calls_wait_in_order_and_one_too_many_is_refused(served):
    reporter = served.connect("reporter")
    holder = reporter.query(HUGE)
    with ThreadPoolExecutor() as pool:
        waiting = []
        for count in (1, 2):
            waiting.append(pool.submit(rows, reporter, "SELECT epoch_us(now())"))
            await_group(served, "waiting", count)
        refused = refusal(reporter.query, "SELECT 1")
        assert refused.status == Status.RESOURCE_EXHAUSTED
        assert "'desk' is full" in refused.reason
        assert rows(served.connect("loader"), "SELECT 1") == [(1,)]
        del holder
        assert waiting[0].result() < waiting[1].result()


def test_a_call_waits_no_longer_than_the_queue_timeout(served):
    served.write_files(with_group(max_concurrent=1, queue_size=1, queue_timeout="100ms", timeout="60s"))
    with served.connect("reporter") as reporter:
        holder = reporter.query(HUGE)
        assert "no free place within 0.1 s" in refusal(reporter.query, "SELECT 1").reason
        assert holder.read_next_batch().num_rows


def test_a_grant_taken_away_while_a_call_waits_is_gone_for_it(served):
    reporter = served.connect("reporter")
    served.connect("loader").execute("CREATE OR REPLACE TABLE t AS SELECT 1 AS n")
    holder = reporter.query(HUGE)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(refusal, reporter.query, "FROM t")
        await_group(served, "waiting", 1)
        served.write_files({"config/policy.yaml": {"roles": {}, "subjects": []}})
        del holder
        assert waiting.result().status == Status.PERMISSION_DENIED


def test_a_query_past_its_timeout_is_stopped(served):
    served.write_files(with_group(max_concurrent=1, queue_size=1, queue_timeout="60s", timeout="300ms"))
    reporter = served.connect("reporter")
    refused = refusal(rows, reporter, ENDLESS)
    assert refused.status == Status.DEADLINE_EXCEEDED
    assert "'desk'" in refused.reason


def test_a_client_that_stops_reading_loses_its_place_at_the_timeout(served):
    served.write_files(with_group(max_concurrent=1, queue_size=1, queue_timeout="60s", timeout="300ms"))
    stalled = served.connect("reporter").query(HUGE)
    await_group(served, "running", 0)
    with pytest.raises(DataError, match="lost in mid-call"):
        stalled.read_all()


def test_a_client_that_leaves_the_queue_frees_its_place_there(served):
    holder = served.connect("reporter").query(HUGE)
    with ThreadPoolExecutor() as pool, served.connect("reporter") as impatient:
        pool.submit(impatient.query, "SELECT 1")
        await_group(served, "waiting", 1)
    await_group(served, "waiting", 0)
    del holder


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_client_that_dies_frees_its_query(served, how):
    with subprocess.Popen(
        [sys.executable, "-m", "karhutla_dq", "sql", ENDLESS],
        cwd=served.root,
    ) as client:
        await_group(served, "running", 1)
        client.send_signal(how)
    await_group(served, "running", 0)


def test_a_result_streams_in_bounded_memory(served):
    before = metric(served, "process_resident_memory_bytes")
    reader = served.connect("reporter").query(HUGE)
    received = 0
    while received < 600 * 2**20:
        received += reader.read_next_batch().nbytes
    assert metric(served, "process_resident_memory_bytes") - before < 200 * 2**20


def test_an_ingest_streams_in_bounded_memory(served):
    batch = pa.record_batch({"n": pa.repeat(1, 2**17)})
    sizes = []

    def batches():
        for number in range(600):
            if number % 100 == 99:
                sizes.append(metric(served, "process_resident_memory_bytes"))
            yield batch

    source = pa.RecordBatchReader.from_batches(batch.schema, batches())
    assert served.connect("loader").ingest(TableName.qualify("long"), source, "replace") == 600 * 2**17
    assert max(sizes) - sizes[0] < 200 * 2**20


def test_the_call_past_the_servers_limit_is_refused_at_once(served):
    with raw_channel(served) as channel:
        silence = threading.Event()
        held = [
            raw_call(channel, "DoPut", iter(silence.wait, True), served.token("loader")) for _ in range(CALLS_AT_ONCE)
        ]
        try:
            wait_until(lambda: metric(served, "karhutla_calls_running") == len(held))
            assert "calls at once" in refusal(served.connect("loader").query, "SELECT 1").reason
        finally:
            silence.set()
