"""Gives columns of text their types, by all of their values, and asks where a value has two readings.

The first rows suggest a type, and the one pass that loads the file holds every value to it. Only a column that the
first rows leave open, or that breaks the guess, needs `infer_type`, which counts the shapes of all the values.
"""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from karhutla_dq.names import fold, quote
from karhutla_dq.readers.dates import DATES, TIMES, standardise_dates, standardise_times
from karhutla_dq.readers.load import LOADED, Load
from karhutla_dq.readers.numbers import (
    MARKED,
    NUMBERS,
    PLUS_WHOLE,
    standardise_numbers,
    take_off_plus_signs,
    take_off_units,
)
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.shapes import NULL_WORDS, TYPES, Shape, matches, shape_of, type_of
from karhutla_dq.readers.text_column import TEXT as TEXT
from karhutla_dq.readers.text_column import TextColumn
from karhutla_dq.readers.units import KNOWN_AMOUNT, amount_in
from karhutla_dq.sql.conversions import would_change
from karhutla_dq.sql.kinds import MAX_DIGITS, MAX_SCALE, WHOLE_DIGITS, fixed_point, scale_of

_PHONE_DIGITS = 8
_COLUMNS_A_QUERY = 100
# Too many decimals for money, or a power that is not Java's or Excel's way to write a large amount.
_MEASURED = rf"-?\d*\.\d{{{MAX_SCALE},}}[1-9]0*|.*(?:e[-+]|E-|E\+0)\d+"
# Java, and so Spark, writes any double from ten million on like the first, and a decimal 0 or 1500 like the others.
_JAVA_POWER = r"-?[1-9]\.\d+E(?:[7-9]|1[0-7])|0E-\d\d?|-?[1-9](?:\.\d+)?E\+[1-9]"
_NULL_WORDS = ", ".join(map(literal, NULL_WORDS))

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
    codes = [value.strip() for value in values if shape_of(value) is Shape.CODE] if Shape.CODE in shapes else []
    # A negative number further down would show that +5 is no code.
    if words or (not all(re.fullmatch(PLUS_WHOLE, code) for code in codes) and shapes.keys().isdisjoint(MARKED)):
        return TEXT
    if codes and min(map(len, codes)) > _PHONE_DIGITS and shapes.keys().isdisjoint(NUMBERS):
        return TEXT
    kind = type_of(shapes)
    if kind not in ("DECIMAL", "DOUBLE"):
        return kind
    may_group = semicolons or load.decimal_commas or Shape.WHOLE in shapes
    if load.read.decimal == "," or load.mixed_delimiters or (may_group and Shape.POINT not in shapes):
        return None
    decimals = [value.strip().partition(".")[2] for value in values]
    if kind == "DECIMAL" and (scale := max(1, *map(len, decimals))) <= MAX_SCALE:
        return fixed_point(scale)
    measured = sum(bool(re.fullmatch(_MEASURED, value.strip())) for value in values)
    return "DOUBLE" if 4 * measured > 3 * len(values) and fold(name) not in load.exact else None


def first_parsed_as(kind: str) -> str:
    """The type to parse text to on its way to `kind`. Decimals of 64 bits are quicker to parse and to check."""
    return f"DECIMAL(18,{scale})" if (scale := scale_of(kind)) else kind


def take_guessed_type(load: Load, name: str, kind: str) -> bool:
    """Gives a loaded column of text this type if every value fits, and says whether it did."""
    typed = f"try_cast({quote(name)} AS {first_parsed_as(kind)})"
    if load.run(f"SELECT 1 FROM {LOADED} WHERE {cast_is_lossy(kind, quote(name), typed)} LIMIT 1"):
        return False
    load.run(f"ALTER TABLE {LOADED} ALTER {quote(name)} TYPE {kind} USING {typed}")
    return True


def cast_is_lossy(kind: str, text: str, typed: str) -> str:
    """SQL: did `try_cast` lose or change this value? It would round 1.5 to 2, and cut the zeros from 007."""
    if scale := scale_of(kind):
        usual = f"starts_with(CAST({typed} AS VARCHAR), {text})"
        plain = rf"regexp_full_match({text}, '-?(?:(?:0|[1-9]\d*)(?:\.\d{{0,{scale}}})?|\.\d{{1,{scale}}})')"
    else:
        usual, plain = _USUAL.get(kind, "false").format(text=text, typed=typed), matches(text, TYPES[kind])
    return f"CASE WHEN {typed} IS NULL THEN {text} IS NOT NULL WHEN {usual} THEN false ELSE NOT {plain} END"


def without_null_values(load: Load, value: str) -> str:
    if not load.read.null_values:
        return value
    return f"CASE WHEN trim({value}) NOT IN ({', '.join(map(literal, load.read.null_values))}) THEN {value} END"


def refuse_null_words(load: Load, names: Sequence[str]) -> None:
    """Asks about words such as NA, Namibia to one user and missing to the next, unless `null_values` is set."""
    if load.read.null_values is not None:
        return
    tests = [f"(strlen({column}) < 5 AND {column} IN ({_NULL_WORDS}))" for column in map(quote, names)]
    for first in range(0, len(tests), _COLUMNS_A_QUERY):
        if load.run(f"SELECT 1 FROM {LOADED} WHERE {' OR '.join(tests[first : first + _COLUMNS_A_QUERY])} LIMIT 1"):
            _ask_about_null_words(load)
            return


