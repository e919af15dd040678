"""Shortens the search for offending rows: from the values that counting them showed, or with one scan for all rules."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from karhutla_dq.backends.source import Source, rows_of
from karhutla_dq.rules.metrics import Count, Metric, Query
from karhutla_dq.rules.table import Column
from karhutla_dq.sql.nodes import Literal, Name, Op, OtherTable, Sql, all_of, any_of, conjuncts, joined, untrue, when

_SPARE = 4  # times the rows wanted, so that rules which fail about as often all get theirs
MOST_FAILING_VALUES = 200  # with more offending values, a plain scan soon meets some


class ExampleQuery(NamedTuple):
    shown: tuple[Sql, ...]
    where: Sql
    most: int


def as_example_query(metric: Metric, relation: Sql) -> ExampleQuery | None:
    """What a metric asks for, if that is some columns of the first rows that meet a condition."""
    match metric:
        case Query(Sql(op=Op.LIMIT, parts=(Sql(op=Op.SELECT, parts=(shown, rows, where)), Literal(value=most))), ()):
            plain = shown.parts and all(isinstance(part, Name) for part in shown.parts)
            if plain and rows == relation and not where.holds(OtherTable):
                return ExampleQuery(shown.parts, where, most)
    return None


def offending(count: Count) -> Sql | None:
    """For a count of the values that are present and pass a test, the condition for those that fail it."""
    present, *tests = conjuncts(count.where)
    return all_of(present, untrue(*tests)) if len(tests) == 1 and present.op is Op.PRESENT else None


class FailingValues:
    """The few texts that fail a costly test. Looking them up is quicker than testing every row again."""

    def __init__(self) -> None:
        self._narrower: dict[Sql, Sql] = {}

    def note(self, count: Count, text: Sql, all_that_fail: Sequence[Any]) -> None:
        usable = len(all_that_fail) <= MOST_FAILING_VALUES and all(isinstance(value, str) for value in all_that_fail)
        if usable and (where := offending(count)):
            self._narrower[where] = when(Column.of("", "VARCHAR", text).is_in(all_that_fail), where)

    def narrow(self, query: Query, relation: Sql) -> Query:
        wanted = as_example_query(query, relation)
        if not wanted or wanted.where not in self._narrower:
            return query
        parts = joined(", ", wanted.shown), relation, self._narrower[wanted.where], Literal(wanted.most)
        return Query(Sql("SELECT {} FROM {} WHERE {} LIMIT {}", *parts))


def find_together(source: Source, relation: Sql, metrics: Sequence[Metric]) -> dict[Metric, Any]:
    """Fetches many rules' examples in one scan, since on a cluster even a short query is slow.

    A scan that stops early has enough for one rule at least, and the others are looked for again.
    """
    pending = {metric: wanted for metric in metrics if (wanted := as_example_query(metric, relation))}
    found: dict[Metric, Any] = {}
    while pending:
        asked = list(pending.values())
        cells = ([when(each.where, value) for value in (Sql("1"), *each.shown)] for each in asked)
        limit = sum(each.most for each in asked) * (_SPARE if len(asked) > 1 else 1)
        parts = joined(", ", chain(*cells)), relation, any_of(*(each.where for each in asked)), Literal(limit)
        rows = [iter(row) for row in rows_of(source, Sql("SELECT {} FROM {} WHERE {} LIMIT {}", *parts))]
        for metric, each in list(pending.items()):
            own = (tuple(islice(row, 1 + len(each.shown))) for row in rows)
            examples = [tuple(values) for breaks, *values in own if breaks]
            if len(examples) >= each.most or len(rows) < limit:
                found[metric] = examples[: each.most]
                del pending[metric]
    return found
