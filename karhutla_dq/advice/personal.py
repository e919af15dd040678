"""Which columns look personal, by their names or by the shapes of their values."""

import re
from collections.abc import Mapping

# Each tag's words, and the shape of its values, with digits written 9 and letters a or A.
_SIGNS = {
    "pii.email": (r"e ?mail|surel", r"[^@ ]+@[^@ ]+\.[aA]{2,}"),
    "pii.phone": (
        r"(tele)?phone|mobile|msisdn|tel|telp|telepon|hp|whatsapp|fax",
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
_FULL_NAME = r"A[^9 ]*a[^9 ]*( [^9 ]+){1,3}"
_FEW = 12
MASKS = {"pii.email": "hash_hmac", "pii.phone": "partial", "pii.national_id": "partial", "pii.account": "partial"}


def words_of(name: str) -> str:
    """`orderID` and `ORDER_id` are both `order id`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def personal_tag(name: str, shapes: Mapping[str, int]) -> str | None:
    words = words_of(name)
    for tag, (names, shape) in _SIGNS.items():
        if re.search(rf"\b({names})(no|nr|num|number)?\b", words) or _mostly(shape, shapes):
            return tag
    if _PEOPLE.search(words):
        return next((tag for tag, shape in _OF_PEOPLE.items() if _mostly(shape, shapes)), None)
    return None


def may_be_personal(name: str, shapes: Mapping[str, int], distinct: int) -> bool:
    """True if a column's values should stay out of a suite, though the signs are too weak for a tag.

    The signs are free text, a phone number in even one value, or many values that are written as people's names are.
    """
    return bool(
        _FREE_TEXT.search(words_of(name))
        or any(map(_WITHIN.search, shapes))
        or (distinct > _FEW and _mostly(_FULL_NAME, shapes))
    )


def _mostly(shape: str, shapes: Mapping[str, int]) -> bool:
    return 2 * sum(count for each, count in shapes.items() if re.fullmatch(shape, each)) > sum(shapes.values())
