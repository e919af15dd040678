"""Measures in one query the metrics that differ only in a filter value, such as a shop or a region."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from karhutla_dq.engine.plan import METRICS_PER_SCAN
from karhutla_dq.engine.scans import Fused, Values, terms_of
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.metrics import Aggregate, Count, FilterValue, Metric, Query, Ranked
from karhutla_dq.sql.nodes import TRUE, Literal, Op, Sql, joined

_PLACEHOLDER = Sql('"karhutla filter value"')

Asked = dict[Any, Metric]
"""One metric, for each filter value that it is asked with."""


class _Joint(NamedTuple):
    query: Query
    keys: list[Any]
    """The filter values, in the order in which the query numbers them."""
    questions: list[Asked]


def measure_by_filter_value(
    measure: Callable[[Iterable[Metric]], Values], relation: Sql, metrics: Iterable[Metric]
) -> Values:
    """Like `measure`. A joint query that fails is taken apart, so that each error stays with its own rule."""
    wanted = list(dict.fromkeys(metrics))
    joints = list(_joints(relation, wanted))
    covered = {metric for joint in joints for asked in joint.questions for metric in asked.values()}
    values = measure([*(joint.query for joint in joints), *(metric for metric in wanted if metric not in covered)])
    for joint in joints:
        if not isinstance(rows := values.pop(joint.query), RuleError):
            values |= _answers(joint, rows)
    left = [metric for metric in wanted if metric not in values]
    return values | measure(left) if left else values


def _joints(relation: Sql, metrics: Sequence[Metric]) -> Iterator[_Joint]:
    @cache
    def general(tree: Sql) -> tuple[Sql, frozenset[Any]]:
        """The tree with a placeholder for each filter value, and the values that it held."""
        if isinstance(tree, FilterValue):
            return _PLACEHOLDER, frozenset([tree.value])
        parts = [general(part) for part in tree.parts]
        named = frozenset().union(*(keys for _, keys in parts))
        return tree.with_parts(part for part, _ in parts) if named else tree, named

    scans: dict[tuple[Sql, type], dict[Fused, Asked]] = defaultdict(lambda: defaultdict(dict))
    queries: dict[tuple[Query, type], Asked] = defaultdict(dict)
    for metric in metrics:
        tree = metric.select if isinstance(metric, Query) else _scope(metric)
        shape, named = general(tree) if tree else (TRUE, frozenset())
        if len(named) == 1 and tree:
            (key,) = named
            if isinstance(metric, Query):
                queries[replace(metric, select=shape), type(key)][key] = metric
            elif isinstance(metric, Fused):
                scans[shape, type(key)][_within(metric, tree)][key] = metric

    for (query, _), asked in queries.items():
        if len(asked) > 1:
            yield _joint(query, [asked])
    for (scope, _), questions in scans.items():
        everyone = {key for asked in questions.values() for key in asked}
        # What is asked for few filter values is not worth computing for the others.
        groups = defaultdict(list)
        for question, asked in questions.items():
            groups[frozenset(everyone if len(asked) > max(len(everyone) / 2, 1) else asked)].append(question)
        for group in groups.values():
            for at in range(0, len(group), METRICS_PER_SCAN):
                chunk = group[at : at + METRICS_PER_SCAN]
                # The planner fuses one value's counts well, but would take a quantile over the whole table's rows.
                if len(questions[chunk[0]]) > 1 or any(isinstance(question, Ranked) for question in chunk):
                    terms = joined(", ", (term for question in chunk for term in terms_of(question, True)))
                    select = Op.SELECT(terms, relation, scope)
                    yield _joint(Query(select), [questions[question] for question in chunk])


def _scope(metric: Metric) -> Sql | None:
    if isinstance(metric, Count):
        return metric.where.scope
    one_term = isinstance(metric, Ranked) or (isinstance(metric, Aggregate) and metric.function != "moments")
    return metric.value.scope if one_term and isinstance(metric, Ranked | Aggregate) else None


def _within(metric: Fused, scope: Sql) -> Fused:
    """The metric for rows that are known to be in its scope."""

    def simpler(tree: Sql) -> Sql:
        if tree == scope:
            return TRUE
        return tree.with_parts(map(simpler, tree.parts)) if scope.text in tree.text and tree.parts else tree

    return Count(simpler(metric.where)) if isinstance(metric, Count) else replace(metric, value=simpler(metric.value))


def _joint(query: Query, questions: list[Asked]) -> _Joint:
    """One query for all the filter values, which DuckDB runs as a grouped scan. Its rows name them by number."""
    keys = list(dict.fromkeys(key for asked in questions for key in asked))
    listed = joined(", ", (Sql("({}, {})", Literal(number), Literal(key)) for number, key in enumerate(keys)))
    template = (
        'SELECT "karhutla number", answer.* FROM (VALUES {}) AS listed("karhutla number", {}), LATERAL ({}) AS answer'
    )
    return _Joint(replace(query, select=Sql(template, listed, _PLACEHOLDER, query.select)), keys, questions)


def _answers(joint: _Joint, rows: Iterable[Sequence[Any]]) -> Values:
    by_key = defaultdict(list)
    for number, *cells in rows:
        by_key[joint.keys[number]].append(tuple(cells))
    values: Values = {}
    for position, asked in enumerate(joint.questions):
        for key, metric in asked.items():
            value: Any = by_key[key] if isinstance(metric, Query) else by_key[key][0][position]
            values[metric] = int(value or 0) if isinstance(metric, Count) else value
    return values
