"""adbc-driver-flightsql and pyarrow.flight, as they come."""

import json
import threading
from decimal import Decimal

import pyarrow as pa
import pytest
from adbc_driver_manager import Error as AdbcError
from pyarrow import flight

from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.messages import INGEST_MODES, pack
from karhutla_dq_tests.warehouse.served import ENDLESS, FILES, load_and_verify, metric, rows
from karhutla_dq_tests.warehouses import wait_until

REPORT = "CALL karhutla_report_run('total')"


@pytest.fixture(scope="module")
def served(module_warehouse):
    served = module_warehouse(FILES, "--metrics-port=0")
    load_and_verify(served)
    return served


@pytest.fixture
def cursor(served):
    with served.adbc("loader").cursor() as cursor:
        yield cursor


def fetch(cursor, sql, parameters=None):
    cursor.execute(sql, parameters)
    return cursor.fetchall()


def flight_client(served, user):
    headers = [(b"authorization", f"Bearer {served.token(user)}".encode())]
    return flight.connect(served.url), flight.FlightCallOptions(headers=headers)


def command(message):
    return flight.FlightDescriptor.for_command(pack(message))


def reports_issued(served):
    return len(list(served.project.state.glob("archive/reports/total/*/manifest.json")))


def test_a_query_takes_parameters_as_values(cursor):
    assert fetch(cursor, "SELECT id FROM accounts WHERE balance > ? ORDER BY id", [0]) == [(1,), (3,)]
    assert fetch(cursor, "SELECT id FROM accounts WHERE balance > ? ORDER BY id", [15]) == [(3,)]
    assert fetch(cursor, "SELECT ? AS a, ? AS b", ["'; DROP TABLE accounts; --", None]) == [
        ("'; DROP TABLE accounts; --", None)
    ]


def test_a_result_with_no_rows_keeps_its_columns(cursor):
    cursor.execute("SELECT * FROM accounts WHERE false")
    assert cursor.fetch_arrow_table().shape == (0, 2)


def test_each_write_runs_once_even_if_nothing_is_fetched(served, cursor):
    cursor.execute("CREATE TABLE once (n INTEGER)")
    cursor.execute("INSERT INTO once VALUES (1)")
    cursor.execute("INSERT INTO once VALUES (1)")
    cursor.execute("INSERT INTO once VALUES (?)", [2])
    cursor.executemany("INSERT INTO once VALUES (?)", [(3,), (4,)])
    assert cursor.rowcount == 2
    cursor.executescript("INSERT INTO once VALUES (5); INSERT INTO once VALUES (6);")
    assert fetch(cursor, "SELECT list(n ORDER BY n) FROM once") == [([1, 1, 2, 3, 4, 5, 6],)]


def test_preparing_or_describing_runs_nothing(served, cursor):
    cursor.execute("CREATE TABLE prepared (n INTEGER)")
    cursor.adbc_prepare("INSERT INTO prepared VALUES (1)")
    assert fetch(cursor, "FROM prepared") == []
    before = reports_issued(served)
    with served.adbc("reporter").cursor() as reporter:
        reporter.adbc_prepare(REPORT)
        assert "report_id" in reporter.adbc_execute_schema(REPORT).names
    assert reports_issued(served) == before


@pytest.mark.parametrize(
    ("sql", "parameters"),
    [
        (REPORT, None),
        ("-- monthly\ncall KARHUTLA_REPORT_RUN ( 'total' ) ;", None),
        (REPORT.replace("'total'", "?"), ["total"]),
    ],
)
def test_each_call_issues_one_report(served, sql, parameters):
    before = reports_issued(served)
    with served.adbc("reporter").cursor() as cursor:
        cursor.execute(sql, parameters)
        (row,) = cursor.fetch_arrow_table().to_pylist()
    assert (row["name"], row["rows"]) == ("total", 1)
    assert reports_issued(served) == before + 1


def test_fetching_a_writes_ticket_again_does_not_write_again(served, cursor):
    cursor.execute("CREATE TABLE twice (n INTEGER)")
    client, options = flight_client(served, "loader")
    info = client.get_flight_info(command(pb.CommandStatementQuery(query="INSERT INTO twice VALUES (1)")), options)
    for _ in range(2):
        assert client.do_get(info.endpoints[0].ticket, options).read_all().to_pylist() == [{"Count": 1}]
    assert fetch(cursor, "FROM twice") == [(1,)]


def test_each_mode_of_ingest(cursor):
    data = pa.table({"n": [1, 2]})
    with pytest.raises(AdbcError, match="NOT_FOUND"):
        cursor.adbc_ingest("modes", data, mode="append")
    for mode, total in [("create", 2), ("append", 4), ("create_append", 6), ("replace", 2)]:
        assert cursor.adbc_ingest("modes", data, mode=mode) == 2
        assert fetch(cursor, "SELECT count(*) FROM modes") == [(total,)]
    with pytest.raises(AdbcError, match="ALREADY_EXISTS"):
        cursor.adbc_ingest("modes", data, mode="create")
    assert (
        cursor.adbc_ingest("new one", data, mode="create_append", catalog_name="warehouse", db_schema_name="main") == 2
    )


