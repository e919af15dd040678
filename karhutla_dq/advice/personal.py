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
MASKS = {"pii.email": "hash_hmac", "pii.phone": "partial", "pii.national_id": "partial", "pii.account": "partial"}


def words_of(name: str) -> str:
    """`orderID` and `ORDER_id` are both `order id`."""
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()


def personal_tag(name: str, shapes: Mapping[str, int]) -> str | None:
    words, rows = words_of(name), sum(shapes.values())
    for tag, (names, shape) in _SIGNS.items():
        alike = sum(count for each, count in shapes.items() if re.fullmatch(shape, each))
        if re.search(rf"\b({names})\b", words) or 2 * alike > rows:
            return tag
    return None
