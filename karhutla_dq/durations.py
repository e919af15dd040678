"""Durations as users write them, in a config file, an option or a variable."""

import re
from datetime import timedelta

MAX_DAYS = 36_500

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d) ?"


def parse_duration(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip()
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"{text!r} is not a duration: write a number and its unit, as in 90s, 30m, 26h or 7d")
    seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_DURATION_PART, text))
    if seconds > MAX_DAYS * _SECONDS["d"]:
        raise ValueError(f"a duration is at most {MAX_DAYS}d")
    return timedelta(seconds=seconds)
