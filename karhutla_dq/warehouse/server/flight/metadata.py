"""Flight SQL's questions about the server and its tables. Clients compare these schemas exactly, nullability too."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from glob import escape

import pyarrow as pa
from google.protobuf.message import Message

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.server.calls import Call
from karhutla_dq.warehouse.server.flight.server_facts import INFO_SCHEMA, TYPE_SCHEMA, sql_info, type_info
from karhutla_dq.warehouse.server.service import Service
from karhutla_dq.warehouse.status.table_keys import foreign_keys, primary_keys

_CATALOG, _SCHEMA = pa.field("catalog_name", pa.string()), pa.field("db_schema_name", pa.string())
_TABLE, _TYPE = pa.field("table_name", pa.string(), False), pa.field("table_type", pa.string(), False)
_COLUMN, _PLACE = pa.field("column_name", pa.string(), False), pa.field("key_sequence", pa.int32(), False)
_FOREIGN_KEYS = pa.schema(
    [
        *(
            each.with_name(f"{side}_{each.name}")
            for side in ("pk", "fk")
            for each in (_CATALOG, _SCHEMA, _TABLE, _COLUMN)
        ),
        _PLACE,
        *((f"{side}_key_name", pa.string()) for side in ("fk", "pk")),
        *(pa.field(f"{change}_rule", pa.uint8(), False) for change in ("update", "delete")),
    ]
)
_NO_ACTION = (3, 3)
"""A key's rules for updates and deletes. It is checked by validation, and not by writes."""
_MAX_PATTERN = 1000
_WILDCARDS = {"%": "*", "_": "?"}

_Name = tuple[str, str, str]


def schema_of(command: Message) -> pa.Schema:
    match command:
        case pb.CommandGetSqlInfo():
            return INFO_SCHEMA
        case pb.CommandGetXdbcTypeInfo():
            return TYPE_SCHEMA
        case pb.CommandGetPrimaryKeys():
            return pa.schema([_CATALOG, _SCHEMA, _TABLE, _COLUMN, ("key_name", pa.string()), _PLACE])
        case pb.CommandGetImportedKeys() | pb.CommandGetExportedKeys() | pb.CommandGetCrossReference():
            return _FOREIGN_KEYS
        case pb.CommandGetCatalogs():
            return pa.schema([_CATALOG.with_nullable(False)])
        case pb.CommandGetDbSchemas():
            return pa.schema([_CATALOG, _SCHEMA.with_nullable(False)])
        case pb.CommandGetTableTypes():
            return pa.schema([_TYPE])
        case pb.CommandGetTables():
            more = [pa.field("table_schema", pa.binary(), False)] if command.include_schema else []
            return pa.schema([_CATALOG, _SCHEMA, _TABLE, _TYPE, *more])
    raise Refused(Status.INVALID_ARGUMENT, f"{type(command).__name__} gives no rows")


def answer(service: Service, call: Call, command: Message) -> pa.Table:
    schema = schema_of(command)
    rows: Sequence[tuple[object, ...]]
    match command:
        case pb.CommandGetSqlInfo():
            return sql_info(command.info)
        case pb.CommandGetXdbcTypeInfo():
            return type_info(command.data_type if command.HasField("data_type") else None)
        case pb.CommandGetPrimaryKeys():
            rows = _primary_keys(service, call, command)
        case pb.CommandGetImportedKeys():
            rows = _foreign_keys(service, call, None, (command.catalog, command.db_schema, command.table))
        case pb.CommandGetExportedKeys():
            rows = _foreign_keys(service, call, (command.catalog, command.db_schema, command.table), None)
        case pb.CommandGetCrossReference():
            parent = command.pk_catalog, command.pk_db_schema, command.pk_table
            rows = _foreign_keys(service, call, parent, (command.fk_catalog, command.fk_db_schema, command.fk_table))
        case pb.CommandGetCatalogs():
            rows = sorted({name.parts[:1] for name, _ in service.tables(call)})
        case pb.CommandGetDbSchemas():
            rows = sorted({name.parts[:2] for name, _ in service.tables(call) if _in_schema(name, command)})
        case pb.CommandGetTables():
            rows = _tables(service, call, command)
        case _:
            rows = [("TABLE",), ("VIEW",)]
    return pa.table([[row[index] for row in rows] for index in range(len(schema))], schema=schema)


