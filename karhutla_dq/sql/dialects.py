"""Spells a rule's tree for another engine. What that engine would answer differently is refused by name."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, ClassVar

import duckdb

from karhutla_dq.names import fold, quote
from karhutla_dq.sql.kinds import Kind, kind_of
from karhutla_dq.sql.nodes import BATCH, Literal, Name, Op, Sql, Statistic, Untranslatable
from karhutla_dq.sql.patterns import as_portable, respell_like
from karhutla_dq.sql.regex import portable

Spelling = str | Callable[..., str] | None
"""A named node on one engine: a template, a function of the dialect and the node's parts, or None to refuse it."""

# A node with no name passes as it is only if it keeps to SQL that means the same everywhere.
_BEFORE_BRACKET = frozenset(
    {"count", "min", "max", "sum", "abs", "coalesce", "nullif", "select", "from", "join", "on", "where"}
    | {"by", "over", "in", "exists", "and", "or", "not", "when", "then", "else", "all", "as", "filter", "having"}
)
_UNPORTABLE = re.compile(
    r"[\[%/\\]|::|\b(?:qualify|i?like|similar|glob|using sample|interval|semi|describe)\b|\b(?:min|max|sum)(?=\(\{)",
    re.I,
)
_TYPE_FROM_PART = {Op.NAN_AS_NULL: 0, Op.WHEN: 1, Op.UNCASTABLE_UNLESS: 1}
_ISO_TIMESTAMP = r"(?a)\A\d{4}-\d\d-\d\d([ T]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?)?\Z"


@dataclass(frozen=True)
class RemoteColumn:
    type: str
    """DuckDB's name for its type."""
    native: str
    value: str
    """SQL that gives it with DuckDB's equality and order."""


@dataclass(frozen=True, eq=False)
class RemoteTable:
    parts: tuple[str, ...]
    columns: Mapping[str, RemoteColumn]
    is_foreign: bool = False
    """True if its rows are kept on yet another server, outside this one's transactions."""

    @property
    def sql(self) -> str:
        return ".".join(map(quote, self.parts))

    @property
    def types(self) -> dict[str, str]:
        return {name: column.type for name, column in self.columns.items()}

    def select(self, names: Iterable[str]) -> str:
        """A subquery of these columns, each with DuckDB's equality and order."""
        values = ", ".join(f"{self.columns[name].value} AS {quote(name)}" for name in names)
        return f"(SELECT {values or 1} FROM {self.sql})"


def require_no_order(tree: Sql, holder: str) -> None:
    """Refuses a rule on the order of rows. An index can hand over a column sorted, and the rule would pass."""
    if any(node.op is Op.PREVIOUS for node in tree.walk()):
        raise Untranslatable(f"{holder} keeps no order of rows. Name the order in an unexpected_rows_expectation")


