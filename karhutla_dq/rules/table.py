"""A table and its columns as a rule sees them, and how a suite's JSON values compare with each kind of column."""

import json
import math
import re
import struct
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, tzinfo
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from functools import cache
from typing import Any

from karhutla_dq.names import did_you_mean
from karhutla_dq.rules.column_names import ColumnNames, Located
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.surroundings import Batch, Surroundings
from karhutla_dq.sql.kinds import MAX_DIGITS, Kind, kind_of, scale_of
from karhutla_dq.sql.nodes import FALSE, TRUE, Literal, Op, Sql, all_of, any_of, cast, compare, joined, scoped

# Past this many members, a set travels as one JSON literal: DuckDB parses a long IN list slowly.
_LONG_SET = 200
_YEAR_FIRST = "^(?: ){0,}(?:[0-9]){4,4}"  # as `regex.portable` would write it
_TIME_OF_DAY = r"^(?: ){0,}(?:[0-9]){1,2}:(?:[0-9]){2,2}[0-9:. ]{0,}$"
_EVERY_DIGIT = Context(prec=2 * MAX_DIGITS)


NUMBERS = frozenset({Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL, Kind.BOOLEAN})
MOMENTS = frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT})


def parse_moment(text: str) -> date | datetime:
    """Parses a date or a timestamp in ISO form, which is how JSON holds them."""
    return date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)


def parse_time(text: str) -> time:
    """Parses a time of day with no zone, such as 08:30 or 8:30:15."""
    if not re.fullmatch(r"\d\d?:\d\d(:\d\d(\.\d+)?)?", text):
        raise ValueError("not a time of day")
    return time.fromisoformat(text if text[2] == ":" else f"0{text}")


