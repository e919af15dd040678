"""The ways in which numbers and dates are written. Each pattern means the same to Python and to DuckDB."""

import re
from collections.abc import Iterable
from enum import Enum

from karhutla_dq.readers.scratch import literal

# A double holds 15 digits exactly. A leading zero or a plus sign marks a code or a phone number, which stays text.
_WHOLE = r"-?(?:0|[1-9]\d{0,14})"
_LEAD = r"-?[1-9]\d{0,2}"
# Past this a double overflows, and 12e345 is more likely a code.
_EXPONENT = r"(?:[eE][-+]?[0-2]?\d?\d)"
GROUPING_SPACES = " \u00a0\u202f'"
_SPACE = f"[{GROUPING_SPACES}]"
_GROUP = f"[.{GROUPING_SPACES}]"
_DIGITS = r"(?:0|[1-9]\d{0,17})"
_GROUPS = rf"[1-9]\d{{0,2}}(?:{_GROUP}\d{{3}})+"
_AMOUNT = rf"{_DIGITS}(?:[.,{GROUPING_SPACES}]\d+)*"
_CENTS = rf"{_AMOUNT}[.,]\d\d"
_DAY = r"\d{4}-\d\d-\d\d"
MINUS = "\N{MINUS SIGN}"
_TIME = r"[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6}0*)?)?"
_HALF_DAY = " ?[AaPp][Mm]"
_CLOCK = rf"(?:,? \d\d?[:.]\d\d(?:[:.]\d\d)?(?:{_HALF_DAY})?)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}\.?"
_NTH = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = "(?:(?i:mon|tue|wed|thu|fri|sat|sun)[A-Za-z]{0,6},? )?"
_SECONDS = r":[0-5]\d(?:\.\d{1,6})?"

# What programs write for a missing value. R, MySQL and their like write the first four in columns of any type.
EXPORTED_NULLS = ("NA", "NULL", "null", "\\N")
NULL_WORDS = (*EXPORTED_NULLS, "N/A", "n/a", "#N/A", "None", "NaN", "nan", "<NA>")


class Shape(Enum):
    """A value has the first shape that it fits: the pattern, and the cast if there is one."""

    WHOLE = _WHOLE, None
    POINT_OR_GROUP = rf"{_LEAD}\.\d{{3}}", None
    POINT = rf"{_WHOLE}\.\d*|-?\.\d+", None
    SCIENTIFIC = rf"(?:{_WHOLE}\.\d*|-?\.\d+){_EXPONENT}", None
    CODE_OR_POWER = r"[1-9]\d{0,14}E[0-2]?\d?\d|[1-9]\d{1,14}e[0-2]?\d?\d", None
    UNMARKED = rf"{_WHOLE}{_EXPONENT}|(?i:nan|-?inf(?:inity)?)", None
    LONG_WHOLE = r"-?[1-9]\d{15,18}", "BIGINT"
    DATE = _DAY, "DATE"
    TIMESTAMP = _DAY + _TIME, "TIMESTAMP"
    ZONED = rf"{_DAY}{_TIME}(?:Z| UTC|[-+]\d\d(?::?\d\d)?)", "TIMESTAMPTZ"
    # Not 3:45, which is as likely minutes and seconds, or a score.
    TIME = rf"(?:[01]\d|2[0-3]):[0-5]\d(?:{_SECONDS})?|\d:[0-5]\d{_SECONDS}", None
    HALF_DAY_TIME = rf"(?:0?[1-9]|1[0-2]):[0-5]\d(?::[0-5]\d)?{_HALF_DAY}", None
    BOOLEAN = "(?i:true|false)", None
    COMMA_OR_GROUP = rf"{_LEAD},\d{{3}}", None
    GROUPED_POINT = (
        rf"{_LEAD}(?:(?:(?:,\d{{3}}){{0,4}}|(?:,\d\d){{1,6}}),\d{{3}}(?:\.\d+)?|(?:{_SPACE}\d{{3}}){{1,5}}\.\d+)",
        None,
    )
    COMMA = rf"-?{_DIGITS},\d+{_EXPONENT}?|{_LEAD}(?:(?:\.\d{{3}}){{2,5}}|(?:{_GROUP}\d{{3}}){{1,5}},\d+)", None
    SPACED = rf"{_LEAD}(?:{_SPACE}\d{{3}}){{1,4}}", None
    LEDGER_MINUS = rf"\({_AMOUNT}\)|{_AMOUNT}-|{MINUS}{_AMOUNT}", None
    # As banks and mainframes write them: 12.50+, - 12,50, 25,- and 0000012.50. Not 003.21, which is a code.
    STATEMENT = (
        rf"{_CENTS}(?: ?\+| -)|[-+] {_CENTS}|-?(?:{_DIGITS}|{_GROUPS}),--?|"
        r"(?:[-+]0\d+|0\d{4,})[.,]\d+|0\d{4,}[.,]\d+[-+]",
        None,
    )
    SIDED = rf"{_AMOUNT} ?(?:CR|DR|DB|Cr|Dr)", None
    # Not +62812345678 or +1.555.123.4567, which are phone numbers.
    PLUS = rf"\+(?:{_DIGITS}(?:[.,]\d+)|{_GROUPS}[.,]\d\d?|[1-9]\d{{0,2}}(?:,\d{{3}})+(?:\.\d+)?)", None
    LONG_POINT = r"-?[1-9]\d{15,18}\.0", None
    LONG_FIXED = r"-?[1-9]\d{15,17}\.\d+", None
    WIDE = "[-\uff0d]?[\uff10-\uff19][\uff0c\uff0e\uff10-\uff19.,]*", None
    YEAR_LAST = rf"\d\d?[-/.]\d\d?[-/.]\d{{4}}{_CLOCK}", None
    SHORT_YEAR = (
        rf"(?:\d\d?/\d\d?/|[0-3]?\d-(?:[0-3]?\d|{_MONTH})-|[0-3]?\d {_MONTH} |[0-3]\d\.[01]\d\.)\d\d{_CLOCK}",
        None,
    )
    SPELLED_DATE = (
        rf"(?:\d{{4}}[-/.](?:\d\d?|{_MONTH})[-/.]\d\d?|"
        rf"{_WEEKDAY}(?:{_NTH}[-/ ]?{_MONTH},?[-/ ]?|{_MONTH}[-/ ]{_NTH}(?:,? |[-/,]))\d{{4}}){_CLOCK}",
        None,
    )
    CODE = r"(?:[-+]?0|\+)\d+|\d{20,}", None
    EXPORTED_NULL = "|".join(map(re.escape, EXPORTED_NULLS)), None
    BLANK = "", None
    OTHER = "(?s:.*)", None

    def __init__(self, pattern: str, cast: str | None) -> None:
        self.pattern = pattern
        self.cast = cast


