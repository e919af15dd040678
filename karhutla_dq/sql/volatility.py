"""Tells whether a query can give other rows though none of its tables has changed."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from karhutla_dq.names import fold
from karhutla_dq.sql import tokens

_CLOCK_KEYWORDS = frozenset({"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"})
_CLOCK_FUNCTIONS = _CLOCK_KEYWORDS | {
    *("now", "today", "age", "ago", "get_current_time", "get_current_timestamp", "transaction_timestamp"),
    *("current_localtime", "current_localtimestamp", "pg_postmaster_start_time", "pg_conf_load_time"),
}
_RANDOM_FUNCTIONS = frozenset({"random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid"})


@lru_cache(maxsize=2048)
def is_volatile(sql: str) -> bool:
    """True if it reads the clock, draws random values or takes a sample. In doubt it is true."""
    return is_random(sql) or any(
        word in _CLOCK_KEYWORDS or (following == "(" and word in _CLOCK_FUNCTIONS) for word, following in _pairs(sql)
    )


def is_random(sql: str) -> bool:
    """True if it draws random values or takes a sample. In doubt it is true."""
    return any(
        word == "tablesample"
        or (word, following) == ("using", "sample")
        or (following == "(" and word in _RANDOM_FUNCTIONS)
        for word, following in _pairs(sql)
    )


def _pairs(sql: str) -> Iterator[tuple[str, str]]:
    return pairwise([*(fold(token.name) for token in tokens.tokenize(sql)), ""])
