"""What the server says of itself and of its SQL: the answers to GetSqlInfo and GetXdbcTypeInfo."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import NamedTuple

import pyarrow as pa

from karhutla_dq.protocol import limits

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
INFO_SCHEMA = pa.schema([pa.field("info_name", pa.uint32(), False), pa.field("value", _INFO_VALUE, False)])
TYPE_SCHEMA = pa.schema(
    [
        pa.field("type_name", pa.string(), False),
        pa.field("data_type", pa.int32(), False),
        ("column_size", pa.int32()),
        ("literal_prefix", pa.string()),
        ("literal_suffix", pa.string()),
        ("create_params", pa.list_(pa.field("item", pa.string(), False))),
        pa.field("nullable", pa.int32(), False),
        pa.field("case_sensitive", pa.bool_(), False),
        pa.field("searchable", pa.int32(), False),
        ("unsigned_attribute", pa.bool_()),
        pa.field("fixed_prec_scale", pa.bool_(), False),
        ("auto_increment", pa.bool_()),
        ("local_type_name", pa.string()),
        ("minimum_scale", pa.int32()),
        ("maximum_scale", pa.int32()),
        pa.field("sql_data_type", pa.int32(), False),
        ("datetime_subcode", pa.int32()),
        ("num_prec_radix", pa.int32()),
        ("interval_precision", pa.int32()),
    ]
)

# By SqlInfo code, for each member of the union. JDBC casts a value to the type that it expects.
_TEXTS = {
    0: "karhutla-dq",
    2: pa.__version__,
    504: '"',  # quotes a name
    513: "\\",  # escapes a wildcard in a name's pattern
    514: "",  # more characters that a bare name may hold
    529: "schema",
    530: "procedure",
    531: "catalog",
}
_TRUE = (4, 10, 515, 516, 518, 520, 521, 523, 524, 532, 539, 572)
"""SQL and ingest; aliases, ORDER BY, LIKE ... ESCAPE, NOT NULL, catalog first, correlated subqueries, batches."""
_FALSE = (3, 5, 519, 527, 536, 537, 556, 563, 565, 566, 573, 574, 575, 576)
"""Read only and Substrait; FOR UPDATE, procedures, JDBC's transactions and savepoints, and the like."""
_NUMBERS = dict.fromkeys([*range(541, 556), *range(558, 563)], 0) | {557: limits.SQL_BYTES}
"""Limits, where 0 is none; and the default isolation."""
_BITMASKS = {
    8: 1,  # ADBC then says when it is in a transaction, so that a write in one can be refused
    522: 0b11,  # GROUP BY
    525: 0b111,  # the grammars of ODBC
    526: 0b001,  # SQL-92
    528: 0b110,  # outer joins
    540: 0b11,  # UNION, UNION ALL
    564: 0b1,  # no isolation level can be chosen
    567: 0b10,  # results are read forwards
}
_LISTS: dict[int, list[str]] = {code: [] for code in range(508, 513)}
"""Keywords beyond the standard's, and the functions of JDBC's escapes, which are not supported."""
_MAPS: dict[int, list[object]] = {517: []}
"""The conversions of JDBC's CONVERT."""


class _SqlType(NamedTuple):
    xdbc: int
    name: str
    digits: int | None = None
    prefix: str | None = None


_TYPES = (
    _SqlType(-7, "BOOLEAN"),
    _SqlType(-6, "TINYINT", 3),
    _SqlType(-5, "BIGINT", 19),
    _SqlType(-3, "BLOB", prefix="'"),
    _SqlType(3, "DECIMAL", 38),
    _SqlType(4, "INTEGER", 10),
    _SqlType(5, "SMALLINT", 5),
    _SqlType(7, "FLOAT", 7),
    _SqlType(8, "DOUBLE", 15),
    _SqlType(12, "VARCHAR", prefix="'"),
    _SqlType(91, "DATE", prefix="DATE '"),
    _SqlType(92, "TIME", prefix="TIME '"),
    _SqlType(93, "TIMESTAMP", prefix="TIMESTAMP '"),
    _SqlType(93, "TIMESTAMP WITH TIME ZONE", prefix="TIMESTAMPTZ '"),
)


def sql_info(wanted: Sequence[int]) -> pa.Table:
    """With none wanted, all."""
    texts, flags = _TEXTS | {1: version("karhutla-dq")}, dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
    members: tuple[Mapping[int, object], ...] = (texts, flags, _NUMBERS, _BITMASKS, _LISTS, _MAPS)
    found = sorted((code, kind) for kind, facts in enumerate(members) for code in facts if not wanted or code in wanted)
    arrays = [
        pa.array([facts[code] for code, each in found if each == kind], field.type)
        for kind, (facts, field) in enumerate(zip(members, _INFO_VALUE, strict=True))
    ]
    kinds = [kind for _, kind in found]
    offsets = [kinds[:place].count(kind) for place, kind in enumerate(kinds)]
    names = [field.name for field in _INFO_VALUE]
    values = pa.UnionArray.from_dense(pa.array(kinds, pa.int8()), pa.array(offsets, pa.int32()), arrays, names)
    return pa.table([pa.array([code for code, _ in found], pa.uint32()), values], schema=INFO_SCHEMA)


def type_info(xdbc: int | None) -> pa.Table:
    rows = [
        {
            "type_name": each.name,
            "data_type": each.xdbc,
            "column_size": each.digits,
            "literal_prefix": each.prefix,
            "literal_suffix": each.prefix and "'",
            "nullable": 1,
            "case_sensitive": each.name == "VARCHAR",
            "searchable": 3,
            "unsigned_attribute": False if each.digits else None,
            "fixed_prec_scale": False,
            "sql_data_type": each.xdbc,
            "num_prec_radix": each.digits and 10,
        }
        | ({"create_params": ["precision", "scale"], "minimum_scale": 0, "maximum_scale": 38} if each.xdbc == 3 else {})
        for each in _TYPES
        if xdbc in (None, each.xdbc)
    ]
    return pa.Table.from_pylist(rows, TYPE_SCHEMA)
