"""The clients that analysts use. The JDBC driver cannot run here, so its calls are replayed."""

import json
import subprocess
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy
from adbc_driver_flightsql import dbapi
from adbc_driver_manager import Error as AdbcError
from pyarrow import flight

from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.protocol.flight.messages import pack, unpack
from karhutla_dq_tests.projects import ROOT

LOANS = """
    CREATE OR REPLACE TABLE branches (code TEXT PRIMARY KEY); INSERT INTO branches VALUES ('a'), ('b');
    CREATE OR REPLACE TABLE loans AS FROM (VALUES
        (1, 'a', 100.10::DECIMAL(20,2), DATE '2024-01-31', 3171), (2, 'b', 200.20, DATE '2024-02-01', 3172)
    ) t(id, branch, balance, opened, nik);
    CREATE OR REPLACE TABLE all_loans AS FROM loans; CREATE OR REPLACE TABLE allxloans AS SELECT 1 AS other"""
FILES = {
    "config/policy.yaml": {
        "extends": "default",
        "roles": {"analyst": {"catalogs": {"warehouse.main.loans": ["read"]}, "select_only": True}},
        "subjects": [
            {"match": {"user": "analyst"}, "roles": ["analyst"]},
            {"match": {"user": "ayu"}, "roles": ["reporter"]},
        ],
    },
    "config/classification.yaml": {"tags": {"pii": {"mask": "redact"}}, "columns": {"warehouse.main.loans.nik": "pii"}},
    "config/tables.yaml": {
        "tables": {
            "warehouse.main.loans": {
                "references": {"known": {"columns": "branch", "table": "warehouse.main.branches", "to": "code"}}
            },
            "other.main.more": {},
        }
    },
}


@pytest.fixture(scope="module")
def _served(module_warehouse):
    return module_warehouse(FILES)


@pytest.fixture
def served(_served):
    _served.connect("loader").execute(LOANS)
    return _served


def count(served):
    return served.connect("reporter").query("SELECT count(*) FROM loans").read_all()[0][0].as_py()


def test_a_policy_that_extends_the_default_keeps_its_users_and_adds_its_own(served):
    served.connect("loader").execute("CREATE OR REPLACE TABLE other.main.more AS SELECT 1 AS one")
    for user, tables in {
        "analyst": {"loans"},
        "ayu": {"loans", "branches", "more"},
        "reporter": {"branches", "more"},
    }.items():
        listed = set(served.connect(user).query("SHOW ALL TABLES").read_all()["name"].to_pylist())
        assert tables <= listed and ("branches" in listed) == (user != "analyst")
    assert served.connect("analyst").query("SELECT nik FROM loans").read_all()[0].to_pylist() == ["****"] * 2


@pytest.mark.parametrize(
    "write",
    [
        lambda cursor: cursor.execute("DELETE FROM loans"),
        lambda cursor: cursor.execute("DELETE FROM loans WHERE id = ?", [1]),
        lambda cursor: cursor.executemany("DELETE FROM loans WHERE id = ?", [[1], [2]]),
        lambda cursor: cursor.executescript("DELETE FROM loans; DELETE FROM branches"),
        lambda cursor: cursor.adbc_ingest("loans", pa.table({"id": [1]}), "replace"),
    ],
)
def test_a_write_that_could_not_be_rolled_back_is_refused_and_reading_goes_on(served, write):
    login = {"adbc.flight.sql.authorization_header": f"Bearer {served.token('loader')}"}
    with dbapi.connect(served.url, db_kwargs=login) as connection, connection.cursor() as cursor:
        for end in (connection.commit, connection.rollback):
            with pytest.raises(AdbcError, match="autocommit"), connection.cursor() as writer:
                write(writer)
            end()
        assert cursor.execute("SELECT count(*), current_database() FROM loans").fetchall() == [(2, "warehouse")]
        connection.commit()
    assert count(served) == 2


