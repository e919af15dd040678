"""The base of every rule type. A type is one class: its fields are the arguments, and `judge` is its meaning."""

import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import TableName, fold
from karhutla_dq.rules.conditions import Node, condition_columns, condition_in_words, condition_sql, parse_condition
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.metrics import Steps
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.table import Table, parse_moment, parse_time
from karhutla_dq.sql.nodes import TRUE
from karhutla_dq.strict import Strict

TYPES: dict[str, type["Check"]] = {}
META_ARGUMENTS = ("max_unexpected", "nulls_fail")
"""Arguments of our own. They are written in a rule's `meta`, where GX ignores them."""

# DuckDB gives a moment that Python cannot hold as text.
_BEYOND_PYTHON = re.compile(r"\d{5,}-\d\d-\d\d(?!.*BC).*|\d+-\d\d-\d\d (?P<ancient>\(BC\)).*")
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


def type_name(class_name: str) -> str:
    """As GX derives an expectation's type from its class."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", class_name).lower()


def parse_number(written: Any) -> int | float:
    if isinstance(written, str):
        for parse in (int, float):
            with suppress(ValueError):
                return parse_number(parse(written))
    if not isinstance(written, int | float) or written != written or math.inf > abs(written) > 1.7e308:
        raise ValueError("must be a number")
    return int(written) if isinstance(written, bool) else written


def _bound(written: Any) -> int | float | date | time:
    with suppress(ValueError):
        return parse_number(written)
    with suppress(ValueError):
        return parse_moment(str(written))
    with suppress(ValueError):
        return parse_time(str(written))
    raise ValueError("must be a number, or a date, time or timestamp in ISO form, such as 2024-12-31 or 23:59:00")


def _member(written: Any) -> Any:
    if isinstance(written, list | dict):
        raise ValueError("must be text, a number, a boolean or null")
    return None if written != written else written


def _full_name(written: str) -> str:
    try:
        return str(TableName.parse(written))
    except ConfigError as error:
        raise ValueError(str(error)) from None


FullName = Annotated[str, AfterValidator(_full_name)]
Number = Annotated[int | float, PlainValidator(parse_number)]
Bound = Annotated[int | float | date | time, PlainValidator(_bound)]
Member = Annotated[Any, PlainValidator(_member)]
Share = Annotated[float, Field(ge=0, le=1)]
ColumnName = Annotated[str, Field(min_length=1), BeforeValidator(lambda name: str(name) if type(name) is int else name)]


ReadAs = Literal["value", "text", "either"]
"""How a rule needs a column read from a file with no types: parsed, as it is written, or either way."""


def _read_as_for(members: Sequence[Any]) -> ReadAs:
    """How a set needs its column read. A member such as "01/01/1900" or "1,5" can only equal unparsed text."""
    try:
        read = [_bound(member) for member in members if isinstance(member, str) and re.search(r"\d", member)]
    except ValueError:
        return "text"
    return "either" if not read and all(isinstance(member, str | None) for member in members) else "value"


class Judgement(NamedTuple):
    """Whether a rule is met, and GX's `result` for it."""

    success: bool
    result: dict[str, Any]


