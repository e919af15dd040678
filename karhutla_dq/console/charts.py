"""The geometry of the charts. The templates draw it as SVG, so a page needs no script to show one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import accumulate, pairwise
from statistics import median_low

from karhutla_dq.protocol.limits import HISTORY

LEFT, RIGHT, TOP, BOTTOM = 54, 524, 10, 150
_STRIP_HEIGHT, _STRIP_STEP = 26, 6
_LABEL_WIDTH = 110
_LONG_GAP = 14
"""In multiples of the usual gap between two figures."""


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
    breaks: list[float]
    """The x of each long gap, which is drawn shorter than it is."""


def by_day(values: Mapping[date, float], limit: float | None = None) -> Chart:
    """Lays out one value a day on a time axis. Missing days show as gaps, and a far longer gap as a break."""
    days = sorted(values)
    gaps = [(later - earlier).days for earlier, later in pairwise(days)]
    usual = median_low(gaps or [1])
    longest = max(4 * usual, sum(gap for gap in gaps if gap <= _LONG_GAP * usual) // 12)
    drawn = [min(gap, longest) if gap > _LONG_GAP * usual else gap for gap in gaps]
    places = dict(zip(days, accumulate(drawn, initial=0), strict=True))
    step = min(drawn, default=1)
    highest = max(*values.values(), (limit or 0) * 1.15) or 1
    power = 10 ** math.floor(math.log10(highest))
    top = next(power * round_ for round_ in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if power * round_ >= highest)
    top = top if limit is not None else 2 * math.ceil(top / 2)  # counts have no halves
    width = (RIGHT - LEFT) / (sum(drawn) + step)

    def x(day: date) -> float:
        return round(LEFT + (places[day] + step / 2) * width, 1)

    def y(value: float) -> float:
        return round(float(BOTTOM - value / top * (BOTTOM - TOP)), 1)

    labelled = days[:1]
    for day in days[1:]:
        is_clear = x(day) - x(labelled[-1]) >= _LABEL_WIDTH and (
            day == days[-1] or x(days[-1]) - x(day) >= _LABEL_WIDTH
        )
        labelled += [day] * is_clear
    cut = (pair for pair, gap, shown in zip(pairwise(days), gaps, drawn, strict=True) if shown < gap)
    return Chart(
        marks=[(x(day), y(value), day, value) for day, value in sorted(values.items())],
        levels=[(y(top * part / 2), top * part / 2) for part in range(3)],
        days=[(x(day), day) for day in labelled],
        limit=None if limit is None else y(limit),
        bar=round(min(max(width * step * 0.75, 0.8), 24), 1),
        breaks=[round((x(earlier) + x(later)) / 2, 1) for earlier, later in cut],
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
