"""One statistic of a column, within bounds."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal, Self

from pydantic import model_validator

from karhutla_dq.rules.check import Bound, Bounded, ColumnCheck, Judgement, Share, holds
from karhutla_dq.rules.metrics import Aggregate, Count, Duplicates, Query, Ranked, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import MOMENTS, Column, Table
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Op, Sql, all_of, cast, when
from karhutla_dq.strict import Strict

# A sum of doubles depends on the order of its terms in the last bits. Up to this many rows, a statistic that
# those bits could decide is taken again in NumPy's order, which is GX's.
EXACT_ROWS = 100_000

Interpolation = Literal["nearest", "linear", "lower", "higher", "midpoint"]


def count_present(table: Table, column: Column) -> Count:
    return Count(all_of(table.selected, column.present))


def as_numpy_does(table: Table, column: Column) -> Steps[dict[str, float] | None]:
    """Sum, mean and deviation to the last bit, or None for a large table."""
    (rows,) = yield (Count(table.selected),)
    if rows > EXACT_ROWS:
        return None
    import numpy as np

    select = Op.SELECT(cast(column.value, "DOUBLE"), table.relation, table.selected)
    (found,) = yield (Query(select),)
    values = np.array([value for (value,) in found], dtype=float)
    count = int(np.count_nonzero(values == values))
    mean = float(np.nansum(values)) / max(count, 1)
    squares = float(np.nansum((mean - values) ** 2))
    return {"sum": float(np.nansum(values)), "mean": mean, "stdev": math.sqrt(squares / max(count - 1, 1))}


def mean_and_deviation(table: Table, column: Column) -> Steps[tuple[Any, Any]]:
    """The sample's deviation, which is None under two values and NaN beside an infinity."""
    ((count, mean, variance),) = yield (Aggregate("moments", when(table.selected, column.value)),)
    if count < 2:
        return mean, None
    if not math.isfinite(mean) or not math.isfinite(variance):
        return mean, math.nan
    # In a short column a value can stand exactly on a fence, as 1 and 3 do in 1, 2, 3.
    if variance and count <= 1000 and (exact := (yield from as_numpy_does(table, column))):
        return exact["mean"], exact["stdev"]
    return mean, math.sqrt(variance * count / (count - 1))


def quantiles(table: Table, column: Column, shares: Sequence[float], method: str) -> Steps[list[Any]]:
    """As pandas takes them: from the sorted values on either side of position share * (count - 1)."""
    (count,) = yield (count_present(table, column),)
    if not count or not shares:
        return [None] * len(shares)
    places = [share * (count - 1) for share in shares]
    positions = tuple(sorted({end(place) for place in places for end in (math.floor, math.ceil)}))
    (ranked,) = yield (Ranked(when(table.selected, column.value), positions, count),)
    at = dict(zip(positions, ranked, strict=True))
    picks: dict[str, Any] = {"nearest": round, "lower": math.floor, "higher": math.ceil}
    if method in picks:
        return [at[picks[method](place)] for place in places]
    return [_interpolate(at[math.floor(place)], at[math.ceil(place)], place % 1, method) for place in places]


def _interpolate(low: Any, high: Any, share: float, method: str) -> Any:
    """Each method rounds as NumPy's does."""
    if method == "median" and isinstance(low, int | float | Decimal):
        return (low + high) / 2
    if isinstance(low, int | Decimal):
        low, high = float(low), float(high)
    if low == high:
        return low
    share = share if method == "linear" else 0.5
    return low + (high - low) * share if share < 0.5 else high - (high - low) * (1 - share)


class StatisticCheck(Bounded, ColumnCheck):
    def orderable(self, table: Table) -> Column:
        column = table.column(self.column)
        return column.as_type_of(next((bound for _, bound in self.limits()), None), strict=True)

    def within_exactly(self, table: Table, column: Column, statistic: str, observed: Any) -> Steps[Judgement]:
        close = isinstance(observed, float) and any(
            isinstance(bound, int | float) and math.isclose(observed, bound, rel_tol=1e-9, abs_tol=1e-9)
            for _, bound in self.limits()
        )
        if close and math.isfinite(observed) and (exact := (yield from as_numpy_does(table, column))):
            observed = exact[statistic]
        return self.within(observed, column.bound) if isinstance(observed, Decimal) else self.within(observed)


class ExtremeCheck(StatisticCheck):
    def extreme(self, table: Table, function: Literal["min", "max"]) -> Steps[Judgement]:
        column = self.orderable(table)
        (observed,) = yield (Aggregate(function, when(table.selected, column.value)),)
        if column.kind is Kind.TEXT and observed is not None and any(self.limits()):
            raise column.wrong_type("numbers or dates")
        outcome = self.within(observed, column.bound)
        if not column.type.endswith("_NS") or observed is None:
            return outcome
        # Python's datetime drops the nanoseconds, so the database compares. A maximum is under a bound if all are.
        tests = [Count(all_of(table.selected, column.compared(sign, bound))) for sign, bound in self.limits()]
        present, *met = yield count_present(table, column), *tests
        needed = [present if ("<" in sign) == (function == "max") else 1 for sign, _ in self.limits()]
        return outcome._replace(success=all(count >= least for count, least in zip(met, needed, strict=True)))


