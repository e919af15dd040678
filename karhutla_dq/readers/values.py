"""Gives columns of text their types, by all of their values, and stops where a value has two readings.

The first rows suggest a type, and the one pass that loads the file holds every value to it. Only a column that the
first rows leave open, or that breaks the guess, needs `infer_type`, which counts the shapes of all the values.
"""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from karhutla_dq.errors import DataError
from karhutla_dq.names import quote
from karhutla_dq.readers.load import LOADED, Load, option
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.shapes import (
    GROUPING_SPACES,
    MINUS,
    NULL_WORDS,
    TYPES,
    Shape,
    matches,
    shape_of,
    shape_sql,
    type_of,
)
from karhutla_dq.readers.units import KNOWN_AMOUNT, UNIT_IN_AMOUNT, amount_in, any_unit

TEXT = "VARCHAR"

_NULL_WORDS = ", ".join(map(literal, NULL_WORDS))
_POINT_READING = (Shape.COMMA_OR_GROUP, Shape.GROUPED_POINT, Shape.SPACED)
_COMMA_READING = (Shape.COMMA_OR_GROUP, Shape.COMMA, Shape.POINT_OR_GROUP, Shape.SPACED)
_RESPELLED = (Shape.LEDGER_MINUS, Shape.LONG_POINT, Shape.WIDE)
_NUMBERS = {*TYPES["BIGINT"], *TYPES["DOUBLE"], *_POINT_READING, *_COMMA_READING, *_RESPELLED}
_DIGITS = "0123456789.,-"
_WIDE_DIGITS = "".join(chr(ord(digit) + 0xFEE0) for digit in _DIGITS)
_ORDERED_DATES = (Shape.YEAR_LAST, Shape.SHORT_YEAR)
_DATES = {*TYPES["TIMESTAMPTZ"], *_ORDERED_DATES, Shape.SPELLED_DATE}

# Formats for text whose separators have all become spaces.
_SPELLED = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_YEAR_LAST = {"dmy": ["%d %m %Y"], "mdy": ["%m %d %Y"], "ymd": []}
_SHORT_YEAR = {"dmy": ["%d %m %y", "%d %b %y"], "mdy": ["%m %d %y", "%d %b %y"], "ymd": ["%y %m %d", "%y %b %d"]}
# Excel starts its hundred years at 1930, and strptime at 1969. On the years between, programs disagree.
_EXCEL_FIRST_YEAR = 1930
_CLOCKS = ("", " %H %M", " %H %M %S", " %I %M %p", " %I %M %S %p")

# Beside a cast that succeeded, these prove the usual spelling at a fraction of a regex's cost.
_USUAL = {
    "BIGINT": "CAST({typed} AS VARCHAR) = {text}",
    "DOUBLE": "{typed} < 1e15 AND strlen({text}) < 16 AND NOT contains({text}, '_') "
    "AND ({text} >= '1' OR starts_with({text}, '0.'))",
    "DATE": "{text} LIKE '____-__-__' AND {text} >= '1'",
    "TIMESTAMP": "{text} LIKE '____-__-__ __:__:__' AND {text} >= '1'",
}


def guess_type(load: Load, name: str, sample: Sequence[str], *, semicolons: bool) -> str | None:
    """The type that the first values suggest, or None if only the whole column can tell."""
    if load.keeps_as_text(name):
        return TEXT
    values = set(sample) - {"", *(load.read.null_values or ())}
    shapes = Counter(map(shape_of, values))
    amounts = f"{KNOWN_AMOUNT}|{amount_in(load.read.units)}" if load.read.units else KNOWN_AMOUNT
    if 2 * sum(bool(re.fullmatch(amounts, value.strip())) for value in values) >= max(1, shapes[Shape.OTHER]):
        return None
    # A word or two, such as "pending", may stand in for numbers that come later.
    words = set(shapes) == {Shape.OTHER} and shapes.total() > 2
    if words or (Shape.CODE in shapes and shapes.keys().isdisjoint((*_POINT_READING, *_COMMA_READING))):
        return TEXT
    kind = type_of(shapes)
    if kind == "DOUBLE" and (load.read.decimal == "," or (semicolons and Shape.POINT not in shapes)):
        return None
    return kind