def _tables(service: Service, call: Call, command: pb.CommandGetTables) -> list[tuple[str | bytes, ...]]:
    kinds = {
        name: kind
        for name, kind in sorted(service.tables(call))
        if _in_schema(name, command)
        and (not command.HasField("table_name_filter_pattern") or _like(name.table, command.table_name_filter_pattern))
        and (not command.table_types or kind in command.table_types)
    }
    if not command.include_schema:
        return [(*name.parts, kind) for name, kind in kinds.items()]
    schemas = service.inspect(call, partial(_schemas, kinds))
    return [(*name.parts, kinds[name], schema.serialize().to_pybytes()) for name, schema in schemas.items()]


def _schemas(tables: Iterable[TableName], reading: Reading) -> dict[TableName, pa.Schema]:
    """Each column has its SQL type. A table that has just been dropped, and a view that cannot run, are left out."""
    schemas = {}
    for table in tables:
        reading.check_interrupt()
        with suppress(Refused):
            types = reading.query(f"DESCRIBE {table.sql}").reader.read_all()[1].to_pylist()
            schemas[table] = pa.schema(map(_with_sql_type, reading.describe(f"SELECT * FROM {table.sql}")[0], types))
    return schemas


def _with_sql_type(field: pa.Field, sql_type: str) -> pa.Field:
    facts = {"TYPE_NAME": "VARCHAR" if sql_type.startswith("ENUM(") and sql_type.endswith(")") else sql_type}
    if pa.types.is_decimal(field.type):
        facts = {"TYPE_NAME": "DECIMAL", "PRECISION": str(field.type.precision), "SCALE": str(field.type.scale)}
    return field.with_metadata({f"ARROW:FLIGHT:SQL:{name}": value for name, value in facts.items()})


def _in_schema(name: TableName, command: pb.CommandGetDbSchemas | pb.CommandGetTables) -> bool:
    if command.HasField("catalog") and fold(command.catalog) != fold(name.catalog):
        return False
    return not command.HasField("db_schema_filter_pattern") or _like(name.schema, command.db_schema_filter_pattern)


def _like(name: str, pattern: str) -> bool:
    """SQL's LIKE through fnmatch, whose matching does not blow up on many wildcards. A backslash escapes one."""
    if len(pattern) > _MAX_PATTERN:
        raise Refused(Status.INVALID_ARGUMENT, f"A name's pattern has at most {_MAX_PATTERN} characters")
    pieces = re.findall(r"\\[%_\\]|.", fold(pattern), re.S)
    glob = "".join(_WILDCARDS.get(piece) or escape(piece[-1]) for piece in pieces)
    return fnmatchcase(fold(name), glob)


def _primary_keys(service: Service, call: Call, command: pb.CommandGetPrimaryKeys) -> list[tuple[object, ...]]:
    keys = sorted(service.inspect(call, primary_keys).items())
    return [
        (*table.parts, column, f"{table.table}_pkey", place)
        for table, columns in keys
        if _is_named(table, command.catalog, command.db_schema, command.table)
        for place, column in enumerate(columns, 1)
    ]


def _foreign_keys(service: Service, call: Call, parent: _Name | None, child: _Name | None) -> list[tuple[object, ...]]:
    keys = sorted(service.inspect(call, foreign_keys), key=lambda key: (key.parent, key.child, key.key, key.place))
    return [
        (
            *key.parent.parts,
            key.parent_column,
            *key.child.parts,
            key.child_column,
            key.place,
            key.key,
            None,
            *_NO_ACTION,
        )
        for key in keys
        if (not parent or _is_named(key.parent, *parent)) and (not child or _is_named(key.child, *child))
    ]


def _is_named(table: TableName, *parts: str) -> bool:
    """A part that is empty matches any."""
    return all(fold(part) in ("", own) for part, own in zip(parts, table.key, strict=True))
