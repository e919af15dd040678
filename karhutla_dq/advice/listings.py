"""What lies behind a failed rule that does not judge single rows: breaks, the rows of custom SQL, rules and days."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from karhutla_dq.backends.source import Dataset, QueryError, Source, query_errors
from karhutla_dq.engine.run import table_of
from karhutla_dq.formats.controls.control import Control
from karhutla_dq.formats.dbt.checks import DbtCheck
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Query
from karhutla_dq.rules.quarantine import RATE, QuarantineRate, daily_counts, dated_rows
from karhutla_dq.rules.results import RuleResult
from karhutla_dq.rules.surroundings import Combined
from karhutla_dq.rules.table import Table
from karhutla_dq.rules.types.queries import CustomSqlCheck, UnexpectedRowsExpectation, over_batch
from karhutla_dq.sql.nodes import Literal, Op, Sql


@dataclass(frozen=True)
class Listing:
    """Rows that tell why a rule failed, the most telling first."""

    title: str
    dataset: Dataset
    query: Query | Combined

    @contextmanager
    def rows(self, most: int | None = None) -> Iterator[pa.RecordBatchReader]:
        """Raises RuleError if they cannot be read."""
        try:
            with self._placed() as (source, select), query_errors():
                yield source.stream(source.spell(select if most is None else Op.LIMIT(select, Literal(most))))
        except QueryError as error:
            raise RuleError(ErrorCode.QUERY_FAILED, error.cause[:500]) from None

    @contextmanager
    def _placed(self) -> Iterator[tuple[Source, Sql]]:
        surroundings = table_of(self.dataset).surroundings
        if isinstance(self.query, Combined):
            assert surroundings
            with surroundings.gathered(self.query) as placed:
                yield placed
        else:
            for statement in self.query.written_by_user:
                self.dataset.source.admit(statement)
            yield self.dataset.source, self.query.select


def listings_of(dataset: Dataset, result: RuleResult) -> list[Listing]:
    """Empty for a rule that passed or could not be evaluated. Raises RuleError if they may not be shown."""
    if result.success or result.error:
        return []
    check, table = result.rule.check, table_of(dataset)
    queries: dict[str, Query | Combined | None] = {}
    if isinstance(check, Control):
        queries = {"Breaks": check.breaks(table)}
    elif isinstance(check, CustomSqlCheck):
        queries = {"Rows": _of_custom_sql(check, table)}
    elif isinstance(check, DbtCheck):
        queries = {"Rows": check.failing_rows(table)}
    elif isinstance(check, QuarantineRate):
        queries = dict(_of_quarantine(check, table))
    if queries and table.surroundings:
        table.surroundings.require_plain_sight(check)
    return [Listing(title, dataset, query) for title, query in queries.items() if query]


def _of_custom_sql(check: CustomSqlCheck, table: Table) -> Query:
    template = "SELECT * FROM {} AS found"
    if not isinstance(check, UnexpectedRowsExpectation):
        template = (
            "SELECT 'base_query' AS only_in, base.* FROM ({0} EXCEPT ALL {1}) AS base"
            " UNION ALL SELECT 'comparison_query', other.* FROM ({1} EXCEPT ALL {0}) AS other"
        )
    return over_batch(table.relation, partial(Sql, template), *check.statements())


def _of_quarantine(check: QuarantineRate, table: Table) -> dict[str, Query]:
    rows = dated_rows(check.tables[0], table.column(check.partition) if check.partition else None, check.timezone)
    by_rule = (
        "SELECT rule, count(*) AS quarantined FROM (SELECT unnest(failed_rules) AS rule FROM ({}) WHERE set_aside)"
        " GROUP BY rule ORDER BY quarantined DESC, rule"
    )
    by_day = (
        "SELECT event_date AS day, quarantine_count AS quarantined, quarantine_count + valid_count AS of_rows,"
        f" round(100 * {RATE}, 2) AS percent FROM ({{}}) WHERE quarantine_count > 0 ORDER BY percent DESC, day DESC"
    )
    return {"Rules": Query(Sql(by_rule, rows)), "Days": Query(Sql(by_day, daily_counts(rows)))}
