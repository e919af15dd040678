"""Rewrites a column's numbers in their standard spelling, such as -1234.50, and asks where one has two readings."""

import re
from collections.abc import Iterable

from karhutla_dq.readers.load import LOADED, option
from karhutla_dq.readers.scratch import literal
from karhutla_dq.readers.shapes import GROUPING_SPACES, MINUS, TYPES, Shape, matches, shape_of
from karhutla_dq.readers.text_column import TextColumn
from karhutla_dq.readers.units import KNOWN_AMOUNT, MONEY, UNIT_IN_AMOUNT, amount_in, any_unit

_POINT_READING = (Shape.COMMA_OR_GROUP, Shape.GROUPED_POINT, Shape.SPACED)
_COMMA_READING = (Shape.COMMA_OR_GROUP, Shape.COMMA, Shape.POINT_OR_GROUP, Shape.SPACED)
_WITH_POINT = (Shape.POINT, Shape.SCIENTIFIC, Shape.LONG_FIXED, Shape.GROUPED_POINT)
MARKED = {*_POINT_READING, *_COMMA_READING}
"""The shapes whose value depends on the decimal mark."""
_SIGNED = (Shape.LEDGER_MINUS, Shape.PLUS, Shape.STATEMENT, Shape.SIDED)
NUMBERS = {*TYPES["DECIMAL"], *TYPES["DOUBLE"], *MARKED, *_SIGNED, Shape.LONG_POINT, Shape.WIDE}
PLUS_WHOLE = r"\+(?:0|[1-9]\d{0,14})"

_DIGITS = "0123456789.,-"
_WIDE_DIGITS = "".join(chr(ord(digit) + 0xFEE0) for digit in _DIGITS)
_WRITTEN_WITH_A_POINT = set("$£¥₹₩₱฿")
# 3,5 may be a list of two numbers, and 12.345.678 a code. These can be neither.
_ONLY_A_NUMBER = rf"-.*|0,.*|.*,0\d+|.*[.{GROUPING_SPACES}].*,.*"
# In order: ,- goes, a sign comes to the front, the space after it goes, and so do leading zeros and a plus.
_STATEMENT_STEPS = ((",--?$", ""), (r"^(.*\d) ?([-+])$", r"\2\1"), (r"^(?:\+|(-))? ?0*(\d)", r"\1\2"))
# How Excel saves a number of 12 digits or more from a cell in the General format.
_SHORTENED = r"-?[1-9](?:[.,]\d{0,4}[1-9])?E\+[12]\d"


def shows_decimal_comma(values: Iterable[str]) -> bool:
    return any("," in each and shape_of(each) is Shape.COMMA and re.fullmatch(_ONLY_A_NUMBER, each) for each in values)


def take_off_units(column: TextColumn) -> tuple[str, ...]:
    """Removes the declared units, or the column's one currency, if it is mostly numbers. Returns those."""
    return _take_off(column, column.load.read.units) + _take_off(column, _undeclared_unit(column))


def _take_off(column: TextColumn, units: tuple[str, ...]) -> tuple[str, ...]:
    if not units:
        return ()
    is_amount = column.fits(amount_in(units))
    [(amounts,)] = column.load.run(f"SELECT count(*) FROM {LOADED} WHERE {is_amount}")
    if not amounts or 2 * (amounts + column.count(*NUMBERS)) < column.filled:
        return ()
    # Excel's accounting format shows 0 as a dash beside the currency.
    is_zero = column.fits(f"{any_unit(units)}-|-{any_unit(units)}")
    number = f"CASE WHEN {is_zero} THEN '0' ELSE regexp_replace({column.value}, {literal(any_unit(units))}, '') END"
    column.rewrite_where(f"{is_amount} OR {is_zero}", number)
    return units


