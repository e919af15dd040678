import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from karhutla_dq.client.connection import connect
from karhutla_dq.errors import ConfigError, DataError, Status
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq.protocol import limits
from karhutla_dq_tests.warehouse.served import ACCOUNTS, FILES, metric, refusal, rows
from karhutla_dq_tests.warehouses import wait_until


@pytest.fixture(scope="module")
def served(module_warehouse):
    return module_warehouse(FILES, "--metrics-port=0")


def test_a_table_is_ingested_changed_and_described(served):
    loader = served.connect("loader")
    assert loader.ingest(ACCOUNTS, pa.table({"id": range(1_000_000)}), "replace") == 1_000_000
    before = loader.action("dq_table", {"table": str(ACCOUNTS)})
    assert loader.execute("DELETE FROM accounts WHERE id >= 10") == 999_990
    after = served.connect("reporter").action("dq_table", {"table": str(ACCOUNTS)})
    assert (before["rows"], after["rows"], after["columns"]) == (1_000_000, 10, {"id": "BIGINT"})
    assert before["snapshot_id"] != after["snapshot_id"]


def test_an_empty_table_keeps_its_columns(served):
    loader = served.connect("loader")
    assert loader.ingest(TableName.qualify('odd "name".'), pa.schema({"id": pa.int8()}).empty_table(), "create") == 0
    assert loader.query('FROM "odd ""name""."').schema.types == [pa.int8()]


def test_a_refused_ingest_does_not_read_all_of_its_source(served):
    batch = pa.record_batch({"id": range(100_000)})
    endless = pa.RecordBatchReader.from_batches(batch.schema, iter(lambda: batch, None))
    assert refusal(served.connect("reporter").ingest, ACCOUNTS, endless, "append").status == Status.PERMISSION_DENIED


def test_an_error_in_mid_stream_keeps_its_status(served):
    sql = "SELECT if(i < 20000000, i, error('late')) FROM range(30000000) t(i)"
    reader = served.connect("reporter").query(sql)
    assert reader.read_next_batch().num_rows
    assert refusal(reader.read_all).status == Status.INVALID_ARGUMENT


def test_a_query_is_one_call(served):
    name = 'karhutla_calls_total{call="DoGet",status="OK"}'
    reporter = served.connect("reporter")
    rows(reporter, "SELECT 1")
    before = metric(served, name)
    rows(reporter, "SELECT 1")
    assert metric(served, name) == before + 1
    assert metric(served, name.replace("DoGet", "GetFlightInfo")) is None


def test_threads_share_a_connection(served):
    with connect(served.project) as reporter, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: rows(reporter, f"SELECT {n}"), range(100)))
    assert answers == [[(n,)] for n in range(100)]


def test_dropping_a_reader_frees_its_query(served):
    reporter = served.connect("reporter")
    reporter.query("FROM range(1000000000000)")
    wait_until(lambda: metric(served, "karhutla_calls_running") == 0)


def test_sql_and_payloads_have_stated_limits(served):
    verifier = served.connect("verifier")
    assert rows(verifier, f"SELECT length('{'x' * 3 * 2**20}')") == [(3 * 2**20,)]
    assert "limit of 4 MiB" in refusal(verifier.query, " " * (limits.SQL_BYTES + 1)).reason
    assert "limit of 64 MiB" in refusal(verifier.action, "dq_publish", {"table": " " * limits.PAYLOAD_BYTES}).reason


def test_an_unknown_action_names_the_nearest(served):
    assert "Did you mean 'dq_gate'?" in refusal(served.connect("reporter").action, "dq_gates", {}).reason


def test_with_an_address_tokens_come_from_the_environment(served, monkeypatch):
    monkeypatch.setenv("KARHUTLA_URL", served.url)
    with pytest.raises(ConfigError, match="KARHUTLA_LOADER_TOKEN or KARHUTLA_TOKEN"):
        connect(served.project, "loader")
    monkeypatch.setenv("KARHUTLA_TOKEN", served.token("reporter"))
    monkeypatch.setenv("KARHUTLA_VERIFIER_TOKEN", served.token("verifier") + "\n")
    for user, identity in [("verifier", "local:verifier"), ("loader", "local:reporter")]:
        with connect(served.project, user) as connection:
            assert connection.action("dq_whoami", {})["identity"] == identity


@pytest.mark.parametrize("url", ["127.0.0.1:8815", "http://127.0.0.1:8815", "grpc://127.0.0.1", "grpc://127.0.0.1:x"])
def test_a_malformed_address_is_explained(served, url):
    with pytest.raises(ConfigError, match="must look like"):
        connect(served.project, url=url, token="token")


def test_a_connection_outlives_a_restart_on_the_same_port(warehouse):
    served = warehouse(FILES)
    with connect(served.project, url=served.url, token=served.token("reporter")) as reporter:
        for port_is_kept in (served.url.rpartition(":")[2],) * 2:
            assert rows(reporter, "SELECT 1") == [(1,)]
            served.restart("--port", port_is_kept)
        served.kill()
        with pytest.raises(DataError, match=served.url):
            reporter.query("SELECT 1")


def test_a_query_imports_no_pandas(served):
    script = """if True:
        import sys
        from karhutla_dq.client.connection import connect
        from karhutla_dq.project.project import Project
        connect(Project()).query("SELECT 1").read_all()
        sys.exit("pandas" in sys.modules)
    """
    assert subprocess.run([sys.executable, "-c", script], cwd=served.root).returncode == 0


@pytest.mark.parametrize(
    ("url", "near"), [(None, True), ("grpc://127.0.0.1:1", True), ("grpc+tls://warehouse.invalid:1", False)]
)
def test_a_connection_knows_without_a_call_whether_its_warehouse_is_on_this_machine(tmp_path, url, near):
    with connect(Project(tmp_path), url=url, token="t") as connection:
        assert connection.is_near is near
    assert not any(tmp_path.iterdir())
