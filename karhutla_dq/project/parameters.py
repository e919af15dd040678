"""A report's parameters: their types, and how a value is read as a person, a scheduler or a client writes it."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import StringConstraints, model_validator

from karhutla_dq.errors import ConfigError
from karhutla_dq.project.partitions import Period
from karhutla_dq.strict import Strict

ParameterName = Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]{0,62}$")]

MAX_TEXT = 10_000

# Each type in SQL, and how a value of it is written.
_TYPES = {
    "text": ("VARCHAR", f"up to {MAX_TEXT:,} characters"),
    "integer": ("BIGINT", "a whole number of up to 18 digits, as in 1000"),
    "decimal": ("DECIMAL", "a number with a decimal point and no grouping, as in 1250.50"),
    "boolean": ("BOOLEAN", "true or false"),
    "date": ("DATE", "2024-01-31, today or yesterday"),
    "period": (
        'STRUCT(first_day DATE, last_day DATE, "start" TIMESTAMPTZ, "end" TIMESTAMPTZ)',
        "2024, 2024-Q1, 2024-01, 2024-01-31, today, yesterday, this or last week, month, quarter or year, or FROM..TO",
    ),
}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAY = timedelta(days=1)


class Parameter(Strict):
    """A value is given with `--param NAME=VALUE`. It never becomes SQL text, and the manifest records it."""

    type: Literal["text", "integer", "decimal", "boolean", "date", "period"]
    """The kind of value. A `date` may be `today` or `yesterday`. A `period` is written as `2024`, `2024-Q1`, `2024-01`,
    `last month` or `FROM..TO`, and the SQL reads it as `$name.first_day` and `$name.last_day`."""
    default: Any = None
    """The value of a run that gives none. With no default, each run must give one."""
    description: str | None = None
    """What the value means, for whoever issues the report."""

    @property
    def sql_type(self) -> str:
        return _TYPES[self.type][0]

    @property
    def example(self) -> Any:
        """Some value of its type, to plan a query with while the real one is unknown."""
        return self.read({"boolean": "true", "date": "today", "period": "today"}.get(self.type, "1"), datetime.now(UTC))

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if self.default is not None:
            if self.type == "text" and not isinstance(self.default, str):
                raise ValueError("put the default in quotes: YAML reads NO as false, and 010 as 8")
            self.read(self.default, datetime.now().astimezone())
        return self

    def read(self, written: Any, now: datetime) -> Any:
        """The value to bind. Days are those of `now`'s time zone. Raises ValueError, which says what to write."""
        text = str(written).strip().lower()
        match self.type:
            case "text" if isinstance(written, str | int) and len(str(written)) <= MAX_TEXT:
                return str(written)
            case "integer" if re.fullmatch(r"[-+]?[0-9]{1,18}", text):
                return int(text)
            case "decimal" if re.fullmatch(r"[-+]?[0-9]{1,26}(\.[0-9]{1,12})?", text):
                return Decimal(text)
            case "boolean" if text in ("true", "false"):
                return text == "true"
            case "date" | "period":
                with suppress(ConfigError):
                    ends = [_days(end.strip(), now.date()) for end in text.split("..", 1)]
                    first, after = ends[0][0], ends[-1][1]
                    if after <= first:
                        raise ValueError("the range ends before it starts")
                    if self.type == "period":
                        start, end = (datetime.combine(day, time(), now.tzinfo) for day in (first, after))
                        return {"first_day": first, "last_day": after - _DAY, "start": start, "end": end}
                    if after == first + _DAY:
                        return first
        raise ValueError(f"its type is {self.type}: write {_TYPES[self.type][1]}")


def _days(text: str, today: date) -> tuple[date, date]:
    """A period's first day, and the day after its last."""
    if text in ("today", "yesterday"):
        first = today if text == "today" else today - _DAY
        return first, first + _DAY
    if relative := re.fullmatch(r"(this|last)[ _-](week|month|quarter|year)", text):
        back = relative[1] == "last"
        if relative[2] == "week":
            monday = today - timedelta(days=today.weekday(), weeks=back)
            return monday, monday + 7 * _DAY
        length = _MONTHS[relative[2]]
        return _months(today.year, (today.month - 1) // length - back, length)
    if named := re.fullmatch(r"([12][0-9]{3})(?:[ -]?q([1-4]))?", text):
        return _months(int(named[1]), int(named[2] or 1) - 1, 3 if named[2] else 12)
    period = Period.parse(text)
    return period.first, period.next.first


def _months(year: int, place: int, length: int) -> tuple[date, date]:
    """The first day of the year's month, quarter or year number `place`, from 0, and the day after its last."""
    first, after = (date(year + month // 12, month % 12 + 1, 1) for month in (place * length, (place + 1) * length))
    return first, after
