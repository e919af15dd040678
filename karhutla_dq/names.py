"""Names of tables and columns, compared as DuckDB compares them."""

import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, total_ordering
from typing import Self

from karhutla_dq.errors import ConfigError

DEFAULT_CATALOG = "warehouse"
DEFAULT_SCHEMA = "main"
URL = re.compile(r"\s*([A-Za-z][\w+.-]+)://(.*?)\s*", re.S)

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_PART = r'"(?:[^"\0]|"")+"|[^."\0]+'


def is_url(target: object) -> bool:
    return isinstance(target, str) and bool(URL.fullmatch(target))


def is_s3(target: object) -> bool:
    return isinstance(target, str) and target.startswith("s3://")


def fold(name: str) -> str:
    """DuckDB folds case in ASCII only; `str.lower` would also turn the Kelvin sign into k."""
    return name.translate(_ASCII_LOWER)


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def split_name(text: str) -> tuple[str, ...]:
    """The parts of a dotted name. A part that holds a dot is written in double quotes."""
    if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART}))*", text):
        raise ConfigError(f"{text!r} is not a name: write its parts with dots between them, as in warehouse.main.t")
    return tuple(part[1:-1].replace('""', '"') if part[0] == '"' else part for part in re.findall(_PART, text))


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of, or None if none is near."""
    from difflib import get_close_matches

    by_folded = {fold(choice): choice for choice in choices}
    near = get_close_matches(fold(word[:200]), by_folded, n=1)
    return by_folded[near[0]] if near else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is near."""
    near = nearest(word, choices)
    return "" if near is None else f" Did you mean {near!r}?"


@total_ordering
@dataclass(frozen=True, eq=False)
class TableName:
    """Keeps its spelling, and equals any name that DuckDB resolves to the same table."""

    catalog: str
    schema: str
    table: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = split_name(text)
        if len(parts) != 3:
            raise ConfigError(f"{text!r} is not a full table name: write catalog.schema.table, as in warehouse.main.t")
        return cls(*parts)

    @classmethod
    def as_typed(cls, text: str) -> Self:
        """A name in full, or in short as people write it."""
        return cls.qualify(*split_name(text))

    @classmethod
    def qualify(cls, *parts: str) -> Self:
        """Fills in `warehouse.main` for `table` or `schema.table`."""
        if not 1 <= len(parts) <= 3:
            raise ConfigError(f"{'.'.join(parts)!r} is not a table name: it has more than three parts")
        return cls(*(DEFAULT_CATALOG, DEFAULT_SCHEMA)[: 3 - len(parts)], *parts)

    @property
    def parts(self) -> tuple[str, str, str]:
        return self.catalog, self.schema, self.table

    @cached_property
    def key(self) -> tuple[str, ...]:
        return tuple(map(fold, self.parts))

    @property
    def sql(self) -> str:
        return ".".join(map(quote, self.parts))

    def __str__(self) -> str:
        return ".".join(quote(part) if "." in part or '"' in part else part for part in self.parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableName) and self.key == other.key

    def __lt__(self, other: Self) -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """As in "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
