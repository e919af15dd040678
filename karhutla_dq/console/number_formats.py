"""Shows a number by one of Excel's plain formats, so that an approver reads what the workbook's reader will."""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import NamedTuple

_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)
_COLOUR = r"\[(?i:black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)\]"
_WORD = rf'"[^"]*"|[\\_*].|\[\$[^\]]*\]|{_COLOUR}|[-+ $£¥€¢():%]'
_DIGITS = r"(?P<whole>#[#,]*0[0,]*?|0[0,]*?|#[#,]*?)(?:\.(?P<fraction>0*#*))?(?P<thousands>,*)"
_SECTION = re.compile(rf"(?P<before>(?:{_WORD})*)(?:{_DIGITS}(?P<after>(?:{_WORD})*))?")
_SECTIONS = re.compile(r'(?:^|;)((?:"[^"]*"|[\\_*].|[^;])*)')


class Formatted(NamedTuple):
    text: str
    is_exact: bool
    """False if the format rounds, scales or hides the value, or its sign."""


def formatted(value: Decimal, number_format: str) -> Formatted | None:
    """None for a format with a condition, an exponent, a fraction or text among its digits."""
    sections = [_SECTION.fullmatch(each) for each in _SECTIONS.findall(number_format)[:3] if "@" not in each]
    if not (value.is_finite() and sections and all(sections)):
        return None
    place = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    section = sections[place]
    assert section
    before, after = (re.findall(_WORD, section[side] or "") for side in ("before", "after"))
    if section["whole"] is None:
        return Formatted(_words(before).strip(), value == 0)
    fraction, whole = section["fraction"] or "", section["whole"]
    size = value.copy_abs().scaleb(2 * [*before, *after].count("%") - 3 * len(section["thousands"]), _EXACT)
    rounded = size.quantize(Decimal(1).scaleb(-len(fraction)), context=_EXACT)
    digits, _, decimals = f"{rounded:f}".partition(".")
    digits = digits.lstrip("0").zfill(whole.count("0"))
    if "," in whole:
        digits = re.sub(r"\B(?=(\d{3})+$)", ",", digits)
    point = "." * (section["fraction"] is not None) + decimals.rstrip("0").ljust(fraction.count("0"), "0")
    sign = "-" * (value < 0 and place == 0 and rounded != 0)
    text = f"{sign}{_words(before)}{digits}{point}{_words(after)}".strip()
    shows_sign = value >= 0 or "-" in text or "(" in text
    return Formatted(text, rounded == size and not section["thousands"] and shows_sign and bool(digits or decimals))


def _words(words: list[str]) -> str:
    return "".join(map(_word, words))


def _word(word: str) -> str:
    if word.startswith("[$"):
        return word[2:-1].partition("-")[0]
    return {'"': word[1:-1], "\\": word[1:], "_": " ", "*": " ", "[": ""}.get(word[0], word)
