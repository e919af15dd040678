"""`reconcile`: a table's totals by group agree with another table's."""

from collections.abc import Iterator, Mapping

from karhutla_dq.formats.controls.comparison import OURS, THEIRS, Comparison
from karhutla_dq.formats.controls.config import ReconcileConfig
from karhutla_dq.formats.controls.control import Control, surroundings_of
from karhutla_dq.formats.controls.totals import Side, in_words, query_of
from karhutla_dq.names import TableName, fold
from karhutla_dq.rules.check import Judgement
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.surroundings import Combined
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.kinds import Kind

_EXACT_NUMBERS = {Kind.INTEGER, Kind.DECIMAL}


class Reconcile(Control, ReconcileConfig):
    @property
    def other_table(self) -> TableName:
        return TableName.parse(self.with_.table)

    @property
    def other_columns(self) -> tuple[str, ...]:
        return (*filter(None, [self.other.sum]), *self.other.by)

    @property
    def has_users_sql(self) -> bool:
        return bool(self.where or self.with_.where)

    @property
    def judges_batches(self) -> bool:
        return False

    def describe(self) -> str:
        how = "equals" if self.tolerance == "0" else f"is within {self.tolerance} of"
        return f"{in_words(self, self.by)} {how} that of {self.with_.table}: {in_words(self.other, self.other.by)}"

    def queries(self, table: TableName) -> tuple[str, ...]:
        return (*super().queries(table), query_of(self.other_table, self.other_columns, self.with_.where))

    def reads_elsewhere(self) -> Mapping[TableName, frozenset[str]]:
        return {self.other_table: frozenset(map(fold, self.other_columns))}

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        return self._comparison(table).judge(surroundings_of(table))

    def breaks(self, table: Table) -> Combined:
        return self._comparison(table).breaks()

    def unlike_keys(self, ours: Table, theirs: Table) -> Iterator[str]:
        """Names each pair of keys whose values cannot be compared as they are."""
        for own, other in zip(map(ours.column, self.by), map(theirs.column, self.other.by), strict=True):
            if own.kind is not other.kind and {own.kind, other.kind} != _EXACT_NUMBERS:
                pair = f"the key {own.name!r} holds {own.kind}, and {other.name!r} of {self.other_table} {other.kind}"
                yield f"{pair}. Load both with the same type"

    def _comparison(self, table: Table) -> Comparison:
        ours, other = self.own_side(table), self.other
        theirs = Side.of(surroundings_of(table), self.other_table, self.other_columns, other.where)
        for problem in self.unlike_keys(ours.table, theirs.table):
            raise RuleError(ErrorCode.WRONG_TYPE, problem)
        totals = ours.totals(OURS, self.sum, self.by), theirs.totals(THEIRS, other.sum, other.by)
        titles = self.sum or "rows", f"{self.other_table.table}.{other.sum or 'rows'}"
        return Comparison(*totals, self.by, titles, self.tolerance, needs_both_sides=True)
