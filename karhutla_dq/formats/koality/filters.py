"""Koality's filters, and the rows that they select. Logic is SQL's: `!=` and `NOT IN` leave out NULL."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, PlainValidator, model_validator

from karhutla_dq.formats.koality.columns import column_at, column_path
from karhutla_dq.rules.check import ColumnName, parse_number
from karhutla_dq.rules.metrics import FilterValue
from karhutla_dq.rules.table import MOMENTS, NUMBERS, Column, Table, parse_moment
from karhutla_dq.sql import nodes as sql
from karhutla_dq.sql.kinds import Kind
from karhutla_dq.sql.nodes import Op, Sql, all_of, any_of, cast, compare, untrue
from karhutla_dq.strict import Strict

_RELATIVE = re.compile(r"(yesterday|today|tomorrow) *(?:([+-]) *(\d{1,5}))?", re.IGNORECASE)
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), True) | dict.fromkeys(("false", "f", "no", "n", "0"), False)


def _scalar(written: Any) -> Any:
    if isinstance(written, date):
        return written.isoformat()
    if isinstance(written, str):
        return written.encode().decode()  # refuses half a surrogate pair, which no database takes
    if isinstance(written, int) or (isinstance(written, float) and math.isfinite(written)):
        return written
    raise ValueError("must be text, a finite number or a boolean")


def _value(written: Any) -> Any:
    if isinstance(written, list | tuple):
        return tuple(map(_scalar, written))
    return None if written is None else _scalar(written)


Scalar = Annotated[Any, PlainValidator(_scalar)]
Operator = Literal["=", "!=", "<", "<=", ">", ">=", "IN", "NOT IN", "LIKE", "NOT LIKE"]


def parse_day(written: Any, today: date) -> date:
    text = str(written).strip()
    if relative := _RELATIVE.fullmatch(text):
        word, sign, days = relative.groups()
        return today + timedelta(_DAYS_FROM_TODAY[word.lower()] + (int(sign + days) if sign else 0))
    try:
        return datetime.fromisoformat(text).date()
    except ValueError:
        forms = "2024-01-15, 20240115, today, yesterday or tomorrow, or an offset in days such as today-7"
        raise ValueError(f"{text[:50]!r} is not a date: write {forms}") from None


class Filter(Strict):
    column: ColumnName | None = None
    value: Annotated[Any, PlainValidator(_value)] = None
    operator: Annotated[Operator, BeforeValidator(lambda word: " ".join(str(word)[:20].upper().split()))] = "="
    type: Literal["date", "identifier", "other"] = "other"
    parse_as_date: bool = False

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.only_labels:
            return self
        if self.column is None:
            raise ValueError("it has no column: set one in the defaults, the bundle or the check")
        if self.value is None and self.operator not in ("=", "!="):
            raise ValueError(f"{self.operator} needs a value: null goes only with = and !=")
        if isinstance(self.value, tuple) != self.operator.endswith("IN") or self.value == ():
            raise ValueError("IN and NOT IN take a list that is not empty, and the other operators one value")
        if self.holds_days:
            if self.operator.endswith("LIKE"):
                raise ValueError(f"{self.operator} does not compare dates")
            self.days(date(2000, 1, 1))
        return self

    @property
    def only_labels(self) -> bool:
        return self.type == "identifier" and self.value in (None, "*")

    @property
    def holds_days(self) -> bool:
        return (self.type == "date" or self.parse_as_date) and not self.only_labels

    @property
    def values(self) -> tuple[Any, ...]:
        return self.value if isinstance(self.value, tuple) else () if self.value is None else (self.value,)

    @property
    def is_relative(self) -> bool:
        return self.holds_days and any(_RELATIVE.fullmatch(str(value).strip()) for value in self.values)

    def days(self, today: date | None) -> list[date]:
        """Its values as dates. `today` may be None if no value is relative."""
        return [parse_day(value, today or date.min) for value in self.values]

    def __str__(self) -> str:
        if self.value is None:
            return f"{self.column} is {'not ' if self.operator == '!=' else ''}null"
        shown = ", ".join(map(str if self.holds_days else repr, self.values))
        return f"{self.column} {self.operator} {f'({shown})' if isinstance(self.value, tuple) else shown}"


@dataclass(frozen=True)
class Selection:
    """The rows of one table that a check's filters select."""

    table: str
    filters: Mapping[str, Filter]
    today: date | None
    zone: ZoneInfo
    """The time zone in which timestamps are cut into days."""

    @property
    def active(self) -> list[Filter]:
        return [each for each in self.filters.values() if not each.only_labels]

    @property
    def undated(self) -> "Selection":
        return replace(self, filters={name: each for name, each in self.filters.items() if each.type != "date"})

    def stored(self, *names: str) -> tuple[str, ...]:
        """The table's columns that these names refer to, without any struct fields."""
        return tuple(column_path(name, self.table)[0] for name in names)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.stored(*(str(each.column) for each in self.active))

    def column(self, table: Table, name: str | None) -> Column:
        return column_at(table, column_path(str(name), self.table))

    def condition(self, table: Table) -> Sql:
        named = [(each, self.column(table, each.column)) for each in self.active]
        return all_of(
            *(_cached_condition(each, repr(each.value), column, self.today, self.zone) for each, column in named)
        )

    def is_in(self, column: Column, values: tuple[Any, ...]) -> Sql:
        return column.is_in(self._as_column_value(column, value) for value in values)

    def day_of(self, column: Column) -> Sql:
        if column.kind not in (*MOMENTS, Kind.TEXT):
            raise column.wrong_type("dates there, for its date filter")
        column = column.cast(Kind.TIMESTAMP, strict=True) if column.kind is Kind.TEXT else column
        return column.value if column.kind is Kind.DATE else column.day(self.zone)

    def between(self, column: Column, day: date, first: int, last: int) -> Sql:
        """True for the rows from `first` to `last` days after `day`."""
        return all_of(self._from(column, ">=", day, first), self._from(column, "<", day, last + 1))

    def _from(self, column: Column, operator: str, day: date, shift: int) -> Sql:
        """Compares the column as it is stored, so that the database can skip whole blocks of other days."""
        start = Sql("({} + {})", sql.Literal(day), sql.Literal(shift)) if shift else sql.Literal(day)
        if column.kind not in (Kind.TIMESTAMP, Kind.INSTANT):
            return compare(self.day_of(column), operator, start)
        start = cast(start, "TIMESTAMP")
        if column.kind is Kind.INSTANT:
            start = Op.IN_TIME_ZONE(sql.Literal(self.zone.key), start)
        return compare(column.value, operator, start)

    def filter_condition(self, chosen: Filter, column: Column) -> Sql:
        operator, negated = chosen.operator, chosen.operator in ("!=", "NOT IN")
        if chosen.value is None:
            return column.present if negated else column.missing
        if operator.endswith("LIKE"):
            pattern = sql.Literal(str(chosen.value))
            return Op.LIKE(column.text, pattern) if operator == "LIKE" else compare(column.text, operator, pattern)
        values = tuple(map(str, chosen.days(self.today))) if chosen.holds_days else chosen.values
        if operator in ("<", "<=", ">", ">="):
            if chosen.type == "date":
                side = "<" if "<" in operator else ">="
                return self._from(column, side, date.fromisoformat(values[0]), int(operator in ("<=", ">")))
            value = self._as_column_value(column, values[0])
            # Strict, so that a row which cannot be read does not slip out of the check.
            return column.as_type_of(value, strict=True).compared(operator, value)
        if chosen.type == "date":
            found = any_of(*(self.between(column, day, 0, 0) for day in chosen.days(self.today)))
        elif chosen.type == "identifier" and operator == "=" and (shared := self._filter_value(column, values[0])):
            found = compare(column.value, "=", shared)
        else:
            found = self.is_in(column, values)
        return all_of(column.present, untrue(found)) if negated else found

    def _filter_value(self, column: Column, value: Any) -> FilterValue | None:
        value = self._as_column_value(column, value)
        return FilterValue(value) if (column.kind, type(value)) in ((Kind.TEXT, str), (Kind.INTEGER, int)) else None

    def _as_column_value(self, column: Column, value: Any) -> Any:
        """Converts a filter's value to the column's type. Raises if it cannot, so that no filter is ignored."""
        if column.kind is Kind.TEXT:
            return value.lower() if column.type == "UUID" and isinstance(value, str) else value
        with suppress(ValueError):
            if isinstance(value, str) and column.kind in NUMBERS:
                value = _FLAGS.get(value.lower(), value) if column.kind is Kind.BOOLEAN else parse_number(value)
            elif column.kind is Kind.INSTANT:
                moment = parse_moment(str(value))
                moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
                value = moment.replace(tzinfo=moment.tzinfo or self.zone)
        column.bound(value)
        return value


@lru_cache(maxsize=1024)
def _cached_condition(chosen: Filter, spelt: str, column: Column, today: date | None, zone: ZoneInfo) -> Sql:
    """A filter's SQL, built once for all checks that share it. `spelt` keeps 1 and true apart in the cache."""
    return Selection("", {}, today, zone).filter_condition(chosen, column)