class ExpectColumnMinToBeBetween(ExtremeCheck):
    says = "the minimum of {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        return self.extreme(table, "min")


class ExpectColumnMaxToBeBetween(ExtremeCheck):
    says = "the maximum of {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        return self.extreme(table, "max")


class ExpectColumnSumToBeBetween(StatisticCheck):
    """The sum of no values is 0."""

    says = "the sum of {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column = table.column(self.column).as_numbers()
        (total,) = yield (Aggregate("sum", when(table.selected, column.value)),)
        return (yield from self.within_exactly(table, column, "sum", total or 0))


class ExpectColumnMeanToBeBetween(StatisticCheck):
    says = "the mean of {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column = self.orderable(table)
        if column.kind in MOMENTS:
            return self.within((yield from _mean_moment(table, column)), column.bound)
        column = column.as_numbers()
        total, count = yield Aggregate("sum", when(table.selected, column.value)), count_present(table, column)
        mean = total / count if count else None
        # A mean such as a third has no last digit, and a suite can only give it as a float.
        if isinstance(mean, Decimal) and Fraction(mean) * count != total:
            mean = float(mean)
        return (yield from self.within_exactly(table, column, "mean", mean))


def _mean_moment(table: Table, column: Column) -> Steps[datetime | None]:
    since = Column.of(column.name, "BIGINT", Sql("epoch_us({})", column.value))
    counts = count_present(table, column), count_present(table, since)
    total, count, finite = yield Aggregate("sum", when(table.selected, since.value)), *counts
    if not count or finite < count:
        return None
    return datetime(1970, 1, 1, tzinfo=UTC if column.kind is Kind.INSTANT else None) + timedelta(0, 0, total // count)


class ExpectColumnStdevToBeBetween(StatisticCheck):
    """The sample's deviation. It does not exist under two values, and the rule then fails."""

    says = "the standard deviation of {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column = table.column(self.column).as_numbers()
        _, deviation = yield from mean_and_deviation(table, column)
        return (yield from self.within_exactly(table, column, "stdev", deviation))


class ExpectColumnMedianToBeBetween(StatisticCheck):
    says = "the median of {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column = self.orderable(table)
        column = column if column.kind in MOMENTS else column.as_numbers()
        (median,) = yield from quantiles(table, column, [0.5], "median")
        return self.within(median, lambda bound: _as_type_of(median, column.bound(bound)))


class QuantileRanges(Strict):
    quantiles: tuple[Share, ...]
    value_ranges: tuple[tuple[Bound | None, Bound | None], ...]

    @model_validator(mode="after")
    def _one_range_each(self) -> Self:
        if len(self.quantiles) != len(self.value_ranges):
            raise ValueError("quantiles and value_ranges must be equally long")
        return self


class ExpectColumnQuantileValuesToBeBetween(ColumnCheck):
    """Takes the nearest stored value, unless `allow_relative_error` names another of pandas' methods."""

    says = "the quantiles of {column} are within their ranges"
    quantile_ranges: QuantileRanges
    allow_relative_error: Interpolation | bool | Share = False

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column, ranges = table.column(self.column), self.quantile_ranges
        column = column if column.kind in MOMENTS else column.as_numbers()
        method = self.allow_relative_error if isinstance(self.allow_relative_error, str) else "nearest"
        values = yield from quantiles(table, column, ranges.quantiles, method)
        passes = [
            value is not None
            and all(
                bound is None or holds(value, sign, _as_type_of(value, column.bound(bound)))
                for sign, bound in zip((">=", "<="), bounds, strict=True)
            )
            for value, bounds in zip(values, ranges.value_ranges, strict=True)
        ]
        observed = {"quantiles": list(ranges.quantiles), "values": values}
        return Judgement(all(passes), {"observed_value": observed, "details": {"success_details": passes}})


def _as_type_of(observed: Any, bound: Any) -> Any:
    return float(bound) if isinstance(observed, float) else bound


class DistinctCountCheck(StatisticCheck):
    def distinct(self, table: Table) -> Steps[tuple[int, int]]:
        column = table.column(self.column)
        present = count_present(table, column)
        count, repeated = yield present, Duplicates((column.value,), present.where)
        return count - repeated.rows + repeated.distinct, count


class ExpectColumnUniqueValueCountToBeBetween(DistinctCountCheck):
    says = "the number of distinct values of {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        distinct, _ = yield from self.distinct(table)
        return self.within(distinct)


class ExpectColumnProportionOfUniqueValuesToBeBetween(DistinctCountCheck):
    says = "the share of distinct values in {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        distinct, count = yield from self.distinct(table)
        return self.within(distinct / count if count else 0)


class ExpectColumnProportionOfNonNullValuesToBeBetween(StatisticCheck):
    says = "the share of rows with a {column} is {bounds}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        count, rows = yield count_present(table, table.column(self.column)), Count(table.selected)
        return self.within(count / rows if rows else 0)

    def tolerates(self, mask: str) -> bool:
        return mask != "null"