def _undeclared_unit(column: TextColumn) -> tuple[str, ...]:
    """The unit that most of the values have, if any. It asks unless that is a currency, and the column's only unit."""
    if 2 * column.count(Shape.OTHER) <= column.filled:
        return ()
    found = column.load.run(
        f"SELECT regexp_extract({column.value}, {literal(UNIT_IN_AMOUNT)}), count(*), min({column.value}) "
        f"FROM {LOADED} WHERE {column.fits(KNOWN_AMOUNT)} GROUP BY 1 ORDER BY 2 DESC"
    )
    if not found or 2 * found[0][1] <= column.filled:
        return ()
    unit, _, example = found[0]
    cause = f"and most of its values are numbers with the unit {unit}"
    remedy = f"{option('units', unit)} to read the numbers without it"
    if len(found) > 1:
        column.ask(example, f"{cause}, but some have {found[1][0]}", remedy)
        return ()
    # 12% may stand for 12 or for 0.12, and USD3 may be a code.
    if not re.fullmatch(MONEY, unit) or not column.first(f"NOT {column.fits('[A-Za-z]+[0-9]+')}"):
        column.ask(example, cause, remedy, units=(unit,))
    return (unit,)


def take_off_plus_signs(column: TextColumn) -> None:
    """Rewrites +5 as 5, if the column has negative numbers or ones such as +1.50. Alone, +62 is a dialling code."""
    if not column.count(Shape.CODE) or not column.first(is_plus := column.fits(PLUS_WHOLE)):
        return
    [(signed,)] = column.load.run(f"SELECT count(*) FROM {LOADED} WHERE {is_plus}")
    numbers = 2 * (signed + column.count(*NUMBERS)) >= column.filled
    if numbers and (column.count(Shape.PLUS) or column.first(column.fits(r"-\d[\d.,]*"))):
        column.rewrite_where(is_plus, f"ltrim({column.value}, '+')")


def standardise_numbers(column: TextColumn, *, semicolons: bool, units: tuple[str, ...]) -> None:
    """`semicolons`: the file is split by them, as files with decimal commas are. `units`: those taken off."""
    column.rewrite([Shape.WIDE], f"translate({column.value}, '{_WIDE_DIGITS}', '{_DIGITS}')")
    _ask_about_rounded_ids(column)
    _ask_about_shortened(column)
    _standardise_signs(column)
    _standardise_sides(column)
    match column.load.read.decimal or _evident_mark(column, semicolons, units):
        case ".":
            column.rewrite(_POINT_READING, f"translate({column.value}, {literal(',' + GROUPING_SPACES)}, '')")
        case ",":
            commas = column.count(Shape.COMMA, Shape.COMMA_OR_GROUP)
            if column.count(Shape.POINT) and column.count(Shape.POINT_OR_GROUP) and not commas:
                cause = f"whose point may not group thousands, since it also holds {column.example(Shape.POINT)!r}"
                column.ask(column.example(Shape.POINT_OR_GROUP), cause, "all its values one decimal mark")
            column.rewrite(_COMMA_READING, f"translate({column.value}, {literal(',.' + GROUPING_SPACES)}, '.')")
    column.rewrite([Shape.LONG_POINT], f"split_part({column.value}, '.', 1)")


def _ask_about_rounded_ids(column: TextColumn) -> None:
    """pandas writes long ids with a .0 after them, and has then rounded those past 2^53."""
    rounded = f"{column.value} LIKE '%.0' AND try_cast({column.value} AS DOUBLE) >= {2**53}"
    only_whole = not column.count(Shape.LONG_FIXED)
    if column.mostly({Shape.LONG_POINT}) and only_whole and (example := column.first(rounded)):
        cause = "which is too long for a floating-point number, so its last digits may have been rounded"
        column.ask(example, cause, "a file to which they were exported as text")


def _ask_about_shortened(column: TextColumn) -> None:
    """Asks about 1.23457E+11, if no other power shows that the column holds measurements."""
    if not column.count(Shape.SCIENTIFIC, Shape.COMMA):
        return
    example = column.first(column.fits(r".*[.,]\d{4,5}E\+\d\d"))
    if example and not column.first(f"{column.fits('.*[eE].*[0-9]')} AND NOT {column.fits(_SHORTENED)}"):
        cause = "as Excel saves a long number whose last digits it has dropped"
        column.ask(example, cause, "a file in which the column is formatted as a number or as text")


def _standardise_sides(column: TextColumn) -> None:
    """Rewrites 12.50 DR or 12.50 CR as -12.50. Which of them is negative depends on whose books these are."""
    if not column.count(Shape.SIDED):
        return
    if not (negative := column.load.read.negative):
        if column.count(Shape.SIDED) == 1 and column.filled > 3:
            return
        cause = "and a debit is negative on a bank's statement but positive in a ledger"
        remedy = f"the side that is negative, as --negative CR or {option('negative', 'DR')}"
        column.ask(column.example(Shape.SIDED), cause, remedy, negative="DR")
    is_credit = f"upper(right({column.value}, 2)) = 'CR'"
    sign = f"CASE WHEN ({is_credit}) = {negative == 'CR'} THEN '-' ELSE '' END"
    column.rewrite([Shape.SIDED], f"{sign} || trim(left({column.value}, -2))")


