"""The queries that a plan is made of. Each measures the metrics that it is given."""

from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

from karhutla_dq.backends.source import Source, batches, rows_of, time_limit
from karhutla_dq.engine import duplicates
from karhutla_dq.engine.examples import MOST_FAILING_VALUES, FailingValues, offending
from karhutla_dq.rules.metrics import Aggregate, Count, Duplicates, Found, Metric, Query, Ranked, Rejections, columns_of
from karhutla_dq.sql.nodes import Literal, Name, Op, Sql, joined, when

_PIECE = 2048  # values that Python holds at once, and tests before it looks for Ctrl-C
_TERMS = {"min": [Op.MIN], "max": [Op.MAX], "sum": [Op.SUM], "moments": [Op.COUNT, Op.MEAN, Op.VARIANCE]}

Values = dict[Metric, Any]
Fused = Count | Aggregate | Ranked


def scan(source: Source, relation: Sql, metrics: Sequence[Fused], scope: Sql) -> Values:
    terms = [terms_of(metric, source.is_duckdb) for metric in metrics]
    (row,) = rows_of(source, Op.SELECT(joined(", ", chain(*terms)), relation, scope))
    cells = iter(row)
    values: Values = {}
    for metric, each in zip(metrics, terms, strict=True):
        value: Any = next(cells) if len(each) == 1 else tuple(next(cells) for _ in each)
        values[metric] = int(value or 0) if isinstance(metric, Count) else value
    return values


def count_by_value(
    source: Source, relation: Sql, failing_values: FailingValues | None, metrics: Sequence[Count]
) -> Values:
    """Tests each distinct value once. Each metric reads one column, and each column is grouped on its own."""
    names = {columns: Name(*columns) for columns in map(columns_of, metrics)}
    weights = {columns: Sql(f'"karhutla rows {index}"') for index, columns in enumerate(names)}
    template = "{0}, CASE grouping({0}) WHEN 0 THEN count(*) END AS {1}"
    selected = joined(", ", (Sql(template, names[columns], weights[columns]) for columns in names))
    sets = joined(", ", (Sql("({})", name) for name in names.values()))
    counted = Sql("SELECT {} FROM {} GROUP BY GROUPING SETS ({})", selected, relation, sets)
    terms = [Op.SUM(when(metric.where, weights[columns_of(metric)])) for metric in metrics]
    failing = {m: when(where, names[columns_of(m)]) for m in metrics if failing_values and (where := offending(m))}
    terms += [Sql("min({}, {})", value, Literal(MOST_FAILING_VALUES + 1)) for value in failing.values()]
    (row,) = rows_of(source, Sql("SELECT {} FROM ({}) AS counted", joined(", ", terms), counted))
    for metric, values in zip(failing, row[len(metrics) :], strict=True):
        if failing_values and values:
            failing_values.note(metric, names[columns_of(metric)], values)
    return {metric: int(total or 0) for metric, total in zip(metrics, row, strict=False)}


def group(source: Source, relation: Sql, metrics: Sequence[Duplicates]) -> Values:
    return {metrics[0]: duplicates.by_grouping(source, relation, metrics[0])}


def group_if_repeated(source: Source, relation: Sql, metrics: Sequence[Duplicates]) -> Values:
    """Counts the distinct values of all these keys in one scan, and groups only a key that has too few."""
    terms = [Sql("count({0}) = count(DISTINCT {0})", _whole_key(metric)) for metric in metrics]
    (row,) = rows_of(source, Sql("SELECT {} FROM {}", joined(", ", terms), relation))
    return {
        metric: Found(0, 0) if is_unique else duplicates.by_grouping(source, relation, metric)
        for metric, is_unique in zip(metrics, row, strict=True)
    }


def _whole_key(metric: Duplicates) -> Sql:
    """The key as one value, which is NULL in just the rows that are not examined."""
    if len(metric.key) == 1 and metric.where == Op.PRESENT(*metric.key):
        return metric.key[0]
    return when(metric.where, Sql("row({})", joined(", ", metric.key)))


def reject(source: Source, relation: Sql, check_stop: Callable[[], None], metrics: Sequence[Rejections]) -> Values:
    """Tests each distinct value in Python. `check_stop` is called often, and raises to end the work."""
    from karhutla_dq.engine.text_judging import judging

    def check() -> None:
        check_stop()
        check_time()

    (metric,) = metrics
    select = Sql("SELECT {}, count(*) FROM {} WHERE {} GROUP BY 1", metric.value, relation, metric.where)
    rows, distinct, examples = 0, 0, []
    with (
        time_limit(source) as check_time,
        judging(metric.test, check) as rejected,
        closing(batches(source, select, long_rows=True)) as received,
    ):
        for piece in (batch.slice(at, _PIECE) for batch in received for at in range(0, len(batch), _PIECE)):
            check()
            values, counts = (column.to_pylist() for column in piece.columns)
            for position in rejected(values):
                rows, distinct = rows + counts[position], distinct + 1
                if metric.examples is None or distinct <= metric.examples:
                    examples.append(((values[position],), counts[position]))
    return {metric: Found(rows, distinct, examples)}


def query(source: Source, metric: Query) -> list[tuple[Any, ...]]:
    for statement in metric.written_by_user:
        source.admit(statement)
    return rows_of(source, metric.select)


def terms_of(metric: Fused, duckdb: bool) -> list[Sql]:
    """The aggregates that measure it. A Count's can be NULL for 0."""
    match metric:
        case Count(where) if where.op is Op.PRESENT:
            return [Op.COUNT(*where.parts)]
        case Count(where) if duckdb and not where.scope:
            return [Op.COUNT_IF(where)]
        case Count(where):  # slower, but it evaluates nothing on the rows outside a rule's condition
            return [Op.COUNT(when(where, Sql("1")))]
        case Ranked(value, positions, count):
            # Half a step past each position, so that no rounding can pick its neighbour.
            shares = joined(", ", (Literal((position + 0.5) / count) for position in positions))
            return [Op.QUANTILES(value, shares)]
    return [term(metric.value) for term in _TERMS[metric.function]]
