"""SQL that turns a value of any type into types that Parquet holds exactly, and SQL that turns it back."""

from collections.abc import Callable

from duckdb.sqltypes import DuckDBPyType

from karhutla_dq.errors import DataError
from karhutla_dq.names import quote
from karhutla_dq.readers.scratch import literal

INEXACT = "a value would not come back exactly"

_INTEGERS = ("tinyint", "smallint", "integer", "bigint")
_AS_THEY_ARE = {
    *(*_INTEGERS, *(f"u{name}" for name in _INTEGERS), "boolean", "float", "double", "decimal", "blob"),
    *("date", "timestamp", "timestamp with time zone"),
}


def stored(value: str, kind: DuckDBPyType, depth: int = 0) -> str:
    """Raises DataError for a type that cannot be kept. The SQL fails with INEXACT on a value that cannot."""
    if kind.id in _AS_THEY_ARE:
        return value
    if kind.id == "varchar":
        return f"CAST({value} AS VARCHAR)"
    if kind.id == "variant":
        raise DataError("it is a VARIANT")
    if kind.id in ("list", "array"):
        return _each(value, depth, lambda item: stored(item, _members(kind)[0][1], depth + 1))
    if kind.id == "map":
        return _each(f"map_entries({value})", depth, lambda entry: _as_struct(entry, kind, depth + 1))
    if kind.id in ("struct", "tuple", "union"):
        return _unless_null(value, _as_struct(value, kind, depth))
    text = f"CAST({value} AS VARCHAR)"
    comes_back = f"TRY_CAST({text} AS {kind}) IS NOT DISTINCT FROM {value}"
    return f"CASE WHEN {comes_back} THEN {text} ELSE error({literal(INEXACT)}) END"


def restored(value: str, kind: DuckDBPyType, depth: int = 0) -> str:
    """The inverse of `stored`."""
    if kind.id in ("list", "array"):
        value = _each(value, depth, lambda item: restored(item, _members(kind)[0][1], depth + 1))
    elif kind.id == "map":
        value = f"map_from_entries({_each(value, depth, lambda entry: _as_row(entry, kind, depth + 1))})"
    elif kind.id in ("struct", "tuple"):
        value = _unless_null(value, _as_row(value, kind, depth))
    elif kind.id == "union":
        cases = (
            f"WHEN {literal(name)} THEN CAST(union_value({quote(name)} := {field}) AS {kind})"
            for (name, _), field in zip(_members(kind), _fields(value, kind, depth), strict=True)
        )
        value = f"CASE struct_extract({value}, 'tag') {' '.join(cases)} END"
    return f"CAST({value} AS {kind})"


def _members(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    members = [(name, each) for name, each in kind.children if isinstance(each, DuckDBPyType)]
    return members[1:] if kind.id == "union" else members  # A union's first is its tag.


def _each(values: str, depth: int, turn: Callable[[str], str]) -> str:
    return f"list_transform({values}, lambda item{depth}: {turn(f'item{depth}')})"


def _unless_null(value: str, made: str) -> str:
    return f"CASE WHEN {value} IS NOT NULL THEN {made} END"


def _as_struct(value: str, kind: DuckDBPyType, depth: int) -> str:
    """A struct, a map's entry or a union, as a struct whose fields are named by their places."""
    fields = [f"tag := CAST(union_tag({value}) AS VARCHAR)"] if kind.id == "union" else []
    for place, (name, member) in enumerate(_members(kind), 1):
        own = (
            f"union_extract({value}, {literal(name)})" if kind.id == "union" else f"struct_extract_at({value}, {place})"
        )
        fields.append(f"f{place} := {stored(own, member, depth)}")
    return f"struct_pack({', '.join(fields)})"


def _fields(value: str, kind: DuckDBPyType, depth: int) -> list[str]:
    members = enumerate(_members(kind), 1)
    return [restored(f"struct_extract({value}, 'f{place}')", member, depth) for place, (_, member) in members]


def _as_row(value: str, kind: DuckDBPyType, depth: int) -> str:
    return f"row({', '.join(_fields(value, kind, depth))})"