def _standardise_signs(column: TextColumn) -> None:
    """Rewrites +12.5 as 12.5. Rewrites (12.5) and 12.5- as -12.5, beside plain numbers with no leading minus."""
    column.rewrite([Shape.PLUS], f"ltrim({column.value}, '+')")
    ledger = column.count(Shape.LEDGER_MINUS)
    has_minus = ledger and column.first(column.fits("-[0-9].*"))
    plain = column.value
    for pattern, replacement in _STATEMENT_STEPS:
        plain = f"regexp_replace({plain}, {literal(pattern)}, {literal(replacement)})"
    column.rewrite([Shape.STATEMENT], plain)
    if not ledger or has_minus:
        return
    # With nothing beside them, (1) and (2) are as likely the marks of footnotes.
    if ledger < column.count(*NUMBERS) or column.first(column.fits(rf"{MINUS}.*|.*[.,]\d\d[-)]")):
        column.rewrite([Shape.LEDGER_MINUS], f"'-' || trim({column.value}, '()-{MINUS}')")


def _points_may_group(column: TextColumn, commas_are_likely: bool) -> bool:
    """For a column whose every point has three digits after it: is there a sign that they are thousands?"""
    if not column.count(Shape.POINT_OR_GROUP):
        return False
    if commas_are_likely or column.load.decimal_commas:
        return True
    # What writes 25 as 25.000 does not write 500 with no decimals.
    return bool(column.first(column.fits(r"-?[1-9]\d{0,2}")) and column.first(column.fits(r".*\.\d\d0")))


def _evident_mark(column: TextColumn, semicolons: bool, units: tuple[str, ...]) -> str | None:
    """The decimal mark that the values show. None if it does not matter, or if the user has been asked."""
    points, commas = column.count(*_WITH_POINT), column.count(Shape.COMMA)
    either = column.count(Shape.COMMA_OR_GROUP)
    commas_are_likely = semicolons or bool(units)
    if column.load.mixed_delimiters and (either or column.count(Shape.POINT_OR_GROUP)):
        cause = "and only some of the files are split by semicolons, so their decimal marks may differ"
        remedy = f"{option('decimal', ',')} or --decimal . if they all have that one. If not, give them apart"
        column.ask(column.example(Shape.COMMA_OR_GROUP, Shape.POINT_OR_GROUP), cause, remedy)
        return None
    odd = commas + either
    is_slip = 0 < odd <= max(1, column.filled // 100) and column.count(*NUMBERS) > odd + 2
    shows_point = column.count(Shape.GROUPED_POINT) or (points and not is_slip)
    as_in_dollars = either and not semicolons and units and set(units) <= _WRITTEN_WITH_A_POINT
    if commas > points:
        is_comma = f"{matches(column.value, [Shape.COMMA])} AND {column.fits(_ONLY_A_NUMBER)}"
        groups = column.count(Shape.POINT_OR_GROUP)
        contested = points and (either or groups)
        if not contested and (commas_are_likely or (not groups and column.first(is_comma))):
            return ","
        if commas_are_likely or not is_slip:
            cause = "which seems to have a decimal comma, or points between thousands"
            column.ask(column.example(Shape.COMMA), cause, option("decimal", ","), decimal=",")
            return None
    elif (shows_point or as_in_dollars) and not (either and commas):
        return "."
    elif (either and not is_slip) or (not points and _points_may_group(column, commas_are_likely)):
        example = column.example(Shape.COMMA_OR_GROUP, Shape.POINT_OR_GROUP)
        remedy = f"the file's decimal mark, as --decimal . or {option('decimal', ',')}"
        cause = "whose mark may start the decimals or group the thousands"
        column.ask(example, cause, remedy, decimal="," if semicolons or "." in example else ".")
        return None
    if is_slip:
        values = f"{odd:,} value{'s' * (odd > 1)}"
        column.load.note(f"column {column.name!r} stays text for {values} with a comma. To read it, give --decimal")
    return None
