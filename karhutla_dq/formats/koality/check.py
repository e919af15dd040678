"""The base of Koality's check types: one metric of the rows that its filters select, between two thresholds."""

import math
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from karhutla_dq.formats.koality.columns import name_parts
from karhutla_dq.formats.koality.filters import Filter, Selection
from karhutla_dq.rules.check import Bounded, ColumnName, Judgement, Number
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Count, Metric, Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Column, Table

CHECK_TYPES: dict[str, type["KoalityCheck"]] = {}

NoLowerLimit = AfterValidator(lambda limit: None if limit == -math.inf else limit)
NoUpperLimit = AfterValidator(lambda limit: None if limit == math.inf else limit)


class EmptySelection(RuleError):
    """A check's filters select no rows. Koality reports this as `data_exists`."""

    def __init__(self, side: Literal["left", "right"] = "left") -> None:
        super().__init__(ErrorCode.NO_DATA, f"its filters select no data{' in right_table' * (side == 'right')}")
        self.side = side


class NoBaseline(RuleError):
    """The table has data, and the days that the check looks back on have none."""

    def __init__(self, days: str, observed: Any = None) -> None:
        super().__init__(ErrorCode.NO_DATA, f"there is no data in {days}")
        self.observed = observed


class KoalityCheck(Bounded):
    known_to_gx = False
    metric: ClassVar[str]
    """The end of its metric's name, with its arguments in braces."""
    rounded: ClassVar[bool] = False
    """Whether Koality shows three places of its value. The verdict never rounds."""
    takes_rows: ClassVar[bool] = False
    """Whether `check_column` may be `*`."""

    row_condition: None = None
    table: ColumnName
    check_column: ColumnName
    min_value: Annotated[Number | None, NoLowerLimit] = Field(None, alias="lower_threshold")
    max_value: Annotated[Number | None, NoUpperLimit] = Field(None, alias="upper_threshold")
    filters: dict[str, Filter] = Field(default_factory=dict)
    today: date | None = None
    """The day that relative dates count from. It is set only if a filter has one."""
    timezone: ZoneInfo = ZoneInfo("UTC")

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if cls.__name__.endswith("Check"):
            CHECK_TYPES[cls.__name__] = cls

    @classmethod
    def config_keys(cls) -> list[str]:
        """The keys that a config may set on this type of check."""
        ours = {*Bounded.model_fields, "today", "timezone"}
        return [field.alias or name for name, field in cls.model_fields.items() if field.alias or name not in ours]

    @model_validator(mode="after")
    def _column_and_filters_fit(self) -> Self:
        if self.check_column == "*" and not self.takes_rows:
            raise ValueError("check_column must name a column: this check cannot take *")
        for kind in ("date", "identifier"):
            if len(names := [name for name, each in self.filters.items() if each.type == kind]) > 1:
                raise ValueError(f"only one filter may have type: {kind}, and these do: {', '.join(names)}")
        return self

    def measure(self, table: Table) -> Steps[Any]:
        """Computes the value that is compared with the thresholds."""
        raise NotImplementedError

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement]:
        return self.within(decimal_as_float((yield from self.measure(table))))

    def over_rows(self, table: Table, *metrics: Metric) -> Steps[Sequence[Any]]:
        """Returns the number of selected rows and then the metrics' values. Raises if no row is selected."""
        values = yield (Count(table.selected), *metrics)
        if not values[0]:
            raise EmptySelection
        return values

    @property
    def selection(self) -> Selection:
        return Selection(self.table, self.filters, self.today, self.timezone)

    @property
    def selections(self) -> tuple[Selection, ...]:
        return (self.selection,)

    @property
    def is_relative(self) -> bool:
        return any(each.is_relative for part in self.selections for each in part.filters.values())

    def filter_of(self, kind: str) -> tuple[str, Filter] | None:
        return next(((name, each) for name, each in self.filters.items() if each.type == kind), None)

    @property
    def day(self) -> date | None:
        """The date filter's value: the last, if it lists several."""
        dated = self.filter_of("date")
        return max(dated[1].days(self.today), default=None) if dated else None

    @property
    def metric_name(self) -> str:
        return f"{name_parts(self.check_column)[-1]}_{self.metric.format_map(vars(self))}"

    def checked(self, table: Table) -> Column:
        return self.selection.column(table, self.check_column)

    def select(self, table: Table) -> Table:
        return table.narrowed(self.selection.condition(table))

    @property
    def subjects(self) -> tuple[str, ...]:
        return () if self.check_column == "*" else self.selection.stored(self.check_column)

    @property
    def column(self) -> str | None:
        return next(iter(self.subjects), None)

    @property
    def filter_columns(self) -> tuple[str, ...]:
        return self.selection.columns

    def variant(self) -> str:
        return " ".join(sorted(str(each) for each in self.selection.active if each.type != "identifier"))

    def describe(self) -> str:
        conditions = " and ".join(map(str, self.selection.active))
        return f"{super().describe()}, where {conditions}" if conditions else super().describe()


def decimal_as_float(value: Any) -> Any:
    """Turns a Decimal into a float. Thresholds are floats, and the decimal 0.1 does not equal the float 0.1."""
    return float(value) if isinstance(value, Decimal) else value
