import duckdb
import pytest

from karhutla_dq.client.loading import load_table, send, table_state
from karhutla_dq.errors import ConfigError, KarhutlaError
from karhutla_dq.names import TableName
from karhutla_dq.readers.open import open_for_load

TABLE = TableName.qualify("loaded")


@pytest.fixture(scope="module")
def server(module_warehouse):
    return module_warehouse({})


def load(server, config, files=None):
    server.write_files({"config/tables.yaml": {"tables": {str(TABLE): config}}, **(files or {})})
    with server.connect("loader") as loader:
        return load_table(server.project, loader, TABLE, lambda path: duckdb.connect(path, read_only=True))


def rows(server):
    with server.connect("reporter") as reporter:
        return reporter.query("FROM loaded ORDER BY ALL").read_all().to_pylist()


def test_a_file_is_read_with_its_options_and_a_reload_duplicates_nothing(server):
    config = {"file": "in.csv", "read": {"decimal": ","}}
    first = load(server, config, {"in.csv": "id;amount\r\n007;1,250\r\n"})
    second = load(server, config)
    assert rows(server) == [{"id": "007", "amount": 1.25}]
    assert (second.rows, list(second.columns)) == (1, ["id", "amount"])
    assert first.snapshot_id != second.snapshot_id


def test_a_pattern_and_a_variable_can_name_the_files(server, monkeypatch):
    monkeypatch.setenv("DROP", "drop")
    assert load(server, {"file": "${DROP}/*.csv"}, {"drop/a.csv": "n\n1\n", "drop/b.csv": "n\n2\n"}).rows == 2


def test_a_staged_table_keeps_its_types_and_values(server):
    query = """SELECT 170141183460469231731687303715884105727::HUGEINT AS huge, 1.10::DECIMAL(38, 2) AS money,
        uuid '4ac7a9e9-607c-4c8a-84f3-843f0191e3fd' AS id, TIMESTAMPTZ '2024-01-01 00:00+07' AS moment, true AS yes,
        [1, NULL] AS list, {'a': 'b'} AS record, INTERVAL 14 MONTH AS span, '{"a": 1}'::JSON AS document"""
    with duckdb.connect(server.root / "staging.duckdb") as staging:
        staging.execute(f"CREATE SCHEMA raw; CREATE TABLE raw.typed AS {query}")
        types = {name: kind for name, kind, *_ in staging.sql("DESCRIBE raw.typed").fetchall()}
    assert load(server, {"duckdb": {"path": "staging.duckdb", "table": "raw.typed"}}).columns == types
    with server.connect("reporter") as reporter:
        assert reporter.query(f"FROM loaded INTERSECT {query}").read_all().num_rows == 1


@pytest.mark.parametrize(
    ("config", "error", "message"),
    [
        ({"file": "goood.csv"}, ConfigError, "no file matches goood.csv. Did you mean 'good.csv'"),
        ({"file": "bad.parquet"}, KarhutlaError, "bad.parquet"),
        ({"sql": "SELECT 1; DROP TABLE loaded"}, ConfigError, "config/tables.yaml: warehouse.main.loaded"),
        ({"sql": "SELECT CAST(word AS INTEGER) FROM (VALUES ('x')) t(word)"}, KarhutlaError, "convert"),
        ({"duckdb": {"path": ".karhutla/warehouse.duckdb", "table": "loaded"}}, ConfigError, "warehouse's own files"),
        ({}, ConfigError, "gives no file, sql or duckdb"),
    ],
)
def test_a_load_that_fails_says_why_and_leaves_the_table_as_it_was(server, config, error, message):
    before = load(server, {"file": "good.csv"}, {"good.csv": "n\n1\n", "bad.parquet": b"PAR1 not really"})
    with pytest.raises(error, match=message):
        load(server, config)
    with server.connect("loader") as loader:
        assert table_state(loader, TABLE) == before


def test_a_file_that_grows_while_its_rows_are_sent_leaves_the_table_as_it_was(server):
    before = load(server, {"file": "good.csv"}, {"good.csv": "n\n1\n"})
    path = server.root / "good.csv"
    path.write_text("n\n2\n")
    with server.connect("loader") as loader:
        with open_for_load(path, server.project.tables[TABLE]) as dataset:
            path.write_text("n\n2\n3\n")
            with pytest.raises(KarhutlaError, match="changed while it was being loaded"):
                send(loader, TABLE, dataset, dataset.relation)
        assert table_state(loader, TABLE) == before
