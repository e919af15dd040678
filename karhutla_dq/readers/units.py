"""Currencies and measures, beside a number or in a row of their own. Python and DuckDB read the patterns alike."""

import re
from collections.abc import Iterable

from karhutla_dq.readers.shapes import GROUPING_SPACES, MINUS

MONEY = r"[A-Z]{0,2}\$|[€£¥₹₩₱฿₫]|Rp\.?|USD|EUR|GBP|IDR|SGD|MYR|AUD|JPY|CHF"
_MEASURES = "%|°[CF]|kg|mg|lbs?|km|cm|mm|ml|ha|pcs|kWh"
# Right after a number, as in 5g or 1m, these are as likely part of a code.
_LETTERS = "[gmLts]"
_GAP = "[ \u00a0\u202f]*"
_SIGN = f"[-+({MINUS}]?"
_NUMBER = rf"{_SIGN}\d[\d.,{GROUPING_SPACES}]*[-)]?"
_DATE_FORMAT = "[dmy]{2,4}(?:[-/.][dmy]{2,4}){2}"

UNIT = re.compile(rf"(?i)[(\[]?(?:in )?(?:{MONEY}|{_MEASURES}|{_LETTERS}|m[23²³]|\w\w?/[hs]|{_DATE_FORMAT})[)\]]?")
"""A cell that holds a unit alone, or a date's format."""


def _amount(before: str, after: str) -> str:
    return rf"{_SIGN}(?:{before}){_GAP}{_NUMBER}|{_NUMBER}{_GAP}(?:{after})\)?"


KNOWN_AMOUNT = _amount(MONEY, f"{MONEY}|{_MEASURES}| {_LETTERS}")
UNIT_IN_AMOUNT = f"[^-+({MINUS})0-9.,{GROUPING_SPACES}][^-+({MINUS})0-9{GROUPING_SPACES}]*"


def any_unit(units: Iterable[str]) -> str:
    """One of these, with the spaces round it. The longest comes first, so that Rp. does not leave its point."""
    return f"{_GAP}(?:{'|'.join(map(re.escape, sorted(units, key=len, reverse=True)))}){_GAP}"


def amount_in(units: Iterable[str]) -> str:
    return _amount(unit := any_unit(units), unit)
