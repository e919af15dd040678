"""The table's columns and their types. Rows are read only to count the text that does not fit a type."""

from itertools import zip_longest
from typing import Any

from karhutla_dq.names import fold
from karhutla_dq.rules.check import Bounded, Check, ColumnCheck, ColumnName, Judgement, Number, ReadAs
from karhutla_dq.rules.metrics import Rejections, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.rows import CountingCheck, RowCheck, Test, ValueCheck
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.rules.text_tests import TextTest
from karhutla_dq.rules.type_names import goes_by, same_zone, spellable, zone_in
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import TRUE, Name


def _zone_of(table: Table, column: Column) -> str:
    return table.zones().get(fold(column.name), "UTC")


def _has_type(table: Table, column: Column, names: tuple[str, ...] | None) -> bool:
    forms = [column]
    if column.kind is Kind.DECIMAL and (column.inferred or table.loaded):  # pandas reads such text as floats
        forms.append(Column.of(column.name, "DOUBLE", column.value, column.inferred))
    return names is None or any(
        goes_by(form, name) and ((zone := zone_in(name)) is None or same_zone(zone, _zone_of(table, column)))
        for form in forms
        for name in names
    )


class _ValuesFit(ValueCheck):
    """The rows that a type rule counts: text that spells no value of the types."""

    names: tuple[str, ...] | None

    def expected(self, table: Table) -> Test:
        column = table.column(self.column)
        if _has_type(table, column, self.names):
            return TRUE
        return Rejections(column.text, TextTest("type", self.names or ()))


class TypeCheck(CountingCheck, ColumnCheck):
    """Judges the column's [real type](suites.md#types). On text, it counts the values that do not fit."""

    @property
    def names(self) -> tuple[str, ...] | None:
        raise NotImplementedError

    @property
    def read_as(self) -> ReadAs:
        text = Column.of(self.column, "VARCHAR", Name(self.column))
        if self.names is None or any(goes_by(text, name) for name in self.names):
            return "either"
        return "text" if any(map(zone_in, self.names)) else "value"  # parsing would lose the offsets

    def row_by_row(self) -> RowCheck:
        shared = {name: getattr(self, name) for name in (*CountingCheck.model_fields, "column")}
        return _ValuesFit.model_construct(names=self.names, **shared)

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column = table.column(self.column)
        right, observed = _has_type(table, column, self.names), {"observed_value": column.type}
        if column.kind is Kind.INSTANT and any(map(zone_in, self.names or ())):
            observed = {"observed_value": f"{column.type} in {_zone_of(table, column)}"}
        if not (self.from_meta if right else column.kind is Kind.TEXT and spellable(self.names)):
            return Judgement(right, observed)
        counted = yield from self.row_by_row().judge(table, detail)
        # A rule that allows no bad value is about the type itself, and digits that are stored as text are still text.
        if counted.success and self.allows_none and not (right or (column.inferred and self.read_as == "text")):
            return Judgement(False, observed)
        return Judgement(counted.success, observed | counted.result)


class ExpectColumnValuesToBeOfType(TypeCheck):
    says = "{column} is of type {type_}"
    type_: str

    @property
    def names(self) -> tuple[str, ...]:
        return (self.type_,)


class ExpectColumnTypeToBe(ExpectColumnValuesToBeOfType):
    pass


class ExpectColumnValuesToBeInTypeList(TypeCheck):
    says = "the type of {column} is one of {type_list}"
    type_list: tuple[str, ...] | None = None

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.type_list


class ExpectColumnToExist(ColumnCheck):
    """The case of the name counts. `column_index` starts at 0."""

    says = "the column {column} exists"
    column_index: int | None = None

    @property
    def read_as(self) -> ReadAs:
        return "either"

    def reads(self) -> frozenset[str]:
        return frozenset()

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        found, index = table.names.find(self.column), self.column_index
        if found is None or (found.name != self.column and not table.names.nameless(self.column)):
            return Judgement(False, {})
        return Judgement(index is None or found.name in list(table.types)[index:][:1], {})


class ExpectTableColumnCountToBeBetween(Bounded):
    says = "the number of columns is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        return self.within(len(table.types))


class ExpectTableColumnCountToEqual(Check):
    says = "the number of columns is {value}"
    value: Number

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        return Judgement(len(table.types) == self.value, {"observed_value": len(table.types)})


class ExpectTableColumnsToMatchOrderedList(Check):
    says = "the columns are {column_list}, in that order"
    column_list: tuple[ColumnName, ...] | None

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        names = _names_as_in(table, self.column_list)
        pairs = enumerate(zip_longest(names if self.column_list is None else self.column_list, names))
        wrong = [{"Expected Column Position": i, "Expected": a, "Found": b} for i, (a, b) in pairs if a != b]
        return _compared(not wrong, names, wrong)


class ExpectTableColumnsToMatchSet(Check):
    """With `exact_match` false, other columns are allowed too."""

    says = "the columns are {column_set}"
    column_set: tuple[ColumnName, ...] | None
    exact_match: bool | None = True

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        names, wanted = set(_names_as_in(table, self.column_set)), set(self.column_set or ())
        sides = {"unexpected": sorted(names - wanted), "missing": sorted(wanted - names)}
        success = names == wanted if self.exact_match else wanted <= names
        return _compared(success, sorted(names), {side: found for side, found in sides.items() if found})


def _names_as_in(table: Table, listed: tuple[str, ...] | None) -> list[str]:
    """The table's columns. A nameless one goes by pandas' name for it, if the rule lists that."""
    unnamed = {table.names.nameless(name): name for name in listed or ()}
    return [unnamed.get(name, name) for name in table.types]


def _compared(success: bool, names: list[str], mismatched: Any) -> Judgement:
    return Judgement(
        success, {"observed_value": names} | ({"details": {"mismatched": mismatched}} if mismatched else {})
    )
