"""All that needs Spark, so that one cluster serves it."""

import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, nullcontext, suppress

import pyarrow as pa
import pytest

import karhutla_dq
from karhutla_dq import DataError
from karhutla_dq.backends.open import connect, open_catalog
from karhutla_dq.errors import Status
from karhutla_dq.names import TableName
from karhutla_dq.project.sources import SourceConfig, Url
from karhutla_dq_tests.backends.answers import SameAnswers, entries, error_of
from karhutla_dq_tests.backends.gating import ACCOUNTS, GatedReports
from karhutla_dq_tests.backends.project_rules import SameProjectRules
from karhutla_dq_tests.backends.servers import spark_server
from karhutla_dq_tests.controls.oracle import SameControls
from karhutla_dq_tests.projects import rule, run_command, suite, write_files

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def server():
    with spark_server() as server:
        server.load("small", pa.table({"n": [1, 2]}))
        yield server


@pytest.fixture(scope="module")
def source(server):
    with connect(Url.parse(server.url)) as opened:
        yield lambda: nullcontext(opened)


@contextmanager
def relay(port, before_sending=lambda data: None):
    """A port that leads to the server, and a function that cuts it for good."""
    ends = []

    def pump(source, sink, watch):
        with suppress(OSError):
            while data := source.recv(65536):
                watch(data)
                sink.sendall(data)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                ends.extend([self.request, far])
                threading.Thread(target=pump, args=(far, self.request, len), daemon=True).start()
                pump(self.request, far, before_sending)

    listener = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    listener.daemon_threads = True
    threading.Thread(target=listener.serve_forever, args=[0.05], daemon=True).start()

    def cut():
        listener.shutdown()
        listener.server_close()
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    try:
        yield f"sc://127.0.0.1:{listener.server_address[1]}", cut
    finally:
        cut()


def custom(sql, **more):
    return rule("unexpected_rows_expectation", unexpected_rows_query=sql, **more)


class TestAnswers(SameAnswers, SameProjectRules, SameControls):
    random_rules = 90


class TestCatalog(GatedReports):
    def test_a_report_is_refused_if_its_table_changed_while_it_ran(self, bank, server):
        """The table changes just as the report's own query is on its way, after the gate has opened."""
        with ExitStack() as changes:

            def change(data):
                if b"AS total" in data:
                    changes.enter_context(server.growing("accounts", ACCOUNTS))

            with relay(server.port, change) as (url, _):
                bank.warehouse.write_files({"config/sources.yaml": {"sources": {"bank": {"url": url}}}})
                refusal = bank.refusal("totals")
        bank.warehouse.write_files({"config/sources.yaml": {"sources": {"bank": {"url": server.url}}}})
        assert refusal.status == Status.FAILED_PRECONDITION and "changed while the report ran" in refusal.reason

    def test_a_function_of_any_schema_that_could_read_an_unverified_table_is_refused(self, bank, server):
        server.run(
            "CREATE SCHEMA tools",
            "USE tools",
            "CREATE FUNCTION peek() RETURNS bigint RETURN (SELECT count(*) FROM default.small)",
            "CREATE VIEW peeked AS SELECT peek() AS n",
            "USE default",
        )
        for read in (f"tools.peek() AS n FROM {bank.accounts}", f"n FROM {bank.accounts}, bank.tools.peeked"):
            reports = bank.reports | {"peek": {"sql": f"SELECT {read}"}}
            bank.warehouse.write_files({"config/reports.yaml": {"reports": reports}})
            assert "peek is not allowed" in bank.refusal("peek").reason


def test_a_connection_that_drops_in_mid_run_is_an_error_even_for_warnings(server):
    median = rule("column_median_to_be_between", {"severity": "warning"}, column="n", min_value=0)
    with relay(server.port) as (url, cut), pytest.raises(DataError, match="was lost"):
        karhutla_dq.validate(url, suite(median), "small", progress=lambda *_: cut())


def test_custom_sql_is_sparks_own_and_can_only_read(server):
    rules = suite(
        custom("SELECT `n` FROM {batch} WHERE nvl2(n, n, 0) = 2 AND length('${{java:user.name}}') = 17"),
        custom("SELECT * FROM {batch} WHERE reflect('java.lang.Math', 'random') < 0"),
        custom("SELECT TRANSFORM (n) USING 'true' AS x FROM {batch}"),
        custom(f"SELECT * FROM parquet.`{server.folder}/small`"),
    )
    own, *refused = entries(karhutla_dq.validate(server.url, rules, "default.small"))
    assert own["result"]["observed_value"] == 1
    assert all(map(error_of, refused))


def test_the_command_validates_a_url_and_logs_no_value(server, tmp_path):
    failing = custom("SELECT * FROM {batch} WHERE CAST(concat('value ', n) AS INT) > 0")
    write_files(tmp_path, {"s.json": suite(failing)})
    done = run_command("validate", server.url, "--table=small", "--suite=s.json", cwd=tmp_path)
    assert done.returncode == 1 and "CAST_INVALID_INPUT" in done.stdout
    assert done.stderr == ""


def test_a_collation_changes_no_answer(server):
    server.run("CREATE VIEW loose AS SELECT s COLLATE UTF8_LCASE AS s FROM VALUES ('a'), ('A') AS v(s)")
    assert karhutla_dq.validate(server.url, suite(rule("column_values_to_be_unique", column="s")), "loose").success


def test_a_fingerprint_tells_where_a_null_is(server):
    rows = ["'a', NULL, array(1, NULL)", "NULL, 'a', array(1, NULL)", "'a', NULL, array(NULL, 1)"]
    ids = set()
    for row in rows:
        columns = "CAST(x AS STRING) AS x, CAST(y AS STRING) AS y, z, map('k', z) AS m"
        server.run(f"CREATE OR REPLACE VIEW moved AS SELECT {columns} FROM VALUES ({row}) AS v(x, y, z)")
        with open_catalog("lake", SourceConfig(url=server.url)) as opened:
            ids.add(opened.version(TableName("lake", "default", "moved")).snapshot_id)
    assert len(ids) == len(rows)
