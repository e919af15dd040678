"""The range that a figure is expected in, from its own history. docs/controls.md describes the method.

A series is judged in order. Each point is forecast from the usual points before it, and the range is as wide as the
errors of the earlier forecasts call for. A point outside its range is left out of all later forecasts.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from itertools import combinations
from statistics import fmean, median
from typing import NamedTuple

_ERRORS_KEPT = 90
_RECENT = 7  # points that set the present level
_MONTHS_KEPT = 6
_SIGMAS = 3.1
_LEAST_SHARE = 0.01  # of the forecast: a figure that never moved may move by this much
_LEAST_POINTS = 0.5  # the same for a percentage
_LIKE_NEEDED = 2
_MOST_MISSES = 3
_MOST_GROWTH = 4  # times, within the window: a climb from near zero is a straight line, not compound growth
_MONTH_ENDS = ("last", "last weekday", "last, a weekend")


class Point(NamedTuple):
    position: int
    value: float
    weekday: int = 0
    occasion: str = ""
    """What sets it apart around the turn of the month, if anything does."""

    @staticmethod
    def on(day: date, value: float) -> "Point":
        return Point(day.toordinal(), value, day.weekday(), _occasion(day))


class Memory(NamedTuple):
    window: int
    """How many of the latest points a forecast looks at."""
    needed: int
    """How many of them must be usual."""


DAYS = Memory(56, 21)
MONTHS = Memory(18, 6)


class Band(NamedTuple):
    low: float
    high: float

    def holds(self, value: float) -> bool:
        return self.low <= value <= self.high


class TooLittle(NamedTuple):
    found: int
    needed: int


def _occasion(day: date) -> str:
    end = (day.replace(day=28) + timedelta(days=4)).replace(day=1) - timedelta(days=1)
    if day == end:
        return "last" if day.weekday() < 5 else "last, a weekend"
    if day == end - timedelta(days=max(end.weekday() - 4, 0)):
        return "last weekday"
    return "first" if day.day == 1 else {1: "eve", 2: "two before"}.get((end - day).days, "")


def expected(points: Sequence[Point], memory: Memory, *, percentages: bool = False) -> list[Band | TooLittle]:
    """The range for each point, from those before it alone."""
    history = _History(memory, percentages)
    return [history.add(point) for point in points]


class _History:
    def __init__(self, memory: Memory, percentages: bool) -> None:
        self._memory = memory
        self._percentages = percentages
        self._window: list[tuple[Point, bool]] = []
        """The latest points, each with whether it was usual."""
        self._errors: list[tuple[Point, float]] = []
        """The latest usual points of no occasion, each with its forecast."""
        self._occasions: dict[str, list[tuple[Point, float]]] = defaultdict(list)
        self._misses: Counter[str] = Counter()

    def add(self, point: Point) -> Band | TooLittle:
        usual = [each for each, was_usual in self._window if was_usual]
        plain = [each for each in usual if not each.occasion]
        alike = [each.value for each in plain if each.weekday == point.weekday]
        is_steep = bool(alike) and max(alike) > _MOST_GROWTH * min(alike)
        scale = _Scale(self._percentages, not is_steep and all(each.value > 0 for each in plain))
        forecast = _forecast(plain, point, scale)
        answer: Band | TooLittle
        if len(usual) < self._memory.needed or len(self._errors) < self._memory.needed // 3:
            answer = TooLittle(min(len(usual), self._memory.needed - 1), self._memory.needed)
        elif forecast is None or len(alike) < _LIKE_NEEDED:
            answer = TooLittle(len(alike), _LIKE_NEEDED)
        else:
            answer = self._band(point, forecast, scale)
        is_usual = isinstance(answer, TooLittle) or answer.holds(point.value)
        self._window = [*self._window, (point, is_usual)][-self._memory.window :]
        if forecast is not None:
            self._learn(point, scale.back(forecast), is_usual=is_usual)
        return answer

    def _learn(self, point: Point, forecast: float, *, is_usual: bool) -> None:
        kept = self._occasions[point.occasion] if point.occasion else self._errors
        if is_usual:
            kept.append((point, forecast))
            del kept[: -(_MONTHS_KEPT if point.occasion else _ERRORS_KEPT)]
        if point.occasion:
            # Like the window, an occasion's memory must run out, or a lasting change would be flagged for ever.
            self._misses[point.occasion] = 0 if is_usual else self._misses[point.occasion] + 1
            if self._misses[point.occasion] >= _MOST_MISSES:
                kept.clear()

    def _band(self, point: Point, forecast: float, scale: "_Scale") -> Band | TooLittle:
        width = self._width(point, scale)
        if not point.occasion:
            return scale.band(forecast, forecast, width)
        effects = scale.errors(self._occasions[point.occasion])
        if len(effects) >= _LIKE_NEEDED:
            # Of two, either may be the odd one.
            low, high = sorted(effects) if len(effects) == 2 else [median(effects)] * 2
            return scale.band(forecast + low, forecast + high, width * math.sqrt(1 + 1 / len(effects)))
        # A kind of month end that is still rare may be like a plain day, or like the other kinds.
        others = scale.errors([each for kind in _MONTH_ENDS for each in self._occasions[kind]])
        is_known = point.occasion in _MONTH_ENDS and len(others) > _LIKE_NEEDED
        shifts = [0.0, *others] if is_known else [0.0]
        band = scale.band(forecast + min(shifts), forecast + max(shifts), width)
        return band if is_known or band.holds(point.value) else TooLittle(len(effects), _LIKE_NEEDED)

    def _width(self, point: Point, scale: "_Scale") -> float:
        errors = scale.errors(self._errors) or [0.0]
        # Clipped, so that one odd day from before there was a history cannot widen the range for months.
        most = 4.5 * median(map(abs, errors))
        variance = fmean(min(abs(error), most) ** 2 for error in errors)
        # A quiet weekday is often a noisier one.
        own = scale.errors([each for each in self._errors if each[0].weekday == point.weekday])
        spread = 1.5 * median(map(abs, own)) if len(own) > 3 else 0.0
        variance = max(variance, (3 * variance + len(own) * spread**2) / (3 + len(own)))
        # A forecast is less sure after few errors, and the further back the last usual point lies.
        since = next(age for age, (_, was_usual) in enumerate(reversed(self._window)) if was_usual)
        return _SIGMAS * math.sqrt(variance * (1 + since / 14)) * (1 + 3 / len(errors))


class _Scale(NamedTuple):
    """Positive figures are forecast in logarithms, since weekends and growth multiply them. Others as they are."""

    percentages: bool
    positive: bool

    def of(self, value: float) -> float:
        return math.log1p(value) if self.percentages else math.log(value) if self.positive else value

    def back(self, value: float) -> float:
        if self.percentages:
            return max(math.expm1(min(value, 700)), 0.0)
        return math.exp(min(value, 700)) if self.positive else value

    def errors(self, forecasts: Sequence[tuple[Point, float]]) -> list[float]:
        """How far each point was from its forecast."""
        anything = self.percentages or not self.positive
        pairs = ((point.value, forecast) for point, forecast in forecasts)
        return [self.of(value) - self.of(forecast) for value, forecast in pairs if anything or min(value, forecast) > 0]

    def band(self, lowest: float, highest: float, width: float) -> Band:
        """From `width` below the lowest forecast to `width` above the highest."""

        def least(value: float) -> float:
            return _LEAST_POINTS if self.percentages else _LEAST_SHARE * abs(value)

        low = min(self.back(lowest - width), self.back(lowest) - least(self.back(lowest)))
        high = max(self.back(highest + width), self.back(highest) + least(self.back(highest)))
        return Band(max(low, 0.0), min(high, 100.0)) if self.percentages else Band(low, high)


def _forecast(plain: Sequence[Point], point: Point, scale: _Scale) -> float | None:
    """The trend, plus the weekday's usual distance from it, plus how far the latest points lay from those two."""
    values = [(each.weekday, each.position - point.position, scale.of(each.value)) for each in plain]
    weekdays: dict[int, list[tuple[int, float]]] = defaultdict(list)
    for weekday, position, value in values:
        weekdays[weekday].append((position, value))
    if point.weekday not in weekdays:
        return None
    slopes = [(b - a) / (j - i) for alike in weekdays.values() for (i, a), (j, b) in combinations(alike, 2)]
    slope = median(slopes) if slopes else 0.0
    levels = {weekday: median(value - slope * at for at, value in alike) for weekday, alike in weekdays.items()}
    return levels[point.weekday] + median(value - slope * at - levels[day] for day, at, value in values[-_RECENT:])
