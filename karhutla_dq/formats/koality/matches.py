"""The check that joins two tables."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator

from karhutla_dq.formats.koality.check import EmptySelection, KoalityCheck
from karhutla_dq.formats.koality.columns import name_parts
from karhutla_dq.formats.koality.filters import Filter, Selection
from karhutla_dq.names import TableName, fold
from karhutla_dq.rules.check import ColumnName
from karhutla_dq.rules.metrics import Query, Steps
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Op, Sql, all_of, joined, table_named


class MatchRateCheck(KoalityCheck):
    """`check_column` only names the metric. A null key has no partner."""

    says = "the share of rows whose {keys_left} is in {right_table} is {bounds}"
    metric = "matchrate"
    rounded = True
    takes_rows = True
    table: ColumnName = Field(alias="left_table")
    right_table: ColumnName
    join_columns: tuple[ColumnName, ...] | None = None
    join_columns_left: tuple[ColumnName, ...] | None = None
    join_columns_right: tuple[ColumnName, ...] | None = None
    filters_left: dict[str, Filter] | None = None
    filters_right: dict[str, Filter] | None = None

    @model_validator(mode="after")
    def _keys_pair_up(self) -> Self:
        if not self.keys_left or len(self.keys_left) != len(self.keys_right):
            raise ValueError("it needs join_columns, or equally long join_columns_left and join_columns_right")
        return self

    @property
    def keys_left(self) -> tuple[str, ...]:
        return self.join_columns_left or self.join_columns or ()

    @property
    def keys_right(self) -> tuple[str, ...]:
        return self.join_columns_right or self.join_columns or ()

    @property
    def selection(self) -> Selection:
        return Selection(self.table, self.filters | (self.filters_left or {}), self.today, self.timezone)

    @property
    def right(self) -> Selection:
        return Selection(self.right_table, self.filters | (self.filters_right or {}), self.today, self.timezone)

    @property
    def selections(self) -> tuple[Selection, ...]:
        return self.selection, self.right

    @property
    def subjects(self) -> tuple[str, ...]:
        return self.selection.stored(*self.keys_left)

    @property
    def _right_relation(self) -> Sql:
        return table_named(name_parts(self.right_table))

    def queries(self, table: TableName) -> tuple[str, ...]:
        return (self._reads_right,)

    @property
    def _reads_right(self) -> str:
        return Sql("SELECT * FROM {}", self._right_relation).text

    def reads_elsewhere(self) -> Mapping[TableName, frozenset[str]]:
        columns = frozenset(map(fold, (*self.right.stored(*self.keys_right), *self.right.columns)))
        return {TableName.qualify(*name_parts(self.right_table)[-3:]): columns}

    def variant(self) -> str:
        own = sorted(str(each) for each in (self.filters_right or {}).values())
        return " ".join([super().variant(), name_parts(self.right_table)[-1], *self.keys_left, *own])

    def measure(self, table: Table) -> Steps[float]:
        reads = (self._reads_right,)
        rows, described = yield from self.over_rows(table, Query(Op.DESCRIBE(self._right_relation), reads))
        other = Table(self._right_relation, {name: type_name for name, type_name, *_ in described})
        other = other.narrowed(self.right.condition(other))
        left, right = _keys(self.selection, table, self.keys_left), _keys(self.right, other, self.keys_right)
        same = all_of(*(Sql(f"l.k{index} = r.k{index}") for index in range(len(self.keys_left))))
        join = Op.COUNT_MATCHED(left, right, same)
        (((matched,),),) = yield (Query(join, reads),)
        if not matched and not (yield (Query(Op.ANY_ROW(right), reads),))[0]:
            raise EmptySelection("right")
        return float(matched / rows)


def _keys(side: Selection, table: Table, names: tuple[str, ...]) -> Sql:
    keys = (Sql(f"{{}} AS k{index}", side.column(table, name).value) for index, name in enumerate(names))
    return Op.SELECT(joined(", ", keys), table.relation, table.selected)
