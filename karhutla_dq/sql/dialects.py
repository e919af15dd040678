"""Spells a rule's tree for another engine. What that engine would answer differently is refused by name."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, ClassVar

import duckdb

from karhutla_dq.backends.source import QueryError
from karhutla_dq.names import fold, quote
from karhutla_dq.rules.table import Kind, kind_of
from karhutla_dq.rules.types.queries import BATCH
from karhutla_dq.sql.nodes import Literal, Name, Sql, Statistic
from karhutla_dq.sql.patterns import as_portable, respell_like
from karhutla_dq.sql.regex import portable

Difference = str | Callable[..., str]
"""Another template, or a function of the dialect and the parts."""

OVER_BATCH = f"WITH {BATCH} AS NOT MATERIALIZED (SELECT * FROM {{}}) {{}}"
NUMBERED = "SELECT *, row_number() OVER () AS {} FROM {} WHERE {}"
NOT_NAN = "nullif({}, CAST('NaN' AS FLOAT))"
REMAINDER = "(({0} % {1} + {1}) % {1})"
RANKED = "quantile_disc({}, [{}])"
REPEATED = "SELECT {0}, count(*) AS n FROM ({1}) AS keyed GROUP BY {0} HAVING count(*) > 1"
FOUND_ROWS = "SELECT found FROM {} AS found LIMIT 200"

# A template that is not among the differences passes as it is, if it keeps to SQL that means the same everywhere.
_BEFORE_BRACKET = frozenset(
    {"count", "min", "max", "sum", "abs", "length", "coalesce", "nullif", "select", "from", "join", "on", "where"}
    | {"by", "over", "in", "exists", "and", "or", "not", "when", "then", "else", "all", "as", "filter", "having"}
    | {"octet_length"}
)
_UNPORTABLE = re.compile(r"[\[%/\\]|::|\b(?:qualify|i?like|similar|glob|using sample|interval)\b", re.I)
_CAST = re.compile(r"CAST\((\{\}|0) AS ([\w(), ]+)\)")
_SAME_TYPE = {NOT_NAN: 0, "{}": 0, "(CASE WHEN {} THEN {} END)": 1}
_SAME_TYPE["(CASE WHEN {0} THEN {1} ELSE '? ' || {1} END)"] = 1
_ISO_TIMESTAMP = r"(?a)\A\d{4}-\d\d-\d\d([ T]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?)?\Z"


@dataclass(frozen=True)
class RemoteColumn:
    type: str
    """DuckDB's name for it."""
    native: str
    value: str
    """SQL that gives it with DuckDB's equality and order."""


@dataclass(frozen=True, eq=False)
class RemoteTable:
    parts: tuple[str, ...]
    columns: Mapping[str, RemoteColumn]
    in_snapshot: bool = False
    """Whether every query of this connection sees the same rows."""

    @property
    def sql(self) -> str:
        return ".".join(map(quote, self.parts))

    def select(self, names: Iterable[str]) -> str:
        """These columns, as rules compare them."""
        values = ", ".join(f"{self.columns[name].value} AS {quote(name)}" for name in names)
        return f"(SELECT {values or 1} FROM {self.sql})"


def nodes(tree: Sql) -> list[Sql]:
    found = [tree]
    for node in found:
        found += node.parts
    return found


def require_no_order(tree: Sql, holder: str) -> None:
    """An index can hand over a column sorted, however its rows were written, and the rule would pass."""
    if any(re.match(r"(lag|lead)\(.* OVER \(\)$", node.template) for node in nodes(tree) if node.parts):
        raise QueryError(f"{holder} keeps no order of rows. Name the order in an unexpected_rows_expectation")


