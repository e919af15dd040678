"""Which days of a table with daily or monthly files should have been loaded by now."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from karhutla_dq.project.cron import Schedule
from karhutla_dq.project.partitions import Partition, Period
from karhutla_dq.project.tables import TableConfig


class DueDays(NamedTuple):
    due: frozenset[str]
    coming: frozenset[str]
    """Days that have ended, and whose files the schedule expects later."""


def due_days(config: TableConfig, zone: tzinfo, now: datetime) -> DueDays:
    """The labels of the days, or months, from the partition's start to the latest that has ended.

    With a schedule, a day is due from the first tick after its end, and one that no tick loads has no file.
    """
    assert config.partition
    days = _ended_days(config.partition, config.schedule, config.no_file_on, zone, now.astimezone(zone).date())
    coming = frozenset(label for label, tick in days.newest if tick > now)
    return DueDays(days.labels - coming if coming else days.labels, coming)


class _EndedDays(NamedTuple):
    labels: frozenset[str]
    newest: tuple[tuple[str, datetime], ...]
    """The last of them, with the tick from which it is due. The others' ticks have passed."""


@lru_cache(maxsize=1024)
def _ended_days(
    partition: Partition, schedule: Schedule | None, without: tuple[date, ...], zone: tzinfo, today: date
) -> _EndedDays:
    periods, period, last = [], Period.of(partition.start, partition.by), partition.latest(today)
    skipped = {Period.of(day, partition.by) for day in without}
    while period <= last:
        periods += [] if period in skipped else [period]
        period = period.next
    if schedule is None:
        return _EndedDays(frozenset(period.label for period in periods), ())
    ticks = {
        period.label: tick for period in periods if (tick := min(_ticks(schedule, period.next, zone), default=None))
    }
    return _EndedDays(frozenset(ticks), tuple(ticks.items())[-1:])


def _ticks(schedule: Schedule, period: Period, zone: tzinfo) -> Iterator[datetime]:
    """The schedule's first tick in each hour of the period. Each loads the period before."""
    start, end = (datetime.combine(each.first, time(), zone) for each in (period, period.next))
    own = schedule.timezone or zone
    day = start.astimezone(own).date()
    while day <= end.astimezone(own).date():
        ticks = (datetime.combine(day, clock, own) for clock in schedule.times_on(day))
        yield from (tick for tick in ticks if start <= tick < end)
        day += timedelta(days=1)
