"""A column, or a field of a struct, as Koality names it. Names are never read as SQL."""

from dataclasses import replace

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import did_you_mean, fold, split_name
from karhutla_dq.rules.column_names import struct_fields
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Literal, Sql


def name_parts(name: str) -> tuple[str, ...]:
    try:
        return split_name(name)
    except ConfigError:
        return (name,)


def column_path(name: str, table: str) -> tuple[str, ...]:
    """The column, then any fields within it. The table's own name may stand in front."""
    parts = name_parts(name)
    return parts[1:] if len(parts) > 1 and fold(parts[0]) == fold(name_parts(table)[-1]) else parts


def column_at(table: Table, path: tuple[str, ...]) -> Column:
    stored = table.column(path[0])
    type_name, value = stored.type, Sql("{}", table.stored(path[0]))
    for depth, field in enumerate(path[1:], 1):
        fields = struct_fields(type_name)
        if fold(field) not in fields:
            cause = f"{'.'.join(path[:depth])!r} has no field {field!r}.{did_you_mean(field, fields)}"
            raise RuleError(ErrorCode.MISSING_COLUMN, cause)
        type_name, value = fields[fold(field)], Sql("struct_extract({}, {})", value, Literal(field))
    # Inferred, since SQL reads '5' as a number beside a column of numbers, and every overwrite is text.
    column = Column.of(".".join(path), type_name, value, inferred=True)
    # To SQL, and so to Koality, NaN is a value.
    return replace(column, value=value) if column.kind is Kind.FLOAT else column
