"""The geometry of the charts. The templates draw it as SVG, so a page needs no script to show one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from karhutla_dq.protocol.limits import HISTORY

LEFT, RIGHT, TOP, BOTTOM = 54, 524, 10, 150
_STRIP_HEIGHT, _STRIP_STEP = 26, 6


@dataclass(frozen=True)
class Chart:
    marks: list[tuple[float, float, date, float]]
    """x, y, the day and its value."""
    levels: list[tuple[float, float]]
    days: list[tuple[float, date]]
    limit: float | None
    """The threshold's y."""
    bar: float
    """The width of one day."""


def by_day(values: Mapping[date, float], limit: float | None = None) -> Chart:
    """Lays out one value a day on a true time axis, so that missing days show as gaps."""
    first, span = min(values), (max(values) - min(values)).days
    highest = max(*values.values(), (limit or 0) * 1.15) or 1
    power = 10 ** math.floor(math.log10(highest))
    top = next(power * round_ for round_ in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if power * round_ >= highest)
    top = top if limit is not None else 2 * math.ceil(top / 2)  # counts have no halves
    width = (RIGHT - LEFT) / (span + 1)

    def x(day: date) -> float:
        return round(LEFT + ((day - first).days + 0.5) * width, 1)

    def y(value: float) -> float:
        return round(float(BOTTOM - value / top * (BOTTOM - TOP)), 1)

    labelled = sorted({date.fromordinal(first.toordinal() + span * part // 3) for part in range(4)})
    return Chart(
        marks=[(x(day), y(value), day, value) for day, value in sorted(values.items())],
        levels=[(y(top * part / 2), top * part / 2) for part in range(3)],
        days=[(x(day), day) for day in labelled],
        limit=None if limit is None else y(limit),
        bar=round(min(max(width * 0.75, 0.8), 24), 1),
    )


def strip(trend: Sequence[tuple[bool, float | None] | None]) -> dict[bool, str]:
    """A rule's results, the newest on the right, as a path of the passes and one of the failures."""
    points = [(place, *point) for place, point in enumerate(trend, HISTORY - len(trend)) if point]
    known = [0, *(value / 2 for _, _, value in points if value is not None)]  # halved, so that any span is finite
    low, span = min(known), max(known) - min(known) or 1
    paths = {True: "", False: ""}
    for place, passed, value in points:
        least = 3 if passed else 8
        share = (not passed) if value is None else (value / 2 - low) / span
        paths[passed] += f"M{place * _STRIP_STEP + 3} {_STRIP_HEIGHT}v-{least + share * (_STRIP_HEIGHT - least):.0f}"
    return paths
