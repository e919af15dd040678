"""Each value of one column."""

import math
from typing import Any, Literal

from karhutla_dq.rules.check import Bounded, Member, Number, ReadAs, holds
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Steps
from karhutla_dq.rules.rows import Across, Test, Unique, ValueCheck
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.rules.types.statistics import mean_and_deviation, quantiles
from karhutla_dq.sql import nodes as sql
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import TRUE, Op, Sql, Statistic, all_of, cast, compare, untrue


class NullCheck(ValueCheck):
    counts_missing = False

    @property
    def read_as(self) -> ReadAs:
        return "either"

    def examined(self, table: Table) -> Sql:
        return TRUE

    def tolerates(self, mask: str) -> bool:
        return mask != "null"


class ExpectColumnValuesToBeNull(NullCheck):
    says = "{column} is null"

    def accepts(self, column: Column) -> Test:
        return column.missing


class ExpectColumnValuesToNotBeNull(NullCheck):
    says = "{column} is not null"

    def accepts(self, column: Column) -> Test:
        return column.present


class RangeCheck(Bounded, ValueCheck):
    def in_range(self, column: Column) -> Sql:
        limits = list(self.limits())
        if not limits:
            raise RuleError(ErrorCode.BAD_ARGUMENT, "min_value and max_value cannot both be absent")
        return all_of(*(column.compared(sign, bound) for sign, bound in limits))


class ExpectColumnValuesToBeBetween(RangeCheck):
    says = "{column} is {bounds}"

    def accepts(self, column: Column) -> Test:
        test = self.in_range(column)
        bounds = [column.as_type_of(bound).bound(bound) for _, bound in self.limits()]
        if holds(bounds[0], ">", bounds[-1]):
            raise RuleError(ErrorCode.BAD_ARGUMENT, "min_value is greater than max_value")
        return test


class ExpectColumnValuesToBeInSet(ValueCheck):
    says = "{column} is one of {value_set}"
    value_set: tuple[Member, ...] | None

    def accepts(self, column: Column) -> Test:
        return TRUE if self.value_set is None else column.is_in(self.value_set)


class ExpectColumnValuesToNotBeInSet(ValueCheck):
    says = "{column} is none of {value_set}"
    value_set: tuple[Member, ...] | None

    def accepts(self, column: Column) -> Test:
        return untrue(column.is_in(self.value_set or ()))


class ExpectColumnValuesToBeUnique(ValueCheck):
    """Every copy of a repeated value is unexpected."""

    says = "{column} is unique"

    @property
    def read_as(self) -> ReadAs:
        return "either"

    def accepts(self, column: Column) -> Test:
        return Unique((column.value,))

    def tolerates(self, mask: str) -> bool:
        return mask == "hash_hmac"


class OrderCheck(ValueCheck):
    """Compares each value with the one stored before it, passing over NULLs."""

    strictly: bool = False

    def follows(self, column: Column, sign: str) -> Test:
        # Whether such a column is in order as text or as numbers cannot be told, so it must be in order as both.
        forms = [column, column.as_numbers(strict=False)] if column.kind is Kind.TEXT and column.inferred else [column]
        against = sign if not self.strictly else f"{sign}="
        return Across(all_of(*(untrue(compare(form.value, against, Op.PREVIOUS(form.value))) for form in forms)))


class ExpectColumnValuesToBeIncreasing(OrderCheck):
    says = "{column} is increasing"

    def accepts(self, column: Column) -> Test:
        return self.follows(column, "<")


class ExpectColumnValuesToBeDecreasing(OrderCheck):
    says = "{column} is decreasing"

    def accepts(self, column: Column) -> Test:
        return self.follows(column, ">")


def _spread(table: Table, column: Column) -> Steps[tuple[Any, Any]]:
    mean, deviation = yield from mean_and_deviation(table, column)
    if deviation != deviation:  # in SQL, every number is below NaN
        raise RuleError(ErrorCode.WRONG_TYPE, f"column {column.name!r} holds an infinite value, so it has no deviation")
    return mean, deviation


class ExpectColumnValueZScoresToBeLessThan(ValueCheck):
    """A column with no spread passes."""

    says = "{column} has a z-score below {threshold}"
    threshold: Number
    double_sided: bool

    def test(self, table: Table) -> Steps[Test]:
        column = table.column(self.column).as_numbers()
        mean, deviation = yield from _spread(table, column)
        if not deviation:
            return TRUE
        score = Op.Z_SCORE(column.value, Statistic(mean), Statistic(deviation))
        if self.double_sided:
            return compare(Sql("abs({})", score), "<", sql.Literal(float(abs(self.threshold))))
        return compare(score, "<", sql.Literal(float(self.threshold)))


class ExpectColumnValuesToNotBeOutliers(ValueCheck):
    """`iqr`: within `multiplier` interquartile ranges of the quartiles. `std`: strictly within that many deviations."""

    says = "{column} is no outlier ({method}, {multiplier})"
    method: Literal["iqr", "std"] = "iqr"
    multiplier: Number = 1.5

    def test(self, table: Table) -> Steps[Test]:
        column = table.column(self.column).as_numbers()
        value = cast(column.value, "DOUBLE")
        if self.multiplier < 0:
            raise RuleError(ErrorCode.BAD_ARGUMENT, "multiplier cannot be negative")
        if self.method == "iqr":
            low, high = yield from quantiles(table, column, (0.25, 0.75), "linear")
            if low is None:
                return TRUE
            if not math.isfinite(reach := self.multiplier * (high - low)):
                raise column.wrong_type("finite quartiles")
            return Sql("({} BETWEEN {} AND {})", value, Statistic(low - reach), Statistic(high + reach))
        mean, deviation = yield from _spread(table, column)
        if not deviation:
            return TRUE
        distance = Sql("abs({} - {})", value, Statistic(mean))
        return compare(distance, "<" if self.multiplier else "=", Statistic(self.multiplier * deviation))