def cast_is_lossy(kind: str, text: str, typed: str) -> str:
    """SQL: did `try_cast` lose or change this value? It would round 1.5 to 2, and cut the zeros from 007."""
    usual = _USUAL.get(kind, "false").format(text=text, typed=typed)
    return (
        f"CASE WHEN {typed} IS NULL THEN {text} IS NOT NULL WHEN {usual} THEN false "
        f"ELSE NOT {matches(text, TYPES[kind])} END"
    )


def without_null_values(load: Load, value: str) -> str:
    if not load.read.null_values:
        return value
    return f"CASE WHEN trim({value}) NOT IN ({', '.join(map(literal, load.read.null_values))}) THEN {value} END"


def refuse_null_words(load: Load, names: Sequence[str]) -> None:
    """Refuses words such as NA, which is Namibia to one user and missing to the next, unless `null_values` is set."""
    if load.read.null_values is not None:
        return
    for column in map(quote, names):
        if load.run(f"SELECT 1 FROM {LOADED} WHERE strlen({column}) < 5 AND {column} IN ({_NULL_WORDS}) LIMIT 1"):
            raise _null_words(load)


def _null_words(load: Load) -> DataError:
    """The error for words that may mean a missing value. It lists them all, since one option settles them all."""
    found: dict[str, str] = {}
    for name, kind, *_ in load.run(f"DESCRIBE {LOADED}"):
        if kind == TEXT and load.wants(name):
            words = f"SELECT DISTINCT trim({quote(name)}) AS v FROM {LOADED} WHERE v IN ({_NULL_WORDS}) ORDER BY v"
            found |= {word: name for (word,) in load.run(words) if word not in found}
    held = " and ".join(f"column {name!r} holds {word!r}" for word, name in found.items())
    flags = " ".join(f"--null-values {shlex.quote(word)}" for word in found)
    return DataError(
        f"{load.label}: {held}, which may be a value or stand for a missing one. To keep such text as a value, give "
        f"--null-values '' (read option null_values: []). To read it as missing, give {flags}."
    )


def infer_type(load: Load, name: str, *, semicolons: bool = False, strings: bool = False) -> None:
    """Types one loaded column of text. One that holds a bad value stays text, with its good values in standard form.

    `strings`: the format marks some of these values as text and has a null of its own, so only dates are recognised.
    """
    column = _Column(load, name)
    had_units = column.take_off_units()
    column.refuse_units()
    numbers, dates = column.mostly(_NUMBERS), column.mostly(_DATES)
    if not strings and load.read.null_values is None:
        if Shape.EXPORTED_NULL in column.counts:
            raise _null_words(load)
        if not numbers and not dates:
            refuse_null_words(load, [name])
    if numbers:
        column.rewrite([Shape.WIDE], f"translate({column.value}, '{_WIDE_DIGITS}', '{_DIGITS}')")
        column.standardise_long_ids()
        column.standardise_signs()
        column.standardise_numbers(points_may_group=semicolons or had_units)
    elif dates:
        column.standardise_dates()
    kind = type_of(column.counts)
    if kind and (not strings or (dates and Shape.BLANK not in column.counts)):
        column.become(kind, f"CAST(nullif({column.value}, '') AS {kind})")