class Dialect:
    """Spells one tree."""

    name: ClassVar[str]
    types: ClassVar[Mapping[str, str]]
    """Its names for DuckDB's types."""
    differences: ClassVar[Mapping[str, Difference]]
    local_time: ClassVar[str]
    """A template, of a zone's name and an instant."""
    inline: ClassVar[str] = ""
    """What keeps a CTE from being stored."""

    def __init__(self, tree: Sql, leaf: Callable[[str], RemoteTable | str | None]) -> None:
        """`leaf` knows the texts that are no templates: a table's name, and a user's statement."""
        self._tree = tree
        self._leaf = leaf
        leaves = map(self._known, nodes(tree))
        self.tables = list(dict.fromkeys(table for table in leaves if isinstance(table, RemoteTable)))
        self._read: dict[RemoteTable, str] = {}
        self._as_stored = False

    def statement(self) -> str:
        """Rules read each table through a CTE, which settles collation and the like in one place."""
        require_no_order(self._tree, self.name)
        body = self.spell(self._tree)
        if not self._read:
            return body
        templates = (node.template for node in nodes(self._tree) if type(node) is Sql and node.template != NUMBERED)
        whole = any(re.search(r"(^|SELECT )\*", template) for template in templates)
        views = []
        for table, alias in self._read.items():
            wanted = [name for name in table.columns if whole or fold(name) in self._tree.columns]
            views.append(f"{alias} AS {self.inline}{table.select(wanted)}")
        return f"WITH {', '.join(views)}" + (f", {body[5:]}" if body.startswith("WITH ") else f" {body}")

    def spell(self, node: Sql) -> str:
        if isinstance(node, Name):
            if any(sum(fold(name) in node.columns for name in table.columns) > 1 for table in self.tables):
                raise QueryError(f"two columns are named {node.name!r} but for their case, and rules ignore case")
            return node.text
        if known := self._known(node):
            return known if isinstance(known, str) else self._relation(known)
        return self.translate(node)

    def translate(self, node: Sql) -> str:
        if isinstance(node, Literal):
            if isinstance(node, Statistic) and node.value != node.value:
                raise QueryError("the column holds an infinite value, so it has no deviation")
            return self.literal(node.value)
        difference = self.differences.get(node.template)
        if callable(difference):
            return difference(self, *node.parts)
        if difference is None and (cast := _CAST.fullmatch(node.template)):
            return self.cast(node.parts[0] if node.parts else Literal(0), cast[2])
        if difference is None and (word := _unportable(node.template)):
            raise self.cannot(f"DuckDB's {word}")
        template = difference or node.template
        return template.format(*map(self.spell, node.parts)) if node.parts else template

    def as_stored(self, relation: Sql) -> str:
        """Custom SQL meets a table with its own types and collations."""
        self._as_stored = True
        spelt, self._as_stored = self.spell(relation), False
        return spelt

    def scanned(self) -> str:
        """The rows that the statement's aggregates are of."""
        if self._tree.template != "SELECT {} FROM {} WHERE {}":
            raise self.cannot("a quantile of each group")
        return self.spell(self._tree.parts[1])

    def _known(self, node: Sql) -> RemoteTable | str | None:
        is_leaf = not isinstance(node, Name | Literal) and (not node.parts or node.template.startswith("{}.{}"))
        return self._leaf(node.text) if is_leaf else None

    def _relation(self, table: RemoteTable) -> str:
        return table.sql if self._as_stored else self._read.setdefault(table, f"karhutla_table_{len(self._read)}")

    def cannot(self, what: str) -> QueryError:
        return QueryError(f"{self.name} has no exact counterpart of {what}. Write it as an unexpected_rows_expectation")

    def literal(self, value: Any) -> str:
        match value:
            case str():
                return self.text(value)
            case float():
                return f"CAST('{value!r}' AS {self.types['DOUBLE']})"
            case datetime():
                return f"{self.types['TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP']} '{value.isoformat(' ')}'"
        return Literal(value).text

    @staticmethod
    def text(value: str) -> str:
        raise NotImplementedError

    def matches(self, value: str, regex: str) -> str:
        """`regex` is as `portable` writes it."""
        raise NotImplementedError

    def type_of(self, node: Sql) -> str:
        """DuckDB's name, or nothing where no spelling depends on it."""
        if isinstance(node, Name):
            types = {table.columns[node.name].type for table in self.tables if node.name in table.columns}
            if len(types) > 1:
                raise self.cannot(f"a cast of {node.name}, which has two types in the two tables")
            return next(iter(types), "")
        if node.template in _SAME_TYPE and node.parts:
            return self.type_of(node.parts[_SAME_TYPE[node.template]])
        if cast := _CAST.fullmatch(node.template):
            return cast[2]
        return "BIGINT" if node.template in ("length({})", "octet_length({})") else ""

    def cast(self, operand: Sql, target: str) -> str:
        value, origin = self.spell(operand), self.type_of(operand)
        kind = kind_of(origin)
        if target == "VARCHAR" and kind is Kind.TEXT:
            return value
        if target == "VARCHAR" and (kind in (Kind.FLOAT, Kind.OTHER) or re.fullmatch(r"DECIMAL\((\d+),\1\)", origin)):
            raise self.cannot(f"the way that DuckDB writes {origin or 'such'} values as text")
        if kind is Kind.TEXT and target in ("TIMESTAMP", "DATE"):
            # Engines agree on ISO text only. Any other is made to fail.
            is_iso = self.matches(value, str(portable(_ISO_TIMESTAMP)))
            value = f"CASE WHEN {is_iso} THEN {value} ELSE 'not in ISO form: ' || {value} END"
        elif kind is Kind.TEXT or target not in self.types:
            raise self.cannot(f"DuckDB's cast from {origin or 'that type'} to {target}")
        return f"CAST({value} AS {self.types[target]})"

    def double(self, operand: Sql) -> str:
        return self.cast(operand, "DOUBLE")


