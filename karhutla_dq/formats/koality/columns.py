"""A column, or a field of a struct, as Koality names it. Names are never read as SQL."""

import re
from dataclasses import replace

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import did_you_mean, fold, split_name
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Literal, Name, Sql

_TYPE_TOKENS = re.compile(r""""(?:[^"]|"")*"|'(?:[^']|'')*'|[(),]""")
_FIELD = re.compile(r'\s*(?:"((?:[^"]|"")*)"|(\S+)) (.*)', re.DOTALL)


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
    type_name, value = stored.type, Sql("{}", Name(stored.name))
    for depth, field in enumerate(path[1:], 1):
        fields = _struct_fields(type_name)
        if fold(field) not in fields:
            cause = f"{'.'.join(path[:depth])!r} has no field {field!r}.{did_you_mean(field, fields)}"
            raise RuleError(ErrorCode.MISSING_COLUMN, cause)
        type_name, value = fields[fold(field)], Sql("struct_extract({}, {})", value, Literal(field))
    # Inferred, since SQL reads '5' as a number beside a column of numbers, and every overwrite is text.
    column = Column.of(".".join(path), type_name, value, inferred=True)
    # To SQL, and so to Koality, NaN is a value.
    return replace(column, value=value) if column.kind is Kind.FLOAT else column


def _struct_fields(type_name: str) -> dict[str, str]:
    """Each field's type, by its folded name."""
    if not (type_name.startswith("STRUCT(") and type_name.endswith(")")):
        return {}
    body, fields, depth, start = type_name[len("STRUCT(") : -1] + ",", {}, 0, 0
    for token in _TYPE_TOKENS.finditer(body):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if token[0] == "," and not depth:
            if field := _FIELD.fullmatch(body[start : token.start()]):
                fields[fold(field[2] or field[1].replace('""', '"'))] = field[3]
            start = token.end()
    return fields