class Check(Strict):
    says: ClassVar[str]
    """What the rule demands, in words, with its arguments in braces."""
    known_to_gx: ClassVar[bool] = True
    """False for a type of our own, which is compiled to SQL whichever engine is asked for."""
    unordered: ClassVar[tuple[str, ...]] = ("value_set", "column_set", "value_pairs_set")

    row_condition: Annotated[Node | None, PlainValidator(parse_condition)] = None
    parse_strings_as_datetimes: bool = False

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        if cls.__name__.startswith(("Expect", "Unexpected")):
            TYPES[type_name(cls.__name__)] = cls

    def judge(self, table: Table, detail: ResultFormat) -> Steps[Judgement] | Judgement:
        """Gives the verdict, or yields the metrics that it needs first. `table` is already narrowed by `select`."""
        raise NotImplementedError

    def select(self, table: Table) -> Table:
        selected = condition_sql(self.row_condition, table) if self.row_condition else TRUE
        return table.narrowed(selected, dates_in_text=self.parse_strings_as_datetimes)

    @property
    def subjects(self) -> tuple[str, ...]:
        """The columns that the rule is about."""
        return ()

    @property
    def read_as(self) -> ReadAs:
        """Whether it needs its subjects parsed or as they are written, in a file that has no types of its own."""
        return _read_as_for(members) if (members := getattr(self, "value_set", None)) else "value"

    @property
    def filter_columns(self) -> tuple[str, ...]:
        """The columns that choose its rows."""
        return tuple(condition_columns(self.row_condition))

    @property
    def has_users_sql(self) -> bool:
        """True if only a database can tell which columns its `queries` read."""
        return False

    @property
    def judges_batches(self) -> bool:
        """False if it means nothing on one slice of a table, so that a run on batches leaves it out."""
        return True

    def reads(self) -> frozenset[str] | None:
        """The folded names of the columns whose values decide the verdict, or None if they cannot be known."""
        return frozenset(map(fold, (*self.subjects, *self.filter_columns)))

    def reads_elsewhere(self) -> Mapping[TableName, frozenset[str]]:
        """The folded names of the columns that it reads in each other table, if `reads` is known."""
        return {}

    def tolerates(self, mask: str) -> bool:
        """Whether the verdict is the same when a subject is masked this way."""
        return False

    def queries(self, table: TableName) -> tuple[str, ...]:
        """SELECTs that stand for what it reads besides its own columns."""
        return ()

    def table_rows(self, result: dict[str, Any]) -> Any:
        """The number of rows selected, if this type's result states it."""
        return None

    def variant(self) -> str:
        """What tells apart rules of one type on the same columns, thresholds aside."""
        return condition_in_words(self.row_condition) if self.row_condition else ""

    @property
    def from_meta(self) -> dict[str, Any]:
        """Those of META_ARGUMENTS that are set."""
        return {}

    @property
    def allowance(self) -> str:
        """How many rows may break it, as words to follow `says`."""
        mostly = getattr(self, "mostly", 1)
        return f", in at least {mostly * 100:.10g}% of rows" if mostly < 1 else ""

    def describe(self) -> str:
        named = re.findall(r"\{(\w+)\}", self.says)
        words = self.says.format_map({field: _in_words(getattr(self, field)) for field in named}) + self.allowance
        return f"{words}, where {condition_in_words(self.row_condition)}" if self.row_condition else words


class ColumnCheck(Check):
    column: ColumnName

    @property
    def subjects(self) -> tuple[str, ...]:
        return (self.column,)


class Bounded(Check):
    min_value: Bound | None = None
    max_value: Bound | None = None
    strict_min: bool = False
    strict_max: bool = False

    def limits(self) -> Iterator[tuple[str, Any]]:
        if self.min_value is not None:
            yield ">" if self.strict_min else ">=", self.min_value
        if self.max_value is not None:
            yield "<" if self.strict_max else "<=", self.max_value

    def within(self, observed: Any, convert: Any = lambda bound: bound) -> Judgement:
        """Judges a statistic against the bounds. One that does not exist fails, even with no bounds."""
        if observed is None or observed != observed:
            return Judgement(False, {"observed_value": None})
        try:
            success = all(holds(observed, sign, convert(bound)) for sign, bound in self.limits())
        except TypeError:
            raise RuleError(ErrorCode.WRONG_TYPE, "the observed value and the bounds are of different kinds") from None
        return Judgement(success, {"observed_value": observed})

    @property
    def bounds(self) -> str:
        limits = list(self.limits())
        if [sign for sign, _ in limits] == [">=", "<="]:
            return f"between {_in_words(self.min_value)} and {_in_words(self.max_value)}"
        words = {">": "above", ">=": "at least", "<": "below", "<=": "at most"}
        return " and ".join(f"{words[sign]} {_in_words(bound)}" for sign, bound in limits) or "any value"


def holds(left: Any, sign: str, right: Any) -> bool:
    if isinstance(left, str) and isinstance(right, date) and (far := _BEYOND_PYTHON.fullmatch(left)):
        left, right = -1 if far["ancient"] else 1, 0
    if isinstance(left, date) and isinstance(right, date) and type(left) is not type(right):
        left, right = (parse_moment(f"{side}T00:00") if type(side) is date else side for side in (left, right))
    if isinstance(left, datetime) and isinstance(right, datetime) and bool(left.tzinfo) != bool(right.tzinfo):
        # DuckDB gives an infinite TIMESTAMPTZ no zone.
        left, right = (side if side.tzinfo else side.replace(tzinfo=UTC) for side in (left, right))
    return bool(_COMPARISONS[sign](left, right))


def _in_words(value: Any) -> str:
    if isinstance(value, tuple | list):
        shown = [f"({_in_words(member)})" if isinstance(member, tuple) else _in_words(member) for member in value[:8]]
        return ", ".join(shown) + (f" and {len(value) - 8:,} more" if len(value) > 8 else "") or "nothing"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return "null" if value is None else str(value)
