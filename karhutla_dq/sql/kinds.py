"""Sorts DuckDB's types into the kinds that compare alike."""

import re
from enum import StrEnum
from functools import lru_cache


class Kind(StrEnum):
    INTEGER = "integers"
    FLOAT = "floating-point numbers"
    DECIMAL = "decimals"
    BOOLEAN = "booleans"
    TEXT = "text"
    DATE = "dates"
    TIMESTAMP = "timestamps"
    INSTANT = "timestamps with a time zone"
    TIME = "times of day"
    OTHER = "values of another type"


_KINDS = {
    Kind.INTEGER: r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER",
    Kind.FLOAT: r"FLOAT|DOUBLE",
    Kind.DECIMAL: r"DECIMAL\(\d+, ?\d+\)",
    Kind.BOOLEAN: r"BOOLEAN",
    Kind.TEXT: r'VARCHAR|UUID|JSON|"NULL"|ENUM\((?s:.*)\)',
    Kind.DATE: r"DATE",
    Kind.TIMESTAMP: r"TIMESTAMP(_S|_MS|_NS)?",
    Kind.INSTANT: r"TIMESTAMP WITH TIME ZONE|TIMESTAMPTZ(_NS)?",
    Kind.TIME: r"TIME",
}


@lru_cache(maxsize=1024)
def kind_of(type_name: str) -> Kind:
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, type_name)), Kind.OTHER)


# Numbers written in fixed point get this many digits before the point, and up to this many after it. The width is
# then past 18, up to which DuckDB multiplies in 64 bits and overflows. It is also well under 38, at which DuckDB drops
# decimals to fit two columns into one CASE or UNION. The decimals of three factors leave room for their product.
WHOLE_DIGITS = 18
MAX_SCALE = 10
MAX_DIGITS = 38


def fixed_point(scale: int) -> str:
    """The type of a file's numbers that have this many decimals."""
    return f"DECIMAL({WHOLE_DIGITS + scale},{scale})"


def scale_of(type_name: str) -> int:
    """The number of decimals of a DECIMAL, and 0 for any other type."""
    return int(type_name[:-1].rpartition(",")[2]) if kind_of(type_name) is Kind.DECIMAL else 0


def is_fixed_point(type_name: str) -> bool:
    """True for the types that `fixed_point` gives."""
    return type_name == fixed_point(scale_of(type_name))
