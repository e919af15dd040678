"""The checks that look back from the date filter's day. They ignore its operator."""

import math
from datetime import date
from typing import Annotated, Any, Literal, Self, cast

from pydantic import Field, model_validator

from karhutla_dq.formats.koality.check import EmptySelection, KoalityCheck, NoBaseline, decimal_as_float
from karhutla_dq.formats.koality.types import ValuesInSetCheck
from karhutla_dq.rules.check import Judgement
from karhutla_dq.rules.metrics import Aggregate, Query, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Column, Table
from karhutla_dq.rules.types.statistics import count_present, quantiles
from karhutla_dq.sql import nodes as sql
from karhutla_dq.sql.nodes import Op, Sql, all_of, compare, when

ROLLING_DAYS = 14

Days = Annotated[int, Field(ge=1, le=36_500)]


class Windowed(KoalityCheck):
    @model_validator(mode="after")
    def _has_one_day(self) -> Self:
        dated = self.filter_of("date")
        if not dated or len(dated[1].values) != 1:
            raise ValueError("it needs a filter with type: date, whose value is one day")
        return self

    def dates(self, table: Table) -> Column:
        return self.selection.column(table, next(each.column for each in self.filters.values() if each.type == "date"))

    def window(self, table: Table, first: int, last: int) -> Table:
        """The rows from `first` to `last` days after the day."""
        days = self.selection.between(self.dates(table), cast(date, self.day), first, last)
        return table.narrowed(all_of(days, self.selection.undated.condition(table)))

    def select(self, table: Table) -> Table:
        return self.window(table, 0, 0)


class RollingValuesInSetCheck(Windowed, ValuesInSetCheck):
    says = f"over the day and the {ROLLING_DAYS} before it, {ValuesInSetCheck.says}"
    metric = "rolling_values_in_set_ratio"

    def select(self, table: Table) -> Table:
        return self.window(table, -ROLLING_DAYS, 0)

    def measure(self, table: Table) -> Steps[float]:
        try:
            return (yield from super().measure(table))
        except EmptySelection:
            yield from self.over_rows(table.narrowed(self.selection.undated.condition(table)))
            raise NoBaseline(f"the day and the {ROLLING_DAYS} before it") from None


class RelCountChangeCheck(Windowed):
    """A day without rows is left out of the baseline."""

    says = "the relative change in the count of {check_column} against the {rolling_days} days before is {bounds}"
    metric = "count_change"
    rounded = True
    takes_rows = True
    rolling_days: Days

    @property
    def metric_name(self) -> str:
        return super().metric_name if self.subjects else f"row_{self.metric}"

    def variant(self) -> str:
        return f"{super().variant()} {self.rolling_days}"

    def measure(self, table: Table) -> Steps[float]:
        count = Sql("count(DISTINCT {})", self.checked(table).value) if self.subjects else Sql("count(*)")
        day, selected = self.selection.day_of(self.dates(table)), self.window(table, -self.rolling_days, 0).selected
        daily = Sql("SELECT {} AS d, {} AS n FROM {} WHERE {} GROUP BY 1", day, count, table.relation, selected)
        today, before = (when(compare(Sql("d"), sign, sql.Literal(self.day)), Sql("n")) for sign in "=<")
        select = Sql("SELECT {}, {}, {} FROM ({}) AS daily", Op.MAX(today), Op.SUM(before), Op.COUNT(before), daily)
        (((current, total, days),),) = yield (Query(select),)
        if current is None:
            raise EmptySelection
        if not days:
            raise NoBaseline(f"the {self.rolling_days} days before")
        # One division of integers, so that a change of exactly a fifth is exactly 0.2.
        return float((current * days - int(total)) / int(total)) if total else 0.0


class IqrOutlierCheck(Windowed):
    """Judges every row of the day. Its value is the one that lies furthest towards, or beyond, a fence."""

    says = "{check_column} is within {iqr_factor} interquartile ranges ({how}) of the {interval_days} days before"
    metric = "outlier_iqr_{how}_"
    interval_days: Days
    how: Literal["both", "upper", "lower"]
    iqr_factor: float = Field(ge=1.5, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _fences_replace_thresholds(cls, written: Any) -> Any:
        return {key: value for key, value in written.items() if key not in ("lower_threshold", "upper_threshold")}

    @property
    def metric_name(self) -> str:
        return super().metric_name + str(self.iqr_factor).replace(".", "_")

    def variant(self) -> str:
        return f"{super().variant()} {self.interval_days}"

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        column = self.checked(table).as_numbers()
        value, history = when(table.selected, column.value), self.window(table, -self.interval_days, -1)
        extremes = yield Aggregate("min", value), Aggregate("max", value), count_present(history, column)
        least, most = map(decimal_as_float, extremes[:2])
        if least is None:
            raise EmptySelection
        first, third = yield from quantiles(history, column, (0.25, 0.75), "linear")
        if first is None:
            raise NoBaseline(f"the {self.interval_days} days before", least if self.how == "lower" else most)
        reach = self.iqr_factor * (third - first)
        lower = -math.inf if self.how == "upper" else first - reach
        upper = math.inf if self.how == "lower" else third + reach
        observed = least if lower - least > most - upper else most
        result = {"observed_value": observed, "details": {"fences": [lower, upper]}}
        return Judgement(lower <= least <= most <= upper, result)
