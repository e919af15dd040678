"""Measures a round of metrics in few queries. A metric that fails gets its error, and the others their values."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, as_completed, wait
from functools import cached_property, partial
from itertools import chain
from threading import Event
from typing import Any

from karhutla_dq.backends.deadlines import timeout_seconds
from karhutla_dq.backends.source import Dataset, OutOfMemory, QueryError, Source, TimedOut, rows_of
from karhutla_dq.engine import examples, scans
from karhutla_dq.engine.scans import Fused, Values
from karhutla_dq.environment import RULE_TIMEOUT
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Count, Duplicates, Metric, Query, Rejections, columns_of
from karhutla_dq.rules.search import search_in
from karhutla_dq.sql.nodes import TRUE, Literal, Name, Op, Sql, joined

MEDIUM = 80_000
"""From this many rows it pays to look at the data and to share out the scan, though each query has a cost."""
LARGE = 300_000
"""From this many, to sort keys and match text outside the database, and to give a condition a scan of its own."""
_WORTH_AN_IMPORT = 1_500_000  # with fewer rows, loading NumPy and Arrow takes longer than they save
_SAMPLE = 60_000
_LONG_TEXT = 60  # bytes, on average
_FEW_VALUES = 0.5  # of the sample's values
# Grouping takes 0.0 and -0.0, or a month and 30 days, for one value, but a test of their text tells them apart.
_SPELT_MANY_WAYS = "FLOAT|DOUBLE|INTERVAL|VARIANT"
_COLUMNS_PER_GROUPING = 6
_KEYS_PER_SCAN = 25
_SHORT_SET_NODES = 20
METRICS_PER_SCAN = 120  # DuckDB plans a query in time that grows faster than its number of aggregates

Progress = Callable[[int, int], None]
Job = tuple[Callable[[Any], Values], Sequence[Any]]
"""A query, and the metrics that it measures."""


class Planner:
    def __init__(
        self,
        source: Source,
        relation: Sql,
        progress: Progress | None = None,
        rows: int | None = None,
        check_stop: Callable[[], None] = lambda: None,
    ) -> None:
        """`check_stop` is called often while Python tests values, and raises if the caller wants the work to end."""
        self._callers_check = check_stop
        self.source = source
        self.relation = relation
        self._progress = progress
        self._done = 0
        self._stopped = Event()
        self._failing_values = examples.FailingValues()
        self._known: Values = {} if rows is None else {Count(): rows}

    @staticmethod
    def of(dataset: Dataset, progress: Progress | None = None) -> "Planner":
        """A planner for all of a dataset's rows, which asks for no count that the dataset has."""
        timeout_seconds(RULE_TIMEOUT)  # a bad setting is refused even if no query turns out to be needed
        planner = Planner(dataset.source, Sql(dataset.relation), progress)
        if (counts := dataset.counts) and counts.relation == dataset.relation:
            planner.note(Count(), counts.rows)
            for name, count in counts.present.items():
                planner.note(Count(Op.PRESENT(Name(name))), count)
        return planner

    def note(self, metric: Metric, value: Any) -> None:
        """Takes a value that the caller knows exactly, so that it is not measured."""
        self._known[metric] = value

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
        # Only DuckDB's plans depend on the size. Elsewhere a count would be a scan of its own.
        rows = self.rows if self.source.is_duckdb else 0
        jobs = chain(given, self._plan(rows, [m for m in wanted if m not in self._known and m not in planned]))
        for values, left in self._finished(jobs):
            self._known |= values
            self._done += 1
            if self._progress:
                self._progress(self._done, self._done + left)
        return {metric: self._known[metric] for metric in wanted}

    def _finished(self, jobs: Iterable[Job]) -> Iterator[tuple[Values, int]]:
        """Each job's values, and how many jobs are left.

        Several run at once, since planning a query, sorting keys and scanning a short table each use one core.
        Even a lone job gets a thread: DuckDB can keep the one that calls it from seeing Ctrl-C.
        """
        if self.source.lanes < 2:
            listed = list(jobs)
            yield from ((self._run_job(*job), len(listed) - done) for done, job in enumerate(listed, 1))
            return
        pool = ThreadPoolExecutor(self.source.lanes)
        futures: list[Future[Values]] = []
        try:
            futures.extend(pool.submit(self._run_job, *job) for job in jobs)
            for done, future in enumerate(as_completed(futures), 1):
                yield future.result(), len(futures) - done
        except BaseException:
            self._stopped.set()
            pool.shutdown(wait=False, cancel_futures=True)
            begun = [future for future in futures if not future.cancelled()]
            while self.source.interrupt() and wait(begun, 0.01).not_done:  # a job may have begun its next query
                pass
            raise
        pool.shutdown(wait=False)

    def _plan(self, rows: int, metrics: list[Metric]) -> Iterator[Job]:
        """The queries that measure these metrics. Those that need no sample come first, and run while it is taken."""
        source, relation = self.source, self.relation
        # Sorted, so that a column is read by one scan.
        fused = sorted((m for m in metrics if isinstance(m, Fused)), key=lambda metric: sorted(columns_of(metric)))
        keys = [metric for metric in metrics if isinstance(metric, Duplicates)]
        costly = [metric for metric in fused if isinstance(metric, Count) and metric.where.costly]
        costly = [metric for metric in costly if rows >= LARGE or not _is_short_set(metric.where)]
        if rows < MEDIUM or not source.is_duckdb:
            yield from self._jobs(rows, fused, keys)
        else:
            unsure = {*map(columns_of, costly), *map(columns_of, keys if rows >= LARGE else ())}
            sure, rest = ([m for m in fused if (columns_of(m) in unsure) == waits] for waits in (False, True))
            yield from self._jobs(rows, sure, [] if rows >= LARGE else keys)
            keys = keys if rows >= LARGE else []
            yield from self._jobs(rows, rest, keys, *self._choose_methods(rows, keys, costly))
        reject = partial(scans.reject, source, relation, self._check_stop)
        yield from ((reject, [metric]) for metric in metrics if isinstance(metric, Rejections))
        queries = [metric for metric in metrics if isinstance(metric, Query)]
        sought = [] if source.is_duckdb else [query for query in queries if examples.as_example_query(query, relation)]
        yield from ((partial(examples.find_together, source, relation), chunk) for chunk in _chunks(sought, 30))
        yield from ((self._query, [query]) for query in queries if query not in sought)

    def _jobs(
        self,
        rows: int,
        fused: list[Fused],
        keys: list[Duplicates],
        repetitive: Collection[frozenset[str]] = (),
        streamed: Collection[Metric] = (),
    ) -> list[Job]:
        source, relation, large = self.source, self.relation, rows >= LARGE and self.source.is_duckdb
        costly = [metric for metric in fused if isinstance(metric, Count) and metric.where.costly]
        by_value: dict[frozenset[str], list[Count]] = defaultdict(list)
        fusions: dict[Sql, list[Fused]] = defaultdict(list)
        streams: dict[frozenset[str], list[Metric]] = defaultdict(list)
        sharing = Counter(map(_scope, fused) if large else ())
        for each in streamed:
            streams[columns_of(each)].append(each)
        # Decoding text is slow, so its other tests ride on the scan that streams it.
        hosts = streams.keys() & map(columns_of, costly)
        for metric in (metric for metric in fused if metric not in streamed):
            if isinstance(metric, Count) and columns_of(metric) in repetitive:
                by_value[columns_of(metric)].append(metric)
            elif isinstance(metric, Count) and columns_of(metric) in hosts and not metric.where.scope:
                streams[columns_of(metric)].append(metric)
            else:
                fusions[_scope(metric) if sharing[_scope(metric)] > 1 else TRUE].append(metric)

        # The longest first, so that the lanes end together.
        jobs: list[Job] = [(self._stream, group) for group in sorted(streams.values(), key=len, reverse=True)]
        grouped = [key for key in keys if key not in streamed]
        together = _KEYS_PER_SCAN if rows < MEDIUM else 1
        # Seeing that a key has no repeats, as is usual, is quicker than listing them, and one scan serves many keys.
        shared = min(together, len(grouped)) > 1
        listed = [key for key in grouped if (key.examples or shared) and source.is_duckdb and not large]
        jobs += [(partial(scans.group, source, relation), [key]) for key in grouped if key not in listed]
        jobs += [(partial(scans.group_if_repeated, source, relation), chunk) for chunk in _chunks(listed, together)]
        for scope, group in fusions.items():
            # DuckDB gives a table of this size one thread, so its columns are shared among the lanes.
            share = -(-len(group) // source.lanes) if MEDIUM <= rows < LARGE and costly else len(group)
            scan = partial(scans.scan, source, relation, scope=scope)
            jobs += [(scan, chunk) for chunk in _chunks(group, min(share, METRICS_PER_SCAN))]
        for columns in _chunks(list(by_value.values()), 1 if large else _COLUMNS_PER_GROUPING):
            jobs.append(
                (
                    partial(scans.count_by_value, source, relation, self._failing_values if large else None),
                    list(chain(*columns)),
                )
            )
        return jobs

    def _choose_methods(
        self, rows: int, keys: list[Duplicates], costly: list[Count]
    ) -> tuple[set[frozenset[str]], dict[Metric, None]]:
        """Samples the rows, and gives the columns that hold few values and the metrics that are quicker in NumPy."""
        in_numpy = rows >= LARGE and (rows >= _WORTH_AN_IMPORT or "pyarrow" in sys.modules)
        sorts: list[Metric] = [*keys] if in_numpy else []
        tests = costly if in_numpy and self.source.is_near else []
        searches = {metric: found[0] for metric in tests if (found := search_in(metric.where))}
        texts = {metric: search.column.text for metric, search in searches.items() if not search.is_literal}
        repetitive, long = self._sample(rows, map(columns_of, [*costly, *sorts]), texts.values())
        quicker = [*sorts, *(metric for metric, text in texts.items() if text not in long)]
        return repetitive, {metric: None for metric in quicker if columns_of(metric) not in repetitive}

    def _run_job(self, job: Callable[[Any], Values], metrics: Sequence[Metric]) -> Values:
        """Runs a job. If its query is refused, runs each half again until only the metrics at fault are left."""
        try:
            return job(metrics)
        except RuleError as error:
            return dict.fromkeys(metrics, error)
        except (QueryError, MemoryError) as error:
            if len(metrics) == 1 or self._stopped.is_set():
                return dict.fromkeys(metrics, rule_error(error))
            # Halving would wait for the slow metric again at each step.
            size = 1 if isinstance(error, TimedOut) else -(-len(metrics) // 2)
        return {key: value for part in _chunks(metrics, size) for key, value in self._run_job(job, part).items()}

    def _check_stop(self) -> None:
        self._callers_check()
        if self._stopped.is_set():
            raise CancelledError

    def _sample(
        self, rows: int, candidates: Iterable[frozenset[str]], texts: Iterable[Sql]
    ) -> tuple[set[frozenset[str]], set[Sql]]:
        """The columns whose first rows hold few values, and the texts that are long there. This only chooses a plan."""
        single, texts = [columns for columns in set(candidates) if len(columns) == 1], list(set(texts))
        if not (single or texts):
            return set(), set()
        size = min(_SAMPLE, rows // 10)
        # A column that begins with NULLs was often added later, so nothing is assumed of it.
        few = "approx_count_distinct({0}) < {1} * count({0}) AND NOT regexp_matches(typeof(first({0})), {2})"
        terms = [Sql(few, Name(*columns), Literal(_FEW_VALUES), Literal(_SPELT_MANY_WAYS)) for columns in single]
        terms += [Sql("coalesce(avg(strlen({})) > {}, TRUE)", text, Literal(_LONG_TEXT)) for text in texts]
        selected = joined(", ", terms)
        sample = Sql(
            "SELECT {} FROM {} LIMIT {}", joined(", ", map(Name, selected.columns)), self.relation, Literal(size)
        )
        try:
            (row,) = self.fetch(Sql("SELECT {} FROM ({}) AS sample", selected, sample))
        except QueryError:
            return set(), set(texts)
        return (
            {columns for columns, has_few in zip(single, row, strict=False) if has_few},
            {text for text, is_long in zip(texts, row[len(single) :], strict=True) if is_long},
        )

    def _stream(self, metrics: Sequence[Count | Duplicates]) -> Values:
        from karhutla_dq.engine.fast import streaming

        return streaming.measure(self.source, self.relation, self.rows, metrics, self._failing_values)

    def _query(self, queries: Sequence[Query]) -> Values:
        (query,) = queries
        return {query: scans.query(self.source, self._failing_values.narrow(query, self.relation))}


def rule_error(error: QueryError | MemoryError) -> RuleError:
    """What a failed query means for the rule that asked for it."""
    if isinstance(error, OutOfMemory | MemoryError):
        return RuleError(ErrorCode.MEMORY_CAP, "it ran out of memory. Narrow it, or raise KARHUTLA_MEMORY_LIMIT")
    return RuleError(ErrorCode.TIMED_OUT if isinstance(error, TimedOut) else ErrorCode.QUERY_FAILED, error.cause[:500])


def _is_short_set(where: Sql) -> bool:
    """True if all that is costly in it is a short IN list. Only in a large table does grouping gain on that."""
    nodes = where.walk()
    return len(nodes) <= _SHORT_SET_NODES and not any(node.costly and node.op for node in nodes)


def _scope(metric: Fused) -> Sql:
    return (metric.where if isinstance(metric, Count) else metric.value).scope or TRUE


def _chunks(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[at : at + size] for at in range(0, len(items), size)]
