"""What a rule can ask of a table. Equal metrics are measured once, and the engine chooses the queries."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from karhutla_dq.names import TableName
from karhutla_dq.rules.text_tests import TextTest
from karhutla_dq.sql import nodes as sql
from karhutla_dq.sql.nodes import TRUE, Sql


class FilterValue(sql.Literal):
    """A filter value. Metrics that differ only in it share one query, which keeps no order of rows."""

    __slots__ = ()


@dataclass(frozen=True)
class Count:
    """How many rows meet `where`."""

    where: Sql = TRUE


@dataclass(frozen=True)
class Aggregate:
    """A statistic of the values that are not NULL. `moments` is (count, mean, population variance)."""

    function: Literal["min", "max", "sum", "moments"]
    value: Sql


@dataclass(frozen=True)
class Ranked:
    """The values at these positions, from 0, among the `count` sorted values that are not NULL."""

    value: Sql
    positions: tuple[int, ...]
    count: int


@dataclass(frozen=True)
class Duplicates:
    """The rows that meet `where` and share their key with another such row. Gives `Found`."""

    key: tuple[Sql, ...]
    where: Sql
    examples: int | None = 0


@dataclass(frozen=True)
class Rejections:
    """The rows that meet `where` and whose value Python does not accept. Gives `Found`."""

    value: Sql
    test: TextTest
    where: Sql = TRUE
    examples: int | None = 0


class Found(NamedTuple):
    rows: int
    distinct: int
    examples: Sequence[tuple[tuple[Any, ...], int]] = ()
    """Offending values, each with its number of rows. There are as many as the metric's `examples` (None: all)."""


@dataclass(frozen=True)
class Query:
    """The rows of a SELECT."""

    select: Sql
    written_by_user: tuple[str, ...] = ()
    """The statements inside `select` that came from a suite. They may read other tables and the clock."""


Relations = Callable[[TableName], Sql]


@dataclass(frozen=True)
class Discrepancies(Query):
    """One count over other tables. Once it is 0, it is the same on those tables as on the rows appended to them."""

    over: Callable[[Relations], Sql] = field(kw_only=True, compare=False, repr=False)
    """Gives the SELECT, from the relation that stands for each table."""

    @classmethod
    def of(cls, over: Callable[[Relations], Sql]) -> "Discrepancies":
        select = over(lambda table: Sql(table.sql))
        return cls(select, (select.text,), over=over)


Metric = Count | Aggregate | Ranked | Duplicates | Rejections | Query

Result = TypeVar("Result")
Steps = Generator[Sequence[Metric], Sequence[Any], Result]
"""Yields metrics and is sent their values, as often as it needs. The engine fuses all rules' metrics of each round."""


def expressions(metric: Metric) -> tuple[Sql, ...]:
    match metric:
        case Count(where):
            return (where,)
        case Duplicates(key, where):
            return (*key, where)
        case Rejections(value, where=where):
            return value, where
        case Query(select):
            return (select,)
    return (metric.value,)


def columns_of(metric: Metric) -> frozenset[str]:
    return frozenset().union(*(expression.columns for expression in expressions(metric)))
