"""Measures a round of metrics in few queries. A metric that fails gets its error, and the others their values."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cached_property, partial
from itertools import chain
from typing import Any

from karhutla_dq.engine import duplicates
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Aggregate, Count, Duplicates, Found, Metric, Query, Ranked, Rejections
from karhutla_dq.rules.regex import search_in
from karhutla_dq.rules.sql import PRESENT, TRUE, Literal, Name, Sql, joined, when
from karhutla_dq.sources.source import QueryError, Source, batches, rows_of

MEDIUM = 50_000
"""From this many rows it pays to look at the data before choosing how to scan it."""
LARGE = 300_000
"""From this many, to sort keys and match text outside the database, and to give a condition a scan of its own."""
_WORTH_AN_IMPORT = 1_500_000  # with fewer rows, loading NumPy and Arrow takes longer than they save
_SAMPLE = 60_000
_LONG_TEXT = 120  # bytes, on average
_FEW_VALUES = 0.5  # of the sample
_COLUMNS_PER_GROUPING = 6
METRICS_PER_SCAN = 120  # DuckDB plans a query in time that grows faster than its number of aggregates

_TERMS = {
    "min": ["min({})"],
    "max": ["max({})"],
    "sum": ["sum({})"],
    "moments": ["count({})", "avg({})", "var_pop({})"],
}

Values = dict[Metric, Any]
Progress = Callable[[int, int], None]
Fused = Count | Aggregate | Ranked
Job = tuple[Callable[[Any], Values], Sequence[Any]]
"""A query, and the metrics that it measures."""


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

    def measure(self, metrics: Iterable[Metric], given: Sequence[Job] = ()) -> Values:
        """Each metric's value, or the RuleError that stands for it. `given` are jobs that the caller planned."""
        wanted, planned = list(dict.fromkeys(metrics)), {metric for _, subjects in given for metric in subjects}
        jobs = [*given, *self._plan(self.rows, [m for m in wanted if m not in self._known and m not in planned])]
        total = self._done + len(jobs)
        for values in self._finished(jobs):
            self._known |= values
            self._done += 1
            if self._progress:
                self._progress(self._done, total)
        return {metric: self._known[metric] for metric in wanted}

    def _finished(self, jobs: list[Job]) -> Iterator[Values]:
        """Several at once, since planning a query, sorting keys and scanning a short table each use one core."""
        lanes = min(len(jobs), self.source.lanes)
        if lanes < 2:
            yield from (self._isolating(*job) for job in jobs)
            return
        pool = ThreadPoolExecutor(lanes)
        try:
            for future in as_completed([pool.submit(self._isolating, *job) for job in jobs]):
                yield future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            self.source.interrupt()
            raise
        pool.shutdown(wait=False)

    def _plan(self, rows: int, metrics: list[Metric]) -> list[Job]:
        large = rows >= LARGE and self.source.is_duckdb
        # Sorted, so that a column is read by one scan.
        fused = sorted((m for m in metrics if isinstance(m, Fused)), key=lambda metric: sorted(columns_of(metric)))
        keys = [metric for metric in metrics if isinstance(metric, Duplicates)]
        costly = [metric for metric in fused if isinstance(metric, Count) and metric.where.costly]
        streaming = large and (rows >= _WORTH_AN_IMPORT or "pyarrow" in sys.modules)
        sorts = keys if streaming else []
        texts = {
            m: found[0].column.text
            for m in costly
            if streaming and self.source.is_near and (found := search_in(m.where))
        }
        repetitive, long = self._sample(rows, map(columns_of, [*costly, *sorts]), texts.values())

        by_value: dict[frozenset[str], list[Count]] = defaultdict(list)
        scans: dict[Sql, list[Fused]] = defaultdict(list)
        sharing = Counter(map(_scope, fused) if large else ())
        streams: dict[frozenset[str], list[Metric]] = defaultdict(list)
        for each in chain(sorts, (metric for metric, text in texts.items() if text not in long)):
            if columns_of(each) not in repetitive:
                streams[columns_of(each)].append(each)
        streamed = set(chain(*streams.values()))
        # Decoding text is slow, so its other tests ride on the scan that streams it.
        hosts = streams.keys() & map(columns_of, costly)
        for metric in (metric for metric in fused if metric not in streamed):
            if isinstance(metric, Count) and columns_of(metric) in repetitive:
                by_value[columns_of(metric)].append(metric)
            elif isinstance(metric, Count) and columns_of(metric) in hosts and not metric.where.scope:
                streams[columns_of(metric)].append(metric)
            else:
                scans[_scope(metric) if sharing[_scope(metric)] > 1 else TRUE].append(metric)

        # The longest first, so that the lanes end together.
        jobs: list[Job] = [(self._stream, group) for group in sorted(streams.values(), key=len, reverse=True)]
        jobs += [(self._group, [key]) for key in keys if key not in streamed]
        for scope, group in scans.items():
            # DuckDB gives a table of this size one thread, so its columns are shared among the lanes.
            share = -(-len(group) // self.source.lanes) if MEDIUM <= rows < LARGE and costly else len(group)
            jobs += [(partial(self._scan, scope), chunk) for chunk in _chunks(group, min(share, METRICS_PER_SCAN))]
        for columns in _chunks(list(by_value.values()), 1 if large else _COLUMNS_PER_GROUPING):
            jobs.append((self._count_by_value, list(chain(*columns))))
        jobs += [(self._reject, [metric]) for metric in metrics if isinstance(metric, Rejections)]
        return jobs + [(self._query, [metric]) for metric in metrics if isinstance(metric, Query)]

    def _isolating(self, job: Callable[[Any], Values], metrics: Sequence[Metric]) -> Values:
        """Halves a refused query until only the metrics at fault are left."""
        try:
            return job(metrics)
        except RuleError as error:
            return dict.fromkeys(metrics, error)
        except QueryError as error:
            if len(metrics) == 1:
                return {metrics[0]: RuleError(ErrorCode.QUERY_FAILED, error.cause[:500])}
        middle = len(metrics) // 2
        return self._isolating(job, metrics[:middle]) | self._isolating(job, metrics[middle:])

    def _sample(
        self, rows: int, candidates: Iterable[frozenset[str]], texts: Iterable[Sql]
    ) -> tuple[set[frozenset[str]], set[Sql]]:
        """The columns whose first rows hold few values, and the texts that are long there. This only chooses a plan."""
        single, texts = [columns for columns in set(candidates) if len(columns) == 1], list(set(texts))
        if not (single or texts) or rows < MEDIUM or not self.source.is_duckdb:
            return set(), set()
        size = min(_SAMPLE, rows // 10)
        terms = [Sql("approx_count_distinct({})", Name(*columns)) for columns in single]
        terms += [Sql("coalesce(avg(strlen({})), 0)", text) for text in texts]
        selected = joined(", ", terms)
        sample = Sql(
            "SELECT {} FROM {} LIMIT {}", joined(", ", map(Name, selected.columns)), self.relation, Literal(size)
        )
        try:
            (row,) = self.fetch(Sql("SELECT {} FROM ({}) AS sample", selected, sample))
        except QueryError:
            return set(), set(texts)
        return (
            {columns for columns, distinct in zip(single, row, strict=False) if distinct < _FEW_VALUES * size},
            {text for text, length in zip(texts, row[len(single) :], strict=True) if length > _LONG_TEXT},
        )

    def _scan(self, scope: Sql, metrics: Sequence[Fused]) -> Values:
        terms = [terms_of(metric, self.source.is_duckdb) for metric in metrics]
        (row,) = self.fetch(Sql("SELECT {} FROM {} WHERE {}", joined(", ", chain(*terms)), self.relation, scope))
        cells = iter(row)
        values: Values = {}
        for metric, each in zip(metrics, terms, strict=True):
            value: Any = next(cells) if len(each) == 1 else tuple(next(cells) for _ in each)
            values[metric] = int(value or 0) if isinstance(metric, Count) else value
        return values

    def _count_by_value(self, metrics: Sequence[Count]) -> Values:
        """Tests each distinct value once. Each metric reads one column, and each column is grouped on its own."""
        names = {columns: Name(*columns) for columns in map(columns_of, metrics)}
        weights = {columns: Sql(f'"karhutla rows {index}"') for index, columns in enumerate(names)}
        template = "{0}, CASE grouping({0}) WHEN 0 THEN count(*) END AS {1}"
        selected = joined(", ", (Sql(template, names[columns], weights[columns]) for columns in names))
        sets = joined(", ", (Sql("({})", name) for name in names.values()))
        counted = Sql("SELECT {} FROM {} GROUP BY GROUPING SETS ({})", selected, self.relation, sets)
        sums = joined(", ", (Sql("sum({})", when(metric.where, weights[columns_of(metric)])) for metric in metrics))
        (row,) = self.fetch(Sql("SELECT {} FROM ({}) AS counted", sums, counted))
        return {metric: int(total or 0) for metric, total in zip(metrics, row, strict=True)}

    def _stream(self, metrics: Sequence[Count | Duplicates]) -> Values:
        from karhutla_dq.engine import streaming

        return streaming.measure(self.source, self.relation, self.rows, metrics)

    def _group(self, metrics: Sequence[Duplicates]) -> Values:
        return {metrics[0]: duplicates.by_grouping(self.source, self.relation, metrics[0])}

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


def _chunks(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[at : at + size] for at in range(0, len(items), size)]


def terms_of(metric: Fused, duckdb: bool) -> list[Sql]:
    """The aggregates that measure it. A Count's can be NULL for 0."""
    match metric:
        case Count(where) if where.template == PRESENT:
            return [Sql("count({})", *where.parts)]
        case Count(where) if duckdb and not where.scope:
            return [Sql("count_if({})", where)]
        case Count(where):  # slower, but it evaluates nothing on the rows outside a rule's condition
            return [Sql("count({})", when(where, Sql("1")))]
        case Ranked(value, positions, count):
            # Half a step past each position, so that no rounding can pick its neighbour.
            shares = joined(", ", (Literal((position + 0.5) / count) for position in positions))
            return [Sql("quantile_disc({}, [{}])", value, shares)]
    return [Sql(template, metric.value) for template in _TERMS[metric.function]]
