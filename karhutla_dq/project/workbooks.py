"""The names of sheets and the number formats that Excel takes. It would call a workbook with any other damaged."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

RESULT_SHEET, COVER_SHEET = "result", "Cover"

_SHEET_NAME_LENGTH, _FORMAT_LENGTH, _SECTIONS = 31, 255, 4
_COLOURS = r"black|blue|cyan|green|magenta|red|white|yellow|color ?(?:[1-9]|[1-4]\d|5[0-6])"
_NOT_CODES = re.compile(
    rf'"[^"]*"|[\\_*].|\[(?:{_COLOURS}|\$[^\]]*|(?:[<>]=?|=|<>)-?\d+(?:\.\d+)?)\]', re.IGNORECASE | re.DOTALL
)
"""The parts of a format that stand for no part of the value: literal text, padding, colours and conditions."""
_DATE_CODES = re.compile(r"am/pm|a/p|\[(?:h+|m+|s+)\](?:\.0{1,3})?|s+\.0{1,3}|[ymdhs]", re.IGNORECASE)
_NUMBER_CODES = re.compile(r"general|(?<=[0#?.])e[-+](?=[0#])|[0#?%]", re.IGNORECASE)
_SHOWN_AS_THEY_ARE = frozenset(" $£¥€¢-+/():!^&'~{}<>=.,123456789@")


def shows_dates(number_format: str) -> bool:
    """True for a format of dates or times, and False for one of numbers."""
    return bool(_DATE_CODES.search(_NOT_CODES.sub("", number_format)))


def width_of(number_format: str, digits: int) -> int:
    """At least the characters that the format needs, for a value with that many digits before the point."""
    section = max(re.sub(r'\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|["\\_*]', r"\1", number_format).split(";"), key=len)
    if shows_dates(number_format):
        return len(re.sub("(?i)m{4,}|d{4,}", "Wednesday", section)) + 2
    digits += 2 * section.count("%")
    return len(re.sub(r"#[#,]*0?|0", "0", section)) + digits + digits // 3 * ("," in section)


def _number_format(written: object) -> str:
    if not isinstance(written, str) or not written.strip():
        raise ValueError('write a format of Excel\'s in quotes, as in "#,##0.00". Unquoted, # starts a comment')
    if len(written) > _FORMAT_LENGTH or re.search(r"[\x00-\x1f]", written):
        raise ValueError(f"a format is one line of at most {_FORMAT_LENGTH} characters")
    sections = _NOT_CODES.sub("", written).split(";")
    if len(sections) > _SECTIONS:
        raise ValueError(f"a format has at most {_SECTIONS} sections")
    for place, section in enumerate(sections, 1):
        undated, dates = _DATE_CODES.subn("", section)
        rest, numbers = _NUMBER_CODES.subn("", undated)
        if odd := next((character for character in rest if character not in _SHOWN_AS_THEY_ARE), None):
            advice = "Close each quote and bracket, and put words in double quotes, as in '\"Rp\" #,##0'"
            raise ValueError(f"Excel does not take {odd!r} in this format. {advice}")
        if dates and numbers:
            raise ValueError("it mixes the codes of a date and of a number. Put words in double quotes")
        if "@" in rest and (dates or numbers or place < len(sections)):
            raise ValueError("@ stands for text, and goes in a last section of its own")
    return written


def _sheet_name(name: str) -> str:
    if not name.strip() or len(name.encode("utf-16-le", "replace")) > 2 * _SHEET_NAME_LENGTH:
        raise ValueError(f"a sheet's name has 1 to {_SHEET_NAME_LENGTH} characters")
    if re.search(r"[\[\]:*?/\\\x00-\x1f\ud800-\udfff\ufffe\uffff]|^'|'$", name):
        raise ValueError("a sheet's name cannot hold [ ] : * ? / \\ or a line break, nor start or end with '")
    if name.casefold() in (RESULT_SHEET, COVER_SHEET.casefold(), "history"):
        raise ValueError(f"the names {RESULT_SHEET}, {COVER_SHEET} and History are taken. Give the sheet another")
    return name


def require_distinct(names: Iterable[str], what: str) -> None:
    """Raises ValueError if two differ only in case."""
    seen: dict[str, str] = {}
    for name in names:
        if (first := seen.setdefault(name.lower(), name)) != name:
            raise ValueError(f"{first} and {name} are the same {what}")


SheetName = Annotated[str, AfterValidator(_sheet_name)]
NumberFormat = Annotated[str, BeforeValidator(_number_format)]
