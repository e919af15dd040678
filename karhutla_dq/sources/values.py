"""Gives columns of text their types, by all of their values, and stops where a value has two readings.

The first rows suggest a type, and the one pass that loads the file holds every value to it. Only a column that the
first rows leave open, or that breaks the guess, needs `settle`, which counts the shapes of all the values.
"""

from collections import Counter
from collections.abc import Sequence

from karhutla_dq.errors import DataError
from karhutla_dq.names import quote
from karhutla_dq.sources.load import LOADED, Load, option
from karhutla_dq.sources.scratch import literal
from karhutla_dq.sources.shapes import (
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

TEXT = "VARCHAR"

_POINT_READING = (Shape.COMMA_OR_GROUP, Shape.GROUPED_POINT, Shape.SPACED)
_COMMA_READING = (Shape.COMMA_OR_GROUP, Shape.COMMA, Shape.POINT_OR_GROUP, Shape.SPACED)
_NUMBERS = {*TYPES["BIGINT"], *TYPES["DOUBLE"], *_POINT_READING, *_COMMA_READING, Shape.LEDGER_MINUS}
_ORDERED_DATES = (Shape.YEAR_LAST, Shape.SHORT_YEAR)
_DATES = {*TYPES["TIMESTAMPTZ"], *_ORDERED_DATES, Shape.SPELLED_DATE}

# Formats for text whose separators have all become spaces.
_SPELLED = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_YEAR_LAST = {"dmy": ["%d %m %Y"], "mdy": ["%m %d %Y"], "ymd": []}
_SHORT_YEAR = {"dmy": ["%d %m %y", "%d %b %y"], "mdy": ["%m %d %y", "%d %b %y"], "ymd": ["%y %m %d", "%y %b %d"]}
_CLOCKS = ("", " %H %M", " %H %M %S", " %I %M %p", " %I %M %S %p")

# Beside a cast that succeeded, these prove the usual spelling at a fraction of a regex's cost.
_USUAL = {
    "BIGINT": "CAST({typed} AS VARCHAR) = {text}",
    "DOUBLE": "{typed} < 1e15 AND strlen({text}) < 16 AND NOT contains({text}, '_') "
    "AND ({text} >= '1' OR starts_with({text}, '0.'))",
    "DATE": "{text} LIKE '____-__-__' AND {text} >= '1'",
    "TIMESTAMP": "{text} LIKE '____-__-__ __:__:__' AND {text} >= '1'",
}


def guess(load: Load, name: str, sample: Sequence[str], *, semicolons: bool) -> str | None:
    """The type that the first values suggest, or None if only the whole column can tell."""
    if load.keeps_as_text(name):
        return TEXT
    shapes = Counter(map(shape_of, set(sample) - {"", *(load.read.null_values or ())}))
    # A word or two, such as "pending", may stand in for numbers that come later.
    words = set(shapes) == {Shape.OTHER} and shapes.total() > 2
    if words or (Shape.CODE in shapes and shapes.keys().isdisjoint((*_POINT_READING, *_COMMA_READING))):
        return TEXT
    kind = type_of(shapes)
    if kind == "DOUBLE" and (load.read.decimal == "," or (semicolons and Shape.POINT not in shapes)):
        return None
    return kind


def is_bent(kind: str, text: str, typed: str) -> str:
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
    """NA is Namibia to one user and a missing value to the next, and a null rule's verdict hangs on which."""
    if load.read.null_values is not None:
        return
    words = ", ".join(map(literal, NULL_WORDS))
    for name in names:
        column = quote(name)
        if found := load.run(
            f"SELECT {column} FROM {LOADED} WHERE strlen({column}) < 5 AND {column} IN ({words}) LIMIT 1"
        ):
            raise _null_word(load, name, found[0][0])


def _null_word(load: Load, name: str, word: str) -> DataError:
    return DataError(
        f"{load.label}: column {name!r} holds {word!r}, which may stand for a missing value or be a value. If it is "
        f"missing, give {option('null_values', word)}. If only empty cells are missing, give --null-values ''."
    )


def settle(load: Load, name: str, *, semicolons: bool = False, strings: bool = False) -> None:
    """Types one loaded column of text. One that holds a bad value stays text, with its good values in standard form.

    `strings`: the format marks some of these values as text and has a null of its own, so only dates are recognised.
    """
    column = _Column(load, name)
    numbers, dates = column.mostly(_NUMBERS), column.mostly(_DATES)
    if not strings and load.read.null_values is None:
        if Shape.EXPORTED_NULL in column.counts:
            raise _null_word(load, name, column.examples[Shape.EXPORTED_NULL])
        if not numbers and not dates:
            refuse_null_words(load, [name])
    if numbers:
        column.standardise_signs()
        column.standardise_numbers(semicolons)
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

    def mostly(self, shapes: set[Shape]) -> bool:
        return 2 * self.count(*shapes) >= max(1, self.counts.total() - self.counts[Shape.BLANK])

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

    def standardise_signs(self) -> None:
        """(12.5) and 12.5- are how ledgers write -12.5. With no plain number, or beside -3, they are something else."""
        if not 0 < self.count(Shape.LEDGER_MINUS) < self.count(*_NUMBERS):
            return
        if not self.load.run(f"SELECT 1 FROM {LOADED} WHERE regexp_matches({self.value}, '^-[0-9]') LIMIT 1"):
            self.rewrite([Shape.LEDGER_MINUS], f"'-' || trim({self.value}, '()-{MINUS}')")

    def standardise_numbers(self, semicolons: bool) -> None:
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
        elif self.count(Shape.COMMA_OR_GROUP) or (semicolons and not points and self.count(Shape.POINT_OR_GROUP)):
            example = self.examples.get(Shape.COMMA_OR_GROUP) or self.examples[Shape.POINT_OR_GROUP]
            remedy = f"the file's decimal mark, as --decimal . or {option('decimal', ',')}"
            raise self.ambiguous(example, "whose mark may start the decimals or group the thousands", remedy)

    def standardise_dates(self) -> None:
        self.rewrite([Shape.SPELLED_DATE], self.iso(self.parsed(_SPELLED)))
        if self.count(*_ORDERED_DATES):
            self.rewrite(_ORDERED_DATES, self.iso(self.in_order(self.load.read.date_order or self.evident_order())))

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
        """Days past the 12th show the order, if none contradicts it and they are too many to be slips."""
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
