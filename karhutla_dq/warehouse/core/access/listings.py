"""SHOW TABLES and information_schema, holding only what the caller may read."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, TableName, fold

_TABLE = ("table_catalog", "table_schema", "table_name")


def listing(
    path: tuple[str, ...], tables: dict[TableName, str], columns: Callable[[TableName], dict[str, str]]
) -> pa.Table:
    match tuple(map(fold, path)):
        case ("show tables", *scope):
            home = tuple(scope) or (DEFAULT_CATALOG, DEFAULT_SCHEMA)
            here = [t for t in tables if home in (t.key[:2], t.key[:1]) or (DEFAULT_CATALOG, *home) == t.key[:2]]
            return _table(("name",), [(table.table,) for table in here])
        case ("show all tables",):
            return _table(("database", "schema", "name"), [table.parts for table in tables])
        case ("show databases",):
            return _table(("database_name",), sorted({table.parts[:1] for table in tables}))
        case ("schemata",):
            return _table(("catalog_name", "schema_name"), sorted({table.parts[:2] for table in tables}))
        case ("tables",):
            kinds = [(*table.parts, "BASE TABLE" if kind == "TABLE" else kind) for table, kind in tables.items()]
            return _table((*_TABLE, "table_type"), kinds)
        case ("columns",):
            found = [(table, *column) for table in tables for column in enumerate(columns(table).items(), 1)]
            described = _table((*_TABLE, "column_name", "data_type"), [(*t.parts, *column) for t, _, column in found])
            return described.add_column(4, "ordinal_position", pa.array([row[1] for row in found], pa.int32()))
    raise Refused(Status.NOT_FOUND, f"information_schema has tables, columns and schemata, and no {path[0]}")


def _table(names: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> pa.Table:
    return pa.table({name: pa.array([row[place] for row in rows], pa.string()) for place, name in enumerate(names)})
