"""Reads a SELECT with DuckDB's own parser, and accepts only what can read tables and nothing else."""

import json
import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

import duckdb

from karhutla_dq.errors import Code, ConfigError, DataError
from karhutla_dq.names import DEFAULT_CATALOG, DEFAULT_SCHEMA, TableName, did_you_mean, fold
from karhutla_dq.sql import tokens

Node = dict[str, Any]

OPEN_PIVOT = "karhutla: the values that the column holds"
"""Stands in the IN list of a PIVOT that has none, which DuckDB would turn into several statements."""

_EXPRESSIONS = frozenset(
    {"BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "DEFAULT", "FUNCTION"}
    | {"LAMBDA", "OPERATOR", "PARAMETER", "POSITIONAL_REFERENCE", "STAR", "SUBQUERY", "TYPE", "WINDOW"}
)
_CLAUSES = frozenset(
    {"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE"}
    | {"BASE_TABLE", "EMPTY", "EXPRESSION_LIST", "JOIN", "PIVOT", "SHOW_REF", "SUBQUERY", "TABLE_FUNCTION"}
    | {"DISTINCT_MODIFIER", "LIMIT_MODIFIER", "ORDER_MODIFIER", "ORDER_DEFAULT", "ASCENDING", "DESCENDING"}
)
_TABLE_FUNCTIONS = ("range", "generate_series", "unnest", "json_each", "json_tree")
# These show or change the server's state, or what it knows of rows that the caller may not see.
_DENIED_FUNCTIONS = re.compile(
    r"__.*|stats|vector_type|index_key|make_type|nextval|currval|setval|setseed|getvariable|write_log|(pg_)?sleep.*"
    r"|json_(de)?serialize_.*|txid_current|current_(setting|query|query_id|connection_id|transaction_id)"
    r"|pg_get_.*def|format_type|get_block_size|finalize|combine|to_aggregate_state"
)
# These look up the type names that they find in their last argument.
_TYPE_READERS = frozenset({"from_json", "from_json_strict", "json_transform", "json_transform_strict"})


class BadSQL(DataError):
    """A statement is refused before any row is read, so the message quotes none."""

    code = Code.BAD_SQL


class ForbiddenSQL(BadSQL):
    """Valid SQL that reaches for more than tables."""


class Reference(NamedTuple):
    """Something that a statement reads from, as it is written there."""

    kind: Literal["table", "function", "listing"]
    path: tuple[str, ...]
    """A table's parts; a `karhutla_` function's name and arguments; a listing's name and what it is limited to."""

    def table(self, catalog: str = DEFAULT_CATALOG, schema: str = DEFAULT_SCHEMA) -> TableName | None:
        if self.kind == "table":
            return resolve_table(self.path, catalog, schema)
        if self.kind == "function" and self.path[0] == "karhutla_appended" and len(self.path) > 1:
            try:
                return TableName.parse(self.path[1])
            except ConfigError as error:
                raise BadSQL(str(error)) from None
        return None


def resolve_table(path: tuple[str, ...], catalog: str = DEFAULT_CATALOG, schema: str = DEFAULT_SCHEMA) -> TableName:
    if len(path) > 3:
        raise BadSQL(f"{'.'.join(path)!r} is not a table name: it has more than three parts")
    if len(path) == 2 and fold(path[0]) == fold(catalog):
        return TableName(catalog, DEFAULT_SCHEMA, path[1])
    return TableName(*(catalog, schema)[: 3 - len(path)], *path)


@dataclass(frozen=True)
class Select:
    sql: str
    references: frozenset[Reference]
    tables: frozenset[TableName]
    """The tables and views that it names. CTEs are not among them."""
    parameters: tuple[str, ...]
    """In the order in which values are bound. `?` and `$1` are both named "1"."""
    has_open_pivot: bool


def parse_select(sql: str) -> Select:
    """Raises BadSQL unless this is exactly one SELECT that passes the allowlists."""
    return (_parse_short if len(sql) < 20_000 else _parse_long)(sql)


def _parse(sql: str) -> Select:
    return Survey(read_tree(sql, compact=True)).summary(sql)


_parse_short = lru_cache(maxsize=2048)(_parse)
_parse_long = lru_cache(maxsize=32)(_parse)


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "autoload_known_extensions": False, "threads": 1})


def _ask_parser(sql: str, *values: str) -> list[tuple[Any, ...]]:
    try:
        with _parser().cursor() as cursor:
            return cursor.execute(sql, values).fetchall()
    except duckdb.Error as error:
        raise BadSQL(str(error).partition("\n")[0]) from None


def statement_types(sql: str) -> list[str]:
    """DuckDB's word for each statement, such as SELECT or INSERT."""
    _require_text(sql)
    try:
        with _parser().cursor() as cursor:
            return [statement.type.name for statement in cursor.extract_statements(sql)]
    except duckdb.Error as error:
        raise BadSQL(str(error).partition("\n")[0]) from None


