"""A foreign key, as a row-level rule. It is declared in config/tables.yaml, and no suite file can name it."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator

from karhutla_dq.names import TableName, fold, quote
from karhutla_dq.rules.check import ColumnName, FullName
from karhutla_dq.rules.rows import RowCheck, Test
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Op, OtherTable, Sql, all_of, joined


class ForeignKey(RowCheck):
    """As in SQL, a key with a NULL in it is no orphan."""

    says = "({column_list}) is found in {table} ({to})"
    known_to_gx = False

    column_list: tuple[ColumnName, ...] = Field(min_length=1)
    table: FullName
    to: tuple[ColumnName, ...]

    @model_validator(mode="after")
    def _column_for_column(self) -> Self:
        if len(self.to) != len(self.column_list):
            raise ValueError("to must name one column for each of the key's")
        return self

    @property
    def subjects(self) -> tuple[str, ...]:
        return self.column_list

    @property
    def _keys(self) -> Sql:
        # Qualified, or a column that the parent lacks would be the child's own, and every row would match itself.
        columns = ", ".join(f'"karhutla parent".{quote(name)}' for name in self.to)
        return OtherTable(f'SELECT {columns} FROM {TableName.parse(self.table).sql} AS "karhutla parent"')

    def queries(self, table: TableName) -> tuple[str, ...]:
        return (self._keys.text,)

    def reads_elsewhere(self) -> Mapping[TableName, frozenset[str]]:
        return {TableName.parse(self.table): frozenset(map(fold, self.to))}

    def examined(self, table: Table) -> Sql:
        return all_of(*(table.column(name).present for name in self.column_list))

    def expected(self, table: Table) -> Test:
        key = joined(", ", map(table.stored, self.column_list))
        return Op.IN_OTHER_TABLE(key, self._keys)
