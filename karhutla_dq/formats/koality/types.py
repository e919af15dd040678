"""The checks that measure the selected rows of one table."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from karhutla_dq.formats.koality.check import KoalityCheck, NoLowerLimit, NoUpperLimit
from karhutla_dq.formats.koality.filters import Scalar
from karhutla_dq.rules.check import Bound, ColumnName
from karhutla_dq.rules.metrics import Aggregate, Count, Query, Steps
from karhutla_dq.rules.table import MOMENTS, Table
from karhutla_dq.rules.types.statistics import count_present
from karhutla_dq.sql import nodes as sql
from karhutla_dq.sql.nodes import Op, Sql, all_of, when


class Share(KoalityCheck):
    def meets(self, table: Table) -> Sql:
        raise NotImplementedError

    def measure(self, table: Table) -> Steps[float]:
        rows, met = yield from self.over_rows(table, Count(all_of(table.selected, self.meets(table))))
        return float(met / rows)


class NullRatioCheck(Share):
    says = "the share of nulls in {check_column} is {bounds}"
    metric = "null_ratio"
    rounded = True

    def meets(self, table: Table) -> Sql:
        return self.checked(table).missing

    def tolerates(self, mask: str) -> bool:
        return mask != "null"


class RegexMatchCheck(Share):
    says = "the share of rows whose {check_column} matches {regex_to_match} is {bounds}"
    metric = "regex_match_ratio"
    regex_to_match: str

    def meets(self, table: Table) -> Sql:
        # Koality's patterns are the database's own, so they are not rewritten as a GX suite's are.
        return Op.MATCHES(self.checked(table).text, sql.Literal(self.regex_to_match), costly=True)


class ValuesInSetCheck(Share):
    says = "the share of rows whose {check_column} is one of {value_set} is {bounds}"
    metric = "values_in_set_ratio"
    value_set: tuple[Scalar, ...] = Field(min_length=1)

    def meets(self, table: Table) -> Sql:
        return self.selection.is_in(self.checked(table), self.value_set)


class Grouped(KoalityCheck):
    def groups(self, table: Table) -> Steps[tuple[int, int, int, int]]:
        """Rows, distinct values, and the sizes of the smallest and largest group. NULL is a group, but no value."""
        template = "SELECT {} AS v, count(*) AS n FROM {} WHERE {} GROUP BY 1"
        sizes = Sql(template, self.checked(table).value, table.relation, table.selected)
        select = Sql("SELECT count(v), min(n), max(n) FROM ({}) AS sizes", sizes)
        rows, (found,) = yield from self.over_rows(table, Query(select))
        return (rows, *found)


class DuplicateCheck(Grouped):
    says = "the number of repeated or null values in {check_column} is {bounds}"
    metric = "duplicates"

    def measure(self, table: Table) -> Steps[int]:
        rows, distinct, _, _ = yield from self.groups(table)
        return rows - distinct

    def tolerates(self, mask: str) -> bool:
        return mask == "hash_hmac"


class OccurrenceCheck(Grouped):
    says = "the {max_or_min}imum number of rows with one value of {check_column} is {bounds}"
    metric = "occurrence_{max_or_min}"
    max_or_min: Literal["max", "min"]

    def measure(self, table: Table) -> Steps[int]:
        _, _, fewest, most = yield from self.groups(table)
        return most if self.max_or_min == "max" else fewest


class CountCheck(Grouped):
    says = "the number of {counted} is {bounds}"
    metric = "count"
    takes_rows = True
    check_column: ColumnName = "*"
    distinct: bool = False

    @model_validator(mode="after")
    def _rows_are_not_distinct(self) -> Self:
        if self.distinct and self.check_column == "*":
            raise ValueError("distinct needs a check_column other than *")
        return self

    @property
    def counted(self) -> str:
        return "rows" if self.check_column == "*" else f"{'distinct ' * self.distinct}values of {self.check_column}"

    @property
    def metric_name(self) -> str:
        if self.check_column == "*":
            return "row_count"
        return super().metric_name.removesuffix("count") + ("distinct_count" if self.distinct else "count")

    def measure(self, table: Table) -> Steps[Any]:
        if self.distinct:
            return (yield from self.groups(table))[1]
        values = [count_present(table, self.checked(table))] if self.subjects else []
        return (yield from self.over_rows(table, *values))[-1]

    def table_rows(self, result: dict[str, Any]) -> Any:
        return None if self.subjects else result.get("observed_value")


class AverageCheck(KoalityCheck):
    says = "the mean of {check_column} is {bounds}"
    metric = "avg"

    def measure(self, table: Table) -> Steps[Any]:
        column = self.checked(table).as_numbers()
        metrics = Aggregate("sum", when(table.selected, column.value)), count_present(table, column)
        _, total, count = yield from self.over_rows(table, *metrics)
        return total / count if count else None


class Extreme(KoalityCheck):
    min_value: Annotated[Bound | None, NoLowerLimit] = Field(None, alias="lower_threshold")  # type: ignore[assignment]
    max_value: Annotated[Bound | None, NoUpperLimit] = Field(None, alias="upper_threshold")  # type: ignore[assignment]

    def extreme(self, table: Table, function: Literal["min", "max"]) -> Steps[Any]:
        column = self.checked(table).as_type_of(next((bound for _, bound in self.limits()), None), strict=True)
        column = column if column.kind in MOMENTS else column.as_numbers()
        return (yield from self.over_rows(table, Aggregate(function, when(table.selected, column.value))))[1]


class MinCheck(Extreme):
    says = "the minimum of {check_column} is {bounds}"
    metric = "min"

    def measure(self, table: Table) -> Steps[Any]:
        return self.extreme(table, "min")


class MaxCheck(Extreme):
    says = "the maximum of {check_column} is {bounds}"
    metric = "max"

    def measure(self, table: Table) -> Steps[Any]:
        return self.extreme(table, "max")
