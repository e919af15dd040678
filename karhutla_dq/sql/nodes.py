"""SQL as small trees. Templates are ours; users' text enters only through `Name` and `Literal`, which quote it.

Write `Sql("SELECT count(*) FROM {}", rows)` for SQL that means the same on every engine, or that only DuckDB runs.
Anything else is a named node, such as `Op.MATCHES(text, regex)`, which each dialect spells or refuses by its name.
"""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum, unique
from typing import Any

from karhutla_dq.names import fold, quote

BATCH = "karhutla_batch"
"""The name under which custom SQL finds the rows being validated."""
CONDITION = "SELECT 1 WHERE "
"""Goes before a user's condition, so that it can be checked as a statement."""


class Untranslatable(Exception):
    """An engine has no SQL that gives exactly DuckDB's answer for this tree."""


@unique
class Op(Enum):
    """The named nodes, each with its template for DuckDB. Dialects and the planner go by the name, never the text."""

    # Conditions
    PRESENT = "({} IS NOT NULL)"
    MATCHES = "regexp_matches({}, {})"
    LIKE = "({} LIKE {})"
    LIKE_WITH_ESCAPE = "({} LIKE {} ESCAPE {})"
    IN_JSON_LIST = "({} IN (SELECT unnest(from_json({}, {}))))"
    IN_OTHER_TABLE = "(({}) IN ({}))"
    # Values
    CAST = "CAST({} AS {})"
    TRY_CAST = "TRY_CAST({} AS {})"
    AS_PRINTED = "CAST(CAST({} AS VARCHAR) AS {})"  # a float's shortest digits, as a decimal
    WIDEN_DECIMAL = "CAST({0} AS {1})"
    # The second part, which is slow to work out. For a double with at most 4 places it is this, and quick.
    SHORT_DOUBLE_OR = (
        "(CASE WHEN abs({0}) < 1e11 AND round({0} * 1e4) / 1e4 = {0}"
        " THEN CAST(CAST({0} * 1e4 AS BIGINT) AS DECIMAL(33,0)) * 0.000100000 ELSE {1} END)"
    )
    NAN_AS_NULL = "nullif({}, CAST('NaN' AS FLOAT))"
    WHEN = "(CASE WHEN {} THEN {} END)"
    UNCASTABLE_UNLESS = "(CASE WHEN {0} THEN {1} ELSE '? ' || {1} END)"
    LENGTH = "length({})"
    BYTE_LENGTH = "octet_length({})"
    DIVIDE = "({0} / {1})"
    REMAINDER = "(({0} % {1} + {1}) % {1})"
    Z_SCORE = "((CAST({} AS DOUBLE) - {}) / {})"
    IN_TIME_ZONE = "timezone({}, {})"
    TEXT_SHAPE = "translate(left(CAST({} AS VARCHAR), 100), {}, {})"
    PREVIOUS = "lag({}) OVER ()"
    # Aggregates
    COUNT = "count({})"
    COUNT_IF = "count_if({})"
    MIN = "min({})"
    MAX = "max({})"
    SUM = "sum({})"
    MEAN = "avg({})"
    VARIANCE = "var_pop({})"
    QUANTILES = "quantile_disc({}, [{}])"
    # Queries
    SELECT = "SELECT {} FROM {} WHERE {}"
    LIMIT = "{} LIMIT {}"
    SLICE = "(SELECT * FROM {} WHERE {})"
    NUMBERED = "SELECT *, row_number() OVER () AS {} FROM {} WHERE {}"
    QUALIFY = "SELECT {} FROM ({}) QUALIFY {} ORDER BY {}"
    REPEATED_KEYS = "SELECT {0}, count(*) AS n FROM ({1}) AS keyed GROUP BY {0} HAVING count(*) > 1"
    COUNT_MATCHED = "SELECT count(*) FROM ({}) AS l SEMI JOIN ({}) AS r ON {}"
    ANY_ROW = "SELECT 1 FROM ({}) LIMIT 1"
    ROWS_AS_STRUCTS = "SELECT found FROM {} AS found"
    OVER_BATCH = f"WITH {BATCH} AS NOT MATERIALIZED (SELECT * FROM {{}}) {{}}"
    DESCRIBE = "DESCRIBE SELECT * FROM {}"

    def __call__(self, *parts: "Sql", costly: bool = False) -> "Sql":
        return Sql(self._value_, *parts, costly=costly, op=self)