# Each type, narrowest first, and the shapes that it holds without loss. A DECIMAL must also have room for the digits.
TYPES = {
    "BIGINT": (Shape.WHOLE, Shape.LONG_WHOLE),
    "DECIMAL": (Shape.POINT, Shape.WHOLE, Shape.POINT_OR_GROUP, Shape.LONG_WHOLE, Shape.LONG_FIXED),
    "DOUBLE": (Shape.POINT, Shape.WHOLE, Shape.POINT_OR_GROUP, Shape.SCIENTIFIC, Shape.UNMARKED, Shape.CODE_OR_POWER),
    "TIME": (Shape.TIME,),
    "DATE": (Shape.DATE,),
    "TIMESTAMP": (Shape.TIMESTAMP, Shape.DATE),
    "TIMESTAMPTZ": (Shape.ZONED, Shape.TIMESTAMP, Shape.DATE),
    "BOOLEAN": (Shape.BOOLEAN,),
}

_ANY_SHAPE = re.compile("|".join(f"(?P<{shape.name}>{shape.pattern})" for shape in Shape), re.ASCII)


def shape_of(value: str) -> Shape:
    """The first shape whose pattern fits the value. No cast is tried, so it is only good for a guess."""
    match = _ANY_SHAPE.fullmatch(value.strip(" "))
    return Shape[match.lastgroup] if match and match.lastgroup else Shape.OTHER


def matches(value: str, shapes: Iterable[Shape]) -> str:
    """SQL: does the text fit one of these patterns?"""
    return f"regexp_full_match({value}, {literal('|'.join(shape.pattern for shape in shapes))})"


def shape_sql(value: str) -> str:
    """SQL: the name of the text's shape."""
    cases = []
    for shape in Shape:
        castable = f" AND try_cast({value} AS {shape.cast}) IS NOT NULL" if shape.cast else ""
        cases.append(f"WHEN {matches(value, [shape])}{castable} THEN '{shape.name}'")
    return f"CASE {' '.join(cases)} END"


def type_of(shapes: Iterable[Shape]) -> str | None:
    """The narrowest type that holds them all, if any does."""
    found = set(shapes) - {Shape.BLANK}
    # Programs write powers as 2e3, 2.0E3 or 2E+03. With no such number beside it, 2E3 is a code.
    if Shape.CODE_OR_POWER in found and found <= {Shape.CODE_OR_POWER, Shape.WHOLE}:
        return None
    return next((name for name, held in TYPES.items() if found and found <= set(held)), None)
