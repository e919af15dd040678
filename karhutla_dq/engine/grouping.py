"""Measures metrics for many periods of a table at once, with GROUP BY. It never decides what a metric means."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

from karhutla_dq.backends.source import QueryError, Source, TimedOut, rows_of
from karhutla_dq.engine.plan import METRICS_PER_SCAN, Planner
from karhutla_dq.engine.scans import terms_of
from karhutla_dq.project.partitions import Period, Timeline
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.metrics import Aggregate, Count, Duplicates, Found, Metric, Query, Ranked, Rejections
from karhutla_dq.rules.table import Column
from karhutla_dq.sql.nodes import Literal, Name, Op, Sql, Statistic, all_of, joined, when

SLICE = Name("karhutla slice")
"""Stands for one slice's rows, in what a rule asks."""

_INDEX = Name("karhutla index")
_WANTED = Name("karhutla wanted")
# A join keeps no order, so a query that may depend on the stored order is run on each slice by itself.
_ORDERED = re.compile(
    r"\b(over|limit|offset|fetch|first|last|arbitrary|any_value|list|array|array_agg|string_agg|listagg|group_concat"
    r"|json_group_\w+|arg_?m(in|ax)\w*|m(in|ax)_by|mode|distinct\s+on|rowid|ordinality|(table)?sample|positional)\b",
    re.I,
)

Asked = Mapping[int, Metric]
"""One metric, as each period asks for it: its parameters may come from that period's own statistics."""
Answers = dict[tuple[int, Metric], Any]


def substituted(tree: Sql, change: Callable[[Sql], Sql | None]) -> Sql:
    """The tree, with each node replaced for which `change` gives a replacement."""
    if (replacement := change(tree)) is not None:
        return replacement
    return tree.with_parts(substituted(part, change) for part in tree.parts) if tree.parts else tree


def over(select: Sql, relation: Sql) -> Sql:
    return substituted(select, lambda node: relation if node is SLICE else None)