def test_the_token_serves_as_a_password(served):
    with dbapi.connect(served.url, db_kwargs={"username": "anyone", "password": served.token("analyst")}) as connection:
        with connection.cursor() as cursor:
            assert cursor.execute("SELECT count(*) FROM loans").fetchall() == [(2,)]
        assert (connection.adbc_current_catalog, connection.adbc_current_db_schema) == ("warehouse", "main")
    with pytest.raises(AdbcError, match="UNAUTHENTICATED"):
        dbapi.connect(served.url, db_kwargs={"username": "analyst", "password": "wrong"})


def test_sqlalchemy_reflects_types_and_runs_the_manuals_example(served):
    example = (ROOT / "docs/clients.md").read_text().split("```python\n")[1].split("```")[0]
    names = {"token": served.token("analyst")}
    exec(example.replace("127.0.0.1:8815", served.url.removeprefix("grpc://")), names)
    assert names["total"] == Decimal("300.30")
    kinds = [type(column.type) for column in names["loans"].columns]
    assert kinds == [sqlalchemy.Integer, sqlalchemy.String, sqlalchemy.Numeric, sqlalchemy.Date, sqlalchemy.String]
    names["engine"].dispose()


SUPERSET = """
import json, sys
import flightsql.sqlalchemy, sqlalchemy
engine = sqlalchemy.create_engine(sys.argv[1])
inspector = sqlalchemy.inspect(engine)
print(json.dumps({
    "tables": inspector.get_table_names("main"),
    "types": [str(column["type"]) for column in inspector.get_columns("loans", "main")],
    "key": inspector.get_pk_constraint("branches", "main")["constrained_columns"],
    "rows": engine.execute(sqlalchemy.text("SELECT branch FROM loans WHERE id = :id").bindparams(id=2)).scalars().all(),
}))
"""


