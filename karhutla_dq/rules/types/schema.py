"""The table's columns and their types. No row is read."""

import re
from itertools import zip_longest
from typing import Any

from karhutla_dq.rules.check import Bounded, Check, ColumnCheck, ColumnName, Judgement, Number, ReadAs, Share
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import MOMENTS, Column, Table
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Name

# The usual names from SQL, pandas, Python and Spark: for every type of a kind, then for one width.
_KIND_NAMES = {
    Kind.INTEGER: "int number",
    Kind.FLOAT: "float floattype number",
    Kind.DECIMAL: "decimal numeric number decimaltype",
    Kind.BOOLEAN: "bool boolean booleantype bit",
    Kind.TEXT: "str string stringtype text varchar nvarchar char character charactervarying unicode object o",
    Kind.DATE: "date datetype date32",
    Kind.TIMESTAMP: "timestamp datetime datetime2 datetime64 timestamptype timestampntztype timestampwithouttimezone",
    Kind.INSTANT: "timestamp timestamptz timestampwithtimezone datetime datetime64 timestamptype datetimetzdtype"
    " datetimetzdtypetype",
    Kind.TIME: "time",
    Kind.OTHER: "",
}
_TYPE_NAMES = {
    "TINYINT": "int8 bytetype byteint",
    "SMALLINT": "int16 int2 shorttype",
    "INTEGER": "int32 int4 integertype",
    "BIGINT": "int64 long longtype biginteger",
    "UTINYINT": "uint8",
    "USMALLINT": "uint16",
    "UINTEGER": "uint32",
    "UBIGINT": "uint64",
    "FLOAT": "float32 float4 real",
    "DOUBLE": "float64 float8 doubleprecision doubletype",
    "ENUM": "category categorical categoricaldtype categoricaldtypetype",
    "BLOB": "bytes bytea binary varbinary binarytype",
    "INTERVAL": "timedelta timedelta64",
    "LIST": "list array arraytype",
    "STRUCT": "dict structtype",
    "MAP": "dict maptype",
}
_WIDTHS = {Kind.INTEGER: ("TINYINT", "SMALLINT", "INTEGER", "BIGINT"), Kind.FLOAT: ("FLOAT", "DOUBLE")}


def _plain(name: str) -> str:
    return re.sub(r"[ _]", "", name).lower()


def _goes_by(column: Column, name: str) -> bool:
    base = "LIST" if column.type.endswith("]") else column.type.partition("(")[0]
    # A file of text gives its numbers no width.
    types = _WIDTHS.get(column.kind, (base,)) if column.inferred else (base,)
    names = [column.type, *types, *_KIND_NAMES[column.kind].split()]
    names += [other for each in types for other in _TYPE_NAMES.get(each, "").split()]
    unsized = name if column.kind is Kind.DECIMAL else re.sub(r"[(\[][\w, /]+[)\]]$", "", name)
    if column.inferred and column.kind in MOMENTS:  # to pandas, the dates in a file of text are text
        names += _KIND_NAMES[Kind.TEXT].split()
    return _plain(re.sub(r"(?i)^numeric\(", "decimal(", unsized)) in map(_plain, names)


class TypeCheck(ColumnCheck):
    """Judges the column's real type, under its usual names from SQL, pandas, Python and Spark."""

    mostly: Share = 1

    @property
    def names(self) -> tuple[str, ...] | None:
        raise NotImplementedError

    @property
    def read_as(self) -> ReadAs:
        return "either" if self._allows(Column.of(self.column, "VARCHAR", Name(self.column))) else "value"

    def _allows(self, column: Column) -> bool:
        return self.names is None or any(_goes_by(column, name) for name in self.names)

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        column = table.column(self.column)
        return Judgement(self._allows(column), {"observed_value": column.type})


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
        names, index = list(table.types), self.column_index
        return Judgement(self.column in (names if index is None else names[index:][:1]), {})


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
        names = list(table.types)
        pairs = enumerate(zip_longest(names if self.column_list is None else self.column_list, names))
        wrong = [{"Expected Column Position": i, "Expected": a, "Found": b} for i, (a, b) in pairs if a != b]
        return _compared(not wrong, names, wrong)


class ExpectTableColumnsToMatchSet(Check):
    """With `exact_match` false, other columns are allowed too."""

    says = "the columns are {column_set}"
    column_set: tuple[ColumnName, ...] | None
    exact_match: bool | None = True

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        names, wanted = set(table.types), set(self.column_set or ())
        sides = {"unexpected": sorted(names - wanted), "missing": sorted(wanted - names)}
        success = names == wanted if self.exact_match else wanted <= names
        return _compared(success, sorted(names), {side: found for side, found in sides.items() if found})


def _compared(success: bool, names: list[str], mismatched: Any) -> Judgement:
    return Judgement(
        success, {"observed_value": names} | ({"details": {"mismatched": mismatched}} if mismatched else {})
    )
