"""What a rule may ask for besides its own rows: tables of any catalog, and the figures of earlier validations."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from karhutla_dq.names import TableName
from karhutla_dq.sql.nodes import Sql

if TYPE_CHECKING:
    from karhutla_dq.backends.source import Source
    from karhutla_dq.rules.check import Check
    from karhutla_dq.rules.table import Table

TextRows = Sequence[Sequence[str | None]]


@dataclass(frozen=True)
class Part:
    """A SELECT that runs where its table lies. A `Combined` query reads its rows under `name`."""

    name: str
    table: TableName | None
    """None for the table that is being validated."""
    select: Sql
    written_by_user: tuple[str, ...] = ()


@dataclass(frozen=True)
class GivenRows:
    """Rows of text that a `Combined` query reads under `name`."""

    name: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str | None, ...], ...]


@dataclass(frozen=True)
class Combined:
    """A SELECT in DuckDB's SQL, on the rows of parts that may lie in different catalogs."""

    select: Sql
    parts: tuple[Part | GivenRows, ...]


class Batch(NamedTuple):
    """The slice that a checkpoint asks about. By default it is the whole table."""

    days: tuple[date, date] | None = None
    """Its first day, and the day after its last."""
    condition: str | None = None


class Figures(NamedTuple):
    """What a control measured on one snapshot: each group's keys and then its figure, all as text."""

    at: datetime
    """When the snapshot was first validated."""
    groups: TextRows


class Past(NamedTuple):
    at: datetime
    """When the table's present snapshot was first validated, or now if it never was."""
    earlier: Sequence[Figures]
    """Of the validations that passed before that, oldest first."""


class Surroundings(Protocol):
    """Each method raises RuleError for what it cannot give."""

    def table(self, name: TableName | None, columns: Collection[str], conditions: Collection[str]) -> "Table":
        """All of a table, if the caller sees every row, and no mask on these columns or those in the conditions."""
        ...

    def fetch(self, query: Combined) -> list[tuple[Any, ...]]: ...

    def gathered(self, query: Combined) -> AbstractContextManager[tuple["Source", Sql]]:
        """A source that can run the query, and the query as it runs there. This one raises QueryError."""
        ...

    def require_plain_sight(self, check: "Check") -> None:
        """Refuses unless the caller may be shown rows that come from this rule's queries."""
        ...

    def now(self) -> datetime:
        """The time of the validation."""
        ...

    def past(self, series: str) -> Past:
        """The figures that are kept under this name."""
        ...

    def keep(self, series: str, groups: TextRows) -> None:
        """Has the present snapshot's figures kept under this name, if its validation passes."""
        ...