@lru_cache(maxsize=1024)
def _unportable(template: str) -> str | None:
    bare = re.sub(r"\"[^\"]*\"|'[^']*'", " ", template)
    called = [word for word in re.findall(r"(\w+) ?\(", bare) if word.lower() not in _BEFORE_BRACKET]
    return next(iter(called or _UNPORTABLE.findall(bare)), None)


def _like(dialect: Dialect, value: Sql, pattern: Literal, escape: Literal | None = None) -> str:
    respelt = respell_like(pattern.value, escape.value if escape else None)
    return f"({dialect.spell(value)} LIKE {dialect.text(respelt)})"


def _regex(dialect: Dialect, value: Sql, regex: Literal) -> str:
    if (exact := as_portable(regex.value)) is None:
        raise dialect.cannot(f"DuckDB's regex {regex.value[:80]}")
    return dialect.matches(dialect.spell(value), exact)


def _timezone(dialect: Dialect, zone: Literal, moment: Sql) -> str:
    """Rules ask for the instant at which a day begins, and for a column's instants as local times."""
    if not moment.columns:
        return dialect.literal(_instant(zone, moment))
    # PostgreSQL would take a name such as CET for a fixed offset.
    if kind_of(dialect.type_of(moment)) is not Kind.INSTANT or (zone.value != "UTC" and "/" not in zone.value):
        raise dialect.cannot(f"DuckDB's time zone {zone.value}")
    return dialect.local_time.format(dialect.spell(zone), dialect.spell(moment))


@lru_cache(maxsize=256)
def _instant(zone: Sql, local: Sql) -> datetime:
    """Asked of DuckDB, since engines differ on an hour that comes twice."""
    with duckdb.connect() as connection:
        ((seconds,),) = connection.execute(Sql("SELECT epoch(timezone({}, {}))", zone, local).text).fetchall()
    return datetime.fromtimestamp(seconds, UTC)


def _long_set(dialect: Dialect, value: Sql, members: Literal, _: Literal) -> str:
    return f"({dialect.spell(value)} IN ({', '.join(map(dialect.literal, json.loads(members.value)))}))"


def _variance(dialect: Dialect, operand: Sql) -> str:
    # Rounding can leave a constant column a variance just above 0, by which a z-score would then be divided.
    return "CASE WHEN max({0}) - min({0}) = 0 THEN 0 ELSE var_pop({0}) END".format(dialect.double(operand))


def over_batch(dialect: Dialect, relation: Sql, select: Sql) -> str:
    return f"WITH {BATCH} AS {dialect.inline}(SELECT * FROM {dialect.as_stored(relation)}) {dialect.spell(select)}"


SHARED: dict[str, Difference] = {
    "avg({})": lambda dialect, value: f"avg({dialect.double(value)})",
    "var_pop({})": _variance,
    REMAINDER: REMAINDER,  # of whole numbers
    "({0} / {1})": "({0} / {1})",  # both are doubles, and a divisor of 0 is an error
    "((CAST({} AS DOUBLE) - {}) / {})": lambda dialect, value, mean, deviation: (
        f"(({dialect.double(value)} - {dialect.spell(mean)}) / {dialect.spell(deviation)})"
    ),
    "SELECT CAST({} AS DOUBLE) FROM {} WHERE {}": lambda dialect, value, relation, where: (
        f"SELECT {dialect.double(value)} FROM {dialect.spell(relation)} WHERE {dialect.spell(where)}"
    ),
    "regexp_matches({}, {})": _regex,
    "timezone({}, {})": _timezone,
    "SELECT count(*) FROM ({}) AS l SEMI JOIN ({}) AS r ON {}": (
        "SELECT count(*) FROM ({}) AS l WHERE EXISTS (SELECT 1 FROM ({}) AS r WHERE {})"
    ),
    "SELECT 1 FROM ({}) LIMIT 1": "SELECT 1 FROM ({}) AS found LIMIT 1",
    "translate(left(CAST(v AS VARCHAR), 100), {}, {})": lambda dialect, *alphabets: (
        f"translate(left(CAST(v AS {dialect.types['VARCHAR']}), 100), {', '.join(map(dialect.spell, alphabets))})"
    ),
    "({} LIKE {})": _like,
    "({} LIKE {} ESCAPE {})": _like,
    "({} IN (SELECT unnest(from_json({}, {}))))": _long_set,
    "SELECT {} FROM ({}) QUALIFY {} ORDER BY {}": (
        "SELECT {0} FROM (SELECT *, {2} AS karhutla_broken FROM ({1}) AS numbered) AS judged"
        " WHERE karhutla_broken ORDER BY {3}"
    ),
    "(SELECT * FROM {} WHERE {})": "(SELECT * FROM {} WHERE {}) AS karhutla_slice",
    OVER_BATCH: over_batch,
}
