"""Several columns of each row."""

from itertools import combinations
from typing import Any, Literal

from pydantic import Field

from karhutla_dq.rules.check import ColumnName, Member, Number, ReadAs
from karhutla_dq.rules.rows import RowCheck, Test, Unique
from karhutla_dq.rules.table import Column, Table, comparable
from karhutla_dq.sql.kinds import Kind, scale_of
from karhutla_dq.sql.nodes import FALSE, TRUE, Op, Sql, all_of, any_of, cast, compare, joined, untrue

# Past this many pairs, each row's pair is looked up as one key instead of being tested against them in turn.
_FEW_PAIRS = 50


class RecordCheck(RowCheck):
    ignore_row_if: str

    def examined(self, table: Table) -> Sql:
        present = [table.column(name).present for name in self.subjects]
        if self.ignore_row_if.startswith(("both", "all")):
            return any_of(*present)
        return all_of(*present) if self.ignore_row_if.startswith(("either", "any")) else TRUE

    def expected(self, table: Table) -> Test:
        return self.accepts(*map(table.column, self.subjects))

    def accepts(self, *columns: Column) -> Test:
        raise NotImplementedError


class PairCheck(RecordCheck):
    column_A: ColumnName
    column_B: ColumnName
    ignore_row_if: Literal["both_values_are_missing", "either_value_is_missing", "neither"] = "both_values_are_missing"

    @property
    def subjects(self) -> tuple[str, ...]:
        return self.column_A, self.column_B


class ListCheck(RecordCheck):
    column_list: tuple[ColumnName, ...] = Field(min_length=1)
    ignore_row_if: Literal["all_values_are_missing", "any_value_is_missing", "never"] = "all_values_are_missing"

    @property
    def subjects(self) -> tuple[str, ...]:
        return self.column_list

    def shown(self, values: list[Any]) -> list[Any]:
        names = self.column_list
        return [dict(zip(names, value if len(names) > 1 else [value], strict=True)) for value in values]


def _equal(left: Column, right: Column) -> Sql:
    sides = comparable(left, right)
    return compare(sides[0].value, "=", sides[1].value) if sides else FALSE


def _same(left: Column, right: Column) -> Sql:
    return any_of(_equal(left, right), all_of(left.missing, right.missing))


class ExpectColumnPairValuesToBeEqual(PairCheck):
    """A NULL in an examined row fails it."""

    says = "{column_A} equals {column_B}"

    def accepts(self, *columns: Column) -> Test:
        return _equal(*columns)


class ExpectColumnPairValuesAToBeGreaterThanB(PairCheck):
    """A NULL in an examined row fails it."""

    says = "{column_A} is {relation} {column_B}"
    or_equal: bool = False

    @property
    def relation(self) -> str:
        return "at least" if self.or_equal else "greater than"

    def accepts(self, *columns: Column) -> Test:
        sides, sign = comparable(*columns), ">=" if self.or_equal else ">"
        if sides is None:
            raise columns[0].wrong_type(
                f"values of the same kind as {columns[1].name!r}, which holds {columns[1].kind}"
            )
        greater = compare(sides[0].value, sign, sides[1].value)
        if sides[0].kind is Kind.TEXT and sides[0].inferred:
            # Both columns may be numbers, each spoilt by a bad value. Text decides only where neither side is a number.
            first, second = (side.as_numbers(strict=False) for side in sides)
            return any_of(compare(first.value, sign, second.value), all_of(first.missing, second.missing, greater))
        return greater


class ExpectColumnPairValuesToBeInSet(PairCheck):
    says = "({column_A}, {column_B}) is one of {value_pairs_set}"
    value_pairs_set: tuple[tuple[Member, Member], ...]

    def accepts(self, *columns: Column) -> Test:
        def among(column: Column, values: list[Any]) -> Sql:
            return any_of(column.is_in(values), column.missing) if None in values else column.is_in(values)

        partners: dict[Any, list[Any]] = {}
        keys = []
        for first, second in self.value_pairs_set:
            if len(self.value_pairs_set) > _FEW_PAIRS and _spells(columns[0], first) and _spells(columns[1], second):
                keys.append(f"{len(str(first))}:{first}{second}")
            else:
                partners.setdefault(first, []).append(second)
        tests = [all_of(among(columns[0], [one]), among(columns[1], many)) for one, many in partners.items()]
        if keys:
            left, right = (column.text for column in columns)
            size = cast(Op.LENGTH(left), "VARCHAR")
            tests.append(
                Column.of("the pair", "VARCHAR", Sql("({} || ':' || {} || {})", size, left, right)).is_in(keys)
            )
        return any_of(*tests)


def _spells(column: Column, member: Any) -> bool:
    """Whether a value of the column equals `member` exactly when their texts are equal."""
    return (column.kind, type(member)) in ((Kind.TEXT, str), (Kind.INTEGER, int))


class ExpectCompoundColumnsToBeUnique(ListCheck):
    """NULLs are equal, and every copy of a repeated key is unexpected."""

    says = "({column_list}) is unique"

    @property
    def read_as(self) -> ReadAs:
        return "either"

    def accepts(self, *columns: Column) -> Test:
        return Unique(tuple(column.value for column in columns))

    def tolerates(self, mask: str) -> bool:
        return mask == "hash_hmac"


class ExpectMulticolumnSumToEqual(ListCheck):
    says = "the sum of {column_list} is {sum_total}"
    sum_total: Number

    def accepts(self, *columns: Column) -> Test:
        numbers = [column.as_numbers(strict=False) for column in columns]
        kinds = {column.kind for column in numbers}
        # The first term sets the width of the sum, so that small integer types do not overflow.
        wide = "DOUBLE" if Kind.FLOAT in kinds else "DECIMAL(38,0)" if Kind.DECIMAL in kinds else "HUGEINT"
        total = joined(" + ", [cast(Sql("0"), wide), *(column.value for column in numbers)])
        scale = max(scale_of(column.type) for column in numbers)
        return Column.of("the sum", wide.replace(",0)", f",{scale})"), Sql("({})", total)).is_in([self.sum_total])


class ExpectMulticolumnValuesToBeEqual(ListCheck):
    """NULL equals NULL."""

    says = "{column_list} are equal"

    def accepts(self, *columns: Column) -> Test:
        return all_of(*(_same(columns[0], column) for column in columns[1:]))


class ExpectSelectColumnValuesToBeUniqueWithinRecord(ListCheck):
    """Two NULLs clash."""

    says = "{column_list} all differ"

    def accepts(self, *columns: Column) -> Test:
        return untrue(any_of(*(_same(left, right) for left, right in combinations(columns, 2))))
