"""A table's slices: the days or months of its `partition`, and its named `batches`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, StringConstraints, model_validator

from karhutla_dq.errors import ConfigError
from karhutla_dq.names import did_you_mean, fold
from karhutla_dq.rules.table import MOMENTS, Column
from karhutla_dq.sql import nodes as sql
from karhutla_dq.sql.kinds import Kind, kind_of
from karhutla_dq.strict import Strict

MAX_SLICES = 5_000
LATEST = "latest"
"""The newest day or month that has ended."""

Grain = Literal["day", "month"]

_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,99}"
_FORMS = "write a day (2024-01-31), a month (2024-01), a range (FROM..TO), latest, or the name of a batch"


@dataclass(frozen=True, order=True)
class Period:
    """A day or a month of the calendar."""

    first: date
    by: Grain = "day"

    @classmethod
    def of(cls, day: date, by: Grain) -> "Period":
        return cls(day if by == "day" else day.replace(day=1), by)

    @classmethod
    def parse(cls, label: str) -> "Period":
        if not (match := re.fullmatch(r"([12][0-9]{3})-([0-9]{1,2})(?:-([0-9]{1,2}))?", label)):
            raise ConfigError(f"{label[:100]!r} is not a batch: {_FORMS}")
        try:
            return cls(date(int(match[1]), int(match[2]), int(match[3] or 1)), "day" if match[3] else "month")
        except ValueError:
            raise ConfigError(f"{label} is not in the calendar") from None

    @property
    def label(self) -> str:
        return self.first.isoformat()[: 10 if self.by == "day" else 7]

    @property
    def next(self) -> "Period":
        return Period.of(self.first + timedelta(days=1 if self.by == "day" else 31), self.by)

    @property
    def previous(self) -> "Period":
        return Period.of(self.first - timedelta(days=1), self.by)


@dataclass(frozen=True)
class NamedBatch:
    """The rows that meet an SQL condition."""

    label: str
    condition: str


Slice = Period | NamedBatch


@dataclass(frozen=True)
class Timeline:
    """A partition's column as stored. Its days are the project's: a timestamp with no zone is already local."""

    column: sql.Name
    kind: Kind
    zone: tzinfo

    def start_of(self, period: Period) -> datetime:
        return datetime.combine(period.first, time(), self.zone if self.kind is Kind.INSTANT else None)

    def within(self, first: Period, last: Period | None = None) -> sql.Sql:
        """True for the rows of one period, or of all from `first` to `last`."""
        ends = (first, (last or first).next)
        bounds = (sql.Literal(end.first if self.kind is Kind.DATE else self.start_of(end)) for end in ends)
        return sql.Sql("({0} >= {1} AND {0} < {2})", self.column, *bounds)

    @property
    def day(self) -> sql.Sql:
        """Each row's day, as a DATE."""
        return Column(self.column.name, "", self.kind, self.column).day(self.zone)


def _day(written: Any) -> date:
    try:
        return Period.parse(str(written)).first
    except ConfigError:
        raise ValueError("write a day, as in 2024-01-31") from None


CalendarDay = Annotated[date, BeforeValidator(_day)]