def test_enums_and_nested_columns_travel_both_ways(served, cursor):
    sql = """SELECT 'b'::ENUM('a', 'b') AS mood, ['a'::ENUM('a', 'b')] AS moods, {'x': [1, NULL]} AS nested,
             MAP {'k': 1.50} AS pairs"""
    expected = [("b", ["a"], {"x": [1, None]}, [("k", Decimal("1.50"))])]
    assert rows(served.connect("loader"), sql) == expected
    cursor.execute(sql)
    table = cursor.fetch_arrow_table()
    assert pa.types.is_dictionary(table["mood"].type)
    cursor.adbc_ingest("shapes", table)
    assert fetch(cursor, "FROM shapes") == expected


def test_a_long_result_of_enums_and_unions_is_whole(cursor):
    cursor.execute("""SELECT ['a', 'b'][i % 2 + 1]::ENUM('a', 'b') AS mood, [mood] AS moods, union_value(n := i) AS u
                      FROM range(200000) t(i)""")
    table = cursor.fetch_arrow_table()
    assert table["mood"].to_pylist() == ["a", "b"] * 100_000
    assert table.slice(199_999).to_pylist() == [{"mood": "b", "moods": ["b"], "u": 199_999}]


def test_wide_rows_fit_the_drivers_limit_on_a_message(cursor):
    cursor.execute("SELECT repeat('x', 20000) || i AS text FROM range(2000) t(i)")
    assert cursor.fetch_arrow_table().num_rows == 2000


def test_tables_can_be_listed_and_described(served):
    connection = served.adbc("reporter")
    (catalog,) = connection.adbc_get_objects(table_name_filter="acc%").read_all().to_pylist()
    (table,) = catalog["catalog_db_schemas"][0]["db_schema_tables"]
    assert (catalog["catalog_name"], table["table_name"]) == ("warehouse", "accounts")
    assert [column["column_name"] for column in table["table_columns"]] == ["id", "balance"]
    assert connection.adbc_get_table_schema("accounts").types == [pa.int64(), pa.int64()]
    assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
    assert connection.adbc_get_info()["vendor_name"] == "karhutla-dq"


def test_a_user_without_grants_is_shown_no_table(served):
    client, options = flight_client(served, "stranger")
    try:
        listed = client.do_get(flight.Ticket(pack(pb.CommandGetTables())), options).read_all().num_rows
    except flight.FlightUnauthorizedError:
        listed = 0
    assert listed == 0


def test_cancelling_stops_the_query(served, cursor):
    def cancel():
        wait_until(lambda: metric(served, "karhutla_calls_running"))
        while not cancelled.wait(0.3):
            cursor.adbc_cancel()

    cancelled = threading.Event()
    canceller = threading.Thread(target=cancel)
    canceller.start()
    try:
        with pytest.raises(Exception, match=r"(?i)cancel"):
            fetch(cursor, ENDLESS)
    finally:
        cancelled.set()
        canceller.join()
    wait_until(lambda: metric(served, "karhutla_calls_running") == 0)


@pytest.mark.parametrize(
    ("sql", "status"),
    [
        ("FROM nowhere", "NOT_FOUND"),
        ("SELEC 1", "INVALID_ARGUMENT"),
        ("DELETE FROM accounts", "PERMISSION_DENIED"),
        ("CALL karhutla_report_run('nothing')", "NOT_FOUND"),
        (REPORT + "; DELETE FROM accounts", "INVALID_ARGUMENT"),
        ("SELECT 1 --" + "x" * 2**22, "RESOURCE_EXHAUSTED"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_starts_with_its_status(served, sql, status):
    with served.adbc("reporter").cursor() as cursor, pytest.raises(AdbcError, match=rf"\[FlightSQL\] {status}: "):
        fetch(cursor, sql)


def test_a_long_message_keeps_its_status(served):
    client, options = flight_client(served, "reporter")
    ticket = flight.Ticket(pack(pb.CommandStatementQuery(query=f"SELECT error('{'é' * 20_000}')")))
    with pytest.raises(pa.ArrowInvalid, match="INVALID_ARGUMENT: "):
        client.do_get(ticket, options).read_all()


def test_pyarrow_flight_queries_and_calls_actions(served):
    client, options = flight_client(served, "verifier")
    info = client.get_flight_info(command(pb.CommandStatementQuery(query="FROM accounts")), options)
    assert client.do_get(info.endpoints[0].ticket, options).read_all().schema == info.schema
    (result,) = client.do_action(("dq_snapshot", b'{"table": "WAREHOUSE.main.Accounts"}'), options)
    assert json.loads(result.body.to_pybytes())["table"] == "warehouse.main.accounts"
    assert {"dq_snapshot", "dq_publish", "dq_gate"} <= {action.type for action in client.list_actions(options)}
    with pytest.raises(flight.FlightUnauthenticatedError, match="UNAUTHENTICATED: "):
        client.list_actions()


def test_compressed_batches_are_refused(served):
    client, options = flight_client(served, "loader")
    options = flight.FlightCallOptions(
        headers=options.headers, write_options=pa.ipc.IpcWriteOptions(compression="zstd")
    )
    ingest = pb.CommandStatementIngest(table="packed", table_definition_options=INGEST_MODES["create"])
    table = pa.table({"n": [0] * 1000})
    with pytest.raises(pa.ArrowNotImplementedError, match="turn compression off"):
        writer, _ = client.do_put(command(ingest), table.schema, options)
        writer.write_table(table)
        writer.close()
