"""What the controls' rule types share."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from karhutla_dq.formats.controls.config import Measured
from karhutla_dq.formats.controls.totals import Side, key_labels, query_of, require_types
from karhutla_dq.names import TableName
from karhutla_dq.rules.check import Check, ColumnName, Judgement
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.rule import digest_of
from karhutla_dq.rules.surroundings import Combined, Figures, Part, Surroundings
from karhutla_dq.rules.table import MOMENTS, Column, Table
from karhutla_dq.sql.nodes import Name, Sql, all_of

_EARLIEST, _LATEST = date(1000, 1, 1), date(3000, 1, 1)


class Control(Check, Measured):
    known_to_gx = False
    row_condition: None = None

    @property
    def keys(self) -> tuple[str, ...]:
        """The columns that it groups by."""
        return tuple(getattr(self, "by", ()))

    @property
    def subjects(self) -> tuple[str, ...]:
        return (*filter(None, [self.measured_column]), *self.keys)

    @property
    def has_users_sql(self) -> bool:
        return bool(self.where)

    def reads(self) -> frozenset[str] | None:
        return None if self.has_users_sql else super().reads()

    def queries(self, table: TableName) -> tuple[str, ...]:
        return (query_of(table, (*self.subjects, *self.filter_columns), self.where),) if self.has_users_sql else ()

    def require_types(self, own: Table | None, other: Table | None = None) -> None:
        """Raises RuleError if a column's type does not fit. It reads no row, and skips a table that is None."""
        if own:
            require_types(own, self, self.keys)

    def breaks(self, table: Table) -> Combined | None:
        """The groups that make it fail, if it judges groups."""
        return None

    def own_side(self, table: Table, *, filtered: bool = True) -> Side:
        """Its own table's rows. Unless `filtered`, `where` is left out."""
        columns = (*self.subjects, *self.filter_columns)
        return Side.of(surroundings_of(table), None, columns, table.batch.condition, self.where if filtered else None)


def surroundings_of(table: Table) -> Surroundings:
    if table.surroundings is None:
        raise RuleError(ErrorCode.BAD_ARGUMENT, "a control runs only on a table of a project")
    return table.surroundings


class ControlOverTime(Control):
    """Compares a table with its own past: earlier days or months if it has a partition, else earlier validations."""

    partition: ColumnName | None = None
    grain: Literal["day", "month"] = "day"
    timezone: ZoneInfo

    @property
    def filter_columns(self) -> tuple[str, ...]:
        return (self.partition,) if self.partition else ()

    @property
    def judges_batches(self) -> bool:
        return bool(self.partition)

    @property
    def series(self) -> str:
        """The name under which its figures are kept. A new name or threshold keeps the control's history."""
        periods = [self.partition, self.grain] if self.partition else []
        return digest_of([type(self).__name__, self.measure, self.subjects, self.where, *periods])[:32]

    def worth_keeping(self, figures: Sequence[Figures]) -> Sequence[Figures]:
        """Those of the passing snapshots' figures, the present one's last, that a later validation may need."""
        raise NotImplementedError

    def period_of(self, day: date) -> date:
        """The first day of its day or month."""
        return day if self.grain == "day" else day.replace(day=1)

    def among(self, side: Side, first: date, end: date | None = None) -> Sql:
        """True for the rows from `first` until before `end`, or by default for those of one period."""
        end = end or self.period_of(first + timedelta(days=1 if self.grain == "day" else 31))
        column, starts = self._dates(side), (datetime.combine(day, time(), self.timezone) for day in (first, end))
        return all_of(*(column.compared(sign, start) for sign, start in zip((">=", "<"), starts, strict=True)))

    def by_day(self, side: Side, *figures: Sql) -> Combined:
        """A row for each day that has rows, in order: the day, and then these figures."""
        days, among = [self._dates(side).day(self.timezone)], self.among(side, _EARLIEST, _LATEST)
        return rows_of(side.grouped("karhutla days", days, figures, among), Sql("*"), key_labels(1)[0])

    def periods(self, table: Table) -> tuple[list[date], list[date]]:
        """The periods that have rows, and those to judge. `where` has no say, so a day that lost its rows is judged."""
        days = surroundings_of(table).fetch(self.by_day(self.own_side(table, filtered=False)))
        found = sorted({self.period_of(day) for (day,) in days})
        if asked := table.batch.days:
            return found, [period for period in found if asked[0] <= period < asked[1]] or [asked[0]]
        if not found:
            raise RuleError(ErrorCode.NO_DATA, f"no row has a date in {self.partition!r}")
        # One mistyped year must not hide the day that was just loaded, so the last that has begun is judged too.
        today = surroundings_of(table).now().astimezone(self.timezone).date()
        begun = [period for period in found if period <= today]
        return found, sorted({found[-1], *begun[-1:], *self._not_yet_accepted(table, begun)})

    def _not_yet_accepted(self, table: Table, begun: list[date]) -> list[date]:
        """The periods after the newest that passed or was waived, so that no later day hides a failure."""
        if table.batch.condition or not begun:
            return []
        surroundings = surroundings_of(table)
        earlier = surroundings.past(self.series).earlier
        surroundings.keep(self.series, [[str(begun[-1])]])
        return [period for period in begun if earlier and str(period) > (earlier[-1].groups[0][0] or "")]

    def _dates(self, side: Side) -> Column:
        column = side.table.column(self.partition or "")
        if column.kind not in MOMENTS:
            raise column.wrong_type("dates or timestamps")
        return column


def rows_of(part: Part, selected: Sql, order: Sql | None = None) -> Combined:
    select = Sql("SELECT {} FROM {}", selected, Name(part.name))
    return Combined(Sql("{} ORDER BY {}", select, order) if order else select, (part,))


def too_little_history(found: int, needed: int) -> Judgement:
    """It blocks nothing, or no table could ever gain a history. Its summary and a note say that it was not judged."""
    return Judgement(True, {"history_count": found, "history_needed": needed})


def worst(judgements: Sequence[Judgement]) -> Judgement:
    """The last failure, or else the last period that was not judged, or else the last pass."""
    found = min(judgements[::-1], key=lambda each: (each.success, "history_needed" not in each.result))
    later = [place for place, each in enumerate(reversed(judgements)) if not each.success]
    if any(later):
        return Judgement(False, found.result | {"failed_periods": len(later), "later_periods": later[0]})
    return found
