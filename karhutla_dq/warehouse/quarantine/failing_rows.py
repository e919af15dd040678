"""Which rows of a table break a rule, by the predicate that validation uses."""

from karhutla_dq.backends.duckdb import DuckDBSource
from karhutla_dq.backends.source import QueryError, uncollated
from karhutla_dq.engine.duplicates import by_grouping, failing_in_duckdb, with_appended
from karhutla_dq.engine.plan import Planner, rule_error
from karhutla_dq.engine.run import drive
from karhutla_dq.rules.failure import RuleError
from karhutla_dq.rules.metrics import Duplicates, Found
from karhutla_dq.rules.rows import Across, RowCheck, Unique
from karhutla_dq.rules.rule import Rule
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Literal, Sql
from karhutla_dq.warehouse.core.catalog.transaction import Transaction
from karhutla_dq.warehouse.core.catalog.versions import TableVersion

ROW = '"karhutla row"'


def numbered(relation: str) -> str:
    """The relation with a further column, ROW, that numbers its rows from 1."""
    return f"(SELECT *, row_number() OVER () AS {ROW} FROM {relation})"


class FailingRows:
    def __init__(self, transaction: Transaction, source: TableVersion, appended: str | None = None) -> None:
        """With `appended`, a table of the source's newest rows, it judges only those."""
        self._transaction = transaction
        self._whole = uncollated(source.table.sql, source.columns) if transaction.collated(source) else source.table.sql
        judged = appended or self._whole
        self._planner = Planner(DuckDBSource(transaction.cursor), Sql(judged), check_stop=transaction.check_interrupt)
        self._table = Table(Sql(numbered(judged)), source.columns)
        transaction.run("CREATE OR REPLACE TEMP TABLE failures (position BIGINT, rule VARCHAR, critical BOOLEAN)")

    def stands_apart(self, rule: Rule) -> bool:
        """True if the appended rows and the earlier ones have no effect on each other's verdicts under this rule."""
        assert isinstance(rule.check, RowCheck)
        try:
            table = rule.check.select(self._table)
            next(rule.check.test(table))
        except RuleError:
            return False
        except StopIteration as made:
            test = made.value
        else:
            return False  # It asks for a statistic of the table.
        if not isinstance(test, Unique):
            return not isinstance(test, Across)
        # The counts are equal unless a new row shares its key with an earlier one, and one of the two was alone.
        key, source, appended = Duplicates(test.key, rule.check.tested(table)), self._planner.source, table.relation
        try:
            gained = with_appended(source, Sql(self._whole), appended, key, Found(0, 0)).rows
            return gained == by_grouping(source, appended, key).rows
        except QueryError:
            return False

    def find(self, rule: Rule) -> None:
        """Notes the rows that break this rule. Raises RuleError if it cannot be run."""
        try:
            assert isinstance(rule.check, RowCheck)
            steps = failing_in_duckdb(rule.check, rule.check.select(self._table), Sql(ROW))
            select = drive({rule: steps}, self._planner.measure)[rule]
            if isinstance(select, RuleError):
                raise select
            template = "INSERT INTO temp.failures SELECT *, {}, {} FROM ({})"
            self._planner.fetch(Sql(template, Literal(rule.name), Literal(rule.critical), select))
        except QueryError as error:
            raise rule_error(error) from None

    def conclude(self) -> None:
        """Fills temp.verdicts: each failing row's position, the names of its rules, and whether it goes aside."""
        self._transaction.run(
            "CREATE OR REPLACE TEMP TABLE verdicts AS SELECT position, list_sort(list(rule)) AS names,"
            " bool_or(critical) AS aside FROM temp.failures GROUP BY position"
        )
