"""`reconcile`: a table's totals by group agree with another table's."""

from collections.abc import Mapping

from karhutla_dq.formats.controls.comparison import OURS, THEIRS, Comparison
from karhutla_dq.formats.controls.config import ReconcileConfig
from karhutla_dq.formats.controls.control import Control, surroundings_of
from karhutla_dq.formats.controls.totals import Side, in_words, keys_of, query_of, require_types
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

    def require_types(self, own: Table | None, other: Table | None = None) -> None:
        super().require_types(own)
        if other:
            require_types(other, self.other, self.other.by)
        if own and other:
            for ours, theirs in zip(keys_of(own, self.by), keys_of(other, self.other.by), strict=True):
                if ours.kind is not theirs.kind and {ours.kind, theirs.kind} != _EXACT_NUMBERS:
                    unlike = f"the key {ours.name!r} holds {ours.kind}, but {theirs.name!r} of {self.other_table} holds"
                    raise RuleError(ErrorCode.WRONG_TYPE, f"{unlike} {theirs.kind}. Give both the same type")

    def _comparison(self, table: Table) -> Comparison:
        ours, other = self.own_side(table), self.other
        theirs = Side.of(surroundings_of(table), self.other_table, self.other_columns, other.where)
        self.require_types(ours.table, theirs.table)
        totals = ours.totals(OURS, self.sum, self.by), theirs.totals(THEIRS, other.sum, other.by)
        titles = self.sum or "rows", f"{self.other_table.table}.{other.sum or 'rows'}"
        return Comparison(*totals, self.by, titles, self.tolerance, needs_both_sides=True)