class _Column:
    def __init__(self, load: Load, name: str) -> None:
        self.load = load
        self.name = name
        self.value = f"trim({quote(name)})"
        self.count_shapes()

    def count_shapes(self) -> None:
        rows = self.load.run(
            f"SELECT {shape_sql('v')}, count(*), min(v) "
            f"FROM (SELECT {self.value} AS v FROM {LOADED} WHERE {quote(self.name)} IS NOT NULL) GROUP BY 1"
        )
        self.counts = Counter({Shape[shape]: rows for shape, rows, _ in rows})
        self.examples = {Shape[shape]: example for shape, _, example in rows}

    def count(self, *shapes: Shape) -> int:
        return sum(self.counts[shape] for shape in shapes)

    @property
    def filled(self) -> int:
        return self.counts.total() - self.counts[Shape.BLANK]

    def mostly(self, shapes: set[Shape]) -> bool:
        return 2 * self.count(*shapes) >= max(1, self.filled)

    def become(self, kind: str, expression: str) -> None:
        self.load.run(f"ALTER TABLE {LOADED} ALTER {quote(self.name)} TYPE {kind} USING {expression}")

    def rewrite(self, shapes: Sequence[Shape], standard: str) -> None:
        if self.count(*shapes):
            rewritten = f"CASE WHEN {matches(self.value, shapes)} THEN {standard} END"
            self.become(TEXT, f"coalesce({rewritten}, {quote(self.name)})")
            self.count_shapes()

    def ambiguous(self, example: str, cause: str, remedy: str) -> DataError:
        return DataError(
            f"{self.load.label}: column {self.name!r} holds {example!r}, {cause}. Give {remedy}, "
            f"or keep the column as written with {option('text_columns', self.name)}."
        )

    def take_off_units(self) -> bool:
        """Removes the declared units if the column is mostly numbers, and says whether it did."""
        if not (units := self.load.read.units):
            return False
        is_amount = f"regexp_full_match({self.value}, {literal(amount_in(units))})"
        [(amounts,)] = self.load.run(f"SELECT count(*) FROM {LOADED} WHERE {is_amount}")
        if not amounts or 2 * (amounts + self.count(*_NUMBERS)) < self.filled:
            return False
        bare = f"regexp_replace({self.value}, {literal(any_unit(units))}, '')"
        self.become(TEXT, f"CASE WHEN {is_amount} THEN {bare} ELSE {quote(self.name)} END")
        self.count_shapes()
        return True

    def refuse_units(self) -> None:
        """Refuses a column that is mostly numbers with an undeclared unit. As text, $9 would come after $12."""
        if 2 * self.count(Shape.OTHER) <= self.filled:
            return
        for unit, rows, example in self.load.run(
            f"SELECT regexp_extract({self.value}, {literal(UNIT_IN_AMOUNT)}), count(*), min({self.value}) "
            f"FROM {LOADED} WHERE regexp_full_match({self.value}, {literal(KNOWN_AMOUNT)}) GROUP BY 1"
        ):
            if 2 * rows > self.filled:
                remedy = f"{option('units', unit)} to read the numbers without it"
                raise self.ambiguous(example, f"and most of its values are numbers with the unit {unit}", remedy)

    def standardise_long_ids(self) -> None:
        """Removes the .0 that pandas puts after long ids. Refuses those past 2^53, which pandas has rounded."""
        rounded = f"SELECT {self.value} AS v FROM {LOADED} WHERE v LIKE '%.0' AND try_cast(v AS DOUBLE) >= {2**53}"
        if self.mostly({Shape.LONG_POINT}) and (found := self.load.run(f"{rounded} LIMIT 1")):
            cause = "which is too long for a floating-point number, so its last digits may have been rounded"
            raise self.ambiguous(found[0][0], cause, "a file to which they were exported as text")
        self.rewrite([Shape.LONG_POINT], f"split_part({self.value}, '.', 1)")

    def standardise_signs(self) -> None:
        """Rewrites (12.5) and 12.5- as -12.5, if the column has plain numbers and none with a leading minus."""
        if not 0 < self.count(Shape.LEDGER_MINUS) < self.count(*_NUMBERS):
            return
        if not self.load.run(f"SELECT 1 FROM {LOADED} WHERE regexp_matches({self.value}, '^-[0-9]') LIMIT 1"):
            self.rewrite([Shape.LEDGER_MINUS], f"'-' || trim({self.value}, '()-{MINUS}')")

    def standardise_numbers(self, *, points_may_group: bool) -> None:
        mark, points = self.load.read.decimal, self.count(Shape.POINT)
        if mark == ".":
            self.rewrite(_POINT_READING, f"translate({self.value}, {literal(',' + GROUPING_SPACES)}, '')")
        elif mark == ",":
            if points and self.count(Shape.POINT_OR_GROUP) and not self.count(Shape.COMMA, Shape.COMMA_OR_GROUP):
                cause = f"whose point may not group thousands, since it also holds {self.examples[Shape.POINT]!r}"
                raise self.ambiguous(self.examples[Shape.POINT_OR_GROUP], cause, "all its values one decimal mark")
            self.rewrite(_COMMA_READING, f"translate({self.value}, {literal(',.' + GROUPING_SPACES)}, '.')")
        elif self.count(Shape.COMMA) > points:
            example = self.examples[Shape.COMMA]
            cause = "which seems to have a decimal comma, or points between thousands"
            raise self.ambiguous(example, cause, option("decimal", ","))
        elif self.count(Shape.GROUPED_POINT):
            example = self.examples[Shape.GROUPED_POINT]
            raise self.ambiguous(example, "which seems to have thousands separators", option("decimal", "."))
        elif self.count(Shape.COMMA_OR_GROUP) or (points_may_group and not points and self.count(Shape.POINT_OR_GROUP)):
            example = self.examples.get(Shape.COMMA_OR_GROUP) or self.examples[Shape.POINT_OR_GROUP]
            remedy = f"the file's decimal mark, as --decimal . or {option('decimal', ',')}"
            raise self.ambiguous(example, "whose mark may start the decimals or group the thousands", remedy)

    def standardise_dates(self) -> None:
        self.rewrite([Shape.SPELLED_DATE], self.iso(self.parsed(_SPELLED)))
        if self.count(*_ORDERED_DATES):
            moment = self.in_order(self.load.read.date_order or self.evident_order())
            if self.count(Shape.SHORT_YEAR):
                moment = self.in_century(moment)
            self.rewrite(_ORDERED_DATES, self.iso(moment))

    def in_century(self, moment: str) -> str:
        short = matches(self.value, [Shape.SHORT_YEAR])
        if first := self.load.read.first_year:
            shift = f"-100 * CAST(floor((year({moment}) - {first}) / 100) AS INTEGER)"
            return f"({moment} + to_years(CASE WHEN {short} THEN {shift} ELSE 0 END))"
        disputed = f"{short} AND year({moment}) >= {_EXCEL_FIRST_YEAR + 100}"
        if found := self.load.run(f"SELECT {self.value} FROM {LOADED} WHERE {disputed} LIMIT 1"):
            remedy = f"the earliest year that two digits stand for, as {option('first_year', str(_EXCEL_FIRST_YEAR))}"
            raise self.ambiguous(found[0][0], "whose year may be in the 1900s or the 2000s", remedy)
        self.load.note(f"read the two-digit years of column {self.name!r} as 1969 to 2029")
        return moment

    def parsed(self, days: Sequence[str]) -> str:
        formats = ", ".join(literal(day + clock) for day in days for clock in _CLOCKS)
        return f"try_strptime(regexp_replace({self.value}, '[-/.,: ]+', ' ', 'g'), [{formats}])" if formats else "NULL"

    def in_order(self, order: str) -> str:
        return (
            f"CASE WHEN {matches(self.value, [Shape.YEAR_LAST])} THEN {self.parsed(_YEAR_LAST[order])} "
            f"WHEN {matches(self.value, [Shape.SHORT_YEAR])} THEN {self.parsed(_SHORT_YEAR[order])} END"
        )

    def iso(self, moment: str) -> str:
        text = f"CAST({moment} AS VARCHAR)"
        return f"CASE WHEN {self.value} SIMILAR TO '.* \\d\\d?[:.]\\d\\d.*' THEN {text} ELSE left({text}, 10) END"

    def evident_order(self) -> str:
        """The order of day and month, as days past the 12th show it. Refuses if they are few or disagree."""
        [(day_first, month_first)] = self.load.run(
            "SELECT count(d) FILTER (m IS NULL), count(m) FILTER (d IS NULL) "
            f"FROM (SELECT {self.in_order('dmy')} AS d, {self.in_order('mdy')} AS m FROM {LOADED})"
        )
        evident = not (day_first and month_first) and 10 * (day_first + month_first) >= self.count(*_ORDERED_DATES)
        if evident and not self.count(Shape.SHORT_YEAR):
            return "dmy" if day_first else "mdy"
        example = self.examples.get(Shape.SHORT_YEAR) or self.examples[Shape.YEAR_LAST]
        remedy = f"--date-order mdy or {option('date_order', 'dmy')}"
        raise self.ambiguous(example, "and its dates do not show the order of day, month and year", remedy)
