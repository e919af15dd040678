"""One rule: what it demands, what it is called, and whether it blocks."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from karhutla_dq.names import TableName, fold
from karhutla_dq.rules.check import META_ARGUMENTS, Check
from karhutla_dq.rules.column_names import ColumnNames, other_holders
from karhutla_dq.rules.parameters import resolve
from karhutla_dq.rules.result_formats import ResultFormat

Severity = Literal["critical", "warning"]

CLOCK_WINDOW = timedelta(hours=1)
CLOCK_SKEW = timedelta(minutes=1)


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    """Unique in its suite. It stays the same when a threshold changes, since history is kept under it."""
    type: str
    severity: Severity
    check: Check
    config: dict[str, Any]
    """GX's expectation_config, with parameters replaced by their values."""
    result_format: ResultFormat | None = None
    clock: Mapping[str, str] = field(default_factory=dict)
    """The arguments that depend on now(), and their expressions."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    code: str = ""
    """A digest of the module that defines a project's own type."""

    @property
    def critical(self) -> bool:
        return self.severity == "critical"

    @property
    def uses_clock(self) -> bool:
        return bool(self.clock)

    @property
    def column(self) -> str | None:
        column = getattr(self.check, "column", None)
        return column if isinstance(column, str) else None

    @cached_property
    def description(self) -> str:
        return str(self.config.get("description") or self.check.describe())

    @cached_property
    def columns(self) -> frozenset[str] | None:
        """The folded names of the columns whose values it may read, or None if they cannot be known."""
        named = self.check.reads()
        return None if named is None else named.union(*map(other_holders, named))

    def columns_in(self, names: ColumnNames) -> frozenset[str]:
        """Those of `columns` that it reads in one table. For `ship.city`, that is either `ship` or `ship.city`."""
        return names.holders(self.check.reads() or ())

    @property
    def named_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.check.subjects, *self.check.filter_columns)))

    def survives(self, column: str, mask: str) -> bool:
        """Whether its verdict holds for a runner who sees `column` through `mask`."""
        if self.columns is None or fold(column) in map(fold, self.check.filter_columns):
            return False
        if any(fold(column) in other_holders(name) for name in self.check.reads() or ()):
            return False  # a masked struct has lost its fields
        return fold(column) not in self.columns or self.check.tolerates(mask)

    def queries(self, table: TableName) -> tuple[str, ...]:
        return self.check.queries(table)

    def table_rows(self, result: dict[str, Any]) -> int | None:
        """The table's number of rows, if this rule's result states it."""
        rows = None if self.check.row_condition or self.check.filter_columns else self.check.table_rows(result)
        return int(rows) if isinstance(rows, int | float) and not isinstance(rows, bool) and rows % 1 == 0 else None

    @cached_property
    def demand(self) -> dict[str, Any]:
        """Its arguments in one standard form, however a suite or GX spells them."""
        # Left out unless they are set, so that other rules keep the digests under which they were validated.
        unset = {*META_ARGUMENTS} - {*self.check.from_meta, *(self.check.model_extra or ())}
        arguments = {name: _canonical(value) for name, value in self.check if name not in unset}
        for name in self.check.unordered:
            if isinstance(arguments.get(name), list):
                arguments[name] = sorted({json.dumps(member) for member in arguments[name]})
        return arguments

    @cached_property
    def digest(self) -> str:
        """A hash of its type, arguments and code. It stays the same as the clock moves."""
        at_epoch = {name: self._at(name, datetime(2000, 1, 1)) for name in self.clock}
        return digest_of([self.type, self.demand | at_epoch, sorted(self.clock), self.code])

    def matches(self, published: "Rule", now: datetime) -> bool:
        if self.type != published.type or self.demand.keys() != published.demand.keys():
            return False
        return all(
            self._recently(name, getattr(published.check, name), now)
            if name in self.clock
            else _same(value, published.demand[name], rounded=name not in self.check.unordered)
            for name, value in self.demand.items()
        )

    def _at(self, argument: str, moment: datetime) -> Any:
        return resolve(self.clock[argument], self.parameters, lambda: moment)

    def _recently(self, argument: str, value: Any, now: datetime) -> bool:
        try:
            ends = [datetime.fromisoformat(self._at(argument, at)) for at in (now - CLOCK_WINDOW, now + CLOCK_SKEW)]
            # GX writes now() with no zone, in its machine's time.
            return min(ends) <= datetime.fromisoformat(str(value)).astimezone() <= max(ends)
        except (ValueError, TypeError, OverflowError, OSError):
            return False


def _canonical(value: Any) -> Any:
    match value:
        case float() if value.is_integer():
            return int(value)
        case date():
            return value.isoformat()
        case ZoneInfo():
            return value.key
        case tuple() | list():
            return [_canonical(member) for member in value]
        case dict() | BaseModel():
            return {name: _canonical(member) for name, member in dict(value).items()}
    return value


def _same(reviewed: Any, published: Any, *, rounded: bool) -> bool:
    # GX turns a bound into a float, which rounds a long integer.
    return bool(reviewed == published or (rounded and type(reviewed) is int and float(reviewed) == published))