def _is_moment(value: Any) -> bool:
    with suppress(ValueError):
        # Not the forms with no dashes, which Python takes too: 20240101 is as likely a code.
        return isinstance(value, date) or (
            isinstance(value, str) and value[4:8:3] == "--" and bool(parse_moment(value))
        )
    return False


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    kind: Kind
    value: Sql
    """NULL where pandas would see a missing value."""
    inferred: bool = False
    """Its type was guessed from text, so it may be read as the type that a rule's arguments call for."""

    @staticmethod
    def of(name: str, type_name: str, stored: Sql, inferred: bool = False) -> "Column":
        kind = kind_of(type_name)
        if kind is Kind.FLOAT:
            stored = Op.NAN_AS_NULL(stored)
        elif kind is Kind.TEXT and type_name != "VARCHAR":
            stored = cast(stored, "VARCHAR")
        return Column(name, type_name, kind, stored, inferred or type_name == '"NULL"')

    @property
    def present(self) -> Sql:
        return Op.PRESENT(self.value)

    @property
    def missing(self) -> Sql:
        return Sql("({} IS NULL)", self.value)

    @property
    def text(self) -> Sql:
        """Its values as text, written as Python's `str` would."""
        if self.kind is Kind.BOOLEAN:
            return Sql("(CASE {} WHEN TRUE THEN 'True' WHEN FALSE THEN 'False' END)", self.value)
        return self.value if self.kind is Kind.TEXT else cast(self.value, "VARCHAR")

    def day(self, zone: tzinfo) -> Sql:
        """Its values as dates in that zone. A timestamp with no zone is taken as already local."""
        local = Op.IN_TIME_ZONE(Literal(str(zone)), self.value) if self.kind is Kind.INSTANT else self.value
        return cast(local, "DATE")

    def wrong_type(self, wanted: str) -> RuleError:
        holds = self.type if self.kind is Kind.OTHER else self.kind
        return RuleError(ErrorCode.WRONG_TYPE, f"column {self.name!r} holds {holds}, and this rule needs {wanted}")

    def cast(self, kind: Kind, *, strict: bool) -> "Column":
        """Text read as numbers, timestamps or times. Any other value becomes NULL or, if `strict`, fails the query."""
        type_name = (
            "DOUBLE" if kind in NUMBERS else {Kind.INSTANT: "TIMESTAMPTZ", Kind.TIME: "TIME"}.get(kind, "TIMESTAMP")
        )
        # DuckDB would also take 1_000 for a number, 31-12-24 for a day of the year 31, and "epoch" for a date.
        if kind in NUMBERS:
            plain = Sql("(NOT contains({}, '_'))", self.value) if self.inferred else TRUE
        else:
            plain = Op.MATCHES(self.value, Literal(_TIME_OF_DAY if kind is Kind.TIME else _YEAR_FIRST))
        text = self.value if plain == TRUE else Op.UNCASTABLE_UNLESS(plain, self.value)
        value = cast(text, type_name, strict=strict, costly=True)
        return Column.of(self.name, type_name, value, self.inferred)

    def as_numbers(self, *, strict: bool = True) -> "Column":
        if self.kind is Kind.TEXT and self.inferred:
            return self.cast(Kind.FLOAT, strict=strict)
        if self.kind is Kind.BOOLEAN:
            return replace(self, type="INTEGER", kind=Kind.INTEGER, value=cast(self.value, "INTEGER"))
        if self.kind not in NUMBERS:
            raise self.wrong_type("numbers")
        return self

    def as_type_of(self, value: Any, *, strict: bool = False) -> "Column":
        """The column in the form that can be ordered against `value`."""
        if isinstance(value, int | float) and (self.kind is Kind.BOOLEAN or self.inferred):
            return self.as_numbers(strict=strict)
        if isinstance(value, date) and self.kind is Kind.TEXT and self.inferred:
            # As in the column without its bad value, an offset counts, and a time with no zone is UTC.
            in_utc = not strict and not (isinstance(value, datetime) and value.utcoffset())
            return self.cast(Kind.INSTANT if in_utc else Kind.TIMESTAMP, strict=strict)
        if isinstance(value, time) and self.kind is Kind.TEXT and self.inferred:
            return self.cast(Kind.TIME, strict=strict)
        return self

    def coerce(self, value: Any) -> Any:
        """`value` as this column would hold it, or None if it is of another kind."""
        if self.inferred and self.kind in NUMBERS and _is_moment(value):
            # Matching nothing, it would pass a forbidden set and leave a condition no row to fail.
            remedy = "If they are a spreadsheet's serial dates, format the cells as dates and save the file again"
            raise RuleError(ErrorCode.WRONG_TYPE, f"column {self.name!r} holds numbers, not dates. {remedy}")
        with suppress(ValueError, OverflowError):
            if isinstance(value, str) and self.kind is not Kind.TEXT:
                value = self._parse(value)
            if self.kind in NUMBERS and isinstance(value, int | float) and value == value:
                return self._number(value)
            if self.kind in MOMENTS and isinstance(value, date):
                return self._moment(value)
            if isinstance(value, {Kind.TEXT: str, Kind.TIME: time}.get(self.kind, ())):
                return value
        return None

    def _parse(self, text: str) -> Any:
        if self.kind in MOMENTS:
            try:
                return parse_moment(text)
            except ValueError:
                if not re.search(r"\d", text):
                    raise
                # Matching nothing, it would leave a condition no row to fail.
                problem = f"column {self.name!r} holds {self.kind}: write {text!r} in ISO form, as in 2024-12-31"
                raise RuleError(ErrorCode.BAD_ARGUMENT, problem) from None
        if self.kind is Kind.TIME:
            return parse_time(text)
        if self.inferred and self.kind is Kind.BOOLEAN:
            return {"true": True, "false": False}.get(text.lower())
        return json.loads(text) if self.inferred else None

    def _number(self, value: int | float) -> Any:
        if self.kind is Kind.BOOLEAN:
            return bool(value) if value in (0, 1) else None
        if self.type == "FLOAT" and abs(value) < 3e38:
            return struct.unpack("f", struct.pack("f", value))[0]
        if self.kind is Kind.FLOAT or abs(value) >= 10 ** (MAX_DIGITS - scale_of(self.type)):
            return float(value)
        # Exact, where a comparison in doubles would round a long integer or a decimal.
        return int(value) if value == math.floor(value) else Decimal(repr(value))

    def _moment(self, value: date) -> date:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        if self.kind is Kind.INSTANT:
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        moment = moment.replace(tzinfo=None)
        return moment.date() if self.kind is Kind.DATE and moment.time() == time() else moment

    def bound(self, value: Any) -> Any:
        """Like `coerce`, where a value of another kind is an error."""
        if (coerced := self.coerce(value)) is None:
            raise self.wrong_type(f"values that compare with {value}")
        return coerced

    def compared(self, operator: str, value: Any) -> Sql:
        column = self.as_type_of(value)
        bound = column.bound(value)
        if column._has_fewer_decimals_than(bound):
            operator, rounding = (">=", ROUND_CEILING) if ">" in operator else ("<=", ROUND_FLOOR)
            bound = bound.quantize(Decimal(1).scaleb(-scale_of(column.type)), rounding, _EVERY_DIGIT)
            bound = int(bound) if column.kind is Kind.INTEGER else bound
        test = compare(column.value, operator, Literal(bound))
        if self.kind is Kind.TEXT and type(value) is int and 2**53 <= abs(value) < 10**38:
            # As doubles, long IDs kept as text would be rounded.
            exact = compare(cast(self.value, "HUGEINT", strict=False), operator, Literal(value))
            return all_of(column.present, Sql("coalesce({}, {})", exact, test))
        return test

    def _has_fewer_decimals_than(self, value: Any) -> bool:
        """True if no value of this column can equal the number. SQL would round or overflow to compare the two."""
        return isinstance(value, Decimal) and -int(value.as_tuple().exponent) > scale_of(self.type)

    def members(self, values: Iterable[Any]) -> list[Any]:
        """Those of `values` that this column could hold, once each."""
        return [member for member in dict.fromkeys(map(self.coerce, values)) if member is not None]

    def is_in(self, values: Iterable[Any]) -> Sql:
        values = list(values)
        if self.kind is not Kind.TEXT or not self.inferred:
            return self._is_member(self.members(values))
        # One bad value may be all that kept this column from being read as numbers, booleans or dates.
        numbers = [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
        flags = [
            spell(str(value)) for value in values if isinstance(value, bool) for spell in (str, str.lower, str.upper)
        ]
        tests = [self._is_member(self.members([*values, *flags, *map(str, numbers)]))]
        if numbers:
            tests.append(self.as_numbers(strict=False).is_in(number for number in numbers if abs(number) < 2**53))
        if moments := [value for value in values if _is_moment(value)]:
            tests.append(self.cast(Kind.INSTANT, strict=False).is_in(moments))
        return any_of(*tests) if len(tests) > 1 else tests[0]

    def _is_member(self, members: list[Any]) -> Sql:
        if self.kind is Kind.OTHER:
            raise self.wrong_type("text, numbers, booleans or dates")
        if self.kind is Kind.INTEGER:
            members = [member for member in members if isinstance(member, int)]
        elif self.kind is Kind.DECIMAL:
            members = [one for one in members if not (isinstance(one, float) or self._has_fewer_decimals_than(one))]
        if not members:
            return FALSE
        costly = self.kind is Kind.TEXT
        if len(members) > _LONG_SET and self.kind in (Kind.TEXT, Kind.INTEGER):
            element = Literal('["VARCHAR"]' if self.kind is Kind.TEXT else '["HUGEINT"]')
            return Op.IN_JSON_LIST(self.value, Literal(json.dumps(members)), element, costly=costly)
        return Sql("({} IN ({}))", self.value, joined(", ", map(Literal, members)), costly=costly)


def comparable(*columns: Column, strict: bool = False) -> list[Column] | None:
    """The columns in forms that SQL compares as Python would, or None if their values are of different kinds."""
    model = next((column for column in columns if column.kind is not Kind.TEXT), columns[0])
    family = next((kinds for kinds in (NUMBERS, MOMENTS) if model.kind in kinds), {model.kind})
    aligned = []
    for column in columns:
        if column.kind is Kind.TEXT and column.inferred and family in (NUMBERS, MOMENTS):
            column = column.cast(model.kind, strict=strict)
        if column.kind not in family:
            return None
        aligned.append(column.as_numbers() if family == NUMBERS else column)
    return aligned


class Table:
    """The rows that a rule judges: those of `relation` that meet `selected`."""

    def __init__(
        self,
        relation: Sql,
        types: Mapping[str, str],
        *,
        inferred: bool = False,
        loaded: bool = False,
        zones: Callable[[], Mapping[str, str]] = dict,
    ) -> None:
        """`loaded` and `zones` are those of the dataset."""
        self.relation = relation
        self.types = types
        self.inferred = inferred
        self.loaded = loaded
        self.zones = cache(zones)
        self.selected: Sql = TRUE
        self.dates_in_text = False
        self.surroundings: Surroundings | None = None
        self.batch = Batch()
        self.names = ColumnNames(types)
        self._columns: dict[str, Column] = {}

    def within(self, surroundings: Surroundings | None, batch: Batch | None = None) -> "Table":
        """The same rows, for rules that look beyond them. `batch` says which slice of the table they are."""
        table = object.__new__(Table)
        vars(table).update(vars(self), surroundings=surroundings, batch=batch or self.batch)
        return table

    def narrowed(self, selected: Sql, *, dates_in_text: bool = False) -> "Table":
        table = object.__new__(Table)
        vars(table).update(vars(self), selected=scoped(selected), dates_in_text=dates_in_text)
        return table

    def stored(self, name: str) -> Sql:
        """A column's values just as the table holds them."""
        return self._find(name).stored

    def _find(self, name: str) -> Located:
        if (found := self.names.find(name)) is None:
            raise RuleError(ErrorCode.MISSING_COLUMN, f"there is no column {name!r}.{did_you_mean(name, self.types)}")
        return found

    def column(self, name: str) -> Column:
        if name not in self._columns:
            found = self._find(name)
            self._columns[name] = Column.of(found.name, found.type, found.stored, self.inferred)
        column = self._columns[name]
        return column.cast(Kind.TIMESTAMP, strict=True) if self.dates_in_text and column.kind is Kind.TEXT else column
