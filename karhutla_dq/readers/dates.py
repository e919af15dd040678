"""Rewrites a column's dates and times in ISO form, and asks where one has two readings."""

from collections.abc import Sequence

from karhutla_dq.readers.load import LOADED, option
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.shapes import TYPES, Shape, matches
from karhutla_dq.readers.text_column import TextColumn

_ORDERED = (Shape.SHORT_YEAR, Shape.YEAR_LAST)
DATES = {*TYPES["TIMESTAMPTZ"], *_ORDERED, Shape.SPELLED_DATE}
TIMES = {Shape.TIME, Shape.HALF_DAY_TIME}

# Formats for text whose separators have all become spaces.
_SPELLED = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_YEAR_LAST = {"dmy": ["%d %m %Y"], "mdy": ["%m %d %Y"], "ymd": []}
_SHORT_YEAR = {
    "dmy": ["%d %m %y", "%d %b %y", "%d %B %y"],
    "mdy": ["%m %d %y", "%d %b %y", "%d %B %y"],
    "ymd": ["%y %m %d", "%y %b %d"],
}
_CLOCKS = ("", " %H %M", " %H %M %S", " %I %M %p", " %I %M %S %p")
# In order: a weekday goes, 3rd becomes 3, Sept becomes Sep, and 03FEB2021 and 2:05PM come apart.
_WORDS = (
    ("(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"(\d)(?:st|nd|rd|th)", r"\1"),
    (r"(?i)sept\b", "Sep"),
    (r"(\d)([A-Za-z])", r"\1 \2"),
    (r"([A-Za-z])(\d)", r"\1 \2"),
)
# Excel starts its hundred years at 1930, and strptime at 1969. On the years between, programs disagree.
_EXCEL_FIRST_YEAR = 1930


def standardise_times(column: TextColumn) -> None:
    moment = f"try_strptime(replace({column.value}, ' ', ''), ['%I:%M%p', '%I:%M:%S%p'])"
    column.rewrite([Shape.HALF_DAY_TIME], f"CAST(CAST({moment} AS TIME) AS VARCHAR)")


def standardise_dates(column: TextColumn) -> None:
    dates = _Dates(column)
    column.rewrite([Shape.SPELLED_DATE], dates.iso(dates.parsed(_SPELLED)))
    if column.count(*_ORDERED):
        moment = dates.in_order(column.load.read.date_order or dates.evident_order())
        if column.count(Shape.SHORT_YEAR):
            moment = dates.in_century(moment)
        column.rewrite(_ORDERED, dates.iso(moment))


class _Dates:
    """SQL for the dates of one column."""

    def __init__(self, column: TextColumn) -> None:
        self.column, self.load, self.value = column, column.load, column.value
        text = column.value
        if column.count(Shape.SPELLED_DATE, *_ORDERED) and column.first(column.fits(".*[a-zA-Z].*")):
            for pattern, replacement in _WORDS:
                text = f"regexp_replace({text}, {literal(pattern)}, {literal(replacement)}, 'g')"
        self._spaced = f"regexp_replace({text}, '[-/.,: ]+', ' ', 'g')"

    def parsed(self, days: Sequence[str]) -> str:
        formats = ", ".join(literal(day + clock) for day in days for clock in _CLOCKS)
        return f"try_strptime({self._spaced}, [{formats}])" if formats else "NULL::TIMESTAMP"

    def in_order(self, order: str) -> str:
        # A year is never one digit.
        short = matches(self.value, [Shape.SHORT_YEAR])
        short += f" AND {self.column.fits('[0-9]{2}.*')}" * (order == "ymd")
        return (
            f"CASE WHEN {matches(self.value, [Shape.YEAR_LAST])} THEN {self.parsed(_YEAR_LAST[order])} "
            f"WHEN {short} THEN {self.parsed(_SHORT_YEAR[order])} END"
        )

    def iso(self, moment: str) -> str:
        text = f"CAST({moment} AS VARCHAR)"
        return f"CASE WHEN {self.value} SIMILAR TO '.* \\d\\d?[:.]\\d\\d.*' THEN {text} ELSE left({text}, 10) END"

    def in_century(self, moment: str) -> str:
        short = matches(self.value, [Shape.SHORT_YEAR])
        if first := self.load.read.first_year:
            shift = f"-100 * CAST(floor((year({moment}) - {first}) / 100) AS INTEGER)"
            return f"({moment} + to_years(CASE WHEN {short} THEN {shift} ELSE 0 END))"
        if example := self.column.first(f"{short} AND year({moment}) >= {_EXCEL_FIRST_YEAR + 100}"):
            remedy = f"the earliest year that two digits stand for, as {option('first_year', str(_EXCEL_FIRST_YEAR))}"
            cause = "whose year may be in the 1900s or the 2000s"
            self.column.ask(example, cause, remedy, first_year=_EXCEL_FIRST_YEAR)
        elif not self.load.questions:
            self.load.note(f"read the two-digit years of column {self.column.name!r} as 1969 to 2029")
        return moment

    def _is_day_month_year(self) -> bool:
        """True for 31-Jan-24, as Excel and Oracle write it, unless the last number varies more, as a day would."""
        if self.column.first(f"{matches(self.value, _ORDERED)} AND NOT {self.column.fits('[0-9]+[- ][A-Za-z].*')}"):
            return False
        moment = self.in_order("dmy")
        [(days, years)] = self.load.run(
            f"SELECT count(DISTINCT day(d)), count(DISTINCT year(d)) FROM (SELECT {moment} AS d FROM {LOADED})"
        )
        return bool(days >= years)

    def evident_order(self) -> str:
        """The order that reads the most dates. It asks unless each other order reads them alike or fails on a tenth."""
        if self._is_day_month_year():
            return "dmy"
        orders = list(_SHORT_YEAR)
        pairs = [(one, other) for one in orders for other in orders]
        tallies = (f"count({a}) FILTER ({b} IS NULL), count(*) FILTER ({a} <> {b})" for a, b in pairs)
        readings = ", ".join(f"{self.in_order(order)} AS {order}" for order in orders)
        [found] = self.load.run(f"SELECT {', '.join(tallies)} FROM (SELECT {readings} FROM {LOADED})")
        only, differing = dict(zip(pairs, found[::2], strict=True)), dict(zip(pairs, found[1::2], strict=True))
        best = min(orders, key=lambda order: sum(only[other, order] for other in orders))
        shown = self.column.count(*_ORDERED) / 10
        if any(only[other, best] or (differing[best, other] and only[best, other] < shown) for other in orders):
            remedy = f"--date-order mdy or {option('date_order', 'dmy')}"
            cause = "and its dates do not show the order of day, month and year"
            self.column.ask(self.column.example(*_ORDERED), cause, remedy, date_order=best)
        return best
