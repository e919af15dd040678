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
