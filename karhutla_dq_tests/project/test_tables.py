import pytest

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName
from karhutla_dq.project.project import Project
from karhutla_dq_tests.projects import write_files


def tables_of(folder, text):
    return Project(write_files(folder, {"config/tables.yaml": text})).tables


def test_a_name_alone_is_an_external_table(tmp_path):
    tables = tables_of(tmp_path, "tables:\n  warehouse.main.a:\n  warehouse.main.b: {file: b.csv}")
    assert [config.external for config in tables.values()] == [True, False]
    assert TableName.qualify("A") in tables


def test_a_file_with_every_table_commented_out_has_none(tmp_path):
    assert tables_of(tmp_path, "tables:\n  # warehouse.main.a: {file: a.csv}\n") == {}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ("w.m.a: {file: a.csv, sql: FROM b}", "one of file, sql and duckdb"),
        ("w.m.a: {file: }", "file is empty"),
        ("w.m.a: {sql: ' '}", "sql: String should have at least 1"),
        ("w.m.a: {fille: a.csv}", "Did you mean 'file'"),
        ("w.m.a: {sql: FROM b, read: {decimal: ','}}", "has no file"),
        ("w.m.a: {duckdb: {path: s.duckdb}}", "table: is required"),
        ("w.m.a: {file: a.csv}, w.m.A: {file: b.csv}", "w.m.a and w.m.A are the same table"),
        ("orders: {file: a.csv}", "not a full table name"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, entries, message):
    with pytest.raises(ConfigError, match=f"config/tables.yaml.*{message}"):
        tables_of(tmp_path, f"tables: {{{entries}}}")
