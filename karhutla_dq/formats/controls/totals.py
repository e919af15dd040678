"""One side of a control: a table's rows, added up by group in exact decimals, where the table lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from karhutla_dq.formats.controls.config import Measured
from karhutla_dq.names import TableName, quote
from karhutla_dq.rules.surroundings import GivenRows, Part, Surroundings
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import CONDITION, TRUE, Name, Op, Sql, all_of, joined

TOTAL = Name("total")
ROWS = Sql("count(*)")

_FLOAT_PLACES = 9
_FLOAT_DIGITS = 15
_FEWEST_PLACES = 3


class Amount(NamedTuple):
    value: Sql
    scale: int
    """Its number of decimal places."""


def exact(column: Column) -> Amount:
    """The column's values as numbers that add up with no rounding."""
    if column.kind is Kind.INTEGER:
        return Amount(column.value, 0)
    if column.kind is Kind.DECIMAL:
        return Amount(column.value, int(column.type.rstrip(")").rpartition(",")[2]))
    if column.kind is not Kind.FLOAT:
        raise column.wrong_type("numbers")
    # A float counts as the decimal that it prints as. Digits past the 15th are left over from arithmetic, and are
    # rounded away unless they may be a large amount's cents.
    rounded = {
        places: Op.WIDEN_DECIMAL(Op.AS_PRINTED(column.value, _decimal(places)), _decimal(_FLOAT_PLACES))
        for places in range(_FLOAT_PLACES, _FEWEST_PLACES - 1, -1)
    }
    by_size = (
        Sql(f"WHEN abs({{}}) < {10 ** (_FLOAT_DIGITS - places)} THEN {{}}", column.value, value)
        for places, value in rounded.items()
    )
    value = Sql("(CASE {} ELSE {} END)", joined(" ", by_size), Op.AS_PRINTED(column.value, _decimal(_FLOAT_PLACES)))
    return Amount(Op.SHORT_DOUBLE_OR(column.value, value) if column.type == "DOUBLE" else value, _FLOAT_PLACES)


def _decimal(scale: int) -> Sql:
    return Sql(f"DECIMAL(38,{scale})")


def keys_of(table: Table, by: Sequence[str]) -> list[Column]:
    keys = [table.column(key) for key in by]
    for key in keys:
        if key.kind is Kind.OTHER:
            raise key.wrong_type("keys that are text, numbers, booleans or dates")
    return keys


def require_types(table: Table, measured: Measured, by: Sequence[str]) -> None:
    """Raises RuleError unless the table can be measured and grouped in this way."""
    keys_of(table, by)
    if measured.measured_column and measured.measure != "nulls":
        exact(table.column(measured.measured_column))


def key_labels(count: int) -> list[Name]:
    return [Name(f"key{index}") for index in range(count)]


class Totals(NamedTuple):
    """Rows with the columns of `key_labels`, and TOTAL."""

    part: Part | GivenRows
    scale: int


@dataclass(frozen=True)
class Side:
    """The rows of a table that a control's conditions choose."""

    name: TableName | None
    table: Table
    conditions: tuple[str, ...]

    @staticmethod
    def of(
        surroundings: Surroundings, name: TableName | None, columns: Sequence[str], *conditions: str | None
    ) -> "Side":
        given = tuple(filter(None, conditions))
        return Side(name, surroundings.table(name, columns, given), given)

    def grouped(self, name: str, keys: Sequence[Sql], figures: Sequence[Sql], among: Sql = TRUE) -> Part:
        """A row for each group that has rows: its keys, under `key_labels`, and then the figures."""
        rows = self.table.relation
        if self.conditions:
            # The line break ends a comment. `written_by_user` has each parsed alone, so none can close its brackets.
            rows = Op.SLICE(rows, all_of(*(Sql(f"({condition}\n)") for condition in self.conditions)))
        labelled = (Sql("{} AS {}", *pair) for pair in zip(keys, key_labels(len(keys)), strict=True))
        select = Op.SELECT(joined(", ", (*labelled, *figures)), rows, among)
        places = ", ".join(str(place + 1) for place in range(len(keys)))
        select = Sql(f"{{}} GROUP BY {places}" if keys else "{} HAVING count(*) > 0", select)
        return Part(name, self.name, select, tuple(f"{CONDITION}{condition}\n" for condition in self.conditions))

    def totals(self, name: str, summed: str | None, by: Sequence[str], among: Sql = TRUE) -> Totals:
        """Each group's sum of a column or, with none, its number of rows."""
        keys = keys_of(self.table, by)
        amount = exact(self.table.column(summed)) if summed else None
        figure = Sql("{} AS {}", Op.SUM(amount.value) if amount else ROWS, TOTAL)
        return Totals(self.grouped(name, [key.value for key in keys], [figure], among), amount.scale if amount else 0)


def query_of(table: TableName, columns: Sequence[str], where: str | None) -> str:
    """A SELECT that reads what a side does. The condition has no brackets, so one that closes any fails to parse."""
    select = f"SELECT {', '.join(map(quote, columns)) or 1} FROM {table.sql}"
    return f"{select} WHERE {where}\n" if where else select


def in_words(measured: Measured, by: Sequence[str] = ()) -> str:
    what = {"count": "the number of rows", "nulls": "the percentage of NULLs in {}"}.get(measured.measure)
    words = (what or f"the {measured.measure} of {{}}").format(measured.measured_column)
    return words + f" by {', '.join(by)}" * bool(by) + f" where {measured.where}" * bool(measured.where)