def _ask_about_null_words(load: Load) -> None:
    """Asks about words that may mean a missing value. It lists them all, since one option settles them all."""
    if any("null_values" in question.likely for question in load.questions):
        return
    found: dict[str, str] = {}
    for name, kind, *_ in load.run(f"DESCRIBE {LOADED}"):
        if kind == TEXT and load.wants(name):
            words = (
                f"FROM (SELECT DISTINCT trim({quote(name)}) AS v FROM {LOADED}) WHERE v IN ({_NULL_WORDS}) ORDER BY v"
            )
            found |= {word: name for (word,) in load.run(words) if word not in found}
    held = " and ".join(f"column {name!r} holds {word!r}" for word, name in found.items())
    flags = " ".join(f"--null-values {shlex.quote(word)}" for word in found)
    load.ask(
        f"{load.label}: {held}, which may be a value or stand for a missing one. To keep such text as a value, give "
        f"--null-values '' (read option null_values: []). To read it as missing, give {flags}.",
        null_values=tuple(found),
    )


def infer_type(load: Load, name: str, *, semicolons: bool = False, strings: bool = False) -> None:
    """Types one loaded column of text. One that holds a bad value stays text, with its good values in standard form.

    `strings`: the format marks some of these values as text and has a null of its own. So "12" stays text, and only
    what the format cannot write otherwise is recognised: dates, times, and amounts such as "1,204.50".
    """
    column = TextColumn(load, name)
    units = take_off_units(column)
    take_off_plus_signs(column)
    numbers, dates, times = column.mostly(NUMBERS), column.mostly(DATES), column.mostly(TIMES)
    if not strings and load.read.null_values is None:
        if Shape.EXPORTED_NULL in column.counts:
            _ask_about_null_words(load)
        elif not (numbers or dates or times):
            refuse_null_words(load, [name])
    if numbers:
        standardise_numbers(column, semicolons=semicolons, units=units)
    elif dates:
        standardise_dates(column)
    elif times:
        standardise_times(column)
    if numbers:
        _rewrite_float_spellings(column)
    kind = type_of(column.counts)
    if kind == "DECIMAL":
        kind = _fixed_point_type(column) or (
            "DOUBLE" if set(column.counts) <= {*TYPES["DOUBLE"], Shape.BLANK} else None
        )
    if kind == "DOUBLE" and (fold(name) in load.exact or _has_amount_too_long_for_a_double(column)):
        return
    if kind == "DOUBLE" and column.mostly({Shape.POINT}) and (odd := column.count(Shape.SCIENTIFIC, Shape.UNMARKED)):
        load.note(
            f"column {name!r} is DOUBLE, so its sums are not exact, since {odd:,} of its values are not in fixed point"
        )
    if kind and (not strings or ((dates or times or column.respelled) and Shape.BLANK not in column.counts)):
        column.become(kind, f"CAST(nullif({column.value}, '') AS {kind})")


def _rewrite_float_spellings(column: TextColumn) -> None:
    """Rewrites NaN and 1.25E7 among numbers in fixed point, if only they would make the column a DOUBLE."""
    spellings = [Shape.UNMARKED, Shape.SCIENTIFIC]
    if not column.count(*spellings) or not column.count(Shape.POINT, Shape.POINT_OR_GROUP, Shape.LONG_FIXED):
        return
    is_nan = column.fits("(?i:nan)") if column.load.read.null_values is None else "false"
    is_power = column.fits(_JAVA_POWER)
    if column.first(f"{matches(column.value, spellings)} AND NOT ({is_nan} OR {is_power})"):
        return
    if column.first(is_nan):
        column.load.note(f"read NaN in column {column.name!r} as a missing value")
    plain = f"rtrim(CAST(try_cast({column.value} AS DECIMAL(38, 20)) AS VARCHAR), '0')"
    column.rewrite_where(f"{is_nan} OR {is_power}", f"CASE WHEN {is_nan} THEN '' ELSE {plain} END")


def _has_amount_too_long_for_a_double(column: TextColumn) -> bool:
    """True if a DOUBLE would change the cents of an amount, as it makes 98765432109876.51 end in 52."""
    changed = would_change(quote(column.name), TEXT, "DOUBLE")
    return bool(column.first(f"CASE WHEN {column.fits('-?[0-9]{12,}[.][0-9]{1,4}')} THEN {changed} END"))


def _fixed_point_type(column: TextColumn) -> str | None:
    """The DECIMAL with as many decimals as are written, or None if the numbers have too many digits."""
    whole, decimals = (f"split_part({column.value}, '.', {part})" for part in (1, 2))
    used = f"strlen(rtrim({decimals}, '0'))"
    [(digits, written, needed, long)] = column.load.run(
        f"SELECT max(strlen(ltrim({whole}, '-'))), max(strlen({decimals})), max({used}), "
        f"count_if({used} > {MAX_SCALE}) FROM {LOADED}"
    )
    # A few long values, such as 0.30000000000000004, must not cost a column of money its exact sums.
    if digits > WHOLE_DIGITS or needed > MAX_DIGITS - WHOLE_DIGITS or 2 * long >= column.filled:
        return None
    # Some databases pad every number to 18 decimals.
    return fixed_point(max(1, written) if written <= MAX_SCALE else max(2, needed))
