"""The types of a statement's parameters. JDBC can bind a value only to a parameter whose type the server has named."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa

from karhutla_dq.errors import DataError, Refused
from karhutla_dq.readers.scratch import literal
from karhutla_dq.sql.tokens import tokenize
from karhutla_dq.warehouse.core.access.rewrite import Rewrite
from karhutla_dq.warehouse.core.catalog.read_transaction import Reading
from karhutla_dq.warehouse.core.catalog.statements import read_script

# Every integer is wide and every float a double, since a client narrows a value to fit without a word.
_ARROW_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"), pa.int64()),
    **dict.fromkeys(("UBIGINT", "HUGEINT"), pa.int64()),
    **dict.fromkeys(("FLOAT", "DOUBLE"), pa.float64()),
    "BOOLEAN": pa.bool_(),
    "BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
}


def parameter_names(sql: str) -> list[str]:
    """In the order in which values are bound."""
    if "?" not in sql and "$" not in sql:
        return []
    tokens = tokenize(sql)
    names: list[str] = []
    for token, after in zip(tokens, [*tokens[1:], None], strict=True):
        if token.text == "?":
            names.append(str(len(names) + 1))
        elif token.text.startswith("$") and not token.text.endswith("$"):
            names.append(token.text[1:])
        elif token.text == "$" and after:
            names.append(after.text)
    numbered = all(map(str.isdigit, names))
    return sorted(set(names), key=int) if numbered else list(dict.fromkeys(names))


def parameter_schema(reading: Reading, sql: str, *, is_write: bool) -> pa.Schema:
    """Runs nothing. A parameter whose type the statement leaves open is text, which DuckDB then casts."""
    types: dict[str, pa.DataType] = {}
    # Whatever is wrong with the statement is said when it is described or run.
    with suppress(DataError, Refused, duckdb.Error):
        [(plan,)] = reading.run(f"SELECT json_serialize_plan({literal(_as_caller(reading, sql, is_write))})")
        types = dict(_parameters_in(json.loads(plan)))
    return pa.schema((f"${name}", types.get(name, pa.string())) for name in parameter_names(sql))


def _as_caller(reading: Reading, sql: str, is_write: bool) -> str:
    """The statement under the caller's grants, so that no type tells of a table that the caller may not use."""
    if not is_write:
        return reading.new_governor().select(sql).sql
    statement = read_script(sql)[0]
    reading.access.require_write(statement.scope)
    return reading.new_governor().write(Rewrite(statement.sql(), is_write=True)).sql


def _parameters_in(node: Any) -> Iterator[tuple[str, pa.DataType]]:
    if isinstance(node, dict) and node.get("expression_class") == "BOUND_PARAMETER":
        kind, details = node["return_type"]["id"], node["return_type"]["type_info"]
        decimal = pa.decimal128(38, details["scale"]) if kind == "DECIMAL" else None
        yield node["identifier"], decimal or _ARROW_TYPES.get(kind, pa.string())
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _parameters_in(child)
