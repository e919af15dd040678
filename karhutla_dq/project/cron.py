"""Checks a cron line without Dagster, which is slow to import. It takes no line that Dagster would refuse."""

import re
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from karhutla_dq.strict import Strict

_SHORTHANDS = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_FIELDS = (("minute", 0, 59, ()), ("hour", 0, 23, ()), ("day", 1, 31, ()), ("month", 1, 12, _MONTHS))
_LONGEST = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def check_cron(written: str) -> str:
    fields = written.lower().split()
    if len(fields) == 1 and fields[0] in _SHORTHANDS:
        return fields[0]
    if len(fields) != 5:
        raise ValueError('a cron line has five fields: minute, hour, day, month and weekday, as in "0 6 * * *"')
    _, _, days, months = (_values(text, *field) for text, field in zip(fields, _FIELDS, strict=False))
    _values(fields[4], "weekday", 0, 7, _WEEKDAYS)
    if all(min(days) > _LONGEST[month - 1] for month in months):
        raise ValueError("no such day ever comes")
    return " ".join(fields)


class Schedule(Strict):
    cron: Annotated[str, AfterValidator(check_cron)]
    timezone: ZoneInfo | None = None
    """By default, the project's."""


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