class Sql:
    """`template` is spelt for DuckDB, with `{}` for each part. `text` is the whole tree in that spelling."""

    __slots__ = ("columns", "costly", "needs", "op", "parts", "scope", "template", "text")

    def __init__(self, template: str, *parts: "Sql", costly: bool = False, op: Op | None = None) -> None:
        self.template = template
        self.parts = parts
        self.op = op
        self.text: str = template.format(*(part.text for part in parts)) if parts else template
        self.columns: frozenset[str] = frozenset().union(*(part.columns for part in parts))
        self.costly: bool = costly or any(part.costly for part in parts)
        """Slow enough per row that it pays to evaluate it once per distinct value."""
        self.needs: tuple[Sql, ...] = ()
        """Values that cannot be NULL where this is true. `all_of` drops the tests that say so again."""
        self.scope: Sql | None = None
        """A condition outside which this is false or NULL. `scoped`, `all_of` and `when` keep track of it."""

    def holds(self, kind: type["Sql"]) -> bool:
        """True if this node or any below it is of that class."""
        return isinstance(self, kind) or any(part.holds(kind) for part in self.parts)

    def walk(self) -> list["Sql"]:
        """This node and every node below it."""
        found = [self]
        for node in found:
            found += node.parts
        return found

    def with_parts(self, parts: Iterable["Sql"]) -> "Sql":
        return Sql(self.template, *parts, op=self.op)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sql) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Sql({self.text!r})"


class Name(Sql):
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        super().__init__(quote(name))
        self.name = name
        self.columns = frozenset([fold(name)])


class Literal(Sql):
    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        super().__init__(_spell(value))
        self.value = value


class Statistic(Literal):
    """A value that was computed from the data, such as a column's mean."""

    __slots__ = ()


class OtherTable(Sql):
    """A subquery on another table, which can change while the one that is validated does not."""

    __slots__ = ()


def _spell(value: Any) -> str:
    match value:
        case None:
            return "NULL"
        case bool():
            return "TRUE" if value else "FALSE"
        case int():
            return f"({value})" if value < 0 else str(value)
        case float():
            return f"CAST('{value!r}' AS DOUBLE)"
        case Decimal():
            return f"({value:f})"
        case str():
            # A NUL would end the statement early.
            quoted = "'" + value.replace("'", "''") + "'"
            return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in value else quoted
        case datetime():
            return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value.isoformat(' ')}'"
        case date():
            return f"DATE '{value.isoformat()}'"
        case time():
            return f"TIME '{value.isoformat()}'"
    raise TypeError(f"no SQL literal for {type(value).__name__}")


TRUE = Literal(True)
FALSE = Literal(False)


def cast(value: Sql, type_name: str, *, strict: bool = True, costly: bool = False) -> Sql:
    """A value that does not fit the type fails the query or, if not `strict`, becomes NULL."""
    return (Op.CAST if strict else Op.TRY_CAST)(value, Sql(type_name), costly=costly)


def table_named(parts: Sequence[str]) -> Sql:
    return Name(parts[0]) if len(parts) == 1 else Sql(".".join(map(quote, parts)))


def joined(separator: str, parts: Iterable[Sql], empty: Sql = FALSE) -> Sql:
    listed = list(parts)
    return Sql(separator.join(["{}"] * len(listed)), *listed) if listed else empty


def all_of(*conditions: Sql) -> Sql:
    """True where all are. Elsewhere it is false or NULL, and which of the two is left open."""
    implied = {operand for condition in conditions for operand in condition.needs}
    needed = [each for each in conditions if each != TRUE and not (each.op is Op.PRESENT and each.parts[0] in implied)]
    if len(needed) < 2:
        return next(iter(needed), TRUE)
    together = _within(needed[0].scope, Sql("({})", joined(" AND ", needed)))
    together.needs = tuple(implied)
    return together


def conjuncts(condition: Sql) -> tuple[Sql, ...]:
    """The conditions that `all_of` joined into this one."""
    inner = condition.parts[0] if condition.template == "({})" else TRUE
    return inner.parts if set(inner.template.split(" AND ")) == {"{}"} else (condition,)


def any_of(*conditions: Sql) -> Sql:
    return Sql("({})", joined(" OR ", conditions))


def untrue(condition: Sql) -> Sql:
    """True where the condition is false or NULL."""
    return Sql("({} IS NOT TRUE)", condition)


def when(condition: Sql, value: Sql) -> Sql:
    return value if condition == TRUE else _within(condition.scope, Op.WHEN(condition, value))


def scoped(condition: Sql) -> Sql:
    """Marks a rule's choice of rows, so that the engine can filter on it once for all the rules that share it."""
    return condition if condition == TRUE else _within(condition, Sql("{}", condition))


def _within(scope: Sql | None, fresh: Sql) -> Sql:
    fresh.scope = scope
    return fresh


def compare(left: Sql, operator: str, right: Sql) -> Sql:
    compared = Sql(f"({{}} {operator} {{}})", left, right)
    compared.needs = compared.parts if operator in ("=", "<", "<=", ">", ">=") else ()
    return compared