class Grouping:
    """Measures periods together. They are all days or all months, in order, and each is known by its index."""

    def __init__(self, source: Source, relation: Sql, timeline: Timeline, periods: Sequence[Period]) -> None:
        self._source = source
        self._count = len(periods)
        index, within = _index(timeline, periods), timeline.within(periods[0], periods[-1])
        self._rows = Sql("(SELECT *, {} AS {} FROM {} WHERE {})", index, _INDEX, relation, within)

    def measure(self, asked: Mapping[Metric, Sequence[int]]) -> Answers:
        """Each metric's value in each period that asks for it. Those that fail or cannot be grouped are left out."""
        alike: dict[object, dict[int, Metric]] = defaultdict(dict)
        for metric, indexes in asked.items():
            alike[_shape(metric)] |= dict.fromkeys(indexes, metric)
        fused: list[Asked] = []
        answers: Answers = {}
        for each in alike.values():
            if isinstance(next(iter(each.values())), Count | Aggregate):
                fused.append(each)
            else:
                answers |= self._run_job(self._alone, [each])
        for start in range(0, len(fused), METRICS_PER_SCAN):
            answers |= self._run_job(self._scan, fused[start : start + METRICS_PER_SCAN])
        return answers

    def _run_job(self, job: Callable[[Sequence[Asked]], Answers], group: Sequence[Asked]) -> Answers:
        try:
            return job(group)
        except QueryError as error:
            if len(group) == 1 or isinstance(error, TimedOut):
                return {}
        return self._run_job(job, group[: len(group) // 2]) | self._run_job(job, group[len(group) // 2 :])

    def _by_index(self, select: Sql) -> dict[int, list[tuple[Any, ...]]]:
        found = defaultdict(list)
        for row in rows_of(self._source, select):
            found[row[0]].append(row[1:])
        return found

    def _scan(self, group: Sequence[Asked]) -> Answers:
        terms = [self._terms(asked) for asked in group]
        template = "SELECT {}, {} FROM {} GROUP BY 1"
        found = self._by_index(Sql(template, _INDEX, joined(", ", chain(*terms)), self._rows))
        answers, at = {}, 0
        for asked, each in zip(group, terms, strict=True):
            # What the terms give on no rows.
            nothing = tuple(0 if term.op in (Op.COUNT, Op.COUNT_IF) else None for term in each)
            for index, metric in asked.items():
                cells = found[index][0][at : at + len(each)] if index in found else nothing
                value = cells[0] if len(each) == 1 else cells
                answers[index, metric] = int(cells[0] or 0) if isinstance(metric, Count) else value
            at += len(each)
        return answers

    def _terms(self, asked: Asked) -> list[Sql]:
        first = next(iter(asked.values()))
        assert isinstance(first, Count | Aggregate)
        if isinstance(first, Aggregate) or not _statistics(first):
            return terms_of(first, duckdb=True)
        # Each period's own statistics, such as its mean, are looked up by the row's index.
        fitted = {index: _statistics(metric) for index, metric in asked.items()}
        lookups = iter(
            Sql("([{}])[{} + 1]", joined(", ", (Literal(by_index.get(index)) for index in range(self._count))), _INDEX)
            for by_index in (dict(zip(fitted, values, strict=True)) for values in zip(*fitted.values(), strict=True))
        )
        where = substituted(first.where, lambda node: next(lookups) if _is_statistic(node) else None)
        return [Op.COUNT(when(where, Sql("1")))]

    def _alone(self, group: Sequence[Asked]) -> Answers:
        (asked,) = group
        first = next(iter(asked.values()))
        if isinstance(first, Ranked):
            return self._ranked(first.value, asked)
        if isinstance(first, Duplicates | Rejections):
            found = self._repeated(first) if isinstance(first, Duplicates) else self._rejected(first)
            if found is None or first.examples != 0:
                return {}
            counts = {index: Found(int(rows), distinct) for index, ((rows, distinct),) in found.items()}
            return {(index, first): counts.get(index, Found(0, 0)) for index in asked}
        assert isinstance(first, Query)
        rows = self._query(first, list(asked))
        return {} if rows is None else {(index, first): rows.get(index, []) for index in asked}

    def _ranked(self, value: Sql, asked: Asked) -> Answers:
        positions = {index: metric.positions for index, metric in asked.items() if isinstance(metric, Ranked)}
        wanted = Sql(str([[position + 1 for position in positions.get(index, ())] for index in range(self._count)]))
        template = "SELECT {0}, list_select(list_sort(list({1})), ({2})[{0} + 1]) FROM {3} WHERE {4} GROUP BY 1"
        present = Sql("{} IS NOT NULL AND {} IS NOT NULL", _INDEX, value)
        found = self._by_index(Sql(template, _INDEX, value, wanted, self._rows, present))
        return {(index, metric): found[index][0][0] for index, metric in asked.items() if index in found}

    def _repeated(self, metric: Duplicates) -> dict[int, list[tuple[Any, ...]]]:
        template = "SELECT {0}, count(*) AS n FROM {1} WHERE {2} GROUP BY {0}, {3} HAVING count(*) > 1"
        groups = Sql(template, _INDEX, self._rows, metric.where, joined(", ", metric.key))
        return self._by_index(Sql("SELECT {}, sum(n), count(*) FROM ({}) AS repeated GROUP BY 1", _INDEX, groups))

    def _rejected(self, metric: Rejections) -> dict[int, list[tuple[Any, ...]]] | None:
        """Counts the rejected rows of each period. Python judges each distinct value only once."""
        (found,) = Planner(self._source, self._rows).measure([replace(metric, examples=None)]).values()
        if isinstance(found, RuleError):
            return None
        rejected = Column.of("", "VARCHAR", metric.value).is_in(value for (value,), _ in found.examples)
        template = "SELECT {}, count(*), count(DISTINCT {}) FROM {} WHERE {} GROUP BY 1"
        return self._by_index(Sql(template, _INDEX, metric.value, self._rows, all_of(metric.where, rejected)))

    def _query(self, metric: Query, indexes: Sequence[int]) -> dict[int, list[tuple[Any, ...]]] | None:
        select = metric.select
        if _ORDERED.search(select.text) or len(indexes) < 2:
            return None
        for statement in metric.written_by_user:
            self._source.admit(statement)
        if "count(" not in select.text and not metric.written_by_user:
            # A column's values as they are stored. Only a plain scan keeps their order.
            if select.op is not Op.SELECT or select.parts[0].op is not Op.CAST:
                return None
            labelled = Op.SELECT(joined(", ", (_INDEX, select.parts[0])), *select.parts[1:])
            among = Sql("(SELECT * FROM {} WHERE {} IN ({}))", self._rows, _INDEX, joined(", ", map(Literal, indexes)))
            return self._by_index(over(labelled, among))
        # DuckDB turns a lateral join into one pass, with the index in every GROUP BY and join of the query.
        own = Sql("(SELECT * EXCLUDE ({0}) FROM {1} WHERE {0} = {2})", _INDEX, self._rows, _WANTED)
        template = "SELECT {0}, answer.* FROM unnest({1}) AS wanted({0}), LATERAL ({2}) AS answer"
        return self._by_index(Sql(template, _WANTED, Sql(str(list(indexes))), over(select, own)))


def _index(timeline: Timeline, periods: Sequence[Period]) -> Sql:
    """SQL for the index of a row's period. It uses arithmetic, since converting time zones is several times slower."""

    def microseconds(period: Period) -> int:
        start = timeline.start_of(period)
        elapsed = (start if start.tzinfo else start.replace(tzinfo=UTC)) - datetime(1970, 1, 1, tzinfo=UTC)
        return elapsed // timedelta(microseconds=1)

    runs: list[list[int]] = []
    for index, period in enumerate(periods):
        start, end = microseconds(period), microseconds(period.next)
        if runs and runs[-1][1:3] == [start, end - start]:
            runs[-1][1] = end
        else:
            runs.append([start, end, end - start, index])

    def among(some: Sequence[Sequence[int]]) -> str:
        if len(some) == 1:
            start, end, length, index = some[0]
            return f"CASE WHEN {{0}} < {end} THEN {index} + ({{0}} - ({start})) // {length} END"
        middle = len(some) // 2
        return f"CASE WHEN {{0}} < {some[middle][0]} THEN {among(some[:middle])} ELSE {among(some[middle:])} END"

    # A day that a time zone skipped has no length, and no rows.
    runs = [run for run in runs if run[2] > 0] or [[0, 0, 1, 0]]
    return Sql(f"CAST({among(runs)} AS INTEGER)", Sql("epoch_us({})", timeline.column))


def _is_statistic(node: Sql) -> bool:
    return isinstance(node, Statistic) and type(node.value) is float


def _statistics(metric: Metric) -> list[float]:
    def walk(node: Sql) -> list[Any]:
        return [node] if _is_statistic(node) else [found for part in node.parts for found in walk(part)]

    return [node.value for node in walk(metric.where)] if isinstance(metric, Count) else []


def _shape(metric: Metric) -> object:
    """Equal for metrics that differ only by what each period's own statistics put into them."""
    if isinstance(metric, Count):
        return substituted(metric.where, lambda node: Sql("?") if _is_statistic(node) else None)
    return (Ranked, metric.value) if isinstance(metric, Ranked) else metric
