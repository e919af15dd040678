"""`usual`: a figure lies in the range that its own history leads one to expect."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from karhutla_dq.formats.controls.baseline import DAYS, MONTHS, Band, Point, TooLittle, expected
from karhutla_dq.formats.controls.config import UsualConfig
from karhutla_dq.formats.controls.control import ControlOverTime, rows_of, surroundings_of, too_little_history, worst
from karhutla_dq.formats.controls.totals import ROWS, Side, exact, in_words
from karhutla_dq.rules.check import Judgement
from karhutla_dq.rules.failure import ErrorCode, RuleError
from karhutla_dq.rules.result_formats import ResultFormat
from karhutla_dq.rules.results import summarize
from karhutla_dq.rules.surroundings import Figures
from karhutla_dq.rules.table import Table
from karhutla_dq.sql.nodes import Op, Sql

_DAYS_KEPT = 400


class Judged(NamedTuple):
    """One figure of a series, and the range that the figures before it lead one to expect."""

    when: date
    """A day, a month's first day, or the time at which a snapshot was first validated."""
    value: float
    band: Band | TooLittle

    @property
    def verdict(self) -> Judgement:
        observed, band = {"observed_value": self.value}, self.band
        if isinstance(band, TooLittle):
            return Judgement(True, too_little_history(*band).result | observed)
        return Judgement(band.holds(self.value), observed | {"expected_min": band.low, "expected_max": band.high})

    @property
    def is_unusual(self) -> bool:
        return not self.verdict.success

    @property
    def summary(self) -> str:
        return summarize(not self.is_unusual, self.verdict.result, None)


class Usual(ControlOverTime, UsualConfig):
    measures = UsualConfig.measures

    def describe(self) -> str:
        return f"{in_words(self)} is usual for {f'its {self.grain}' if self.partition else 'this table'}"

    def worth_keeping(self, figures: Sequence[Figures]) -> Sequence[Figures]:
        daily = list(self._last_of_each_day(figures[: -DAYS.window]).values())
        return [*daily[-_DAYS_KEPT:], *figures[-DAYS.window :]]

    def judge(self, table: Table, detail: ResultFormat) -> Judgement:
        if not self.partition:
            return self._snapshots(table)[-1].verdict
        values, judged = self._values(table)
        return worst([self._period(period, values).verdict for period in judged])

    def history(self, table: Table, most: int) -> list[Judged]:
        """The latest figures, oldest first, each with its range."""
        if not self.partition:
            return self._snapshots(table)[-most:]
        values, _ = self._values(table)
        known = [period for period, value in values.items() if value is not None]
        return [self._period(period, values) for period in known[-most:]]

    def _values(self, table: Table) -> tuple[dict[date, float | None], list[date]]:
        """Each period's figure, and the periods to judge."""
        found, judged = self.periods(table)
        side, days = self.own_side(table), defaultdict(list)
        for day, *figures in surroundings_of(table).fetch(self.by_day(side, *self._figures(side))):
            days[self.period_of(day)].append(figures)
        return {period: self._value(days[period]) for period in sorted({*found, *judged})}, judged

    def _period(self, period: date, values: dict[date, float | None]) -> Judged:
        value = self._require(values[period])
        # Whole years, so that the days of a backfill share one pass through the series.
        years = range(period.year - (1 if self.grain == "day" else 5), period.year + 1)
        points = {
            each: Point.on(each, known) if self.grain == "day" else Point(each.year * 12 + each.month, known)
            for each, known in values.items()
            if known is not None and each.year in years
        }
        ranges = _expected(
            tuple(points.values()), DAYS if self.grain == "day" else MONTHS, percentages=bool(self.nulls)
        )
        return self._judged(period, value, ranges[list(points).index(period)])

    def _snapshots(self, table: Table) -> list[Judged]:
        """The earlier snapshots that it compares with, and then the present one."""
        surroundings, side = surroundings_of(table), self.own_side(table)
        figures = surroundings.fetch(rows_of(side.grouped("karhutla table", [], self._figures(side)), Sql("*")))
        value = self._require(self._value(figures))
        at, earlier = surroundings.past(self.series)
        surroundings.keep(self.series, [[repr(value)]])
        today = at.astimezone(self.timezone).date()
        daily = {day: each for day, each in self._last_of_each_day(earlier).items() if day < today}
        if len(daily) >= DAYS.needed:
            points = [*(Point.on(day, _kept(each)) for day, each in daily.items()), Point.on(today, value)]
            earlier = list(daily.values())
        else:  # Too few days to know the weekdays, though there may be many validations.
            points = [Point(place, each) for place, each in enumerate([*map(_kept, earlier), value])]
        times, bands = [*(each.at for each in earlier), at], expected(points, DAYS, percentages=bool(self.nulls))
        return [self._judged(when, point.value, band) for when, point, band in zip(times, points, bands, strict=True)]

    def _judged(self, when: date, value: float, band: Band | TooLittle) -> Judged:
        if self.count and isinstance(band, Band):
            band = Band(max(band.low, 0.0), band.high)
        return Judged(when, int(value) if self.count else value, band)

    def _last_of_each_day(self, figures: Sequence[Figures]) -> dict[date, Figures]:
        return {each.at.astimezone(self.timezone).date(): each for each in figures}

    def _figures(self, side: Side) -> list[Sql]:
        """Two aggregates that add up over days, and from which `_value` works the figure out."""
        if self.measured_column is None:
            first, second = ROWS, ROWS
        elif self.nulls:
            first, second = Op.COUNT(side.table.column(self.nulls).value), ROWS
        else:
            column = side.table.column(self.measured_column)
            first, second = Op.SUM(exact(column).value), Op.COUNT(column.value)
        return [Sql('{} AS "total"', first), Sql('{} AS "among"', second)]

    def _value(self, figures: Sequence[Sequence[Any]]) -> float | None:
        total, among = (sum(Fraction(row[place] or 0) for row in figures) for place in (0, 1))
        if self.count or self.sum:
            return float(total)
        return None if not among else float(100 - 100 * total / among if self.nulls else total / among)

    def _require(self, value: float | None) -> float:
        if value is None:
            raise RuleError(ErrorCode.NO_DATA, f"there is no value of {self.measured_column!r} to judge")
        return value


_expected = lru_cache(maxsize=16)(expected)


def _kept(figures: Figures) -> float:
    return float(figures.groups[0][0] or 0)