def _require_text(sql: str) -> None:
    if re.search("[\0\ud800-\udfff]", sql):
        raise BadSQL("The SQL holds a NUL character or is not valid Unicode")


def read_tree(sql: str, *, compact: bool = False) -> Node:
    """The unchecked tree of one statement. A compact one is quicker to read, and cannot be written back."""
    _require_text(sql)
    answer = _serialize(sql, compact)
    if answer.get("error") and "pivot" in fold(sql):
        retried = _serialize(_close_pivots(sql), compact)
        answer = answer if retried.get("error") else retried
    if answer.get("error"):
        if "Only SELECT" in answer["error_message"]:
            raise ForbiddenSQL("Only a SELECT can run here (and a PIVOT's IN list cannot be a subquery)")
        raise BadSQL(f"The SQL cannot be parsed: {answer['error_message']}")
    statements: list[Node] = answer.get("statements", [])
    if len(statements) != 1:
        raise BadSQL(f"Send one SELECT at a time: this SQL holds {len(statements)} statements")
    return statements[0]


def _serialize(sql: str, compact: bool) -> Node:
    options = ", skip_null := true, skip_empty := true" if compact else ""
    try:
        answer: Node = json.loads(_ask_parser(f"SELECT json_serialize_sql(?{options})", sql)[0][0])
    except RecursionError:
        raise BadSQL("The SQL is nested too deeply: the limit is about 300 levels") from None
    return answer


def write_tree(statement: Node) -> str:
    document = json.dumps({"error": False, "statements": [statement]})
    return str(_ask_parser("SELECT json_deserialize_sql(?)", document)[0][0])


def _close_pivots(sql: str) -> str:
    """Gives OPEN_PIVOT to each `PIVOT ... ON column` that lists no values."""
    words = tokens.tokenize(sql)
    for start in [place for place, token in enumerate(words) if token.word in ("pivot", "pivot_wider")]:
        depth = words[start].depth
        place = tokens.find(words, "on", depth=depth, start=start)
        while place < len(words) and words[place].word in ("on", ","):
            end = tokens.find(words, ",", "using", "group", "order", "limit", ";", depth=depth, start=place + 1)
            if tokens.find(words, "in", depth=depth, start=place) >= end:
                words[end - 1] = words[end - 1]._replace(text=f"{words[end - 1].text} IN ('{OPEN_PIVOT}')")
            place = end
    return tokens.join(words)


@cache
def _functions() -> frozenset[str]:
    kinds = "'scalar', 'aggregate', 'macro', 'window'"
    rows = _ask_parser(f"SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type IN ({kinds})")
    return frozenset({"unnest", "unlist"} | {fold(name) for (name,) in rows if not is_denied_function(name)})


@cache
def _system_views() -> frozenset[str]:
    return frozenset(name for (name,) in _ask_parser("SELECT view_name FROM duckdb_views()"))


def is_denied_function(name: str) -> bool:
    return _DENIED_FUNCTIONS.fullmatch(fold(name)) is not None


def _path(node: Node) -> tuple[str, ...]:
    return tuple(part for part in node.get("qualified_name", {}).get("path", ()) if part)


def constant_text(expression: Node) -> str | None:
    literal = expression.get("literal", {})
    return str(literal.get("text", "")) if literal.get("kind") == "STRING" else None