@pytest.mark.parametrize("prepared", ["off", "on"])
def test_the_client_that_superset_uses_lists_reflects_and_queries(served, prepared):
    # It needs SQLAlchemy 1, which `make test` installs with it in a folder of their own.
    packages = Path(sys.prefix) / "superset-client"
    host = served.url.removeprefix("grpc://")
    features = f"feature-sqlalchemy-primary-keys=on&feature-sqlalchemy-prepared-statements={prepared}"
    url = f"datafusion+flightsql://ayu:{served.token('ayu')}@{host}?insecure=true&{features}"
    done = subprocess.run(
        [sys.executable, "-c", SUPERSET, url], env={"PYTHONPATH": packages}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert "loans" in found.pop("tables")
    assert found == {"types": ["INTEGER", "TEXT", "DECIMAL", "DATE", "TEXT"], "key": ["code"], "rows": ["b"]}


class Jdbc:
    """Makes the calls that Arrow's JDBC driver makes, in its order."""

    def __init__(self, served, user):
        self.client = flight.connect(served.url)
        self.options = flight.FlightCallOptions(
            headers=[self.client.authenticate_basic_token(user, served.token(user))]
        )

    def act(self, name, body):
        return [result.body.to_pybytes() for result in self.client.do_action(flight.Action(name, body), self.options)]

    def get(self, command):
        info = self.client.get_flight_info(flight.FlightDescriptor.for_command(pack(command)), self.options)
        return self.client.do_get(info.endpoints[0].ticket, self.options).read_all()

    def prepare(self, sql):
        (body,) = self.act("CreatePreparedStatement", pack(pb.ActionCreatePreparedStatementRequest(query=sql)))
        prepared = unpack(body)
        return prepared.prepared_statement_handle, pa.ipc.read_schema(pa.py_buffer(prepared.parameter_schema))

    def put(self, command, schema, *rows):
        writer, reader = self.client.do_put(flight.FlightDescriptor.for_command(pack(command)), schema, self.options)
        writer.write(pa.table(list(zip(*rows, strict=True)), schema=schema))
        writer.done_writing()
        return reader.read().to_pybytes()


def test_jdbc_binds_values_in_the_types_that_the_server_names(served):
    jdbc = Jdbc(served, "loader")
    handle, schema = jdbc.prepare("INSERT INTO loans VALUES (?, ?, ?, ?, ?)")
    assert schema.types == [pa.int64(), pa.string(), pa.decimal128(38, 2), pa.date32(), pa.int64()]
    assert count(served) == 2
    row = (3, "a", Decimal("0.07"), date(2024, 3, 1), 1)
    done = jdbc.put(pb.CommandPreparedStatementUpdate(prepared_statement_handle=handle), schema, row, row)
    assert pb.DoPutUpdateResult.FromString(done).record_count == 2
    handle, schema = jdbc.prepare("SELECT sum(balance) FROM loans WHERE opened > $2 AND branch <> '?' AND id >= $1")
    assert schema.types == [pa.int64(), pa.date32()]
    bound = jdbc.put(pb.CommandPreparedStatementQuery(prepared_statement_handle=handle), schema, (3, date(2024, 1, 1)))
    for used in (pb.DoPutPreparedStatementResult.FromString(bound).prepared_statement_handle, handle):
        assert jdbc.get(pb.CommandPreparedStatementQuery(prepared_statement_handle=used))[0].to_pylist() == [
            Decimal("0.14")
        ]
    with pytest.raises(pa.ArrowInvalid, match="INVALID_ARGUMENT"):  # Another caller is not given those values.
        Jdbc(served, "ayu").get(pb.CommandPreparedStatementQuery(prepared_statement_handle=handle))


def test_a_parameters_type_tells_nothing_that_the_caller_may_not_see(served):
    jdbc = Jdbc(served, "analyst")
    assert jdbc.prepare("FROM loans WHERE nik = ?")[1].types == [pa.string()]
    assert jdbc.prepare("DELETE FROM all_loans WHERE opened = ?")[1].types == [pa.string()]


def test_jdbc_learns_of_the_server_its_keys_and_its_types(served):
    jdbc = Jdbc(served, "ayu")
    facts = {row["info_name"]: row["value"] for row in jdbc.get(pb.CommandGetSqlInfo()).to_pylist()}
    assert facts.keys() >= {0, 1, 3, 504, *range(508, 533), *range(539, 568), *range(572, 577)}
    assert (facts[504], facts[563], facts[557]) == ('"', False, 4 * 2**20)
    assert jdbc.get(pb.CommandGetXdbcTypeInfo(data_type=3))["type_name"].to_pylist() == ["DECIMAL"]
    escaped = pb.CommandGetTables(table_name_filter_pattern=f"all{facts[513]}_loans")
    assert jdbc.get(escaped)["table_name"].to_pylist() == ["all_loans"]
    keys = pb.CommandGetImportedKeys(table="loans"), pb.CommandGetExportedKeys(table="BRANCHES")
    for command in (*keys, pb.CommandGetCrossReference(pk_table="branches", fk_table="loans")):
        (key,) = jdbc.get(command).to_pylist()
        assert (key["pk_table_name"], key["pk_column_name"], key["fk_column_name"]) == ("branches", "code", "branch")
        assert Jdbc(served, "analyst").get(command).num_rows == 0
    assert Jdbc(served, "analyst").get(pb.CommandGetPrimaryKeys(table="branches")).num_rows == 0


@pytest.mark.parametrize(("catalog", "refused"), [("warehouse", []), ("other", ["catalog"])])
def test_jdbc_can_name_the_default_catalog_and_no_other(served, catalog, refused):
    jdbc = Jdbc(served, "ayu")
    request = pb.SetSessionOptionsRequest(session_options={"catalog": pb.SessionOptionValue(string_value=catalog)})
    (body,) = jdbc.act("SetSessionOptions", request.SerializeToString())
    assert list(pb.SetSessionOptionsResult.FromString(body).errors) == refused
    assert pb.CloseSessionResult.FromString(*jdbc.act("CloseSession", b"")).status == pb.CloseSessionResult.CLOSED