class Dialect:
    """Spells one tree for one engine. A subclass gives the class variables, `text` and `matches`."""

    name: ClassVar[str]
    types: ClassVar[Mapping[str, str]]
    """Its names for DuckDB's types."""
    spellings: ClassVar[Mapping[Op, Spelling]]
    local_time: ClassVar[str]
    """A template that takes a zone's name and an instant, and gives the local time there."""
    inline: ClassVar[str] = ""
    """The words that keep the engine from materializing a CTE."""

    def __init__(self, tree: Sql, leaf: Callable[[str], RemoteTable | str | None]) -> None:
        """`leaf` looks up a node's text, and gives the table that it names or the user's statement that it is."""
        self._tree = tree
        self._leaf = leaf
        leaves = map(self._known, tree.walk())
        self.tables = list(dict.fromkeys(table for table in leaves if isinstance(table, RemoteTable)))
        self._read: dict[RemoteTable, str] = {}
        self._as_stored = False

    def statement(self) -> str:
        """The whole statement. It reads each table through a CTE that gives its columns DuckDB's equality and order."""
        require_no_order(self._tree, self.name)
        body = self.spell(self._tree)
        if not self._read:
            return body
        templates = (node.template for node in self._tree.walk() if type(node) is Sql and node.op is not Op.NUMBERED)
        whole = any(re.search(r"(^|SELECT )\*", template) for template in templates)
        views = []
        for table, alias in self._read.items():
            wanted = [name for name in table.columns if whole or fold(name) in self._tree.columns]
            views.append(f"{alias} AS {self.inline}{table.select(wanted)}")
        return f"WITH {', '.join(views)}" + (f", {body[5:]}" if body.startswith("WITH ") else f" {body}")

    def spell(self, node: Sql) -> str:
        if isinstance(node, Name):
            if any(sum(fold(name) in node.columns for name in table.columns) > 1 for table in self.tables):
                raise Untranslatable(f"two columns are named {node.name!r} but for their case, and rules ignore case")
            return node.text
        if known := self._known(node):
            return known if isinstance(known, str) else self._relation(known)
        return self.translate(node)

    def translate(self, node: Sql) -> str:
        if isinstance(node, Literal):
            if isinstance(node, Statistic) and node.value != node.value:
                raise Untranslatable("the column holds an infinite value, so it has no deviation")
            return self.literal(node.value)
        if node.op is None:
            if word := _unportable(node.template):
                raise self.cannot(f"DuckDB's {word}")
            template = node.template
        elif (spelling := self.spellings.get(node.op)) is None:
            raise self.cannot(f"DuckDB's {node.op.name}")
        elif callable(spelling):
            return spelling(self, *node.parts)
        else:
            template = spelling
        return template.format(*map(self.spell, node.parts)) if node.parts else template

    def as_stored(self, relation: Sql) -> str:
        """Spells a relation for custom SQL, which sees a table with its own types and collations."""
        self._as_stored = True
        spelt, self._as_stored = self.spell(relation), False
        return spelt

    def scanned(self) -> str:
        """The relation that the statement aggregates."""
        if self._tree.op is not Op.SELECT:
            raise self.cannot("a quantile of each group")
        return self.spell(self._tree.parts[1])

    def _known(self, node: Sql) -> RemoteTable | str | None:
        return None if node.parts or isinstance(node, Name | Literal) else self._leaf(node.text)

    def describe(self, relation: Sql) -> str:
        """Lists a table's columns and their types, as DuckDB's DESCRIBE does."""
        if not isinstance(table := self._leaf(relation.text), RemoteTable):
            raise Untranslatable(f"{relation.text} is not a table of {self.name}")
        pairs = (map(Literal, pair) for pair in table.types.items())
        rows = ", ".join(f"({self.spell(name)}, {self.spell(kind)})" for name, kind in pairs)
        return f"SELECT * FROM (VALUES {rows}) AS described"

    def over_batch(self, relation: Sql, select: Sql) -> str:
        return f"WITH {BATCH} AS {self.inline}(SELECT * FROM {self.as_stored(relation)}) {self.spell(select)}"

    def _relation(self, table: RemoteTable) -> str:
        return table.sql if self._as_stored else self._read.setdefault(table, f"karhutla_table_{len(self._read)}")

    def cannot(self, what: str) -> Untranslatable:
        return Untranslatable(
            f"{self.name} has no exact counterpart of {what}. Write it as an unexpected_rows_expectation"
        )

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
        """SQL that searches the value for a regex, which is given as `portable` writes it."""
        raise NotImplementedError

    def type_of(self, node: Sql) -> str:
        """DuckDB's name for the node's type, or "" where no spelling depends on it."""
        if isinstance(node, Name):
            types = {table.columns[node.name].type for table in self.tables if node.name in table.columns}
            if len(types) > 1:
                raise self.cannot(f"a cast of {node.name}, which has two types in the two tables")
            return next(iter(types), "")
        if node.op in _TYPE_FROM_PART:
            return self.type_of(node.parts[_TYPE_FROM_PART[node.op]])
        if len(node.parts) == 1 and node.text == node.parts[0].text:
            return self.type_of(node.parts[0])
        if node.op is Op.CAST:
            return node.parts[1].text
        return "BIGINT" if node.op in (Op.LENGTH, Op.BYTE_LENGTH) else ""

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
    """Spells the instant at which a local day begins, or a column's instants as local times."""
    if not moment.columns:
        return dialect.literal(_instant(zone, moment))
    # PostgreSQL would take a name such as CET for a fixed offset.
    if kind_of(dialect.type_of(moment)) is not Kind.INSTANT or (zone.value != "UTC" and "/" not in zone.value):
        raise dialect.cannot(f"DuckDB's time zone {zone.value}")
    return dialect.local_time.format(dialect.spell(zone), dialect.spell(moment))


