"""Flight SQL's questions about the server and its tables. Clients compare these schemas exactly, nullability too."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from importlib.metadata import version

import pyarrow as pa
from google.protobuf.message import Message

from karhutla_dq.errors import Refused, Status
from karhutla_dq.names import TableName, fold
from karhutla_dq.protocol.flight import flight_pb2 as pb
from karhutla_dq.warehouse.server.calls import Call
from karhutla_dq.warehouse.server.service import Service

_INFO_VALUE = pa.dense_union(
    [
        pa.field("string_value", pa.string()),
        pa.field("bool_value", pa.bool_()),
        pa.field("bigint_value", pa.int64()),
        pa.field("int32_bitmask", pa.int32()),
        pa.field("string_list", pa.list_(pa.string())),
        pa.field("int32_to_int32_list_map", pa.map_(pa.int32(), pa.list_(pa.int32()))),
    ]
)
_CATALOG, _SCHEMA = pa.field("catalog_name", pa.string()), pa.field("db_schema_name", pa.string())
_TABLE, _TYPE = pa.field("table_name", pa.string(), False), pa.field("table_type", pa.string(), False)
_MAX_PATTERN = 1000


def schema_of(command: Message) -> pa.Schema:
    match command:
        case pb.CommandGetSqlInfo():
            return pa.schema([pa.field("info_name", pa.uint32(), False), pa.field("value", _INFO_VALUE, False)])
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
    rows: Sequence[tuple[str | bytes, ...]]
    match command:
        case pb.CommandGetSqlInfo():
            return pa.table(_server_facts(command.info), schema=schema)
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
    schemas = service.schemas(call, kinds)
    return [(*name.parts, kinds[name], schema.serialize().to_pybytes()) for name, schema in schemas.items()]


def _in_schema(name: TableName, command: pb.CommandGetDbSchemas | pb.CommandGetTables) -> bool:
    if command.HasField("catalog") and fold(command.catalog) != fold(name.catalog):
        return False
    return not command.HasField("db_schema_filter_pattern") or _like(name.schema, command.db_schema_filter_pattern)


def _like(name: str, pattern: str) -> bool:
    """SQL's LIKE through fnmatch, whose matching does not blow up on many wildcards."""
    if len(pattern) > _MAX_PATTERN:
        raise Refused(Status.INVALID_ARGUMENT, f"A name's pattern has at most {_MAX_PATTERN} characters")
    glob = fold(pattern).translate(str.maketrans({"%": "*", "_": "?", "*": "[*]", "?": "[?]", "[": "[[]"}))
    return fnmatchcase(fold(name), glob)


def _server_facts(wanted: Sequence[int]) -> list[pa.Array]:
    # By SqlInfo code: name, version, Arrow's version; read only, SQL, Substrait; transactions (none), bulk ingestion.
    known = {
        0: "karhutla-dq",
        1: version("karhutla-dq"),
        2: pa.__version__,
        3: False,
        4: True,
        5: False,
        8: 0,
        10: True,
    }
    facts = {code: value for code, value in known.items() if not wanted or code in wanted}
    members: list[list[object]] = [[] for _ in _INFO_VALUE]
    kinds, offsets = [], []
    for value in facts.values():
        kinds.append({str: 0, bool: 1, int: 3}[type(value)])
        offsets.append(len(members[kinds[-1]]))
        members[kinds[-1]].append(value)
    values = pa.UnionArray.from_dense(
        pa.array(kinds, pa.int8()),
        pa.array(offsets, pa.int32()),
        [pa.array(member, field.type) for member, field in zip(members, _INFO_VALUE, strict=True)],
        [field.name for field in _INFO_VALUE],
    )
    return [pa.array(list(facts), pa.uint32()), values]
