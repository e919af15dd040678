"""Measures a round of metrics in few queries. A metric that fails gets its error, and the others their values."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

from karhutla_dq.engine import duplicates
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Aggregate, Count, Duplicates, Found, Metric, Query, Ranked, Rejections
from karhutla_dq.rules.sql import TRUE, Literal, Name, Sql, joined, when
from karhutla_dq.sources.source import QueryError, Source, batches, rows_of

LARGE = 300_000
"""From this many rows it pays to look at the data before choosing how to scan it."""
_SAMPLE = 100_000
_FEW_VALUES = 0.3  # of the sample
_METRICS_PER_SCAN = 120  # DuckDB plans a query in time that grows faster than its number of aggregates

_TERMS = {
    "min": ["min({})"],
    "max": ["max({})"],
    "sum": ["sum({})"],
    "moments": ["count({})", "avg({})", "var_pop({})"],
}

Values = dict[Metric, Any]
Progress = Callable[[int, int], None]
Fused = Count | Aggregate | Ranked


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


class Planner:
    def __init__(
        self, source: Source, relation: Sql, progress: Progress | None = None, rows: int | None = None
    ) -> None:
        self.source = source
        self.relation = relation
        self._progress = progress
        self._done = 0
        self._known: Values = {} if rows is None else {Count(): rows}

    @cached_property
    def rows(self) -> int:
        if Count() not in self._known:
            ((self._known[Count()],),) = self.fetch(Sql("SELECT count(*) FROM {}", self.relation))
        return int(self._known[Count()])

    def fetch(self, select: Sql) -> list[tuple[Any, ...]]:
        return rows_of(self.source, select)

    def measure(self, metrics: Iterable[Metric]) -> Values:
        """Each metric's value, or the RuleError that stands for it."""
        wanted = list(dict.fromkeys(metrics))
        jobs = self._plan(self.rows, [metric for metric in wanted if metric not in self._known])
        total = self._done + len(jobs)
        for job, subjects in jobs:
            self._known |= self._isolating(job, subjects)
            self._done += 1
            if self._progress:
                self._progress(self._done, total)
        return {metric: self._known[metric] for metric in wanted}

    def _plan(self, rows: int, metrics: list[Metric]) -> list[tuple[Callable[[Any], Values], Sequence[Any]]]:
        fused = [metric for metric in metrics if isinstance(metric, Count | Aggregate | Ranked)]
        keys = [metric for metric in metrics if isinstance(metric, Duplicates)]
        costly = {columns_of(m) for m in fused if isinstance(m, Count) and m.where.costly} | set(map(columns_of, keys))
        tuned = rows >= LARGE and self.source.is_duckdb
        repetitive = self._repetitive(columns for columns in costly if len(columns) == 1) if tuned else set()

        grouped: dict[frozenset[str], list[Count]] = defaultdict(list)
        scans: dict[Sql, list[Fused]] = defaultdict(list)
        # Rules that share a condition get a scan of their own, which can skip the other rows.
        sharing = Counter(map(_scope, fused)) if tuned else Counter()
        for metric in sorted(fused, key=lambda metric: sorted(columns_of(metric))):  # a column is read by one scan
            if isinstance(metric, Count) and columns_of(metric) in repetitive:
                grouped[columns_of(metric)].append(metric)
            else:
                scans[_scope(metric) if sharing[_scope(metric)] > 1 else TRUE].append(metric)
        searches = {
            metric: duplicates.Search(self.source, self.relation, metric, rows)
            for metric in keys
            if tuned and columns_of(metric) not in repetitive
        }

        def begin(subjects: Sequence[Duplicates]) -> Values:
            searches[subjects[0]].begin()
            return {}

        def finish(subjects: Sequence[Duplicates]) -> Values:
            (metric,) = subjects
            found = searches[metric].finish() if metric in searches else None
            return {metric: found or duplicates.by_grouping(self.source, self.relation, metric)}

        # Keys are sorted in other threads while the scans run.
        return [
            *((begin, [metric]) for metric in searches),
            *(
                (partial(self._scan, scope), group[at : at + _METRICS_PER_SCAN])
                for scope, group in scans.items()
                for at in range(0, len(group), _METRICS_PER_SCAN)
            ),
            *((partial(self._count_by_value, min(columns)), counts) for columns, counts in grouped.items()),
            *((finish, [metric]) for metric in keys),
            *((self._reject, [metric]) for metric in metrics if isinstance(metric, Rejections)),
            *((self._query, [metric]) for metric in metrics if isinstance(metric, Query)),
        ]

    def _isolating(self, job: Callable[[Any], Values], metrics: Sequence[Metric]) -> Values:
        """Halves a refused query until only the metrics at fault are left."""
        try:
            return job(metrics)
        except RuleError as error:
            return dict.fromkeys(metrics, error)
        except QueryError as error:
            if len(metrics) == 1:
                return {metrics[0]: RuleError(ErrorCode.QUERY_FAILED, str(error).partition("\n")[0][:500])}
        middle = len(metrics) // 2
        return self._isolating(job, metrics[:middle]) | self._isolating(job, metrics[middle:])

    def _repetitive(self, candidates: Iterable[frozenset[str]]) -> set[frozenset[str]]:
        """The columns whose first rows hold few distinct values. This chooses a plan, never an answer."""
        if not (listed := list(candidates)):
            return set()
        names = [Name(*columns) for columns in listed]
        counts = joined(", ", (Sql("approx_count_distinct({})", name) for name in names))
        sample = Sql("SELECT {} FROM {} LIMIT {}", joined(", ", names), self.relation, Literal(_SAMPLE))
        try:
            (distinct,) = self.fetch(Sql("SELECT {} FROM ({}) AS sample", counts, sample))
        except QueryError:
            return set()
        return {columns for columns, count in zip(listed, distinct, strict=True) if count < _FEW_VALUES * _SAMPLE}

    def _scan(self, scope: Sql, metrics: Sequence[Fused]) -> Values:
        terms = [_terms(metric) for metric in metrics]
        (row,) = self.fetch(Sql("SELECT {} FROM {} WHERE {}", joined(", ", chain(*terms)), self.relation, scope))
        cells = iter(row)
        return {
            metric: next(cells) if len(each) == 1 else tuple(next(cells) for _ in each)
            for metric, each in zip(metrics, terms, strict=True)
        }

    def _count_by_value(self, column: str, metrics: Sequence[Count]) -> Values:
        weight = Sql('"karhutla rows"')
        counted = Sql("SELECT {}, count(*) AS {} FROM {} GROUP BY 1", Name(column), weight, self.relation)
        sums = joined(", ", (Sql("sum({})", when(metric.where, weight)) for metric in metrics))
        (row,) = self.fetch(Sql("SELECT {} FROM ({}) AS counted", sums, counted))
        return {metric: int(total or 0) for metric, total in zip(metrics, row, strict=True)}

    def _reject(self, metrics: Sequence[Rejections]) -> Values:
        (metric,) = metrics
        select = Sql("SELECT {}, count(*) FROM {} WHERE {} GROUP BY 1", metric.value, self.relation, metric.where)
        rows, distinct, examples = 0, 0, []
        for batch in batches(self.source, select):
            for value, count in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                try:
                    if metric.accepts(value):
                        continue
                except Exception as error:  # such as a JSON Schema whose $ref leads nowhere
                    raise RuleError(ErrorCode.ENGINE_FAILED, f"{type(error).__name__}: {error}"[:500]) from None
                rows, distinct = rows + count, distinct + 1
                if metric.examples is None or distinct <= metric.examples:
                    examples.append(((value,), count))
        return {metric: Found(rows, distinct, examples)}

    def _query(self, metrics: Sequence[Query]) -> Values:
        (metric,) = metrics
        for statement in metric.written_by_user:
            self.source.admit(statement)
        return {metric: self.fetch(metric.select)}


def _scope(metric: Fused) -> Sql:
    return (metric.where if isinstance(metric, Count) else metric.value).scope or TRUE


def _terms(metric: Fused) -> list[Sql]:
    match metric:
        case Count(where):
            return [Sql("count(*)") if where == TRUE else Sql("count({})", when(where, Sql("1")))]
        case Ranked(value, positions, count):
            # Half a step past each position, so that no rounding can pick its neighbour.
            shares = joined(", ", (Literal((position + 0.5) / count) for position in positions))
            return [Sql("quantile_disc({}, [{}])", value, shares)]
    return [Sql(template, metric.value) for template in _TERMS[metric.function]]
