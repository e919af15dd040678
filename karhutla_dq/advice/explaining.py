"""Why rules fail: the commonest offending values, what was probably meant, and where the failures gather."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from karhutla_dq.advice.listings import listings_of
from karhutla_dq.backends.source import Dataset, rows_of
from karhutla_dq.engine.duplicates import failing_in_duckdb
from karhutla_dq.engine.plan import Planner
from karhutla_dq.engine.run import drive, table_of
from karhutla_dq.errors import DataError
from karhutla_dq.names import fold
from karhutla_dq.readers.export import rows_in
from karhutla_dq.rules.check import Bounded, holds
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.metrics import Query, Steps
from karhutla_dq.rules.results import RuleResult, Validation
from karhutla_dq.rules.rows import CountingCheck
from karhutla_dq.rules.table import MOMENTS, Column, Table
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Literal, Sql, joined

_SHOWN = 5
_LISTED = 10
_MOST_SEGMENTS = 100
_MOST_DIMENSIONS = 40


@dataclass(frozen=True)
class Offender:
    """A value that breaks a rule, how many rows hold it, and the allowed value closest to it."""

    value: Any
    rows: int
    nearest: Any = None


@dataclass(frozen=True)
class Cluster:
    """A value of another column that many of a rule's failing rows share."""

    column: str
    value: str
    failures: int
    rows: int
    """All the rows with that value."""


@dataclass(frozen=True)
class Excerpt:
    """The first rows of a listing."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    has_more: bool


@dataclass(frozen=True)
class Explanation:
    result: RuleResult
    offenders: Sequence[Offender] = field(default=())
    clusters: Sequence[Cluster] = field(default=())
    excerpts: Sequence[Excerpt] = field(default=())
    unlisted: str = ""
    """Why the rows behind it cannot be shown."""


def explain(dataset: Dataset, validation: Validation, tagged: Collection[str] = ()) -> list[Explanation]:
    """Explains each failure. A `tagged` column's values are shown only for a rule on that column."""
    failures = [result for result in validation.results if not result.success]
    table = table_of(dataset)
    planner = Planner(dataset.source, table.relation)
    by_row = [failure for failure in failures if has_rows(failure)]
    dimensions = _dimensions(dataset, table, tagged) if by_row and dataset.source.is_duckdb else {}
    steps = {i: _explain(failure, table, dimensions, planner) for i, failure in enumerate(failures)}
    found = drive(steps, planner.measure)
    told = (Explanation(failure) if isinstance(found[i], RuleError) else found[i] for i, failure in enumerate(failures))
    return [_with_excerpts(dataset, each) for each in told]


def _with_excerpts(dataset: Dataset, explanation: Explanation) -> Explanation:
    excerpts = []
    try:
        for listing in listings_of(dataset, explanation.result):
            with listing.rows(_LISTED + 1) as reader:
                rows = list(rows_in(reader))
            excerpts.append(Excerpt(listing.title, reader.schema.names, rows[:_LISTED], len(rows) > _LISTED))
    except (RuleError, DataError) as error:
        return replace(explanation, unlisted=error.message if isinstance(error, RuleError) else str(error))
    return replace(explanation, excerpts=excerpts)


def has_rows(result: RuleResult) -> bool:
    """True if the rule judges single rows, and some of them break it."""
    return isinstance(result.rule.check, CountingCheck) and bool(result.result.get("unexpected_count"))


def _segment(column: Column) -> Sql:
    day = Sql("CAST({} AS DATE)", column.value) if column.kind in MOMENTS else column.value
    return Sql("CAST({} AS VARCHAR)", day)


def _histograms(columns: Sequence[Column], relation: Sql) -> Sql:
    return Sql("SELECT {} FROM {}", joined(", ", (Sql("histogram({})", _segment(each)) for each in columns)), relation)