@lru_cache(maxsize=256)
def _instant(zone: Sql, local: Sql) -> datetime:
    """The instant of a local time. DuckDB works it out, since engines differ on an hour that comes twice."""
    with duckdb.connect() as connection:
        ((seconds,),) = connection.execute(Sql("SELECT epoch({})", Op.IN_TIME_ZONE(zone, local)).text).fetchall()
    return datetime.fromtimestamp(seconds, UTC)


def _long_set(dialect: Dialect, value: Sql, members: Literal, _: Literal) -> str:
    return f"({dialect.spell(value)} IN ({', '.join(map(dialect.literal, json.loads(members.value)))}))"


def _variance(dialect: Dialect, operand: Sql) -> str:
    # Rounding can leave a constant column a variance just above 0, by which a z-score would then be divided.
    return "CASE WHEN max({0}) - min({0}) = 0 THEN 0 ELSE var_pop({0}) END".format(dialect.double(operand))


def _z_score(dialect: Dialect, value: Sql, mean: Sql, deviation: Sql) -> str:
    return f"(({dialect.double(value)} - {dialect.spell(mean)}) / {dialect.spell(deviation)})"


def _text_shape(dialect: Dialect, *parts: Sql) -> str:
    value, *alphabets = map(dialect.spell, parts)
    return f"translate(left(CAST({value} AS {dialect.types['VARCHAR']}), 100), {', '.join(alphabets)})"


def as_in_duckdb(*ops: Op) -> dict[Op, Spelling]:
    """The spellings of nodes whose DuckDB template means the same on the other engine."""
    return {op: op.value for op in ops}


SHARED: dict[Op, Spelling] = {
    **as_in_duckdb(Op.PRESENT, Op.WHEN, Op.UNCASTABLE_UNLESS, Op.LENGTH, Op.BYTE_LENGTH, Op.COUNT, Op.SELECT, Op.LIMIT),
    **as_in_duckdb(Op.REMAINDER),  # its operands are whole numbers
    **as_in_duckdb(Op.DIVIDE),  # its operands are doubles, and a divisor of 0 is an error
    Op.MATCHES: _regex,
    Op.LIKE: _like,
    Op.LIKE_WITH_ESCAPE: _like,
    Op.IN_JSON_LIST: _long_set,
    Op.CAST: lambda dialect, value, target: dialect.cast(value, target.text),
    Op.TRY_CAST: None,
    Op.AS_PRINTED: lambda dialect, value, target: (
        f"CAST(CAST({dialect.spell(value)} AS {dialect.types['VARCHAR']}) AS {target.text})"
    ),
    Op.WIDEN_DECIMAL: lambda dialect, value, target: f"CAST({dialect.spell(value)} AS {target.text})",
    Op.SHORT_DOUBLE_OR: lambda dialect, _, exact: dialect.spell(exact),
    Op.Z_SCORE: _z_score,
    Op.IN_TIME_ZONE: _timezone,
    Op.TEXT_SHAPE: _text_shape,
    Op.PREVIOUS: None,
    Op.COUNT_IF: None,
    Op.MEAN: lambda dialect, value: f"avg({dialect.double(value)})",
    Op.VARIANCE: _variance,
    Op.SLICE: "(SELECT * FROM {} WHERE {}) AS karhutla_slice",
    Op.QUALIFY: (
        "SELECT {0} FROM (SELECT *, {2} AS karhutla_broken FROM ({1}) AS numbered) AS judged"
        " WHERE karhutla_broken ORDER BY {3}"
    ),
    Op.COUNT_MATCHED: "SELECT count(*) FROM ({}) AS l WHERE EXISTS (SELECT 1 FROM ({}) AS r WHERE {})",
    Op.ANY_ROW: "SELECT 1 FROM ({}) AS found LIMIT 1",
    Op.OVER_BATCH: Dialect.over_batch,
    Op.DESCRIBE: Dialect.describe,
}
"""The spellings that PostgreSQL and Spark have in common."""