class Survey:
    """Checks every node of a statement's tree, and finds those that the warehouse has to rewrite.

    `write` is the one INSERT, UPDATE or DELETE node that may appear. Its target is not counted as read.
    """

    def __init__(self, statement: Node, write: Node | None = None) -> None:
        self.statement = statement
        self.sources: list[tuple[Reference, Node]] = []
        self.expressions: list[Node] = []
        self.open_pivots: list[tuple[Node, Node, list[Node]]] = []
        """Each PIVOT, its column that lists no values, and the CTEs in scope."""
        self._write = write
        self._pending: list[tuple[Any, dict[str, Node]]] = [(statement, {})]
        while self._pending:
            self._visit(*self._pending.pop())

    def summary(self, sql: str) -> Select:
        references = frozenset(reference for reference, _ in self.sources)
        tables = frozenset(table for reference in references if (table := reference.table()))
        named = sorted(self.statement.get("named_param_map", ()), key=lambda entry: entry["value"])
        return Select(sql, references, tables, tuple(entry["key"] for entry in named), bool(self.open_pivots))

    def _visit(self, node: Any, ctes: dict[str, Node]) -> None:
        children = node
        if type(node) is dict:
            if "class" in node:
                self._check_expression(node)
            elif type(node.get("type")) is str:
                node, ctes = self._check_clause(node, ctes)
            children = node.values()
        for child in children:
            if child and type(child) in (dict, list):
                self._pending.append((child, ctes))

    def _check_expression(self, node: Node) -> None:
        kind = node["class"]
        self.expressions.append(node)
        if kind not in _EXPRESSIONS:
            raise ForbiddenSQL(f"An expression of kind {kind} is not allowed")
        if kind == "TYPE" and len(_path(node)) > 1:
            raise ForbiddenSQL(f"The type {'.'.join(_path(node))} is not allowed: use a built-in type")
        if kind in ("FUNCTION", "WINDOW"):
            name = fold(node.get("function_name", ""))
            if name not in _functions():
                if is_denied_function(name):
                    raise ForbiddenSQL(f"The function {name} is not allowed")
                raise BadSQL(f"There is no built-in function {name!r}.{did_you_mean(name, _functions())}")
            if name in _TYPE_READERS and node.get("arguments"):
                structure = constant_text(node["arguments"][-1]["expression"])
                if structure is None or re.search(r"[.\\]", structure):
                    raise ForbiddenSQL(f"The structure given to {name} must be a literal with no dot or backslash")

    def _check_clause(self, node: Node, ctes: dict[str, Node]) -> tuple[Node, dict[str, Node]]:
        """Gives the parts still to visit, and the CTEs that they can see."""
        kind = node["type"]
        rest = dict(node)
        if node is self._write:
            rest.pop("table_ref", None)
            rest.pop("table", None)
        elif kind not in _CLAUSES:
            what = kind.removesuffix("_NODE").removesuffix("_QUERY")
            raise ForbiddenSQL(f"{what} is not allowed inside a query: send a write as a statement of its own")
        for entry in rest.pop("cte_map", {}).get("map", ()):
            self._pending.append((entry["value"], ctes))
            ctes = _with_cte(ctes, entry["key"], entry)
        if kind == "RECURSIVE_CTE_NODE":
            # Only the part after UNION sees the CTE itself. Before it, the name means a table.
            self._pending.append((rest.pop("right"), _with_cte(ctes, node["cte_name"], {})))
        elif kind == "BASE_TABLE":
            self._check_table(node, ctes)
        elif kind == "TABLE_FUNCTION":
            rest["function"] = {key: value for key, value in node["function"].items() if key != "class"}
            del rest["function"]["type"]
            self._check_table_function(node)
        elif kind == "SHOW_REF" and not node.get("query"):
            self.sources.append((_listing(node), node))
        elif kind == "PIVOT":
            for column in node["pivots"]:
                if column.get("pivot_enum"):
                    raise ForbiddenSQL("A PIVOT's values cannot come from a type: list them, or leave IN out")
                if [constant_text(entry.get("star_expr") or {}) for entry in column.get("entries", ())] == [OPEN_PIVOT]:
                    self.open_pivots.append((node, column, [entry for entry in ctes.values() if entry]))
        return rest, ctes

    def _check_table(self, node: Node, ctes: dict[str, Node]) -> None:
        path = _path(node)
        if not path or node.get("at_clause"):
            raise ForbiddenSQL("A table must have a name, and cannot be read AT another version")
        if len(path) == 2 and fold(path[0]) == "information_schema":
            self.sources.append((Reference("listing", (fold(path[1]),)), node))
        elif len(path) > 1 or fold(path[0]) not in ctes:
            self.sources.append((Reference("table", path), node))

    def _check_table_function(self, node: Node) -> None:
        function = node["function"]
        name = fold(".".join(_path(function)))
        if name.startswith("karhutla_"):
            arguments = [constant_text(argument["expression"]) for argument in function.get("arguments", ())]
            if None in arguments:
                raise BadSQL(f"The arguments of {name} must be string literals")
            self.sources.append((Reference("function", (name, *map(str, arguments))), node))
        elif name not in _TABLE_FUNCTIONS:
            raise ForbiddenSQL(f"The table function {name} is not allowed. These are: {', '.join(_TABLE_FUNCTIONS)}")


def _with_cte(ctes: dict[str, Node], name: str, entry: Node) -> dict[str, Node]:
    # Should DuckDB's scoping ever differ from ours, a name taken for a CTE still finds no file and no system view.
    name = fold(name)
    if "." in name or (name.startswith(("duckdb_", "pg_", "pragma_", "sqlite_")) and name in _system_views()):
        raise ForbiddenSQL(f"A CTE cannot be named {name!r}: choose a name with no dot, and not a system view's")
    return ctes | {name: entry}


def _listing(node: Node) -> Reference:
    shown = fold(node.get("table_name", "")).strip('"')
    if node["show_type"] == "SHOW_FROM":
        return Reference("listing", ("show tables", *_path(node)))
    if node["show_type"] == "SHOW_SPECIAL" and shown in ("tables", "databases", "__show_tables_expanded"):
        return Reference("listing", ("show all tables" if shown.startswith("__") else f"show {shown}",))
    raise ForbiddenSQL("SHOW takes TABLES, ALL TABLES or DATABASES. For a table's columns, use DESCRIBE")