def _dimensions(dataset: Dataset, table: Table, tagged: Collection[str]) -> dict[Column, dict[str, int]]:
    """Each column of days or of few values, and the number of rows that each value has."""
    untagged = [table.column(name) for name in table.types if fold(name) not in tagged]
    columns = [column for column in untagged if column.kind not in (Kind.FLOAT, Kind.OTHER)]
    if not columns:
        return {}
    sizes = joined(", ", (Sql("approx_count_distinct({})", _segment(column)) for column in columns))
    (distinct,) = rows_of(dataset.source, Sql("SELECT {} FROM {}", sizes, table.relation))
    most = {column: 50 * _MOST_SEGMENTS if column.kind in MOMENTS else _MOST_SEGMENTS for column in columns}
    chosen = [column for column, count in zip(columns, distinct, strict=True) if 1 < count <= most[column]][
        :_MOST_DIMENSIONS
    ]
    (totals,) = rows_of(dataset.source, _histograms(chosen, table.relation)) if chosen else [()]
    return dict(zip(chosen, map(dict, totals), strict=True))


def _explain(
    failure: RuleResult, whole: Table, dimensions: dict[Column, dict[str, int]], planner: Planner
) -> Steps[Explanation]:
    if not isinstance(failure.rule.check, CountingCheck) or not has_rows(failure):
        return Explanation(failure)
    check = failure.rule.check.row_by_row()
    table, rows = check.select(whole), planner.rows
    find = partial(failing_in_duckdb, check) if planner.source.is_duckdb else check.failing
    failing = Sql("({}) AS failing", (yield from find(table, Sql("*"))))
    subjects = joined(", ", map(table.stored, check.subjects))
    template = "SELECT {0}, count(*) FROM {1} GROUP BY {0} ORDER BY count(*) DESC, {0} LIMIT {2}"
    others = [column for column in dimensions if fold(column.name) not in (failure.rule.columns or ())]
    commonest, *spread = yield (
        Query(Sql(template, subjects, failing, Literal(_SHOWN))),
        *([Query(_histograms(others, failing))] if others else ()),
    )
    offenders = [
        Offender(values[0], count, _nearest(failure, table, values[0]))
        if len(values) == 1
        else Offender(tuple(values), count)
        for *values, count in commonest
    ]
    failed, clusters = failure.result["unexpected_count"], []
    for column, counts in zip(others, spread[0][0] if spread else (), strict=True):
        for value, count in sorted(dict(counts or ()).items(), key=lambda entry: -entry[1])[:2]:
            # A fair part of the failures, in a segment that fails at least twice as often as the table.
            if count >= max(0.25 * failed, min(failed, 3)) and count / dimensions[column][value] >= 2 * failed / rows:
                clusters.append(Cluster(column.name, value, count, dimensions[column][value]))
    clusters.sort(key=lambda each: -each.failures * each.failures / each.rows)
    # Several columns can name the same rows, as a day and its timestamp do. One or two failures show no pattern.
    distinct = list({(each.failures, each.rows): each for each in clusters}.values())
    return Explanation(failure, offenders, distinct[: 3 if failed > 2 else 1])


def _nearest(failure: RuleResult, table: Table, value: Any) -> Any:
    """The allowed value closest to an offending one."""
    check, kind = failure.rule.check, failure.rule.type
    if value is None:
        return None
    try:
        if kind == "expect_column_values_to_be_in_set":
            allowed = [member for member in getattr(check, "value_set", ()) if member is not None]
            if not isinstance(value, str):
                return min(table.column(check.subjects[0]).members(allowed), key=lambda member: abs(member - value))
            spellings = {str(member).casefold(): member for member in allowed}
            return next((spellings[near] for near in get_close_matches(value.strip().casefold(), spellings, 1)), None)
        if kind == "expect_column_values_to_be_between" and isinstance(check, Bounded):
            column = table.column(check.subjects[0])
            return next(bound for sign, bound in check.limits() if not holds(value, sign, column.coerce(bound)))
    except (TypeError, ValueError, StopIteration):  # values with no distance between them
        pass
    return None
