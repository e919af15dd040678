"""Which columns look personal, by their headings or by their values."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from karhutla_dq.advice.vocabulary import LABELS, NAMES, THINGS

# Each tag's words, and the shape of its values, with digits written 9 and letters a or A.
_SIGNS = {
    "pii.email": (r"e ?mail|surel", r"[^@ ]+@[^@ ]+\.[aA]{2,}"),
    "pii.phone": (
        r"(tele)?phone|mobile|msisdn|tel|telp|telepon|whatsapp|fax",
        r"\+9[9 ()-]{7,}|\(?999\)?[ -]999-9999",
    ),
    "pii.national_id": (
        r"nik|ktp|npwp|ssn|nino|bsn|passport|national (id|number)|social security|tax id",
        r"9{16}|999-99-9999",
    ),
    "pii.account": (r"iban|rekening|(account|card) (no|num|number)|credit card", r"AA99[A9]{11,30}"),
    "pii.name": (r"(first|last|full|given|family|middle|customer|patient|employee) ?name|surname|nama", r"(?!)"),
    "pii.address": (r"address|street|alamat", r"(?!)"),
    "pii.birth_date": (r"dob|birth ?(date|day)?|lahir", r"(?!)"),
}
# Under these headings, words are people's names and long numbers their phones. Codes, such as C-104, are neither.
_PEOPLE = re.compile(
    r"^name$|\b(employee|customer|client|patient|student|member|user|username|person|contact|payer|payee|buyer|sender"
    r"|recipient|beneficiary|holder|cardholder|owner|manager|author|assignee|driver|doctor|borrower|applicant|approver"
    r"|officer|rep|salesperson|by)( name)?$"
)
_OF_PEOPLE = {"pii.name": r"(?=.*(a|[^ -~]))[^9]+|A+( A+)+", "pii.phone": r"\+?(9[ ()-]*){9,15}"}
# An email address, or enough digits for a phone, an ID or an account, anywhere in a value.
_WITHIN = re.compile(r"[^@ ]@[^@ ]+\.[aA]{2}|(9[ ()-]{0,2}){9}")
_FREE_TEXT = re.compile(r"\b(notes?|comments?|remarks?|memo|catatan|keterangan)$")
# Anything can have a name, and `hp` is horsepower as well as Indonesian for a mobile phone.
_ANY_NAME = re.compile(r"^name$|\bnama\b")
_MAYBE_PHONE = re.compile(r"\b(no)?hp(no)?\b")
_LETTERS = re.compile(r"[^\W\d_]+")
FEWEST_DIGITS = 9
"""No shape of a shorter whole number looks personal."""
MASKS = {"pii.email": "hash_hmac", "pii.phone": "partial", "pii.national_id": "partial", "pii.account": "partial"}


def words_of(name: str) -> str:
    """`orderID` and `ORDER_id` are both `order id`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def personal_tag(name: str, shapes: Mapping[str, int], values: Sequence[str] = ()) -> str | None:
    """`values` are some of a text column's distinct values."""
    words, phrases = words_of(name), list(map(_words_in, values))
    people = sum(map(_has_a_name, phrases))
    things = sum(not THINGS.isdisjoint(phrase) for phrase in phrases)
    of_things = bool(_ANY_NAME.search(words)) and 2 * things > len(phrases) >= 10 * people
    for tag, (names, shape) in _SIGNS.items():
        named = re.search(rf"\b({names})(no|nr|num|number)?\b", words) and not (of_things and tag == "pii.name")
        if named or _mostly(shape, shapes):
            return tag
    if _MAYBE_PHONE.search(words) and _mostly(_OF_PEOPLE["pii.phone"], shapes):
        return "pii.phone"
    if _PEOPLE.search(words) and not of_things:
        return next((tag for tag, shape in _OF_PEOPLE.items() if _mostly(shape, shapes)), None)
    return "pii.name" if people > 1 and 2 * people >= len(phrases) and _mostly(r"[^9]+", shapes) else None


def may_be_personal(name: str, shapes: Mapping[str, int], values: Sequence[str]) -> bool:
    """True if a column's values should stay out of a suite, though the signs are too weak for a tag.

    The signs are free text, a phone number or a known name in even one value, or many values that are written as
    full names are and hold no word that says otherwise.
    """
    phrases = list(map(_words_in, values))
    named = [phrase for phrase in phrases if _has_a_name(phrase)]
    return bool(
        _FREE_TEXT.search(words_of(name))
        or any(map(_WITHIN.search, shapes))
        or any(len(phrase) > 1 for phrase in named)
        or 4 * len(named) >= max(len(values), 5)
        or 2 * sum(map(_is_like_a_full_name, values)) >= max(len(values), 1)
    )


def _words_in(value: str) -> list[str]:
    plain = "".join(
        letter for letter in unicodedata.normalize("NFKD", value[:200]) if not unicodedata.combining(letter)
    )
    return _LETTERS.findall(plain.lower())


def _could_be_a_name(phrase: Sequence[str]) -> bool:
    return len(phrase) <= 5 and THINGS.isdisjoint(phrase) and LABELS.isdisjoint(phrase)


def _has_a_name(phrase: Sequence[str]) -> bool:
    # Short words alone are as likely codes: LI is a country, and SAM an airport.
    return _could_be_a_name(phrase) and not NAMES.isdisjoint(phrase) and len("".join(phrase)) > 3


def _is_like_a_full_name(value: str) -> bool:
    parts = value.split()
    capitals = len(parts) > 1 and not (parts[0][0].islower() or parts[-1][0].islower())
    phrase = _words_in(value)
    return capitals and len(phrase) > 1 and _could_be_a_name(phrase) and not re.search(r"[\d&]", value)


def _mostly(shape: str, shapes: Mapping[str, int]) -> bool:
    return 2 * sum(count for each, count in shapes.items() if re.fullmatch(shape, each)) > sum(shapes.values())