class Partition(Strict):
    """Days are those of the project's `timezone`. A timestamp with no zone is taken as local time."""

    column: Annotated[str, StringConstraints(min_length=1)]
    """The column of dates or timestamps that says which day a row belongs to."""
    by: Grain = "day"
    """Whether the table grows by the day or by the month."""
    start: CalendarDay
    """The first day. With `{date}` in `file`, a file is due for each day or month from then on."""
    end: CalendarDay | None = None
    """The last day, for a table that no longer grows."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.end and self.end < self.start:
            raise ValueError("end is before start")
        return self

    def timeline(self, types: Mapping[str, str], zone: tzinfo) -> Timeline:
        """Finds the partition's column among the table's column `types`. Raises unless it holds dates or times."""
        name = next((name for name in types if fold(name) == fold(self.column)), None)
        if name is None:
            raise ConfigError(
                f"The partition's column {self.column!r} does not exist.{did_you_mean(self.column, types)}"
            )
        if kind_of(types[name]) not in MOMENTS:
            raise ConfigError(f"The partition's column {name!r} is {types[name]}. It must hold dates or timestamps")
        return Timeline(sql.Name(name), kind_of(types[name]), zone)

    def latest(self, today: date) -> Period:
        ended = Period.of(today, self.by).previous
        return min(ended, Period.of(self.end, self.by)) if self.end else ended

    def parts_of(self, whole: Period) -> Iterator[Period]:
        """The table's periods that lie in `whole`. For a month of a daily table, these are its days."""
        period = Period.of(max(whole.first, self.start), self.by)
        while period.first < whole.next.first and period.first <= (self.end or date.max):
            yield period
            period = period.next

    def periods(self, batch: str, today: date) -> Iterator[Period]:
        """The periods in a batch: a day, a month, `latest` or a range. On a monthly table, a day means its month."""
        ends = [self.latest(today) if end == LATEST else Period.parse(end) for end in _ends(batch)]
        by: Grain = "day" if self.by == "day" and any(end.by == "day" for end in ends) else "month"
        period, last = Period.of(ends[0].first, by), Period.of(ends[-1].next.first, by).previous
        last = max(last, Period.of(ends[-1].first, by))
        if last < period:
            raise ConfigError(f"The range {batch} ends before it starts")
        if period < Period.of(self.start, by):
            raise ConfigError(f"{period.label} is before the partition's start, {self.start}")
        if self.end and last > Period.of(self.end, by):
            raise ConfigError(f"{last.label} is after the partition's end, {self.end}")
        while period <= last:
            yield period
            period = period.next


def day_ranges(days: Sequence[str]) -> list[str]:
    """The labels of days or months in order, with each unbroken run of them as FROM..TO."""
    runs: list[list[str]] = []
    for day in days:
        if runs and Period.parse(runs[-1][-1]).next.label == day:
            runs[-1][1:] = [day]
        else:
            runs.append([day])
    return ["..".join(run) for run in runs]


def is_name(batch: str) -> bool:
    return batch != LATEST and bool(re.fullmatch(_NAME, batch))


def _ends(batch: str) -> list[str]:
    return [end.strip() for end in batch.split("..", 1)]


def split_batches(written: str) -> list[str]:
    """The batches of a list with commas. Raises ConfigError for one that no table could have."""
    batches = [batch.strip() for batch in written.split(",")]
    for batch in batches:
        for end in () if is_name(batch) else _ends(batch):
            if end != LATEST:
                Period.parse(end)
    return batches


def slices_of(
    batches: Iterable[str], partition: Partition | None, filters: Mapping[str, str], today: date
) -> list[Slice]:
    """Each slice once, in the order given. A batch of a kind that the table lacks gives none."""
    found: dict[Slice, None] = {}
    for batch in batches:
        if batch in filters:
            found[NamedBatch(batch, filters[batch])] = None
        elif partition and not is_name(batch):
            for period in partition.periods(batch, today):
                found[period] = None
                if len(found) > MAX_SLICES:
                    raise ConfigError(f"One run covers at most {MAX_SLICES:,} slices of a table. Split the range")
    return list(found)


def slice_labelled(label: str, partition: Partition | None, filters: Mapping[str, str]) -> Slice | None:
    if label in filters:
        return NamedBatch(label, filters[label])
    try:
        return Period.parse(label) if partition else None
    except ConfigError:
        return None


def _batch_name(name: str) -> str:
    if not is_name(name):
        raise ValueError(f"a batch's name starts with a letter, holds letters, digits, - and _, and is not {LATEST}")
    return name


BatchName = Annotated[str, AfterValidator(_batch_name)]


def chosen_by(one: Slice, partition: Partition | None, columns: Iterable[str]) -> list[str]:
    """Which of these folded column names may decide whether a row is in the slice."""
    if isinstance(one, Period):
        return [column for column in columns if partition and column == fold(partition.column)]
    text = fold(one.condition).replace('""', '"')
    # COLUMNS(...), a star, a position or a subquery can reach a column without naming it.
    unnamed = re.search(r"\b(columns|from)\b|\.\s*\*|#", text)
    return [column for column in columns if unnamed or re.search(rf"(?<!\w){re.escape(column)}(?!\w)", text)]


def require_unmasked(one: Slice, partition: Partition | None, masks: Mapping[str, Sequence[str]]) -> None:
    """Raises if the slice depends on a masked column, since it would then hold other rows than its label says."""
    for column in chosen_by(one, partition, masks):
        cause = f"The batch {one.label} depends on column {column!r}, which is masked for this runner"
        raise ConfigError(f"{cause}: add {masks[column][0]} to its role's unmask")
