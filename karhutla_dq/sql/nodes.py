"""SQL as small trees. Templates are ours; users' text enters only through `Name` and `Literal`, which quote it."""

from collections.abc import Iterable
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from karhutla_dq.names import fold, quote


class Sql:
    """`template` is spelt for DuckDB, with `{}` for each part. `text` is the whole tree in that spelling."""

    __slots__ = ("columns", "costly", "needs", "parts", "scope", "template", "text")

    def __init__(self, template: str, *parts: "Sql", costly: bool = False) -> None:
        self.template = template
        self.parts = parts
        self.text: str = template.format(*(part.text for part in parts)) if parts else template
        self.columns: frozenset[str] = frozenset().union(*(part.columns for part in parts))
        self.costly: bool = costly or any(part.costly for part in parts)
        """Slow enough per row that it pays to evaluate it once per distinct value."""
        self.needs: tuple[Sql, ...] = ()
        """Values that cannot be NULL where this is true. `all_of` drops the tests that say so again."""
        self.scope: Sql | None = None
        """A condition outside which this is false or NULL. `scoped`, `all_of` and `when` keep track of it."""

    @property
    def fitted(self) -> bool:
        """Whether it holds a value that came from the data."""
        return self.holds(Statistic)

    def holds(self, kind: type["Sql"]) -> bool:
        return isinstance(self, kind) or any(part.holds(kind) for part in self.parts)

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
PRESENT = "({} IS NOT NULL)"


def joined(separator: str, parts: Iterable[Sql], empty: Sql = FALSE) -> Sql:
    listed = list(parts)
    return Sql(separator.join(["{}"] * len(listed)), *listed) if listed else empty


def all_of(*conditions: Sql) -> Sql:
    """True where all are. Elsewhere it is false or NULL, and which of the two is left open."""
    implied = {operand for condition in conditions for operand in condition.needs}
    needed = [
        each for each in conditions if each != TRUE and not (each.template == PRESENT and each.parts[0] in implied)
    ]
    if len(needed) < 2:
        return next(iter(needed), TRUE)
    together = _within(needed[0].scope, Sql("({})", joined(" AND ", needed)))
    together.needs = tuple(implied)
    return together


def conjuncts(condition: Sql) -> tuple[Sql, ...]:
    """What `all_of` joined."""
    inner = condition.parts[0] if condition.template == "({})" else TRUE
    return inner.parts if set(inner.template.split(" AND ")) == {"{}"} else (condition,)


def any_of(*conditions: Sql) -> Sql:
    return Sql("({})", joined(" OR ", conditions))


def untrue(condition: Sql) -> Sql:
    """False or NULL."""
    return Sql("({} IS NOT TRUE)", condition)


def when(condition: Sql, value: Sql) -> Sql:
    return value if condition == TRUE else _within(condition.scope, Sql("(CASE WHEN {} THEN {} END)", condition, value))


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
