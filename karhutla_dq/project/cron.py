"""Reads a cron line without Dagster, which is slow to load. It gives no line that Dagster would refuse or misread."""

import re
from datetime import date, time, timedelta
from functools import lru_cache
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from karhutla_dq.strict import Strict

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS = (("minute", 0, 59, ()), ("hour", 0, 23, ()), ("day", 1, 31, ()), ("month", 1, 12, _MONTHS))
_WEEKDAY = ("weekday", 0, 7, _WEEKDAYS)
_LONGEST = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def check_cron(written: str) -> str:
    fields = written.lower().split()
    if len(fields) == 1 and fields[0] in _SHORTHANDS:
        return fields[0]
    if len(fields) != 5:
        raise ValueError('a cron line has five fields: minute, hour, day, month and weekday, as in "0 6 * * *"')
    _, _, days, months = (_values(text, *field) for text, field in zip(fields, _FIELDS, strict=False))
    _values(fields[4], *_WEEKDAY)
    if all(min(days) > _LONGEST[month - 1] for month in months):
        raise ValueError("no such day ever comes")
    return " ".join(map(_unambiguous, fields, (*_FIELDS, _WEEKDAY)))


def _unambiguous(text: str, field: tuple[str, int, int, tuple[str, ...]]) -> str:
    """The field, with a list in place of each range that Dagster would misread.

    It takes `3-3` for every hour, and a range of weekdays that ends in 7 for one that wraps round to 0.
    """
    items: list[str] = []
    for item in text.split(","):
        ends = [min(_values(end, *field)) for end in item.partition("/")[0].split("-")] if "-" in item else []
        misread = ends and (ends[0] == ends[1] or (field is _WEEKDAY and ends[1] == 7))
        items += map(str, sorted(_values(item, *field))) if misread else [item]
    return ",".join(items)


class Schedule(Strict):
    """A schedule runs while Dagster does, and is on from the start."""

    cron: Annotated[str, AfterValidator(check_cron)]
    """Five fields, for minute, hour, day, month and weekday, as in `"0 6 * * *"`. It may also be `@hourly`, `@daily`,
    `@weekly`, `@monthly` or `@yearly`."""
    timezone: ZoneInfo | None = None
    """The time zone of `cron`. By default it is the project's."""

    def times_on(self, day: date) -> list[time]:
        """Its first tick in each hour of that day, by its own time zone's clock."""
        fields, (minutes, hours, days, months, weekdays) = _parsed(self.cron)
        by_day = (day + timedelta(days=1)).day == 1 if fields[2] == "l" else day.day in days
        by_weekday = bool({day.isoweekday(), day.isoweekday() % 7} & weekdays)
        # As in cron, a line that gives both the day and the weekday ticks on either. To Dagster, a field that lists
        # every value is a star only if the other has one.
        any_day = "*" in fields[2].split(",") or (len(days) == 31 and "*" in fields[4])
        any_weekday = "*" in fields[4].split(",") or (len({each % 7 for each in weekdays}) == 7 and "*" in fields[2])
        gives_both = not (any_day or any_weekday)
        ticks = day.month in months and (by_day or by_weekday if gives_both else by_day and by_weekday)
        return [time(hour, min(minutes)) for hour in sorted(hours)] if ticks else []


@lru_cache(maxsize=256)
def _parsed(cron: str) -> tuple[list[str], list[set[int]]]:
    fields = _SHORTHANDS.get(cron, cron).split()
    kinds = (*_FIELDS, _WEEKDAY)
    return fields, [_values(text, *kind) for text, kind in zip(fields, kinds, strict=True)]


def _values(text: str, what: str, low: int, high: int, names: tuple[str, ...]) -> set[int]:
    if (what, text) == ("day", "l"):  # the month's last
        return {28}
    values: set[int] = set()
    for item in text.split(","):
        numbered = re.sub(r"[a-z]+", lambda name: str(names.index(name[0]) + low) if name[0] in names else "?", item)
        match = re.fullmatch(r"([0-9]{1,2})|(?:\*|([0-9]{1,2})-([0-9]{1,2}))(?:/([1-9][0-9]?))?", numbered)
        first, last = (int(match[1] or match[2] or low), int(match[1] or match[3] or high)) if match else (1, 0)
        if not match or not low <= first <= last <= high:
            raise ValueError(f"{item[:30]!r} is no {what}: write *, N, N-M, */STEP or N-M/STEP, from {low} to {high}")
        values.update(range(first, last + 1, int(match[4] or 1)))
    return values
